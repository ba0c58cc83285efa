"""`sf.build`: runs the user's own function once per item, and stores what it gives."""

import hashlib
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

from .._dataset import Dataset
from .._errors import Error, ExistsError, InvalidError, WrongTypeError
from .._fields import Field, check_names, describe, to_json
from .._output import Rows, as_json
from .._shards import Shards
from .._store import BY_FILE, BY_ROW, PathLike, Store
from .._text import listing, parse_bytes, quote
from .._values import BadValueError, encode, field_of
from .._view import View
from .._writer import check_declared
from . import runner
from .command import existing, is_complete
from .parts import Written
from .workers import Workers

PARTS, LONGEST = 64, 16_384


class ItemError(Error, RuntimeError):
    """The user's function raised. What it raised is the cause, or from a worker its traceback is."""


@dataclass
class _Items:
    """Some items, numbered from `start`. For a map-style dataset, they are its indices."""

    start: int
    items: Sequence[Any]
    dataset: Any
    function: Callable[[Any], Any] | None
    names: Sequence[str] | None
    declared: dict[str, Field]

    def _samples(self, number: int, item: Any) -> Iterator[Any]:
        try:
            value = item if self.dataset is None else self.dataset[item]
            result = self.function(value) if self.function else value
            single = isinstance(result, Mapping) or (
                self.names is not None and not isinstance(result, Iterator) and not _is_list_of_tuples(result)
            )
            yield from (
                () if result is None else [result] if single or not isinstance(result, list | Iterator) else result
            )
        except Exception as error:
            failure = ItemError(f"{_name(number, item)} raised {type(error).__name__}: {error}")
            failure.add_note("".join(traceback.format_exception(error)[1:]).rstrip())
            raise failure from error

    def _as_dict(self, sample: Any, where: str) -> Mapping[str, Any]:
        if isinstance(sample, Mapping) and sample:
            return sample
        values = sample if isinstance(sample, tuple | list) else (sample,)
        if self.names is None or len(values) != len(self.names):
            raise InvalidError(
                f'{where} gave {repr(sample)[:60]}. Give a dict of values, or tuples with names= for their members, such as names=("x", "y").'
            )
        return dict(zip(self.names, values, strict=True))

    def write(self, folder: Path, shard_size: int) -> Written:
        written, fields, shards, model = Written(), dict[str, Field](), None, ""
        for number, item in enumerate(self.items, self.start):
            where, before = _name(number, item), written.rows
            for sample in (self._as_dict(each, where) for each in self._samples(number, item)):
                expected = fields or {**sample, **self.declared}
                if sample.keys() != expected.keys():
                    raise InvalidError(
                        f"{where} gave the fields {listing(sample)}, and should give {listing(expected)}."
                    )
                columns = []
                for name in expected:
                    try:
                        if shards is None:
                            fields[name] = self.declared.get(name) or field_of(sample[name])
                        columns.append(encode(fields[name], [sample[name]], rounding=name in self.declared))
                    except BadValueError as error:
                        known = f", but {model or 'fields='} has {describe(fields[name])}" if name in fields else ""
                        raise _mismatch(where, name, f"{error}{known}") from None
                if shards is None:
                    check_names(fields)
                    shards, model = Shards(folder, fields, shard_size), where
                shards.write(columns, 1)
                written.rows += 1
            if isinstance(item, str | os.PathLike):
                written.origins.append(
                    (
                        BY_FILE if written.rows == before + 1 else BY_ROW,
                        os.fsdecode(item)[:4096],
                        0,
                        written.rows - before,
                    )
                )
            elif (
                written.rows == before + 1
                and written.origins
                and written.origins[-1][0] == BY_ROW
                and sum(written.origins[-1][2:]) == number
                and written.origins[-1][1] == "item"
            ):
                written.origins[-1] = (BY_ROW, "item", written.origins[-1][2], written.origins[-1][3] + 1)
            else:
                written.origins.append(
                    (BY_ROW, "item", number, 1)
                    if written.rows == before + 1
                    else (BY_FILE, f"item:{number}", 0, written.rows - before)
                )
        if shards:
            written.pieces, written.fields = shards.finish(), [each | {"from": model} for each in to_json(fields)]
        return written


