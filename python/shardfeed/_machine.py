"""The cores and memory that this process may use: the machine's, within its cgroup's limits."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _text(path).strip()
    return int(text) if text.isdigit() else None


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


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _cgroups("cpu"):
        limit = (
            _text(group / "cpu.max") or _text(group / "cpu.cfs_quota_us") + _text(group / "cpu.cfs_period_us")
        ).split()
        if len(limit) == 2 and limit[0].isdigit():
            count = min(count, math.ceil(int(limit[0]) / int(limit[1])))
    return max(1, count)


def available_memory() -> int:
    """Bytes that could hold data, the page cache included."""
    available = _table(ROOT / "proc/meminfo").get("MemAvailable", 0) * 1024
    if not available:
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if hasattr(os, "sysconf") else 4 << 30
    for group in _cgroups("memory"):
        stat = _table(group / "memory.stat")
        cached = sum(stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in ("active_file", "inactive_file"))
        used = _number(group / "memory.current") or _number(group / "memory.usage_in_bytes") or 0
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if limit := _number(group / name):
                available = min(available, limit - max(0, used - cached))
    return max(0, available)


def local_ranks() -> int:
    """How many ranks share this machine, as their launcher tells."""
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"):
        if (value := os.environ.get(name, "")).isdigit():
            return max(1, int(value))
    # Lightning tells only these.
    world, nodes = os.environ.get("WORLD_SIZE", ""), os.environ.get("SLURM_NNODES", "1")
    if "LOCAL_RANK" in os.environ and world.isdigit() and nodes.isdigit():
        return min(8, max(1, int(world) // max(1, int(nodes))))
    return 1
