"""Has workers write the parts that the journal does not list as finished."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from shardfeed._convert.faults import is_lasting
from shardfeed._errors import Error
from shardfeed._storage.journal_file import read_journal, remove_journal
from shardfeed._storage.transaction import Transaction
from shardfeed._util.progress import progress, say
from shardfeed._util.warn import warn

from .destination import Destination
from .journal import Journal, PartResult
from .options import RunOptions

SCRATCH = ".staging"


class Task(Protocol):
    def write(self, destination: Destination) -> PartResult: ...


def _perform(job: tuple[Task, Destination]) -> PartResult:
    task, destination = job
    destination.check_visible()
    return task.write(destination)


@contextlib.contextmanager
def writing(options: RunOptions, *, resumable: bool = True) -> Iterator[Transaction]:
    """Waits for other writers. Finished parts are kept whatever goes wrong, unless it is their input."""

    def waiting() -> None:
        if not options.quiet:
            say(f"waiting for another process to finish {options.output}")

    transaction = Transaction(options.output, append=options.append, overwrite=options.overwrite, waiting=waiting)
    try:
        before = read_journal(transaction.path)
        try:
            yield transaction
        except BaseException as error:
            options.workers.close()
            is_bad_input = is_lasting(error) and not transaction.has_all_rows
            if (is_bad_input or not resumable) and not transaction.is_inherited:
                _discard(transaction, before)
            raise
    finally:
        transaction.release()


@contextlib.contextmanager
def scratch_folder(transaction: Transaction) -> Iterator[Path]:
    """Inside a local output, which all workers can see and which has room. What a killed run left there is removed."""
    if isinstance(transaction.path, Path):
        folder = transaction.path / SCRATCH
        shutil.rmtree(folder, ignore_errors=True)
    else:
        prefix = f"shardfeed-{transaction.path.identity}-"
        for old in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
            shutil.rmtree(old, ignore_errors=True)
        folder = Path(tempfile.mkdtemp(prefix=prefix))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _discard(transaction: Transaction, journal_before: bytes) -> None:
    """A failure in here must not hide the one that led to it."""
    with contextlib.suppress(Error, OSError):
        # An earlier run's parts are not this one's to throw away.
        if not journal_before or read_journal(transaction.path) != journal_before:
            remove_journal(transaction.path)
            transaction.sweep()


def run(
    transaction: Transaction,
    work: Any,
    tasks: Callable[[int], Task],
    sizes: Sequence[int],
    options: RunOptions,
    *,
    heavy: bool,
    title: str,
    on_threads: bool = False,
    check: Callable[[int], None] = lambda left: None,
    explain: Callable[[Any], str] = lambda other: "its arguments differ",
) -> list[PartResult]:
    """`sizes` has each part's share of the progress bar. `check` is given how much of that is left to do."""
    journal = Journal(transaction.path, work | {"parts": list(sizes)})
    if journal.other_work:
        warn(f"{transaction.name} was left unfinished, but {explain(journal.other_work)}. Starting afresh.")
    transaction.sweep(journal.shards())
    todo = [number for number in range(len(sizes)) if number not in journal.done]
    left = sum(sizes[number] for number in todo)
    check(left)
    if journal.done and not options.quiet:
        say(f"resuming: {len(journal.done):,} of {len(sizes):,} parts are done")
    with progress(title, sum(sizes), show=not options.quiet and bool(sizes)) as advance:
        advance(sum(sizes) - left)
        jobs = ((tasks(number), Destination(transaction.path, options.shard_size, options.compress)) for number in todo)
        for at, written in options.workers.run(_perform, jobs, heavy=heavy and len(todo) > 1, on_threads=on_threads):
            journal.add(todo[at], written)
            advance(sizes[todo[at]])
    return [journal.done[number] for number in range(len(sizes))]