def _is_list_of_tuples(result: Any) -> bool:
    return isinstance(result, list) and all(isinstance(each, tuple | Mapping) for each in result)


def _name(number: int, item: Any) -> str:
    return f"item {number}" + (f" ({repr(item)[:100]})" if not (isinstance(item, int) and item == number) else "")


def _mismatch(where: str, name: str, fault: str) -> InvalidError:
    return InvalidError(
        f"{where}: {quote(name)} {fault}. To store another type, or a shape that varies, "
        f"pass fields={{{quote(name)}: sf.Field(dtype, shape)}}, with None for a varying axis."
    )


def _summary(items: Sequence[Any]) -> str:
    """Their number, and a digest of those that are names or numbers."""
    plain = (
        [items]
        if isinstance(items, range)
        else (item for item in items if isinstance(item, str | int | float | os.PathLike))
    )
    digest = hashlib.sha256("\0".join(map(str, plain)).encode(errors="backslashreplace"))
    return f"{len(items)} ({digest.hexdigest()[:12]})"


def _combine(results: list[Written]) -> Rows:
    """Parts find their fields apart, so they are compared here."""
    rows, model = Rows({}), ""
    for written in (written for written in results if written.fields):
        assert written.fields
        fields, where = (
            {each["name"]: Field(each["dtype"], each["shape"]) for each in written.fields},
            written.fields[0]["from"],
        )
        rows.fields, model = rows.fields or fields, model or where
        if fields.keys() != rows.fields.keys():
            raise InvalidError(f"{where} gave the fields {listing(fields)}, but {model} gave {listing(rows.fields)}.")
        if name := next((name for name in fields if fields[name] != rows.fields[name]), None):
            raise _mismatch(where, name, f"is {describe(fields[name])}, but {model} has {describe(rows.fields[name])}")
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
    mapped = (
        hasattr(items, "__getitem__")
        and hasattr(items, "__len__")
        and not isinstance(items, Sequence | Mapping)
        and not hasattr(items, "shape")
    )
    listed: Any = range(len(items)) if mapped else items if isinstance(items, Sequence) else list(items)  # type: ignore[arg-type]
    declared, size = check_declared(fields), parse_bytes(shard_size, "shard_size")
    entry = as_json(
        {"version": version, "items": _summary(listed), "fields": to_json(declared), "names": names, "append": append}
    )

    def is_done(store: Store | None) -> bool:
        if store is None or version is None:
            return False
        steps = store.history if append else store.history[:1]
        return any(isinstance(step, dict) and step.get("build") == entry for step in steps) and is_complete(store)

    if not is_done(store := existing(output)):
        resumable = version is not None
        with (
            Workers(workers, executor) as pool,
            runner.writing(output, pool, append=append, overwrite=overwrite, quiet=quiet, resumable=resumable) as out,
        ):
            if not is_done(store := out.old):
                if store and not (append or overwrite):
                    then = next((step.get("build") for step in store.history[:1] if isinstance(step, dict)), None)
                    why = (
                        f"it was built with {then}, and this is {entry}"
                        if resumable
                        else "without version= it cannot be reused"
                    )
                    raise ExistsError(
                        f"{output} already holds a dataset, and {why}. Pass overwrite=True to replace it, or append=True."
                    )
                declared = (out.base.fields if out.base else {}) | declared
                step = max(1, min(LONGEST, -(-len(listed) // PARTS)))
                starts = range(0, len(listed), step)
                work = {"build": entry, "base": out.base and out.base.id, "once": None if resumable else perf_counter()}
                results = runner.run(
                    out,
                    work,
                    lambda n: _Items(
                        starts[n],
                        listed[starts[n] : starts[n] + step],
                        items if mapped else None,
                        function,
                        names,
                        declared,
                    ),
                    [min(step, len(listed) - start) for start in starts],
                    pool,
                    shard_size=size,
                    heavy=True,
                    quiet=quiet,
                    title="building",
                )
                rows = _combine(results)
                out.check_appendable(rows.fields)
                store = out.commit(rows, metadata or {}, {"build": entry})
    assert store
    return Dataset._of(View.of(store))
