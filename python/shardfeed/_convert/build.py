"""`sf.build`: runs the user's own function once per item, and stores what it gives."""

import hashlib
import math
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import ExistsError, InvalidError, WrongTypeError
from shardfeed._fields import Field, describe, to_json
from shardfeed._storage.agreement import Schema, differences
from shardfeed._storage.history import has_work
from shardfeed._storage.manifest import as_json, check_metadata
from shardfeed._storage.samples import mismatch
from shardfeed._storage.store import Store
from shardfeed._storage.transaction import NewRows, check_arguments
from shardfeed._storage.writer import check_declared
from shardfeed._util.arguments import parse_bytes
from shardfeed._util.paths import PathLike
from shardfeed._util.text import listing
from shardfeed._util.warn import warn
from shardfeed._view import View

from .run import runner
from .run.fingerprint import existing, is_complete
from .run.item_digest import ItemDigest
from .run.items import Items
from .run.journal import PartResult
from .workers import Workers

# The items are cut into at least so many parts, for balance, of at most so many items.
PARTS = 64
MOST_ITEMS = 16_384


def _is_map_style(items: Any) -> bool:
    """Whether it is a dataset in torch's sense, which workers index for themselves."""
    indexable = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    return indexable and not isinstance(items, Sequence | Mapping) and not hasattr(items, "shape")


def _listed(items: Any) -> Sequence[Any]:
    try:
        if _is_map_style(items):
            return range(len(items))
        if isinstance(items, Sequence) and not isinstance(items, deque):  # a deque cannot be sliced
            return items
        iterator = iter(items)
    except TypeError:
        raise WrongTypeError(
            f"items must be a list or another iterable, or a map-style dataset, not {repr(items)[:60]}."
        ) from None
    return list(iterator)


def _check_names(names: Any) -> None:
    if names is None:
        return
    if not isinstance(names, Collection) or not len(names) or not all(isinstance(name, str) for name in names):
        raise WrongTypeError(f'names must be a list of texts such as ("x", "y"), not {repr(names)[:60]}.')
    if len(set(names)) < len(names):
        raise InvalidError(f"names has a name twice: {listing(names)}. Give each member its own.")


def _is_name_or_number(item: Any) -> bool:
    return isinstance(item, str | int | float | os.PathLike)


def _summary(items: Sequence[Any]) -> str:
    """Their number, and a digest of those that are names or numbers. Histories hold it, so it must never change."""
    text = str(items) if isinstance(items, range) else "\0".join(map(str, filter(_is_name_or_number, items)))
    digest = hashlib.sha256(text.encode(errors="backslashreplace"))
    return f"{len(items)} ({digest.hexdigest()[:12]})"


def _contents(items: Any, listed: Sequence[Any]) -> str:
    if _is_map_style(items):
        return ItemDigest(items, is_dataset=True).text
    if type(items) in (np.ndarray, np.memmap, range):
        return ItemDigest(items, is_dataset=False).text
    return ItemDigest(list(listed), is_dataset=False).text


