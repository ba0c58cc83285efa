"""Decides what will be written. Nothing is written here."""

import functools
from dataclasses import dataclass, field
from typing import Any

from .._fields import Field, check_names, describe, is_ragged, unit_bytes
from .._text import count_of, format_bytes
from . import schema
from .linking import choose_links
from .opening import Remarks, open_side
from .options import Options, Request
from .pairing import pair
from .paths import Side, Sources
from .table import Table
from .workers import Workers

SHOWN_NOTES = 40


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

    def _headline(self) -> str:
        facts = [count_of(self.rows, "sample")]
        if len(self.linked) < len(self.columns):
            bound = "at least " if any(map(is_ragged, self.fields.values())) else ""
            facts.append(f"{bound}{format_bytes(self.size())} to write")
        if self.linked:
            facts.append(f"{format_bytes(self.size(linked=True))} to link")
        return ", ".join(facts)

    def __str__(self) -> str:
        width = max(map(len, self.columns))
        lines = [self._headline()]
        lines += [f"  {name:<{width}}  {describe(each)}".replace("\n", "\\n") for name, each in self.fields.items()]
        lines += self.notes[:SHOWN_NOTES]
        if len(self.notes) > SHOWN_NOTES:
            lines.append(f"and {len(self.notes) - SHOWN_NOTES:,} more notes")
        return "\n".join(lines)


def _metadata(sides: list[list[Table]], columns: dict[str, schema.Column]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for tables in reversed(sides):  # so that the first source wins
        metadata |= tables[0].metadata
    if stacked := {name: list(column.keys) for name, column in columns.items() if column.stacked}:
        metadata["stacked"] = stacked
    return metadata


def make_plan(sources: list[tuple[Side, Sources]], options: Options, workers: Workers) -> Plan:
    remarks = Remarks()
    opened = []
    for number, (side, found) in enumerate(sources):
        request = Request(options, side.name, first=number == 0)
        opened.append((request, open_side(side, found, request, workers, remarks)))
    sides = [tables for _, tables in opened]
    if len(sides) > 1:
        pair(sides, options.skip_bad, remarks.skipped)
    columns = schema.columns(opened, options)
    plan = Plan(options, sides, columns, remarks.notes, _metadata(sides, columns), remarks.skipped)
    check_names(plan.fields)
    if options.link:
        plan.linked, notes = choose_links(sides, columns)
        plan.notes += notes
    return plan
