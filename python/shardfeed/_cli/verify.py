from concurrent.futures import ThreadPoolExecutor

import click

from .. import _machine
from .._errors import CorruptError
from .._output import Output
from .._progress import progress
from .._store import Store
from .._text import count_of, format_bytes, printable


@click.command(short_help="Check every byte of a dataset.")
@click.argument("dataset")
@click.option(
    "--relink", is_flag=True, help="Accept linked files that are copies, with other times but the same size and ends."
)
def verify(dataset: str, relink: bool) -> None:
    """Checks every byte against its checksums, and names the shard, field and samples of any damage.

    \b
    Example:
      shardfeed verify train.sf
    """
    store = Store(dataset)
    if relink:
        output = Output(dataset, append=True, overwrite=False)
        try:
            store = output.relink()
        finally:
            output.release()
    files, faults = store.native.files(), 0
    pool = ThreadPoolExecutor(min(8, 2 * _machine.cores()))
    try:
        with progress("verifying", len(files), delay=1) as advance:
            for found in pool.map(store.native.verify, range(len(files))):
                for fault in found:
                    click.echo(printable(fault))
                faults += bool(found)
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    if faults:
        raise CorruptError(f"{dataset} is damaged: {faults:,} of {count_of(len(files), 'file')} failed.")
    own = [size for _, size, linked in files if not linked]
    click.echo(
        printable(
            f"{dataset} is intact: {count_of(store.rows, 'sample')}, {format_bytes(sum(own))} in {count_of(len(own), 'shard')}."
        )
    )
    if len(own) < len(files):
        click.echo(f"{count_of(len(files) - len(own), 'linked file')} seem unchanged; linked data has no checksums.")
