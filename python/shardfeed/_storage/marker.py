"""A file that names the writer of a folder, who keeps touching it. It serves where there is no file lock."""

import os
import socket
import sys
import threading
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

from shardfeed._remote.url import Location, Url
from shardfeed._util.paths import make_folder


def _machine() -> str:
    """Where a process number means the same process. Containers on one host each count their own."""
    try:
        namespace = os.readlink("/proc/self/ns/pid")
    except OSError:
        namespace = ""
    return f"{socket.gethostname()}/{namespace}"


def _has_died(owner: str) -> bool:
    """False if that cannot be told from here."""
    process, _, rest = owner.partition("\n")
    if sys.platform == "win32" or not rest.startswith(_machine() + "\n"):
        return False
    try:
        os.kill(int(process), 0)
    except (OSError, ValueError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False


class Marker(ABC):
    """Waiters look only for a change, so clocks need not agree."""

    # Its owner touches it this often, and one that stays untouched for so many seconds has no owner any more.
    TOUCH_INTERVAL = 0.5
    ABANDONED_AFTER = 10.0
    POLL_INTERVAL = 0.1
    _path: Location

    def __init__(self, path: Location) -> None:
        self._path = path
        self._owner = f"{os.getpid()}\n{_machine()}\n{uuid.uuid4().hex}"
        self._released = threading.Event()
        self._toucher: threading.Thread | None = None

    @abstractmethod
    def _look(self) -> tuple[str, object] | None:
        """Its owner and what a touch changes, if it is there."""

    @abstractmethod
    def _create(self) -> bool:
        """False if it is there."""

    @abstractmethod
    def _touch(self) -> None: ...

    def _is_mine(self) -> bool:
        seen = self._look()
        return seen is not None and seen[0] == self._owner

    def _outlast_owner(self, *, wait: bool) -> bool:
        """Returns once the marker is gone, or without `wait`, returns False as soon as its owner shows life."""
        last, since = self._look(), time.monotonic()
        while last is not None:
            if _has_died(last[0]) or time.monotonic() - since > self.ABANDONED_AFTER:
                self._path.unlink(missing_ok=True)
                break
            time.sleep(self.POLL_INTERVAL)
            if (seen := self._look()) != last:
                if seen and not wait:
                    return False
                last, since = seen, time.monotonic()
        return True

    def acquire(self, *, wait: bool) -> bool:
        owned = self._create()
        while not owned:
            if not self._outlast_owner(wait=wait):
                return False
            if self._create():
                # Another waiter that found the old marker abandoned may be about to remove this one in its place.
                time.sleep(self.POLL_INTERVAL)
                owned = self._is_mine()
        self._toucher = threading.Thread(target=self._keep_touching, name="shardfeed-lock", daemon=True)
        self._toucher.start()
        return True

    def _keep_touching(self) -> None:
        while not self._released.wait(self.TOUCH_INTERVAL):
            with suppress(OSError):
                if self._is_mine():
                    self._touch()

    def release(self) -> None:
        if not self._toucher:
            return
        self._released.set()
        if self._toucher is not threading.current_thread():
            self._toucher.join(self.TOUCH_INTERVAL)  # a remote touch would bring it back
        with suppress(OSError):
            if self._is_mine():
                self._path.unlink()


class LocalMarker(Marker):
    _path: Path

    def _look(self) -> tuple[str, int] | None:
        try:
            with self._path.open(errors="replace") as file:
                return file.read(1024), os.fstat(file.fileno()).st_mtime_ns
        except OSError:
            return ("", 0) if os.path.lexists(self._path) else None

    def _create(self) -> bool:
        make_folder(self._path.parent)
        try:
            with self._path.open("x") as file:
                file.write(self._owner)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def _touch(self) -> None:
        os.utime(self._path)


class RemoteMarker(Marker):
    """Its last line changes with each touch. Some stores allow a file only one write a second."""

    TOUCH_INTERVAL = 2.0
    ABANDONED_AFTER = 20.0
    POLL_INTERVAL = 0.25
    _path: Url

    def _text(self) -> bytes:
        return f"{self._owner}\n{time.monotonic()}".encode()

    def _look(self) -> tuple[str, str] | None:
        try:
            owner, _, touched = self._path.read_bytes().decode(errors="replace").rpartition("\n")
        except FileNotFoundError:
            return None
        return owner, touched

    def _create(self) -> bool:
        try:
            self._path.write_bytes(self._text(), replace=False)
        except FileExistsError:
            return False
        return True

    def _touch(self) -> None:
        self._path.write_bytes(self._text())