@dataclass
class _BuildFingerprint:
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

    def is_done(self, store: Store, output: PathLike, *, overwrite: bool) -> bool:
        if self.entry["version"] is None:
            return False
        if self._made(store, self.contents):
            return is_complete(store)
        if not self._made(store, None) or not is_complete(store) or (overwrite and not self.is_plain):
            return False
        if not self.is_plain:
            warn(
                f"using {output} as it is, but an earlier release built it, which noted only the number of such "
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


def _combine(results: list[PartResult]) -> NewRows:
    """Parts find their fields apart, so they are compared here."""
    rows = NewRows({})
    model = ""
    for written in results:
        if not written.fields:
            continue
        fields = {each["name"]: Field(each["dtype"], each["shape"]) for each in written.fields}
        where = written.fields[0]["from"]
        if not model:
            rows.fields = fields
            model = where
        for name, aspect, _, has in differences(Schema(model, rows.fields), Schema(where, fields)):
            if aspect == "missing":
                raise InvalidError(
                    f"{where} gave the fields {listing(fields)}, but {model} gave {listing(rows.fields)}."
                )
            raise mismatch(where, name, f"{has}, but {model} has {describe(rows.fields[name])}")
        rows.count += written.rows
        rows.pieces += [(piece, list(fields)) for piece in written.pieces]
        rows.origins += written.origins
    if not rows.count:
        raise InvalidError("the items gave no samples.")
    return rows


def build(
    output: PathLike,
    items: Iterable[Any],
    function: Callable[[Any], Any] | None = None,
    *,
    fields: Mapping[str, Field] | None = None,
    names: Sequence[str] | None = None,
    version: str | int | None = None,
    metadata: Mapping[str, Any] | None = None,
    append: bool = False,
    overwrite: bool = False,
    shard_size: int | str = "256MiB",
    workers: int | None = None,
    executor: Any = None,
    quiet: bool = False,
) -> Dataset:
    """Stores the samples that `function(item)` returns or yields, in the items' order, and returns the dataset.

    `items` may be a map-style torch dataset; `names` then names the members of its tuples. The output is resumed or
    reused only if `version` is given and matches, since nothing shows whether the function has changed.
    """
    check_arguments(output, append=append, overwrite=overwrite)
    if function is not None and not callable(function):
        raise WrongTypeError(f"function must be callable, not {function!r}.")
    _check_names(names)
    declared, metadata = check_declared(output, fields), check_metadata(metadata)
    size, pool = parse_bytes(shard_size, "shard_size"), Workers(workers, executor)
    try:
        entry = {"version": as_json(version)}
    except InvalidError:
        raise WrongTypeError(f"version must be a text or a number, not {repr(version)[:60]}.") from None
    dataset = items if _is_map_style(items) else None
    listed = _listed(items)
    entry |= as_json({"items": _summary(listed), "fields": to_json(declared), "names": names, "append": append})
    resumable = version is not None
    is_plain = dataset is None and (isinstance(listed, range) or all(map(_is_name_or_number, listed)))
    fingerprint = _BuildFingerprint(entry, _contents(items, listed) if resumable else None, is_plain)
    note = {"build": entry, "contents": fingerprint.contents}

    store = existing(output)
    if store and fingerprint.is_done(store, output, overwrite=overwrite):
        return Dataset._of(View.of(store))

    with (
        pool,
        runner.writing(
            output, pool, append=append, overwrite=overwrite, quiet=quiet, resumable=resumable
        ) as transaction,
    ):
        # Another process may have finished it while this one waited.
        if transaction.old and fingerprint.is_done(transaction.old, output, overwrite=overwrite):
            return Dataset._of(View.of(transaction.old))
        if transaction.old and not (append or overwrite):
            raise fingerprint.refusal(transaction.old, output)
        if transaction.base:
            declared = transaction.base.fields | declared
            transaction.check_appendable(declared, metadata)
        transaction.check_fits(declared, metadata)
        step = max(1, min(MOST_ITEMS, math.ceil(len(listed) / PARTS)))
        starts = range(0, len(listed), step)
        sizes = [min(step, len(listed) - start) for start in starts]

        def task(number: int) -> Items:
            start = starts[number]
            return Items(start, listed[start : start + step], dataset, function, names, declared)

        # Without a version, "once" keeps the journal of any other run from matching.
        work = note | {"base": transaction.base and transaction.base.id, "once": None if resumable else perf_counter()}
        results = runner.run(
            transaction, work, task, sizes, pool, shard_size=size, heavy=True, quiet=quiet, title="building"
        )
        rows = _combine(results)
        transaction.check_appendable(rows.fields, metadata)
        if resumable and not is_plain and (used := _contents(items, listed)) != fingerprint.contents:
            note["used"] = used  # items that keep a cache or a count are no other items for having been used
        store = transaction.commit(rows, metadata, note)
    return Dataset._of(View.of(store))
