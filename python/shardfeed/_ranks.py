"""Finds out which rank this process is."""

import functools
import logging
import os
import sys

from ._errors import InvalidError

log = logging.getLogger("shardfeed")


def detect() -> tuple[int, int]:
    """The rank and the number of ranks."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return _announce(distributed.get_rank(), distributed.get_world_size(), "torch.distributed")
    rank, ranks = os.environ.get("RANK"), os.environ.get("WORLD_SIZE")
    if not rank or not ranks:
        return 0, 1
    if not (rank.isdigit() and ranks.isdigit() and int(rank) < int(ranks)):
        raise InvalidError(
            f"the environment has RANK={rank} and WORLD_SIZE={ranks}, which is no rank. "
            "Correct them, or pass rank= and world_size= to the loader."
        )
    return _announce(int(rank), int(ranks), "RANK and WORLD_SIZE")


@functools.cache
def _announce(rank: int, ranks: int, source: str) -> tuple[int, int]:
    if rank == 0:
        log.info("sharing out samples among %d ranks, as told by %s", ranks, source)
    return rank, ranks
