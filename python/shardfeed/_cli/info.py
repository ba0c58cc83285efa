import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from .. import _native
from .._convert.command import classes_of
from .._convert.options import parse_options
from .._convert.paths import find_sources, sides_of
from .._convert.plan import Plan, make_plan
from .._convert.workers import Workers
from .._errors import InvalidError
from .._fields import describe, is_hidden, to_json
from .._output import as_json
from .._store import JOURNAL, MANIFEST, Store
from .._text import count_of, format_bytes, printable
from .flags import parse_sources, reading_flags


def _echo(lines: list[str]) -> None:
    click.echo("\n".join(map(printable, lines)))


def _is_dataset(path: str) -> bool:
    names = os.listdir(path) if os.path.isdir(path) else []
    return (
        JOURNAL in names
        or any(map(_native.is_own_name, names))
        or names == [MANIFEST]
        or (not names and path.endswith(".sf"))
    )


def _dataset_json(store: Store) -> dict[str, Any]:
    files = [(os.path.relpath(path, store.path), size, linked) for path, size, linked in store.native.files()]
    fields = to_json(store.columns)
    for number, field in enumerate(fields):
        field["extents"] = [
            {"file": files[file][0], "offset": offset, "bytes": size, "rows": rows, "encoding": encoding}
            for file, offset, size, rows, encoding in store.native.extents(number)
        ]
    return {
        "samples": store.rows,
        "bytes": sum(size for _, size, linked in files if not linked),
        "fields": [field for field in fields if not is_hidden(field["name"])],
        "shards": [name for name, _, linked in files if not linked],
        "linked": [name for name, _, linked in files if linked],
        "metadata": store.metadata,
    }


def _dataset_lines(store: Store) -> list[str]:
    files, width = store.native.files(), max(map(len, store.fields), default=0)
    own, linked = [size for _, size, linked in files if not linked], [path for path, _, linked in files if linked]
    lines = [f"{count_of(store.rows, 'sample')}, {format_bytes(sum(own))} in {count_of(len(own), 'shard')}"]
    for number, (name, field) in enumerate(store.columns.items()):
        count, mean, m2, low, high = store.native.moments(number) or (0,) * 5
        summary = f"  from {low:.6g} to {high:.6g}, mean {mean:.6g}, std {abs(m2 / count) ** 0.5:.6g}" if count else ""
        if not is_hidden(name):
            lines.append(
                f"  {name:<{width}}  {describe(field)}  {format_bytes(store.native.field_bytes(number))}{summary}"
            )
    if linked:
        lines.append(f"linked, without checksums: {count_of(len(linked), 'file')}")
        lines += [f"  {os.path.normpath(path)}" for path in linked[:50]] + ["  --json lists all of them"] * (
            len(linked) > 50
        )
    for key, value in list(store.metadata.items())[:50]:
        text = json.dumps(value, ensure_ascii=False)
        lines.append(f"{key}: {text[:200]}{' ...' * (len(text) > 200)}")
    return lines


def _plan(sources: tuple[str, ...], given: dict[str, Any]) -> Plan:
    options = parse_options(given, classes_of(given["classes_from"]))
    with Workers(None, None) as workers:
        return make_plan(find_sources(sides_of(parse_sources(sources)), None), options, workers)


def _workable_plan(sources: tuple[str, ...], given: dict[str, Any]) -> tuple[Plan, list[str], list[str]]:
    """Follows the advice of errors, where that is one flag that loses nothing. Returns those flags, and the errors."""
    flags, causes = list[str](), list[str]()
    while True:
        try:
            return _plan(sources, given), flags, causes
        except InvalidError as error:
            advice = re.search(
                r"--(ragged) (\S+) to keep both|--(cast) (\S+)=(\w+) to keep both|pass --(per-file)", str(error)
            )
            if not advice or len(causes) > 20 or str(error) in causes:
                raise
            causes.append(str(error))
            if advice[1]:
                given, flags = given | {"ragged": (*given["ragged"], advice[2])}, [*flags, "--ragged", advice[2]]
            elif advice[3]:
                given, flags = (
                    given | {"cast": given["cast"] | {advice[4]: advice[5]}},
                    [*flags, "--cast", f"{advice[4]}={advice[5]}"],
                )
            else:
                given, flags = given | {"per_file": True}, [*flags, "--per-file"]


@click.command(short_help="Describe a dataset, or what convert would make of a source.")
@click.argument("sources", nargs=-1, required=True, metavar="DATASET | [NAME=]SOURCE...")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON. For a dataset it has each field's extents.")
@reading_flags
def info(sources: tuple[str, ...], wants_json: bool, **given: Any) -> None:
    """Describes a dataset. For a source, shows what it holds and the command that would convert it.

    \b
    Examples:
      shardfeed info train.sf
      shardfeed info 'train/*.h5' --per-file
    """
    if len(sources) == 1 and _is_dataset(sources[0]):
        store = Store(sources[0])
        return click.echo(json.dumps(_dataset_json(store), indent=1)) if wants_json else _echo(_dataset_lines(store))
    plan, flags, causes = _workable_plan(sources, given)
    typed = (
        [word for word in sys.argv[sys.argv.index("info") + 1 :] if word != "--json"] if "info" in sys.argv else sources
    )
    first = Path(sources[0].rpartition("=")[2]).absolute()
    stem = (first.parent if re.search(r"[*?[]", first.name) else first).stem or "data"
    command = shlex.join(["shardfeed", "convert", *typed, *flags, "-o", f"{stem}.sf"])
    if wants_json:
        about = {
            "samples": plan.rows,
            "fields": to_json(plan.fields),
            "notes": causes + plan.notes,
            "metadata": plan.metadata,
        }
        return click.echo(json.dumps(as_json(about | {"command": command}), indent=1))
    return _echo([*causes, *str(plan).split("\n"), "To convert it:", f"  {command}"])
