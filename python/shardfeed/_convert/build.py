"""`sf.build`: runs the user's own function once per item, and stores what it gives."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, describe, from_json, to_json
from shardfeed._remote.options import StorageOptions
from shardfeed._storage.agreement import Schema, differences
from shardfeed._storage.compression import Compress
from shardfeed._storage.manifest import as_json, check_metadata
from shardfeed._storage.samples import mismatch
from shardfeed._storage.transaction import NewRows
from shardfeed._storage.writer import check_declared
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.paths import PathLike
from shardfeed._util.text import brief, listing
from shardfeed._view import View

from .run import runner
from .run.build_fingerprint import BuildFingerprint, is_name_or_number, items_digest, items_summary
from .run.fingerprint import existing
from .run.items import Items, is_map_style
from .run.journal import PartResult
from .run.options import INSTEAD, parse_run_options

# The items are cut into at least so many parts, for balance, of at most so many items.
PARTS = 64
MOST_ITEMS = 16_384


def _listed(items: Any) -> Sequence[Any]:
    try:
        if is_map_style(items):
            return range(len(items))
        if isinstance(items, Sequence) and not isinstance(items, deque):  # a deque cannot be sliced
            return items
        iterator = iter(items)
    except TypeError:
        raise WrongTypeError(
            f"items must be a list or another iterable, or a map-style dataset, not {brief(items)}."
        ) from None
    return list(iterator)


def _check_names(names: Any) -> None:
    if names is None:
        return
    if not isinstance(names, Collection) or not len(names) or not all(isinstance(name, str) for name in names):
        raise WrongTypeError(f'names must be a list of texts such as ("x", "y"), not {brief(names)}.')
    if len(set(names)) < len(names):
        raise InvalidError(f"names has a name twice: {listing(names)}. Give each member its own.")


def _combine(results: list[PartResult]) -> NewRows:
    """Parts find their fields apart, so they are compared here."""
    rows = NewRows({})
    model = ""
    for written in results:
        if not written.fields:
            continue
        fields = from_json(written.fields)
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


@explain_keywords(INSTEAD)
def build(
    output: PathLike,
    items: Iterable[Any],
    function: Callable[[Any], Any] | None = None,
    *,
    fields: Mapping[str, Field] | None = None,
    names: Sequence[str] | None = None,
    version: str | int | None = None,
    metadata: Mapping[str, Any] | None = None,
    compress: Compress = None,
    append: bool = False,
    overwrite: bool = False,
    shard_size: int | str = "256MiB",
    workers: int | None = None,
    executor: Any = None,
    storage_options: StorageOptions = None,
    quiet: bool = False,
) -> Dataset:
    """Stores the samples that your function makes of each item, in the items' order, and returns the dataset.

    Args:
        output: The folder or URL to write.
        items: An iterable, or a map-style torch dataset.
        function: Takes an item, and returns a sample as a dict, yields several, or returns None. It runs in several
            processes. Without it, the items are the samples.
        fields: By name, an `sf.Field`. Other fields take the type and shape of their first value.
        names: The names of the members, if samples are tuples.
        version: Any text or number. The output is resumed or reused only if this is given and matches, since
            nothing shows whether the function has changed.
        metadata: A dict to keep with the dataset, as JSON.
        compress: "zstd" or "lz4" for all fields but images and labels, or a dict with one for each of some fields.
        append: Add the samples to the dataset at `output`.
        overwrite: Replace a different dataset at `output`.
        shard_size: The most bytes that a shard holds, as a number or as text such as "256MiB".
        workers: The processes to use; by default one for each usable core.
        executor: Run on a Dask client, a Dask scheduler's address or a `concurrent.futures` executor instead.
        storage_options: For a URL, settings and credentials that come before those of the environment.
        quiet: Print warnings alone.

    Example:
        >>> def wave(number):
        ...     return {"wave": np.sin(np.arange(100 + number))}
        >>> sf.build("waves.sf", range(20), wave, fields={"wave": sf.Field("float32", (None,))}, quiet=True)
        <Dataset of 20 samples; wave: float32 (None,)>
    """
    run = parse_run_options(locals())
    if function is not None and not callable(function):
        raise WrongTypeError(f"function must be callable, not {function!r}.")
    _check_names(names)
    declared, metadata = check_declared(run.output, fields), check_metadata(metadata)
    try:
        entry = {"version": as_json(version)}
    except InvalidError:
        raise WrongTypeError(f"version must be a text or a number, not {brief(version)}.") from None
    dataset = items if is_map_style(items) else None
    listed = _listed(items)
    entry |= as_json({"items": items_summary(listed), "fields": to_json(declared), "names": names, "append": append})
    if run.compress:
        entry["compress"] = run.compress
    resumable = version is not None
    is_plain = dataset is None and (isinstance(listed, range) or all(map(is_name_or_number, listed)))
    fingerprint = BuildFingerprint(entry, items_digest(items, listed) if resumable else None, is_plain)
    note = {"build": entry, "contents": fingerprint.contents}

    store = existing(run.output)
    if store and fingerprint.is_done(store, run):
        return Dataset._of(View.of(store))

    with run.workers, runner.writing(run, resumable=resumable) as transaction:
        # Another process may have finished it while this one waited.
        if transaction.old and fingerprint.is_done(transaction.old, run):
            return Dataset._of(View.of(transaction.old))
        if transaction.old and not (run.append or run.overwrite):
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
        results = runner.run(transaction, work, task, sizes, run, heavy=True, title="building")
        rows = _combine(results)
        transaction.check_appendable(rows.fields, metadata)
        if resumable and not is_plain and (used := items_digest(items, listed)) != fingerprint.contents:
            note["used"] = used  # items that keep a cache or a count are no other items for having been used
        store = transaction.commit(rows, metadata, note)
    return Dataset._of(View.of(store))
