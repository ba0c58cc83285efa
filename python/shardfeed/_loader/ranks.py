"""Finds out which rank this process is."""

import functools
import logging
import os

from shardfeed._errors import InvalidError
from shardfeed._util import launchers
from shardfeed._util.launchers import process_group
from shardfeed._util.warn import warn

log = logging.getLogger("shardfeed")


def current_rank() -> tuple[int, int]:
    """The rank and the number of ranks."""
    if group := process_group():
        return _announce(*group, "torch.distributed")
    rank, ranks = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not ranks:
        return 0, 1
    if not (rank.isdecimal() and ranks.isdecimal() and int(rank) < int(ranks)):
        raise InvalidError(
            f"the environment has RANK={rank} and WORLD_SIZE={ranks}, which is no rank. "
            "Correct them, or pass rank= and world_size= to the loader."
        )
    return _announce(int(rank), int(ranks), "RANK and WORLD_SIZE")


def warn_if_one_of_many() -> bool:
    """For a process that takes itself for the only rank. Returns whether it warned."""
    if (tasks := launchers.tasks()) > 1:
        warn(
            f"this process is one of {tasks} tasks started by srun or mpirun, but the loader takes it for rank 0 of 1, "
            "so every task reads the same samples. Start torch.distributed before you use the loader, set RANK and "
            "WORLD_SIZE, or pass rank= and world_size=. If each task should read everything, pass rank=0, world_size=1."
        )
    return tasks > 1


@functools.cache
def _announce(rank: int, ranks: int, source: str) -> tuple[int, int]:
    if rank == 0:
        log.info("sharing out samples among %d ranks, as told by %s", ranks, source)
    return rank, ranks
