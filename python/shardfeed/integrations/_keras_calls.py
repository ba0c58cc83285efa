"""Finds out from the stack what Keras is doing, since it tells a `PyDataset` neither the epoch nor the steps."""

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple


class Fit(NamedTuple):
    """A call of `Model.fit`, at the start of one of its epochs."""

    data: Any
    epoch: int
    initial_epoch: int
    # Batches that it takes in an epoch, if `steps_per_epoch` was given.
    steps: int | None


class Call(NamedTuple):
    """What an epoch is begun for."""

    # Keras's wrapper around the dataset. Each `fit`, `evaluate` and `predict` has its own.
    adapter: Any
    # "fit", "evaluate" or "predict"; or "build", for a look at one batch's shapes.
    purpose: str
    # Also around an `evaluate` that validates.
    fit: Fit | None


def _keras_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__", "").startswith("keras."):
            yield frame
        frame = frame.f_back


def _is_of_adapter(frame: FrameType) -> bool:
    return frame.f_code.co_qualname.startswith("PyDatasetAdapter.")


def current_call() -> Call | None:
    """For `on_epoch_begin`. None if it is not Keras that calls."""
    adapter, purpose, fit = None, "", None
    for frame in _keras_frames():
        name = frame.f_code.co_name
        if adapter is None and _is_of_adapter(frame):
            adapter = frame.f_locals["self"]
        elif name.endswith("symbolic_build"):
            purpose = purpose or "build"
        elif name in ("fit", "evaluate", "predict"):
            purpose, names = purpose or name, frame.f_locals
            if name == "fit" and fit is None and "epoch" in names:
                steps, together = names.get("steps_per_epoch"), names["self"].steps_per_execution
                steps = -(-steps // together) * together if steps and steps > 0 else None
                fit = Fit(names.get("x"), names["epoch"], names.get("initial_epoch", 0), steps)
    return Call(adapter, purpose, fit) if adapter is not None and purpose else None


def is_finding_shapes() -> bool:
    """For `__getitem__`: whether TensorFlow asks, to fix each axis that two batches have alike."""
    frame = next(_keras_frames(), None)
    return bool(frame and frame.f_code.co_qualname.startswith("PyDatasetAdapter.get_tf_dataset"))


def current_iterator() -> FrameType | None:
    """For `__getitem__`: the frame of the Keras generator that asks, which stands for one walk through all batches."""
    frame = next(_keras_frames(), None)
    return frame if frame and _is_of_adapter(frame) and frame.f_code.co_flags & inspect.CO_GENERATOR else None
