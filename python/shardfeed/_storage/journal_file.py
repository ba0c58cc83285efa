"""The file that marks a dataset as unfinished, and has a line for each part of it that is written.

Nothing can be appended to a remote file, so there each line after the first is a file of its own.
"""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shardfeed import _native
from shardfeed._errors import Error, from_os
from shardfeed._remote.url import REQUESTS_AT_ONCE, Location, Url

from .store import JOURNAL


def _prefix(first_line: bytes) -> str:
    """So a writer that has been replaced, and goes on, adds nothing to the journal of other work."""
    return f"{JOURNAL}-{_native.crc32c(first_line):08x}-"


def _files(folder: Url, prefix: str) -> list[Url]:
    return [folder / name for name in sorted(folder.listing()) if name.startswith(prefix)]


def _read(file: Location) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise from_os(error, f"read {file}") from None


def read_journal(folder: Location) -> bytes:
    """Nothing if there is none. One that cannot be read just now is an error, or its parts would be thrown away."""
    text = _read(folder / JOURNAL)
    if text and isinstance(folder, Url):
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            text += b"".join(pool.map(_read, _files(folder, _prefix(text))))
    return text


def remove_journal(folder: Location) -> None:
    (folder / JOURNAL).unlink(missing_ok=True)
    if isinstance(folder, Url):
        with suppress(Error), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:  # without the first, they are never read
            list(pool.map(Url.unlink, _files(folder, JOURNAL)))


class JournalFile:
    def __init__(self, folder: Location, first_line: bytes, *, is_new: bool) -> None:
        self._folder, self._prefix = folder, _prefix(first_line)
        if isinstance(folder, Url):
            if is_new:
                remove_journal(folder)
                (folder / JOURNAL).write_bytes(first_line)
        elif is_new:
            self._write(first_line, "wb")
        else:
            self._write(b"\n", "ab")  # ends a torn line, so that it does not spoil the next

    def add(self, line: bytes) -> None:
        if isinstance(self._folder, Url):
            (self._folder / f"{self._prefix}{uuid.uuid4().hex}").write_bytes(line)
        else:
            self._write(line, "ab")

    def _write(self, line: bytes, mode: str) -> None:
        path = str(self._folder / JOURNAL)
        try:
            with open(path, mode) as file:
                file.write(line)
        except OSError as error:
            raise from_os(error, f"write {path}") from None
