"""What a loader makes of the environments that SLURM, mpirun, torchrun and Lightning set up."""

import os

import pytest
from shardfeed._util import machine
from support import loader, order

SRUN = {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4", "SLURM_STEP_NUM_TASKS": 20, "SLURM_NODEID": 1}
ONE_TASK = {"SLURM_STEP_TASKS_PER_NODE": "1(x2)", "SLURM_STEP_NUM_TASKS": 2}
SBATCH = {"SLURM_NTASKS": 8, "SLURM_PROCID": 0, "SLURM_TASKS_PER_NODE": 8}
MPIRUN = {"OMPI_COMM_WORLD_SIZE": 16, "OMPI_COMM_WORLD_LOCAL_SIZE": 8}
TORCHRUN = {"LOCAL_WORLD_SIZE": 8, "TORCHELASTIC_RUN_ID": "none"}


@pytest.fixture
def launch(monkeypatch, tmp_path):
    """Puts this process on a machine of 64 cores, bound to some of them."""

    def start(variables, bound=64, cgroup=None):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        files = {f"sys/fs/cgroup/{name}": text for name, text in (cgroup or {}).items()}
        for name, text in (files | {"proc/self/cgroup": "0::/"}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(machine, "ROOT", tmp_path)
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(bound)))

    return start


@pytest.mark.parametrize(
    ("variables", "bound", "cgroup", "ranks", "cores"),
    [
        (SRUN | {"SLURM_CPUS_PER_TASK": 6}, 6, None, 8, 6),
        (SRUN | {"SLURM_CPUS_PER_TASK": 6}, 48, None, 8, 6),
        (SRUN | {"SLURM_NODEID": 2, "SLURM_CPUS_ON_NODE": 16}, 16, None, 4, 4),
        (SRUN | {"SLURM_NTASKS_PER_NODE": 8}, 8, None, 8, 8),
        (SRUN | {"LOCAL_WORLD_SIZE": 8}, 8, None, 8, 8),
        (SRUN | TORCHRUN | {"LOCAL_WORLD_SIZE": 2}, 8, None, 16, 4),
        (ONE_TASK | TORCHRUN | {"SLURM_CPUS_PER_TASK": 32}, 32, None, 8, 4),
        (ONE_TASK | MPIRUN | {"SLURM_CPUS_PER_TASK": 32, "SLURM_CPUS_ON_NODE": 32}, 32, None, 8, 4),
        (SBATCH, 8, None, 1, 8),
        (MPIRUN, 4, None, 8, 4),
        (MPIRUN, 32, None, 8, 8),
        (MPIRUN, 16, {"cpuset.cpus.effective": "0-11,20,30-32"}, 8, 2),
        (MPIRUN, 8, {"cpu.max": "1600000 100000"}, 8, 2),
        ({"MPI_LOCALNRANKS": 4}, 64, None, 4, 16),
        (TORCHRUN, 64, None, 8, 8),
        ({"LOCAL_RANK": 1, "WORLD_SIZE": 4}, 16, None, 4, 4),
    ],
)
def test_ranks_on_a_machine_share_its_cores_once(launch, dataset, variables, bound, cgroup, ranks, cores):
    launch(variables, bound, cgroup)
    assert (machine.local_ranks(), machine.cores_per_rank()) == (ranks, cores)
    # Small batches leave one core to the trainer's thread.
    assert loader(dataset, 4)._engine.budget.workers == min(8, cores - 1)


@pytest.mark.parametrize(
    ("variables", "tasks"),
    [
        (SRUN, 20),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x2),1"}, 5),
        ({"SLURM_NTASKS": 4, "SLURM_PROCID": 3}, 4),
        (SRUN | {"RANK": 0, "WORLD_SIZE": 1}, 20),
        (MPIRUN, 16),
        ({"PMI_SIZE": 2}, 2),
    ],
)
def test_tasks_that_each_take_themselves_for_the_only_rank_are_warned_once(launch, dataset, variables, tasks):
    launch(variables)
    feeder = loader(dataset, 500)
    with pytest.warns(UserWarning, match=f"one of {tasks} tasks.*rank 0 of 1.*world_size") as caught:
        assert order(feeder) == order(feeder) == [*range(1003)]
    assert [each.filename.endswith("support.py") for each in caught] == [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("variables", "options", "samples"),
    [(SBATCH, {}, 1003), (SRUN, {"rank": 0, "world_size": 1}, 1003), (SRUN | {"RANK": 3, "WORLD_SIZE": 17}, {}, 59)],
)
def test_tasks_that_know_their_rank_are_not_warned(launch, dataset, variables, options, samples):
    launch(variables)
    assert len(order(loader(dataset, 500, **options))) == samples
