"""The queue of writers at a folder. It only saves work: what keeps two writers from mixing is the claim."""

import errno
import os
import socket
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from .store import LOCK, MARKER

# A marker's owner touches it this often, and one that stays untouched for so many seconds has no owner any more.
TOUCH_INTERVAL = 0.5
ABANDONED_AFTER = 10.0
POLL_INTERVAL = 0.1

# The open lock files of this process.
_descriptors: set[int] = set()


def _close_inherited() -> None:
    """A forked child that kept them would hold its parent's locks after the parent's death."""
    while _descriptors:
        os.close(_descriptors.pop())


if sys.platform != "win32":
    import fcntl

    os.register_at_fork(after_in_child=_close_inherited)


def _flock(descriptor: int, *, wait: bool) -> None:
    if sys.platform == "win32":
        raise OSError(errno.ENOSYS, "there is no flock")
    fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))


def _close(descriptor: int) -> None:
    _descriptors.discard(descriptor)
    os.close(descriptor)


def _make_folder(path: Path) -> None:
    """Makes a folder and any missing above it, so that their names survive a power cut."""
    missing = [each for each in (path, *path.parents) if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    for folder in missing:
        with suppress(OSError):  # Windows, and some network file systems, cannot sync a folder
            descriptor = os.open(folder.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class Lock:
    """A file lock, which the system gives up when its owner dies; or where those do not work, a `_Marker`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK
        self._descriptor: int | None = None
        self._marker: _Marker | None = None

    def acquire(self, *, wait: bool) -> bool:
        """Makes the folder if need be. Without `wait`, returns False if another writer is at work."""
        while True:
            # The last owner removes the file, and the folder too if it has stored nothing.
            _make_folder(self._path.parent)
            try:
                self._descriptor = self._lock_file(wait)
                return True
            except BlockingIOError:
                return False
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE) or self._path.is_symlink():
                    break
        marker = _Marker(self._path.with_name(MARKER))
        self._marker = marker if marker.acquire(wait=wait) else None
        return self._marker is not None

    def _lock_file(self, wait: bool) -> int:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
        _descriptors.add(descriptor)
        try:
            _flock(descriptor, wait=wait)
            if not os.path.samestat(os.fstat(descriptor), os.stat(self._path)):
                raise FileNotFoundError(errno.ENOENT, "the lock file was replaced during the wait")
        except BaseException:
            _close(descriptor)
            raise
        return descriptor

    def release(self) -> None:
        descriptor, marker, self._descriptor, self._marker = self._descriptor, self._marker, None, None
        if descriptor is not None or marker:
            with suppress(OSError):
                self._path.unlink()
        if descriptor is not None:
            _close(descriptor)
        if marker:
            marker.release()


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


class _Marker:
    """A file that names its owner, who keeps touching it. Waiters look only for a change, so clocks need not agree."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._owner = f"{os.getpid()}\n{_machine()}\n{uuid.uuid4().hex}"
        self._released = threading.Event()

    def _look(self) -> tuple[str, int] | None:
        """Its owner and its time, if it is there."""
        try:
            with self._path.open(errors="replace") as file:
                return file.read(1024), os.fstat(file.fileno()).st_mtime_ns
        except OSError:
            return ("", 0) if os.path.lexists(self._path) else None

    def _is_mine(self) -> bool:
        seen = self._look()
        return seen is not None and seen[0] == self._owner

    def _create(self) -> bool:
        _make_folder(self._path.parent)
        try:
            with self._path.open("x") as file:
                file.write(self._owner)
        except (FileExistsError, FileNotFoundError):
            return False
        return True

    def _outlast_owner(self, *, wait: bool) -> bool:
        """Returns once the marker is gone, or without `wait`, returns False as soon as its owner shows life."""
        last, since = self._look(), time.monotonic()
        while last is not None:
            if _has_died(last[0]) or time.monotonic() - since > ABANDONED_AFTER:
                self._path.unlink(missing_ok=True)
                break
            time.sleep(POLL_INTERVAL)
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
                time.sleep(POLL_INTERVAL)
                owned = self._is_mine()
        threading.Thread(target=self._keep_touching, name="shardfeed-lock", daemon=True).start()
        return True

    def _keep_touching(self) -> None:
        while not self._released.wait(TOUCH_INTERVAL):
            with suppress(OSError):
                if self._is_mine():
                    os.utime(self._path)

    def release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self._is_mine():
                self._path.unlink()
