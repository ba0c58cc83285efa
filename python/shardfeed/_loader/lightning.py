"""Keeps a loader and Lightning at one step when a `fit` resumes. Lightning has no hook for that but `set_epoch`.

Its count of steps and the loader's state can each be wrong. The count is after a change of the batch size or the ranks.
The state is if a step was interrupted, or if a hook looked at a batch.
"""

import sys
from types import FrameType
from typing import Any

from .cursor import ResumePoint
from .engine import Engine


def _calling_loop(method: str) -> Any:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_qualname != f"_FitLoop.{method}":
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def loaded_point(engine: Engine, saved: ResumePoint) -> ResumePoint:
    """Where a loader stands once it has loaded a state, which may be for Lightning."""
    if (loop := _calling_loop("_load_combined_loader_states")) is None:
        return saved
    if engine.sampling.is_sized:  # it never asks past an epoch's last batch, and a hook may want to look at one
        return engine.after(saved, 0)
    # Without a length it keeps a batch in hand, which the state counts as taken, and asks for the next at once.
    epoch, steps = loop.epoch_progress.current.processed, loop.epoch_loop.batch_progress.current.processed
    return engine.after(ResumePoint(epoch), steps) if saved.epoch == epoch and saved.past else ResumePoint(epoch)


def resuming_loop() -> Any:
    """Lightning's fit loop, if that is the caller and begins the first epoch after a checkpoint. It loads the states."""
    loop = _calling_loop("on_advance_start")
    if not (getattr(loop, "restarting", False) and hasattr(loop, "restarted_mid_epoch")):  # which came with 2.5
        return None
    # It forgets to if `estimated_stepping_batches` made it set up its data before it read the checkpoint.
    loop._load_combined_loader_states()
    return loop


def _recount(counts: Any, steps: int) -> None:
    change = steps - counts.processed
    for name in ("ready", "started", "processed", "completed"):
        setattr(counts, name, getattr(counts, name) + change)


def resumed_point(loop: Any, engine: Engine, epoch: int, loaded: ResumePoint) -> ResumePoint:
    """Where the loader goes on in this epoch. Corrects Lightning's count where that would cut the epoch short."""
    progress, start = loop.epoch_loop.batch_progress, loaded.start_of(epoch)
    counts = progress.current
    if progress.is_last_batch and counts.processed == counts.ready:
        _recount(counts, loop.max_batches)
    elif loop.restarted_mid_epoch:
        left = engine.batches_left(loaded)
        by_count = engine.batches_left(start) - counts.ready
        if loaded.epoch != epoch or (counts.processed < counts.ready and left == by_count):
            return engine.after(start, counts.processed)
        if len(loop._combined_loader.flattened) == 1:
            _recount(counts, counts.ready + by_count - left)
    return loaded if loaded.epoch == epoch else start
