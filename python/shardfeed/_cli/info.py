import itertools
import json
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

import click

from shardfeed import _native
from shardfeed._convert.options import parse_options
from shardfeed._convert.plan.plan import Plan, make_plan
from shardfeed._convert.remedies import flag_words
from shardfeed._convert.sources.paths import find_sources
from shardfeed._convert.sources.sides import sides_of
from shardfeed._convert.suggestion import Suggestion, suggest
from shardfeed._convert.workers import Workers
from shardfeed._fields import to_json
from shardfeed._storage.manifest import as_json
from shardfeed._storage.store import JOURNAL, MANIFEST, Store
from shardfeed._util.paths import url_in
from shardfeed._util.progress import say
from shardfeed._util.text import printable

from .flags import parse_sources, reading_flags
from .summary import dataset_json, dataset_lines


def _echo(lines: list[str]) -> None:
    click.echo("\n".join(map(printable, lines)))


def _is_dataset(path: str) -> bool:
    if url_in(path):
        return True
    names = os.listdir(path) if os.path.isdir(path) else []
    return (
        JOURNAL in names
        or any(map(_native.is_own_name, names))
        or names == [MANIFEST]
        or (not names and path.endswith(".sf"))
    )


def _plan(asked: Suggestion, scratch: Path) -> Plan:
    options = parse_options(asked.arguments)
    with Workers(None, None) as workers:
        return make_plan(find_sources(sides_of(parse_sources(asked.sources)), None), options, workers, None, scratch)


def _output_for(source: str) -> str:
    """A free name, after the source."""
    path = Path(os.path.abspath(source if os.path.exists(source) else source.split("=", 1)[-1]))
    while re.search(r"[*?[]", path.name):
        path = path.parent
    stem = path.stem.lstrip("-") or "data"
    names = itertools.chain([f"{stem}.sf"], (f"{stem}-{number}.sf" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def _convert_command(suggestion: Suggestion) -> str:
    sources = [f"./{source}" if source.startswith("-") else source for source in suggestion.sources]
    flags = flag_words(suggestion.arguments)
    return shlex.join(["shardfeed", "convert", *sources, *flags, "-o", _output_for(suggestion.sources[0])])


def _describe_dataset(store: Store, wants_json: bool) -> None:
    if wants_json:
        click.echo(json.dumps(dataset_json(store), indent=1))
    else:
        _echo(dataset_lines(store))


def _describe_sources(sources: tuple[str, ...], given: dict[str, Any], wants_json: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        suggestion, plan = suggest(Suggestion(sources, given), lambda asked: _plan(asked, Path(scratch)))
    causes = list(map(str, suggestion.followed))
    command = _convert_command(suggestion)
    if wants_json:
        about = {
            "samples": plan.rows,
            "bytes": plan.measured or plan.size(),
            "fields": to_json(plan.fields),
            "arrays": [
                {"name": name, "dtype": each.copies[0].summary.dtype, "shape": each.copies[0].summary.shape}
                for name, each in plan.arrays.items()
            ],
            "notes": causes + plan.remarks.notes + plan.warnings(),
            "metadata": plan.metadata,
            "command": command,
        }
        click.echo(json.dumps(as_json(about), indent=1))
    else:
        _echo([*causes, *str(plan).split("\n"), "To convert it:", f"  {command}"])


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
        if flags := flag_words(given):
            say(f"warning: {shlex.join(flags)} has no effect: {sources[0]} is a dataset, and is described as it is")
        _describe_dataset(Store(sources[0]), wants_json)
    else:
        _describe_sources(sources, given, wants_json)
