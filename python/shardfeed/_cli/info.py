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
from .._fields import to_json
from .._output import as_json
from .._store import JOURNAL, MANIFEST, Store
from .._text import printable
from .flags import parse_sources, reading_flags
from .summary import dataset_json, dataset_lines

# At most so many errors are mended by following their advice.
MOST_ADVICE = 21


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


def _plan(sources: tuple[str, ...], given: dict[str, Any]) -> Plan:
    options = parse_options(given, classes_of(given["classes_from"]))
    with Workers(None, None) as workers:
        return make_plan(find_sources(sides_of(parse_sources(sources)), None), options, workers)


def _follow_advice(message: str, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]] | None:
    """If an error advises one flag that loses nothing: the options with it, and its words on the command line."""
    if advice := re.search(r"--ragged (\S+) to keep both", message):
        return given | {"ragged": (*given["ragged"], advice[1])}, ["--ragged", advice[1]]
    if advice := re.search(r"--cast (\S+)=(\w+) to keep both", message):
        name, dtype = advice.groups()
        return given | {"cast": given["cast"] | {name: dtype}}, ["--cast", f"{name}={dtype}"]
    if "pass --per-file" in message:
        return given | {"per_file": True}, ["--per-file"]
    return None


def _workable_plan(sources: tuple[str, ...], given: dict[str, Any]) -> tuple[Plan, list[str], list[str]]:
    """Also returns the flags that had to be added, and the errors that advised them."""
    flags: list[str] = []
    causes: list[str] = []
    while True:
        try:
            return _plan(sources, given), flags, causes
        except InvalidError as error:
            message = str(error)
            advice = _follow_advice(message, given)
            if advice is None or len(causes) >= MOST_ADVICE or message in causes:
                raise
            given, words = advice
            flags += words
            causes.append(message)


def _convert_command(sources: tuple[str, ...], flags: list[str]) -> str:
    """What was typed, as a conversion into a dataset that is named after the first source."""
    typed = list(sources)
    if "info" in sys.argv:
        typed = [word for word in sys.argv[sys.argv.index("info") + 1 :] if word != "--json"]
    first = Path(sources[0].rpartition("=")[2]).absolute()
    if re.search(r"[*?[]", first.name):
        first = first.parent
    return shlex.join(["shardfeed", "convert", *typed, *flags, "-o", f"{first.stem or 'data'}.sf"])


def _describe_dataset(store: Store, wants_json: bool) -> None:
    if wants_json:
        click.echo(json.dumps(dataset_json(store), indent=1))
    else:
        _echo(dataset_lines(store))


def _describe_sources(sources: tuple[str, ...], given: dict[str, Any], wants_json: bool) -> None:
    plan, flags, causes = _workable_plan(sources, given)
    command = _convert_command(sources, flags)
    if wants_json:
        about = {
            "samples": plan.rows,
            "fields": to_json(plan.fields),
            "notes": causes + plan.notes,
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
        _describe_dataset(Store(sources[0]), wants_json)
    else:
        _describe_sources(sources, given, wants_json)
