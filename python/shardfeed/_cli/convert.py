from typing import Any

import click

from shardfeed._convert import convert as command

from .flags import parse_sources, reading_flags


@click.command(short_help="Convert files into a dataset.")
@click.argument("sources", nargs=-1, required=True, metavar="[NAME=]SOURCE...")
@click.option("-o", "--output", required=True, metavar="DATASET", help="The folder or URL to write.")
@reading_flags
@click.option("--append", is_flag=True, help="Add to the dataset at the output.")
@click.option("--overwrite", is_flag=True, help="Replace a different dataset at the output.")
@click.option("--shard-size", default="256MiB", show_default=True, metavar="SIZE", help="The most that a shard holds.")
@click.option("--workers", type=int, metavar="N", help="Processes to use.  [default: the usable cores]")
@click.option(
    "--scheduler", "executor", metavar="ADDRESS", help="Run on this Dask cluster, whose workers see the sources."
)
@click.option("-q", "--quiet", is_flag=True, help="Print no plan and no progress.")
def convert(sources: tuple[str, ...], output: str, **options: Any) -> None:
    """Converts files, folders or globs into a dataset. Running it again resumes it.

    Plain sources are concatenated. NAME=PATH sources are joined side by side: LMDBs by key, folders by file stem, a
    table with files by --on, and others by row.

    \b
    Examples:
      shardfeed convert clips.h5 -o clips.sf
      shardfeed convert 'train/*.h5' -o train.sf --per-file
      shardfeed convert sales.csv -o sales.sf --stack x=price,age,stock --categorical city
      shardfeed convert image=photos/ table=train.csv --on id -o train.sf
      shardfeed convert x=data_lmdb y=label_lmdb -o train.sf --raw x=float64:150x6 --raw y=int64 --cast x=float32
    """
    command.convert(parse_sources(sources), output, **options)
