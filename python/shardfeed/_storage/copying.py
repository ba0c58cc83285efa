"""Copies a dataset's shards as they are, between folders and buckets."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

from shardfeed import _native
from shardfeed._errors import ExistsError, InvalidError
from shardfeed._remote.url import Location, Url, resolve
from shardfeed._util.paths import PathLike

from .journal_file import remove_journal
from .store import JOURNAL, Store
from .transaction import Transaction

# The shards that are copied at a time. Each holds up to 48 MiB.
THREADS = 8


def _is_copy(old: Store, source: Store) -> bool:
    return (old.native.index(), old.columns, old.metadata) == (source.native.index(), source.columns, source.metadata)


def _is_same_folder(one: Location, other: Location) -> bool:
    if isinstance(one, Url) or isinstance(other, Url):
        return isinstance(one, Url) and isinstance(other, Url) and one.identity == other.identity
    return other.exists() and one.samefile(other)


def _copy_shards(source: Store, transaction: Transaction, advance: Callable[[int], None]) -> int:
    copied, pool = 0, ThreadPoolExecutor(THREADS)
    try:
        sizes = {
            pool.submit(_native.copy_shard, source.native, number, transaction.path): file.size
            for number, file in enumerate(source.native.files())
        }
        for future in as_completed(sizes):
            copied += future.result() * sizes[future]
            advance(sizes[future])
    finally:
        pool.shutdown(cancel_futures=True)
    return copied


def copy(source: Store, output: PathLike | Url, *, overwrite: bool, advance: Callable[[int], None]) -> int:
    """Returns the bytes that were not there yet. Whatever goes wrong, those that have arrived stay for the next try."""
    if source.linked_files():
        raise InvalidError(
            f"{source.path} links to files outside itself, which a copy would lack. Use shardfeed convert, which "
            "stores their values."
        )
    if _is_same_folder(source.path, resolve(output)):
        raise InvalidError(f"{output} is the dataset itself. Name another place for its copy.")
    transaction = Transaction(output, append=False, overwrite=overwrite)
    try:
        is_same = transaction.old and _is_copy(transaction.old, source)
        if transaction.old and not (is_same or overwrite):
            raise ExistsError(f"{transaction.name} holds a different dataset. Pass --overwrite to replace it.")
        if not transaction.old:
            (transaction.path / JOURNAL).touch()
        copied = _copy_shards(source, transaction, advance)
        if not is_same:
            transaction.commit_copy(source)
        remove_journal(transaction.path)
    finally:
        transaction.release()
    return copied
