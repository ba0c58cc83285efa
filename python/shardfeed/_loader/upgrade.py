"""Brings the attributes of a loader that 0.1.0 pickled up to date. `_legacy.py` finds the classes that it names."""

from typing import Any

from .cursor import Cursor
from .settings import Settings


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A subclass's own attributes stay as they are."""
    if "_engine" in state:
        return state
    state = dict(state)
    (transforms, pad_value, verify), extras = state.pop("_recipe"), state.pop("_extras")
    settings = Settings(
        transforms=transforms,
        output=state.pop("_output"),
        pad_value=pad_value,
        to=state.pop("_to"),
        device=state.pop("_device"),
        pin_memory=state.pop("_pin_memory"),
        rank=state.pop("_given_rank"),
        with_index=bool(extras["index"]),
        verify=bool(verify),
        io_options=state.pop("_wishes"),
    )
    state["_engine"] = {"settings": settings, "cursor": Cursor(state.pop("_upcoming"), state.pop("_progress"))}
    del state["_closed"]
    return state
