"""The `shardfeed` command."""

import os
import sys
import warnings
from typing import Any

import click

from shardfeed._errors import Error
from shardfeed._util.progress import say

from .bench import bench
from .convert import convert
from .copy import copy
from .info import info
from .show import show
from .verify import verify


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="shardfeed")
def cli() -> None:
    """Converts training data into shards, which sf.Loader feeds to a GPU.

    \b
    Example:
      shardfeed convert train.h5 -o train.sf
    """


for command in (convert, copy, info, verify, bench, show):
    cli.add_command(command)


def _warn(message: Warning | str, *where: Any, **more: Any) -> None:
    say(f"warning: {message}")


def main() -> None:
    warnings.showwarning = _warn
    try:
        cli(prog_name="shardfeed")
    except (Error, OSError, MemoryError) as error:
        if os.environ.get("SHARDFEED_TRACEBACK"):
            raise
        say(f"error: {error or type(error).__name__}")
        sys.exit(1)
