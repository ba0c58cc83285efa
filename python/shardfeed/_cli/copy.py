import click

from shardfeed._storage import copying
from shardfeed._storage.store import Store
from shardfeed._util.progress import progress, say
from shardfeed._util.text import format_bytes

from .summary import headline


@click.command(short_help="Copy a dataset to or from a bucket.")
@click.argument("source")
@click.argument("destination")
@click.option("--overwrite", is_flag=True, help="Replace a different dataset at the destination.")
@click.option("-q", "--quiet", is_flag=True, help="Print no progress.")
def copy(source: str, destination: str, overwrite: bool, quiet: bool) -> None:
    """Copies a dataset between folders and URLs, and checks each shard on the way. Running it again resumes it.

    DESTINATION is the copy itself, and not the folder to put it in.

    \b
    Example:
      shardfeed copy train.sf s3://bucket/train.sf
    """
    store = Store(source)
    with progress("copying", sum(file.size for file in store.native.files()), show=not quiet) as advance:
        copied = copying.copy(store, destination, overwrite=overwrite, advance=advance)
    if not quiet:
        say(f"{destination} has {headline(store)}; {format_bytes(copied)} had to be copied")
