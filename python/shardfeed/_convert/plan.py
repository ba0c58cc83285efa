"""Opens the sources, pairs them, and decides what will be written. Nothing is written here."""

import functools
import itertools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._dataset import Dataset
from .._errors import Error, InvalidError, MissingExtraError
from .._fields import Field, check_names, describe, is_ragged, unit_bytes
from .._text import count_of, format_bytes, listing, quote
from . import schema
from .formats.dataset import Samples
from .formats.detect import DATA_ENDINGS, KNOWN, looks_like_image, open_source
from .formats.images import Images
from .options import Options, Request
from .paths import Found, Side
from .table import UNREADABLE, Spot, Table, reading
from .workers import Workers

Sources = list[Found | Dataset]


@dataclass
class Plan:
    options: Options
    # Each source of a join, as the tables that are concatenated in it.
    sides: list[list[Table]]
    columns: dict[str, schema.Column]
    notes: list[str]
    metadata: dict[str, Any]
    # What --skip-bad has left out so far.
    skipped: list[str]
    linked: list[str] = field(default_factory=list)

    @functools.cached_property
    def rows(self) -> int:
        return sum(table.rows for table in self.sides[0])

    @property
    def fields(self) -> dict[str, Field]:
        return {name: column.field for name, column in self.columns.items()}

    def size(self, *, linked: bool = False) -> int:
        """Bytes to write or to link; at least this many if a field is ragged."""
        return self.rows * sum(
            unit_bytes(each) for name, each in self.fields.items() if (name in self.linked) == linked
        )

    def __str__(self) -> str:
        width, ragged = max(map(len, self.columns)), any(map(is_ragged, self.fields.values()))
        sizes = [f"{'at least ' * ragged}{format_bytes(self.size())} to write"] * (len(self.linked) < len(self.columns))
        sizes += [f"{format_bytes(self.size(linked=True))} to link"] * bool(self.linked)
        lines = [f"{count_of(self.rows, 'sample')}, {', '.join(sizes)}"]
        lines += [f"  {name:<{width}}  {describe(each)}".replace("\n", "\\n") for name, each in self.fields.items()]
        return "\n".join(
            lines + self.notes[:40] + [f"and {len(self.notes) - 40:,} more notes"] * (len(self.notes) > 40)
        )


def _open_some(task: tuple[list[Path], Request, bool, str]) -> list[list[Table] | str]:
    """For each file its tables, or with --skip-bad why it has none."""
    files, request, in_folder, folder = task
    results: list[list[Table] | str] = []
    for file in files:
        try:
            # A worker on another machine may have started in another folder.
            tables = open_source(file if os.getcwd() == folder else Path(folder, file), request, in_folder=in_folder)
            results.append(tables)
        except Error as error:
            unreadable = str(error).startswith("cannot read") or "cut short" in str(error) or "is empty" in str(error)
            if not (request.options.skip_bad and unreadable) or isinstance(error, MissingExtraError):
                raise
            results.append(str(error))
            continue
        for table in tables:
            table.name = table.name.replace(str(Path(folder, file)), str(file), 1)
    return results


