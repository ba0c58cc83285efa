"""What SLURM, mpirun and torch.distributed say about the processes of a job."""

import os
import re
import sys

# Open MPI, MPICH and Intel MPI, and MVAPICH.
MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE")


def number(*names: str) -> int:
    """The first of these variables that holds a number, or 0."""
    return next((int(value) for name in names if (value := os.environ.get(name, "")).isdecimal()), 0)


def _step_layout() -> list[int]:
    """The tasks on each node of an `srun`, which writes 8, 8 and 4 as "8(x2),4". A batch script itself has none."""
    runs = re.findall(r"(\d+)(?:\(x(\d{1,6})\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]


def tasks() -> int:
    """On all machines. SLURM_NTASKS alone says only how many were asked for."""
    in_step = "SLURM_STEP_ID" in os.environ or number("SLURM_PROCID")
    slurm = number("SLURM_STEP_NUM_TASKS") or sum(_step_layout()) or (number("SLURM_NTASKS") if in_step else 0)
    return number(*MPI_SIZES) or slurm or 1


def local_tasks() -> int:
    """On this machine, or 0 if no launcher tells. mpirun comes first: to SLURM it is one task a node."""
    layout, node = _step_layout(), number("SLURM_NODEID")
    return number(*MPI_LOCAL_SIZES) or (layout[node] if node < len(layout) else max(layout, default=0))


def cores_per_task(local: int) -> int:
    """What SLURM allots to each of `local` tasks, or 0."""
    own = 0 if number(*MPI_LOCAL_SIZES) and max(_step_layout(), default=0) == 1 else number("SLURM_CPUS_PER_TASK")
    on_node = number("SLURM_CPUS_ON_NODE")
    return own or (on_node and max(1, on_node // local))


def process_group() -> tuple[int, int] | None:
    """The rank and the number of ranks in torch's group, if one has been started."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None
