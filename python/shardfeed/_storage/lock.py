"""The queue of writers at a folder. It only saves work: what keeps two writers from mixing is the claim."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path

from shardfeed._remote.url import Location, Url
from shardfeed._util.paths import make_folder

from .marker import LocalMarker, Marker, RemoteMarker
from .store import LOCK, MARKER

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


class Lock:
    """A file lock, which the system gives up when its owner dies; or where those do not work, a marker."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOCK
        self._descriptor: int | None = None
        self._marker: Marker | None = None

    def acquire(self, *, wait: bool) -> bool:
        """Makes the folder if need be. Without `wait`, returns False if another writer is at work."""
        while True:
            # The last owner removes the file, and the folder too if it has stored nothing.
            make_folder(self._path.parent)
            try:
                self._descriptor = self._lock_file(wait)
                return True
            except BlockingIOError:
                return False
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE) or self._path.is_symlink():
                    break
        marker = LocalMarker(self._path.with_name(MARKER))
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


def lock_of(folder: Location) -> Lock | Marker:
    return RemoteMarker(folder / MARKER) if isinstance(folder, Url) else Lock(folder)
