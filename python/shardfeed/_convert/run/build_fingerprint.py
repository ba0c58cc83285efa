"""Tells whether an `sf.build` is one that was done before, from its arguments and its items."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed._errors import ExistsError
from shardfeed._storage.history import has_work
from shardfeed._storage.store import Store
from shardfeed._util.paths import PathLike
from shardfeed._util.warn import warn

from .fingerprint import is_complete
from .item_digest import ItemDigest
from .items import is_map_style
from .options import RunOptions


def is_name_or_number(item: Any) -> bool:
    return isinstance(item, str | int | float | os.PathLike)


def items_summary(items: Sequence[Any]) -> str:
    """Their number, and a digest of those that are names or numbers. Histories hold it, so it must never change."""
    text = str(items) if isinstance(items, range) else "\0".join(map(str, filter(is_name_or_number, items)))
    digest = hashlib.sha256(text.encode(errors="backslashreplace"))
    return f"{len(items)} ({digest.hexdigest()[:12]})"


def items_digest(items: Any, listed: Sequence[Any]) -> str:
    if is_map_style(items):
        return ItemDigest(items, is_dataset=True).text
    if type(items) in (np.ndarray, np.memmap, range):
        return ItemDigest(items, is_dataset=False).text
    return ItemDigest(list(listed), is_dataset=False).text


@dataclass
class BuildFingerprint:
    """Tells whether a build is one that was done before."""

    entry: dict[str, Any]
    # The digest of the items. A step from 0.1.0 has none.
    contents: str | None
    # Whether the entry alone says what the items are.
    is_plain: bool

    def _made(self, store: Store, contents: str | None) -> bool:
        steps = [step for step in store.history[: None if self.entry["append"] else 1] if isinstance(step, dict)]
        if any(has_work(step, [self.entry, contents]) for step in steps):
            return True
        return bool(contents) and any((step.get("build"), step.get("used")) == (self.entry, contents) for step in steps)

    def is_done(self, store: Store, run: RunOptions) -> bool:
        if self.entry["version"] is None:
            return False
        if self._made(store, self.contents):
            return is_complete(store)
        if not self._made(store, None) or not is_complete(store) or (run.overwrite and not self.is_plain):
            return False
        if not self.is_plain:
            warn(
                f"using {run.output} as it is, but an earlier release built it, which noted only the number of such "
                "items. If they have changed, pass another version=."
            )
        return True

    def refusal(self, store: Store, output: PathLike) -> ExistsError:
        first = next(iter(store.history), None)
        built_with = first.get("build") if isinstance(first, dict) else None
        if self.entry["version"] is None:
            why = "without version= it cannot be reused"
        elif built_with != self.entry:
            why = f"it was built with {built_with}, and this is {self.entry}"
        else:
            why = (
                "it was built from other items" if is_complete(store) else "some of its files are missing or cut short"
            )
        return ExistsError(
            f"{output} already holds a dataset, and {why}. Pass overwrite=True to replace it, or append=True."
        )
