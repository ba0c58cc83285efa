"""Decides what will be written. Nothing is written here."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shardfeed._convert.options import Options, Request
from shardfeed._convert.remedies import Advice, MixedSizesError
from shardfeed._convert.sources.paths import Side, Sources
from shardfeed._convert.sources.table import Table
from shardfeed._convert.workers import Workers
from shardfeed._errors import InvalidError
from shardfeed._fields import Field, check_names, describe, is_ragged, unit_bytes
from shardfeed._storage.compression import codecs_for
from shardfeed._storage.meaning import UNKNOWN, Meaning, Meanings, restated, stored_meanings
from shardfeed._storage.store import Store
from shardfeed._util.cached import cached_property
from shardfeed._util.text import count_of, format_bytes, listing, quote

from . import schema
from .categories import check_coded, code_categories
from .join import pair
from .join_dataset import join_to_dataset
from .join_on import join_on
from .known import known_fields
from .link import choose_links, slow_links
from .opening import Remarks, open_side
from .reordering import reorder
from .scaling import check_scaling
from .static import PlannedArray, choose_arrays, find_arrays
from .unused import unused_flags

SHOWN_NOTES = 40
SHOWN_CLASSES = 10


@dataclass
class Plan:
    options: Options
    # Each source of a join, as the tables that are concatenated in it.
    sides: list[list[Table]]
    columns: dict[str, schema.PlannedField]
    remarks: Remarks
    linked: list[str] = field(default_factory=list)
    # The bytes to write, if a trial has measured them.
    measured: int | None = None
    # Whether its fields are added to the samples of a dataset.
    adds: bool = False
    # Those that are not per sample, by their names in the result.
    arrays: dict[str, PlannedArray] = field(default_factory=dict)

    @cached_property
    def rows(self) -> int:
        return sum(table.rows for table in self.sides[0])

    @property
    def fields(self) -> dict[str, Field]:
        return {name: column.field for name, column in self.columns.items()}

    @property
    def meanings(self) -> dict[str, Meaning]:
        return {name: column.meaning for name, column in self.columns.items() if column.meaning != UNKNOWN}

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        stated: dict[str, Meaning] = {}
        for first, *_ in reversed(self.sides):  # so that the first source wins
            metadata |= first.metadata
            stated |= first.meanings
        return restated(metadata, stated, self.meanings)

    @property
    def advice(self) -> list[Advice]:
        return self.remarks.advice

    def size(self, *, linked: bool = False) -> int:
        """Bytes to write or to link; at least this many if a field is ragged."""
        names = set(self.linked)
        return self.rows * sum(unit_bytes(each) for name, each in self.fields.items() if (name in names) == linked)

    def _headline(self) -> str:
        facts = [count_of(self.rows, "sample")]
        is_unknown = self.measured is None and any(each.encoding for each in self.fields.values())
        if len(self.linked) < len(self.columns) and not is_unknown:
            size = format_bytes(self.size())
            if any(map(is_ragged, self.fields.values())):
                size = f"at least {size}" if self.measured is None else f"about {format_bytes(self.measured)}"
            facts.append(f"{size} to {'compress' if self.options.compress else 'write'}")
        if self.linked:
            facts.append(f"{format_bytes(self.size(linked=True))} to link")
        return ", ".join(facts)

    def warnings(self) -> list[str]:
        return _shortened([f"warning: {each}" for each in (*self.remarks.advice, *self.remarks.warnings)], "warnings")

    def __str__(self) -> str:
        width = max(map(len, self.columns))
        lines = [self._headline()]
        lines += [f"  {name:<{width}}  {_described(each)}".replace("\n", "\\n") for name, each in self.columns.items()]
        return "\n".join(lines + _shortened(self.remarks.notes, "notes") + self.warnings())


def _shortened(lines: list[str], noun: str) -> list[str]:
    more = [f"and {len(lines) - SHOWN_NOTES:,} more {noun}"] if len(lines) > SHOWN_NOTES else []
    return lines[:SHOWN_NOTES] + more


def _described(column: schema.PlannedField) -> str:
    facts, meaning = [describe(column.field)], column.meaning
    if meaning.unit and not column.stacked:
        facts.append(f"in {meaning.unit}")
    if meaning.rate:
        facts.append(f"at {meaning.rate} Hz")
    if meaning.classes:
        facts.append(f"{len(meaning.classes):,} classes: {listing(meaning.classes, SHOWN_CLASSES)}")
    return "  ".join(facts)


def _remark_on_meanings(plan: Plan) -> set[str]:
    """What differs between files and is no contradiction. Returns the names of such coordinates."""
    moved = {}
    for name, column in plan.columns.items():
        tables, key = plan.sides[column.side], column.keys[0]
        if column.meaning.unit and any(key in table.adjustments for table in tables):
            plan.remarks.notes.append(f"{quote(name)} is counted in {column.meaning.unit} throughout")
        for table in tables if column.meaning.axes and not plan.options.per_file else ():
            for axis, own in zip(column.meaning.axes, table.meanings.get(key, UNKNOWN).axes, strict=False):
                if axis.values and own.values not in (0, axis.values):
                    moved[axis.name] = f"{table.name} has other coordinates {quote(own.name)} than {tables[0].name}"
    plan.remarks.warnings += [f"{fact}. Only the first file's are kept." for fact in moved.values()]
    return set(moved)


def _check_compress(plan: Plan) -> Iterator[str]:
    compress = plan.options.compress
    compressed = codecs_for(compress, plan.fields)
    if isinstance(compress, Mapping) and (both := [name for name in plan.linked if name in compress]):
        raise InvalidError(f"{quote(both[0])} is linked, so it cannot be compressed. Leave out --link or --compress.")
    if compress and set(compressed) <= set(plan.linked):
        yield "--compress has no effect: every field is linked, holds images or is a small label"


def _reversed_axes(meanings: Meanings) -> Iterator[str]:
    """The fields of a join may lie on grids of their own, so this is no error."""
    first: dict[str, tuple[str, str]] = {}
    for name, meaning in meanings.items():
        for axis in filter(lambda axis: axis.direction, meaning.axes):
            other, direction = first.setdefault(axis.name, (name, axis.direction))
            if direction != axis.direction:
                yield f"{quote(axis.name)} is {direction} in {quote(other)}, but {axis.direction} in {quote(name)}"


def make_plan(
    sources: list[tuple[Side, Sources]],
    options: Options,
    workers: Workers,
    base: Store | None,
    scratch: Path,
    *,
    adds: bool = False,
) -> Plan:
    """`base` is the dataset that gets more samples, or with `adds` more fields. The plan may keep files in `scratch`.

    Images stay encoded if their sizes are mixed, or if they are so in `base`. They are decoded if they are so there,
    and `base` thus needs no newer release than before.
    """
    decoded = {name for name, each in base.fields.items() if not each.encoding} if base else set()
    added: list[str] = []
    while True:
        encoded = (*options.encoded, *(name for name in added if name not in decoded))
        ragged = (*options.ragged, *(name for name in added if name in decoded))
        try:
            asked = replace(options, encoded=encoded, ragged=ragged)
            plan = _plan_as_asked(sources, asked, workers, base, scratch, adds)
        except MixedSizesError as error:
            if not (
                more := [name for name in error.advice.remedy.arguments["encoded"] if name not in (*encoded, *ragged)]
            ):
                raise
        else:
            if not (more := [name for name in _encoded_only_in(base, plan) if name not in encoded]):
                plan.remarks.notes += [
                    f"the images of {quote(name)} stay encoded, each at its own size"
                    for name in added
                    if name in encoded
                ]
                return plan
        added += more


def _encoded_only_in(base: Store | None, plan: Plan) -> Iterator[str]:
    for name, column in plan.columns.items():
        is_image = plan.sides[column.side][0].images.get(column.keys[0]) == "encodable"
        if is_image and not is_ragged(column.field) and base and name in base.fields and base.fields[name].encoding:
            yield name


def _plan_as_asked(
    sources: list[tuple[Side, Sources]],
    options: Options,
    workers: Workers,
    base: Store | None,
    scratch: Path,
    adds: bool,
) -> Plan:
    remarks = Remarks()
    opened, known = [], known_fields(options, base, adds=adds)
    for number, (side, found) in enumerate(sources):
        request = Request(
            options,
            side.name,
            first=number == 0 and not adds,
            scratch=scratch,
            known=known,
            compared=known if adds else (),
        )
        opened.append((request, open_side(side, found, request, workers, remarks)))
    arrays = find_arrays(opened)  # before a join drops any table
    orders = {}
    if base and adds:
        orders = join_to_dataset(base, opened, options, remarks)
    elif options.on:
        orders = join_on(opened, options, remarks)
    elif len(opened) > 1:
        pair([tables for _, tables in opened], options.skip_bad, remarks)
    sides, meanings = [tables for _, tables in opened], stored_meanings(base) if base else {}
    options = code_categories(opened, options, meanings, remarks)
    plan = Plan(options, sides, schema.columns(opened, options, meanings), remarks, adds=adds)
    reorder(sides, orders, plan.columns)
    check_names(plan.fields)
    if base and not adds:
        check_coded(base, plan.meanings, plan.fields)
    remarks.warnings += _reversed_axes((meanings if adds else {}) | plan.meanings)
    # Bytes that --encoded names have only now been looked at as images.
    given = {str(advice.remedy) for advice in remarks.advice}
    remarks.advice += [advice for first, *_ in sides for advice in first.advice if str(advice.remedy) not in given]
    if options.link:
        plan.linked, notes = choose_links(sides, plan.columns)
        remarks.notes += notes
        remarks.warnings += slow_links(sides, {name: plan.columns[name] for name in plan.linked})
    remarks.warnings += _check_compress(plan)
    plan.arrays = choose_arrays(arrays, base, _remark_on_meanings(plan), remarks, appends=not adds)
    remarks.warnings += check_scaling(options, sides, plan.columns)
    remarks.warnings += unused_flags(options, sides, plan.columns, plan.linked)
    return plan
