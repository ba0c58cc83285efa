"""Messages and progress bars, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from .text import printable


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: int, *, delay: float = 0, show: bool = True) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts work done. The bar appears once `delay` seconds have passed."""
    started, done = time.monotonic(), 0
    update: Callable[[int], None] | None = None
    with ExitStack() as stack:

        def advance(count: int) -> None:
            nonlocal done, update
            done += count
            if update is None and show and time.monotonic() - started >= delay:
                update = stack.enter_context(_bar(title, total) if sys.stderr.isatty() else _lines(title, total))
            if update:
                update(done)

        advance(0)
        yield advance


@contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


@contextmanager
def _lines(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """For a log file or a notebook: a line every ten seconds, and one at the end."""
    last = time.monotonic()

    def update(done: int) -> None:
        nonlocal last
        if done and (done >= total or time.monotonic() - last >= 10):
            last, filled = time.monotonic(), 20 * done // max(total, done)
            say(f"{title} [{'#' * filled:<20}] {done / max(total, done):.0%} {done:,}/{total:,}")

    yield update
