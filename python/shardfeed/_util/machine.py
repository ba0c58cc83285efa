"""The cores and memory that this process may use: the machine's, within its cgroup's limits."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from shardfeed import _native

from . import launchers

ROOT = Path("/")
# The environment of a worker process, in which libraries would otherwise each start a thread for every core.
_POOLS = "OMP_NUM OPENBLAS_NUM MKL_NUM VECLIB_MAXIMUM NUMEXPR_NUM RAYON_NUM POLARS_MAX"
ONE_THREAD = {f"{pool}_THREADS": "1" for pool in _POOLS.split()} | {"OPENCV_FOR_THREADS_NUM": "1"}


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in version 1 and 2."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (ROOT / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))


def _bound_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    """Cores' worth of time that the cgroups allow."""
    for group in _cgroups("cpu"):
        limit = (
            _text(group / "cpu.max") or _text(group / "cpu.cfs_quota_us") + _text(group / "cpu.cfs_period_us")
        ).split()
        if len(limit) == 2 and limit[0].isdigit():
            yield math.ceil(int(limit[0]) / int(limit[1]))


def cores() -> int:
    return max(1, min([_bound_cores(), *_quotas()]))


def _machine_cores() -> int:
    """Those of the machine or the container, of which a launcher may have bound this process to a part."""
    counts, bound = [os.cpu_count() or 1], _bound_cores()
    for group in _cgroups("cpuset"):
        listed = _text(group / "cpuset.cpus.effective") or _text(group / "cpuset.effective_cpus")
        runs = re.findall(r"(\d+)(?:-(\d+))?", listed)
        counts.append(sum(int(last or first) - int(first) + 1 for first, last in runs))
    return min((count for count in counts if count >= bound), default=bound)


def cores_per_rank() -> int:
    """This rank's share. The cores that a launcher has bound a task to are that task's share already."""
    (tasks, in_task), own = _local_layout(), _bound_cores()
    if tasks > 1:
        own = min(own, launchers.cores_per_task(tasks) or _machine_cores() // tasks)
    return max(1, min([own // in_task, *(quota // (tasks * in_task) for quota in _quotas())]))


def physical_memory() -> int:
    """Bytes, with swap. No allocation beyond this can be filled."""
    table = _table(ROOT / "proc/meminfo")
    return (table.get("MemTotal", 0) + table.get("SwapTotal", 0)) * 1024 or 1 << 46


def memory_gauge() -> _native.MemoryGauge:
    return _native.MemoryGauge(ROOT / "proc/meminfo", list(_cgroups("memory")))


def available_memory() -> int:
    """Bytes that could hold data, the page cache included."""
    if (available := memory_gauge().available()) is not None:
        return available
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 4 << 30


def _local_layout() -> tuple[int, int]:
    """The tasks that srun or mpirun started on this machine, and the ranks in each."""
    tasks = launchers.local_tasks()
    if ranks := launchers.number("LOCAL_WORLD_SIZE"):
        # Without torchrun, a script has copied the launcher's own number.
        copied = ranks == tasks and "TORCHELASTIC_RUN_ID" not in os.environ
        return tasks or 1, 1 if copied else ranks
    if (tasks := tasks or launchers.number("SLURM_NTASKS_PER_NODE")) > 1:
        return tasks, 1
    if "LOCAL_RANK" not in os.environ:
        return 1, 1
    # Lightning tells no more than this, and when it spawns or forks, not even WORLD_SIZE.
    world = launchers.number("WORLD_SIZE") or (launchers.process_group() or (0, 1))[1]
    return 1, min(8, max(1, world // (launchers.number("SLURM_NNODES") or 1)))


def local_ranks() -> int:
    """How many ranks share this machine, as their launcher tells."""
    return math.prod(_local_layout())
