"""Keeps a loader and Lightning at one step when a `fit` resumes. Lightning has no hook for that but `set_epoch`.

Its count of steps and the loader's state can each be wrong. The count is after a change of the batch size or the ranks.
The state is if a step was interrupted, or if a hook looked at a batch.
"""

import sys
from types import FrameType
from typing import Any

from .cursor import ResumePoint
from .engine import Engine
from .mixing import Mixing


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
    if not saved.past:
        return saved
    return engine.after(ResumePoint(epoch), steps) if saved.epoch == epoch else ResumePoint(epoch)


def set_epoch(loader: Any, epoch: int) -> None:
    """For `loader.sampler.set_epoch`, which Lightning's fit loop calls before each epoch."""
    loop, engine = _calling_loop("on_advance_start"), loader._engine
    # `restarted_mid_epoch` came with 2.5.
    if not hasattr(loop, "restarted_mid_epoch"):
        loader.set_epoch(epoch)
    elif not engine.sampling.is_sized:
        # It has taken a batch of its first pass already. After a checkpoint from an epoch's end, that is the wrong pass.
        if not ((begun := engine.cursor.latest) and begun.start.epoch == epoch):
            loader.set_epoch(epoch)
            if begun and getattr(loop, "is_resuming", False) and len(loop._combined_loader.flattened) == 1:
                iter(loop._data_fetcher)
    elif loop.restarting:
        # It forgets to load the states if `estimated_stepping_batches` made it set up its data before.
        loop._load_combined_loader_states()
        loader.set_epoch(epoch)
        engine.cursor.move_to(_resumed_point(loop, engine, epoch, engine.cursor.loaded))
    else:
        if isinstance(engine.sampling, Mixing):
            _load_mix(loop, loader)
            if len(loop._combined_loader.flattened) > 1:  # the shorter of several loaders has run through more epochs
                engine.cursor.set_epoch(epoch, may_rewind=not epoch)
        loader.set_epoch(epoch)


def _load_mix(loop: Any, loader: Any) -> None:
    """After a checkpoint from the end of an epoch, Lightning loads no state. A mix needs its own all the same."""
    states = loop._combined_loader_states_to_load
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
    for number, (each, state) in enumerate(zip(stateful, states, strict=False)):
        if each is loader and "parts" in state:
            loader.load_state_dict(state)
            states[number] = {}


def _recount(counts: Any, steps: int) -> None:
    change = steps - counts.processed
    for name in ("ready", "started", "processed", "completed"):
        setattr(counts, name, getattr(counts, name) + change)


def _resumed_point(loop: Any, engine: Engine, epoch: int, loaded: ResumePoint) -> ResumePoint:
    """Where the loader goes on in this epoch. Corrects Lightning's count where that would cut the epoch short."""
    progress, start = loop.epoch_loop.batch_progress, loaded.start_of(epoch)
    counts = progress.current
    if progress.is_last_batch and counts.processed == counts.ready:
        _recount(counts, loop.max_batches)
    elif loop.restarted_mid_epoch:
        if loaded.mix and loaded[:2] == (epoch + 1, ()) and counts.processed == counts.ready:
            # Its epochs have become shorter than what this one has taken, so this one begins again from here.
            _recount(counts, 0)
            return ResumePoint(epoch, (), loaded.mix._replace(epoch=epoch, since=epoch))
        left = engine.batches_left(loaded)
        by_count = engine.batches_left(start) - counts.ready
        if loaded.epoch != epoch or (counts.processed < counts.ready and left == by_count):
            return engine.after(start, counts.processed)
        if len(loop._combined_loader.flattened) == 1:
            _recount(counts, counts.ready + by_count - left)
    return loaded if loaded.epoch == epoch else start
