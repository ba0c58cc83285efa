"""Has parts written, and keeps a journal of the finished ones so that a stopped run can resume."""

import base64
import contextlib
import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from .. import _native
from .._errors import DiskError, InvalidError, from_os
from .._output import Output
from .._progress import progress, say
from .._store import JOURNAL, PathLike
from .parts import Written
from .workers import Workers


class Task(Protocol):
    def write(self, folder: Path, shard_size: int) -> Written: ...


def _perform(job: tuple[Task, Path, int]) -> Written:
    task, folder, shard_size = job
    if not folder.is_dir():
        raise DiskError(
            f"a worker cannot see {folder}. All workers need the sources and the output on a shared file system."
        )
    return task.write(folder, shard_size)


class Journal:
    """A line that names the work, then a line per finished part. A part's shards are synced before its line is written."""

    def __init__(self, folder: Path, work: Any) -> None:
        self._path, self.done, self.other_work = folder / JOURNAL, dict[int, Written](), None
        work, lines = json.loads(json.dumps(work)), []
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                if line[:8] == b"%08x" % _native.crc32c(line[9:]):  # a crash may have torn the last
                    lines.append(json.loads(line[9:]))
        if lines and lines[0] != work:
            self.other_work, lines = lines[0], []
        for entry in lines[1:]:
            number, written = entry.pop("part"), Written(**entry)
            written.pieces = [base64.b64decode(piece) for piece in written.pieces]
            shards = [shard for piece in written.pieces for shard in _native.shards_of(piece)]
            if all((folder / name).is_file() and (folder / name).stat().st_size == size for name, size in shards):
                self.done[number] = written
        self._write(work, "ab" if lines else "wb")

    def shards(self) -> set[str]:
        return {
            name for written in self.done.values() for piece in written.pieces for name, _ in _native.shards_of(piece)
        }

    def add(self, number: int, written: Written) -> None:
        self.done[number] = written
        self._write(
            vars(written) | {"part": number, "pieces": [base64.b64encode(piece).decode() for piece in written.pieces]},
            "ab",
        )

    def _write(self, entry: Any, mode: str) -> None:
        line = json.dumps(entry).encode()
        try:
            with self._path.open(mode) as file:
                file.write(
                    b"\n" if mode == "ab" and "part" not in entry else b"%08x %s\n" % (_native.crc32c(line), line)
                )
        except OSError as error:
            raise from_os(error, f"write {self._path}") from None


@contextlib.contextmanager
def writing(
    path: PathLike, workers: Workers, *, append: bool, overwrite: bool, quiet: bool, resumable: bool = True
) -> Iterator[Output]:
    """Waits for other writers. Finished parts are kept after an interruption, but not after bad input."""
    output = Output(
        path,
        append=append,
        overwrite=overwrite,
        waiting=lambda: None if quiet else say(f"waiting for another process to finish {path}"),
    )
    before = os.path.exists(output.path / JOURNAL) and (output.path / JOURNAL).read_bytes()
    try:
        yield output
    except BaseException as error:
        workers.close()
        journal = output.path / JOURNAL
        untouched = before and journal.exists() and journal.read_bytes() == before
        if (isinstance(error, InvalidError) or not resumable) and not untouched:
            journal.unlink(missing_ok=True)
            output.sweep()
        raise
    finally:
        output.release()


def run(
    output: Output,
    work: Any,
    tasks: Callable[[int], Task],
    sizes: Sequence[int],
    workers: Workers,
    *,
    shard_size: int,
    heavy: bool,
    quiet: bool,
    title: str,
    check: Callable[[int], None] = lambda left: None,
    explain: Callable[[Any], str] = lambda other: "its arguments differ",
) -> list[Written]:
    """`sizes` has each part's share of the progress bar. `check` is given how much of that is left to do."""
    journal = Journal(output.path, work | {"parts": list(sizes)})
    if journal.other_work:
        warnings.warn(
            f"{output.name} was left unfinished, but {explain(journal.other_work)}. Starting afresh.", stacklevel=4
        )
    output.sweep(journal.shards())
    todo = [number for number in range(len(sizes)) if number not in journal.done]
    check(left := sum(sizes[number] for number in todo))
    if journal.done and not quiet:
        say(f"resuming: {len(journal.done):,} of {len(sizes):,} parts are done")
    with progress(title, sum(sizes), show=not quiet and bool(sizes)) as advance:
        advance(sum(sizes) - left)
        jobs = ((tasks(number), output.path, shard_size) for number in todo)
        for at, written in workers.run(_perform, jobs, heavy=heavy and len(todo) > 1):
            journal.add(todo[at], written)
            advance(sizes[todo[at]])
    return [journal.done[number] for number in range(len(sizes))]