def _open_found(found: Found, request: Request, workers: Workers, notes: list[str], skipped: list[str]) -> list[Table]:
    images = [file for file in found.files if looks_like_image(file)] if not request.options.raw else []
    others = sum(file.suffix.lower() in DATA_ENDINGS or file.is_dir() for file in found.files) if images else 0
    if images and (len(images) > others if found.folder else len(images) == len(found.files)):
        tables: list[Table] = [Images(images, found.folder, request)]
        passed = sorted(set(found.files) - set(images))
    else:
        step = max(1, min(256, len(found.files) // 32))
        tasks = [
            (found.files[at : at + step], request, bool(found.folder), os.getcwd())
            for at in range(0, len(found.files), step)
        ]
        slow = [
            file for file in found.files[:64] if any(word in file.name.lower() for word in ("tfrec", ".tar", ".tgz"))
        ]
        heavy = len(found.files) > 1000 or (len(slow) > 1 and sum(file.stat().st_size for file in slow) > 64 << 20)
        results = list(
            itertools.chain.from_iterable(
                each for _, each in sorted(workers.run(_open_some, tasks, heavy=heavy), key=lambda pair: pair[0])
            )
        )
        tables = [table for result in results if not isinstance(result, str) for table in result]
        passed = [file for file, result in zip(found.files, results, strict=True) if not result]
        skipped += [result for result in results if isinstance(result, str)]
    if passed and tables:
        notes.append(f"passed over {count_of(len(passed), 'file')} of another kind: {listing(passed, 3)}")
    if not tables and not skipped:
        raise InvalidError(
            f"{found.folder} has no samples: it holds no files of {KNOWN}. For other formats, use sf.build."
        )
    return tables


def _open_side(
    side: Side, sources: Sources, request: Request, workers: Workers, notes: list[str], skipped: list[str]
) -> list[Table]:
    tables: list[Table] = []
    for source in sources:
        if isinstance(source, Dataset):
            tables.append(Samples(source._view, source.metadata))
        else:
            with reading(side):
                tables += _open_found(source, request, workers, notes, skipped)
    if not tables:
        raise InvalidError(f"{side} has no samples that can be read. {skipped[0] if skipped else ''}")
    for table in tables:
        reasons = [f"{quote(key)}: {why}" for key, why in table.left_out.items() if why and "is empty" not in why]
        unreadable = [key for key, why in table.left_out.items() if why.startswith(UNREADABLE)]
        if unreadable and request.chosen(table.left_out) is None:
            raise InvalidError(
                f"{table.name}: {quote(unreadable[0])} cannot be read: {table.left_out[unreadable[0]]}. To go without it, choose the others with --field."
            )
        if not table.fields and (request.options.fields or reasons):
            if request.options.fields and request.side is None:
                schema.columns([(request, [table])], request.options)  # names the field that was asked for
            hint = (
                "If the file is one sample, pass --per-file"
                if "single value" in str(reasons)
                else "Read it with sf.build"
            )
            raise InvalidError(f"{table.name} has no samples that can be converted. {'; '.join(reasons[:4])}. {hint}.")
    if not (filled := [table for table in tables if table.rows and table.fields]):
        raise InvalidError(f"{tables[0].name} is empty: it has no samples. Check that it is the right source.")
    if empty := [table.name for table in tables if not (table.rows and table.fields)]:
        notes.append(f"no samples in {listing(empty)}")
    notes += [f"left out {quote(key)}: {why}" for key, why in filled[0].left_out.items() if why]
    notes += filled[0].notes + [
        note for table in filled[1:] for note in table.notes if note.startswith(("warning", "skipped"))
    ]
    if odd := next((t for t in filled if t.metadata.get("units") != filled[0].metadata.get("units")), None):
        units = [table.metadata.get("units") for table in (odd, filled[0])]
        raise InvalidError(
            f"{odd.name} counts time in {units[0]}, but {filled[0].name} in {units[1]}. Leave that out with --field, or use sf.build."
        )
    if len({str(table.metadata.get("classes")) for table in filled}) > 1:
        raise InvalidError(
            f"the sources in {side} have different classes. Convert one, then append the others with --classes-from."
        )
    return filled


def _pair(sides: list[list[Table]], skip_bad: bool, skipped: list[str]) -> None:
    """Sources with keys are all in the keys' natural order, so once they have the same keys their rows match."""
    keyed = {}
    for number, tables in enumerate(sides):
        found = [table.join_keys() for table in tables]
        if all(keys is not None for keys in found):
            keyed[number] = np.concatenate([keys for keys in found if keys is not None])
    lists = list(keyed.values())
    if len(lists) > 1 and not all(np.array_equal(lists[0], keys) for keys in lists[1:]):
        shared = functools.reduce(np.intersect1d, lists)
        # Files named x_1 and y_1 have no stem in common, but their numbers pair them.
        by_order = not len(shared) and all(len(sides[number]) == len(keys) for number, keys in keyed.items())
        by_order = by_order and all(_numbers(keys.tolist()) == _numbers(lists[0].tolist()) for keys in lists)
        for number, keys in keyed.items() if not by_order else ():
            for table, lone in zip(
                sides[number],
                np.split(~np.isin(keys, shared), np.cumsum([table.rows for table in sides[number]])),
                strict=False,
            ):
                others = " and ".join(sides[other][0].name for other in keyed if other != number)
                faults = [
                    f"{table.where(row)} has no partner in {others}"
                    for row in np.flatnonzero(lone)[: None if skip_bad else 1]
                ]
                if faults and not (skip_bad and len(shared)):
                    raise InvalidError(
                        f"{faults[0]}. Make the keys match, or pass --skip-bad to leave out such samples."
                    )
                skipped += faults
                table.keep(np.flatnonzero(~lone))
            sides[number][:] = [table for table in sides[number] if table.rows]
        _align(sides, [number for number in keyed if not by_order])
    if len(keyed) < len(sides):
        _check_files(sides, skipped)
    counts = [[table.rows for table in tables] for tables in sides]
    for tables, own in zip(sides, counts, strict=True):
        pairs = zip(tables, sides[0], strict=True) if len(own) == len(counts[0]) else ()
        if uneven := next(((a, b) for a, b in pairs if a.rows != b.rows and sum(own) != sum(counts[0])), None):
            raise InvalidError(
                f"{uneven[0].name} has {uneven[0].rows:,} samples, but {uneven[1].name} has {uneven[1].rows:,}. Sources that are joined need as many."
            )
        if sum(own) != sum(counts[0]):
            raise InvalidError(
                f"{tables[0].name} gives {sum(own):,} samples, but {sides[0][0].name} gives {sum(counts[0]):,}. Sources that are joined need as many."
            )


def _numbers(names: list[bytes]) -> list[list[int]]:
    return [[int(digits) for digits in re.findall(rb"[0-9]+", name)] for name in names]


def _check_files(sides: list[list[Table]], skipped: list[str]) -> None:
    """In a join by row, a file that one source lacks would shift all its later rows against the other's."""
    if skipped:
        raise InvalidError(f"{skipped[0]} --skip-bad cannot leave it out of a join by row: remove it and its partners.")
    stems = [[os.fsencode(Path(table.name).stem) for table in tables] for tables in sides]
    for tables, own in zip(sides[1:], stems[1:], strict=True):
        related = min(len(own), len(stems[0])) > 1 and (len(own) == len(stems[0]) or set(own) & set(stems[0]))
        for first, second in itertools.zip_longest(sides[0], tables) if related else ():
            pair = [os.fsencode(Path(table.name).stem) for table in (first, second) if table]
            numbers = _numbers(pair)
            if (
                len(pair) < 2
                or first.rows != second.rows
                or (pair[0] != pair[1] and (numbers[0] != numbers[1] or pair[0] in own or pair[1] in stems[0]))
            ):
                met = " meets ".join(f"{table.name} ({table.rows:,} samples)" for table in (first, second) if table)
                raise InvalidError(
                    f"the joined sources' files do not pair up: {met}{' has no partner' * (len(pair) < 2)}. Give each file a partner of the same stem or number, and length."
                )


def _align(sides: list[list[Table]], numbers: list[int]) -> None:
    """File endings can sort the same stems differently."""
    keys = [np.concatenate([np.asarray(table.join_keys()) for table in sides[number]]) for number in numbers]
    for number, own in zip(numbers[1:], keys[1:], strict=True):
        if not np.array_equal(own, keys[0]):
            if len(sides[number]) > 1 or len(np.unique(own)) != len(own) or len(own) != len(keys[0]):
                raise InvalidError(
                    f"{sides[number][0].name} and {sides[numbers[0]][0].name} cannot be paired: a key repeats, or they are split differently. Join them one by one."
                )
            order = np.argsort(own)
            sides[number][0].keep(order[np.searchsorted(own, keys[0], sorter=order)])


def _choose_links(plan: Plan) -> None:
    """A field that cannot be linked is copied if it is small, as labels and names are."""
    total, reasons = sum(map(unit_bytes, plan.fields.values())), {}
    for name, column in plan.columns.items():
        for table in plan.sides[column.side]:
            same = table.fields[column.keys[0]] == column.field and not column.stacked and not is_ragged(column.field)
            spot = table.spot(column.keys[0]) if same else "it is cast, stacked, ragged or text"
            if not isinstance(spot, Spot):
                reasons[name] = f"{quote(name)} in {table.name} cannot be linked: {spot}"
                break
    plan.linked = [name for name in plan.columns if name not in reasons]
    if reasons and (not plan.linked or sum(unit_bytes(plan.fields[name]) for name in reasons) > max(8, total / 10)):
        worst = max(reasons, key=lambda name: unit_bytes(plan.fields[name]))
        raise InvalidError(f"{reasons[worst]}. Leave out --link to copy it, or leave it out with --field.")
    plan.notes += [f"{reason}. It is small, and is copied." for reason in reasons.values()]
    plan.notes.append("Linked data has no checksums, and its files must stay as they are, where they are.")


def make_plan(sources: list[tuple[Side, Sources]], options: Options, workers: Workers) -> Plan:
    notes, skipped = list[str](), list[str]()
    requests = [Request(options, side.name, number == 0) for number, (side, _) in enumerate(sources)]
    sides = [
        _open_side(side, found, request, workers, notes, skipped)
        for (side, found), request in zip(sources, requests, strict=True)
    ]
    if len(sides) > 1:
        _pair(sides, options.skip_bad, skipped)
    columns = schema.columns(list(zip(requests, sides, strict=True)), options)
    metadata: dict[str, Any] = {}
    for tables in reversed(sides):
        metadata |= tables[0].metadata
    if stacked := {name: list(column.keys) for name, column in columns.items() if column.stacked}:
        metadata["stacked"] = stacked
    plan = Plan(options, sides, columns, notes, metadata, skipped)
    check_names(plan.fields)
    if options.link:
        _choose_links(plan)
    return plan
