from concurrent.futures import ThreadPoolExecutor

import click

from shardfeed._errors import CorruptError
from shardfeed._remote.url import REQUESTS_AT_ONCE
from shardfeed._storage.store import Store
from shardfeed._storage.transaction import Transaction
from shardfeed._util import machine
from shardfeed._util.progress import progress
from shardfeed._util.text import count_of, printable

from .summary import headline

MOST_THREADS = 8


def _relink(dataset: str) -> Store:
    transaction = Transaction(dataset, append=True, overwrite=False)
    try:
        return transaction.relink()
    finally:
        transaction.release()


def _how_to_convert_again(dataset: str) -> str:
    """A conversion does not read the shards of a dataset that it made before, so even --overwrite may keep them."""
    return (
        f"To convert it again, first remove {dataset} or move it away, or it may be taken as up to date. "
        "Make sure that you still have all its sources."
    )


def _count_damaged(store: Store, files: int) -> int:
    """Prints each fault as it is found."""
    damaged = 0
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE if store.is_remote else min(MOST_THREADS, 2 * machine.cores()))
    try:
        with progress("verifying", files, delay=1) as advance:
            for faults in pool.map(store.native.verify, range(files)):
                for fault in faults:
                    click.echo(printable(fault))
                if faults:
                    damaged += 1
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)
    return damaged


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
    try:
        store = Store(dataset)
    except CorruptError as error:
        raise CorruptError(f"{error} {_how_to_convert_again(dataset)}") from None
    if relink and not store.is_remote:
        store = _relink(dataset)
    files = store.native.files()
    if damaged := _count_damaged(store, len(files)):
        failed = f"{damaged:,} of {count_of(len(files), 'file')} failed"
        raise CorruptError(f"{dataset} is damaged: {failed}. {_how_to_convert_again(dataset)}")
    click.echo(printable(f"{dataset} is intact: {headline(store)}."))
    if linked := sum(file.is_linked for file in files):
        click.echo(f"{count_of(linked, 'linked file')} seem unchanged; linked data has no checksums.")
