"""The flags that say how to read sources, which `convert` and `info` share."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def _pairs(context: click.Context, flag: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        name, equals, rest = value.partition("=")
        is_bare_key = flag.name == "fields" and not equals
        if not (is_bare_key or (name and rest)):
            raise click.BadParameter(f"{value!r} is not of the form {flag.metavar}")
        if name in pairs:
            raise click.BadParameter(f"{name!r} is given twice")
        pairs[name] = rest or name
    return pairs


def _codecs(context: click.Context, flag: click.Parameter, values: Sequence[str]) -> str | dict[str, str] | None:
    if len(values) == 1 and "=" not in values[0]:
        return values[0]
    if not all("=" in value for value in values):
        raise click.BadParameter("give one codec for all fields, or a NAME= with each")
    return _pairs(context, flag, values) or None


def _size(context: click.Context, flag: click.Parameter, value: str | None) -> tuple[int, int] | None:
    if value is None:
        return None
    match = re.fullmatch(r"\s*(\d+)\s*(?:[x,]\s*(\d+)\s*)?", value.lower())
    if not match:
        raise click.BadParameter(f"{value!r} is not of the form HxW, as in 256x256")
    return int(match[1]), int(match[2] or match[1])


def reading_flags(command: Command) -> Command:
    by_name: dict[str, Any] = {"multiple": True, "callback": _pairs}
    flags = [
        click.option("--field", "fields", metavar="[NAME=]KEY", help="Keep only these; rename.", **by_name),
        click.option("--per-file", is_flag=True, help="Each file is one sample."),
        click.option("--per-group", is_flag=True, help="Each top-level HDF5 group is one sample."),
        click.option("--sample-axis", default=0, metavar="N", help="The axis that counts samples.  [default: 0]"),
        click.option(
            "--raw", metavar="NAME=DTYPE[:SHAPE]", help="How to read bare bytes, as in x=float64:150x6.", **by_name
        ),
        click.option(
            "--cast", metavar="NAME=DTYPE", help="Store as this type. A value that does not fit is an error.", **by_name
        ),
        click.option("--stack", metavar="NAME=A,B|PATTERN", help="Many columns or variables as one field.", **by_name),
        click.option("--categorical", multiple=True, metavar="NAME", help="Store this column as numbered classes."),
        click.option("--on", metavar="COLUMN", help="Join a table to the files that this column names."),
        click.option("--ragged", multiple=True, metavar="NAME", help="This field's shape varies."),
        click.option(
            "--resize", metavar="HxW", callback=_size, help="Scale images to cover this size, and crop the centre."
        ),
        click.option(
            "--mask", multiple=True, metavar="NAME", help="These images are labels: keep their stored values."
        ),
        click.option("--encoded", multiple=True, metavar="NAME", help="Keep these images as JPEG or PNG files."),
        click.option(
            "--max-side", type=int, metavar="N", help="Scale larger images down to this, and encode them again."
        ),
        click.option("--quality", type=int, metavar="N", help="Of photos that are encoded again.  [default: 90]"),
        click.option("--classes-from", metavar="DATASET", help="Number classes as that dataset does."),
        click.option("--skip-bad", is_flag=True, help="Leave out unreadable samples, and list them."),
        click.option("--link", is_flag=True, help="Refer to arrays in the source instead of copying them."),
        click.option(
            "--compress",
            multiple=True,
            metavar="[NAME=]zstd|lz4",
            callback=_codecs,
            help="Compress all fields but images and labels, or this one.",
        ),
        click.option("--shuffle", type=int, metavar="SEED", help="Store the samples in random order."),
        click.option("--allow-pickle", is_flag=True, help="Run pickles that need more than containers and arrays."),
    ]
    for flag in reversed(flags):
        command = flag(command)
    return command


def parse_sources(arguments: Sequence[str]) -> list[str] | dict[str, list[str]]:
    """A path that has "=" in it is a path if it exists, or if its folder does."""
    plain = []
    named: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        is_path = "/" in name or os.path.exists(argument) or os.path.isdir(argument.split("/")[0])
        if name and path and not is_path:
            named.setdefault(name, []).append(path)
        else:
            plain.append(argument)
    if plain and named:
        raise click.UsageError(
            f"{plain[0]} has no NAME=, and other sources do. Name all of them, and put globs in quotes."
        )
    return named or plain
