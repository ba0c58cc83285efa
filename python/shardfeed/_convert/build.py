"""`sf.build`: runs the user's own function once per item, and stores what it gives."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any

from .._dataset import Dataset
from .._errors import ExistsError, InvalidError, WrongTypeError
from .._fields import Field, describe, to_json
from .._output import Rows, as_json
from .._store import PathLike, Store
from .._text import listing, parse_bytes
from .._view import View
from .._writer import check_declared
from . import runner
from .identity import existing, is_complete
from .items import Items, mismatch
from .journal import Written
from .workers import Workers

# The items are cut into at least so many parts, for balance, of at most so many items.
PARTS = 64
MOST_ITEMS = 16_384


def _is_map_style(items: Any) -> bool:
    """Whether it is a dataset in torch's sense, which workers index for themselves."""
    indexable = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    return indexable and not isinstance(items, Sequence | Mapping) and not hasattr(items, "shape")


def _listed(items: Any) -> Sequence[Any]:
    if _is_map_style(items):
        return range(len(items))
    return items if isinstance(items, Sequence) else list(items)


def _summary(items: Sequence[Any]) -> str:
    """Their number, and a digest of those that are names or numbers."""
    if isinstance(items, range):
        text = str(items)
    else:
        text = "\0".join(str(item) for item in items if isinstance(item, str | int | float | os.PathLike))
    digest = hashlib.sha256(text.encode(errors="backslashreplace"))
    return f"{len(items)} ({digest.hexdigest()[:12]})"


def _built_with(step: Any) -> Any:
    """The entry that `build` left in a step of a dataset's history, if it made that step."""
    return step.get("build") if isinstance(step, dict) else None


def _is_done(store: Store, entry: dict[str, Any]) -> bool:
    if entry["version"] is None:
        return False
    steps = store.history if entry["append"] else store.history[:1]
    return entry in map(_built_with, steps) and is_complete(store)


def _refusal(output: PathLike, store: Store, entry: dict[str, Any]) -> ExistsError:
    if entry["version"] is None:
        why = "without version= it cannot be reused"
    else:
        why = f"it was built with {_built_with(next(iter(store.history), None))}, and this is {entry}"
    return ExistsError(
        f"{output} already holds a dataset, and {why}. Pass overwrite=True to replace it, or append=True."
    )


def _combine(results: list[Written]) -> Rows:
    """Parts find their fields apart, so they are compared here."""
    rows = Rows({})
    model = ""
    for written in results:
        if not written.fields:
            continue
        fields = {each["name"]: Field(each["dtype"], each["shape"]) for each in written.fields}
        where = written.fields[0]["from"]
        if not model:
            rows.fields = fields
            model = where
        if fields.keys() != rows.fields.keys():
            raise InvalidError(f"{where} gave the fields {listing(fields)}, but {model} gave {listing(rows.fields)}.")
        for name, field in fields.items():
            if field != rows.fields[name]:
                raise mismatch(where, name, f"is {describe(field)}, but {model} has {describe(rows.fields[name])}")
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
    if function is not None and not callable(function):
        raise WrongTypeError(f"function must be callable, not {function!r}.")
    dataset = items if _is_map_style(items) else None
    listed = _listed(items)
    declared = check_declared(fields)
    size = parse_bytes(shard_size, "shard_size")
    resumable = version is not None
    entry = as_json(
        {"version": version, "items": _summary(listed), "fields": to_json(declared), "names": names, "append": append}
    )

    store = existing(output)
    if store and _is_done(store, entry):
        return Dataset._of(View.of(store))

    with (
        Workers(workers, executor) as pool,
        runner.writing(output, pool, append=append, overwrite=overwrite, quiet=quiet, resumable=resumable) as out,
    ):
        # Another process may have finished it while this one waited.
        if out.old and _is_done(out.old, entry):
            return Dataset._of(View.of(out.old))
        if out.old and not (append or overwrite):
            raise _refusal(output, out.old, entry)
        if out.base:
            declared = out.base.fields | declared
        step = max(1, min(MOST_ITEMS, math.ceil(len(listed) / PARTS)))
        starts = range(0, len(listed), step)
        sizes = [min(step, len(listed) - start) for start in starts]

        def task(number: int) -> Items:
            start = starts[number]
            return Items(start, listed[start : start + step], dataset, function, names, declared)

        # Without a version, "once" keeps the journal of any other run from matching.
        work = {"build": entry, "base": out.base and out.base.id, "once": None if resumable else perf_counter()}
        results = runner.run(out, work, task, sizes, pool, shard_size=size, heavy=True, quiet=quiet, title="building")
        rows = _combine(results)
        out.check_appendable(rows.fields)
        store = out.commit(rows, metadata or {}, {"build": entry})
    return Dataset._of(View.of(store))
