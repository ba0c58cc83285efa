"""Tells a source that is damaged from a machine that failed while reading it."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shardfeed._errors import Error, InvalidError, MissingExtraError, OutOfMemoryError, from_os

from .remedies import SKIP_BAD, RemediableError, Remedy

# A damaged offset gives these, when a library seeks or maps by it.
_FROM_BAD_OFFSETS = (errno.EINVAL, errno.EOVERFLOW)
_PASSING = (errno.EIO, errno.ESTALE, errno.ENOMEM)
_HDF5_ERRNO = re.compile(r"\berrno = (\d+), error message")


class UnreadableError(InvalidError):
    """A source is damaged, cut short or empty, so --skip-bad may leave out all of it."""


class BusyError(InvalidError):
    """A source is sound, and cannot be opened just now."""


@dataclass(frozen=True)
class BadValue:
    """In a chunk's list, stands for a value that could not be read. `fault` follows the sample's name."""

    fault: str
    remedy: Remedy | None = SKIP_BAD
    # False if the sample is sound and only unlike the others, so that --skip-bad must not leave it out.
    may_skip: bool = True

    def error(self, where: str) -> InvalidError:
        cause = f"{where}: {self.fault}"
        return RemediableError(cause, self.remedy) if self.remedy else InvalidError(f"{cause}.")


def is_lasting(error: BaseException) -> bool:
    """Whether the same run would fail again. What looks like damage may be a failed read that a library did not name."""
    return isinstance(error, InvalidError) and not isinstance(error, UnreadableError | BusyError)


def explain(error: BaseException) -> str:
    return str(error).strip().split("\n")[0][:300].rstrip(".") or type(error).__name__


def _errno_in(text: str) -> int | None:
    """h5py and netCDF4 give the number only when they open a file. Later it is in their text, if anywhere."""
    if reported := _HDF5_ERRNO.search(text):
        return int(reported[1]) if int(reported[1]) != errno.ENOENT else None  # which is a broken link
    return next((number for number in _PASSING if text == os.strerror(number)), None)


def _errno(error: BaseException) -> int | None:
    """The system's error number. py-lmdb calls it `code`, and libraries use other numbers for errors of their own."""
    number = getattr(error, "code" if type(error).__module__ == "lmdb" else "errno", None) or _errno_in(str(error))
    return number if number in errno.errorcode and number not in _FROM_BAD_OFFSETS else None


def raise_if_not_damage(error: BaseException, name: object) -> None:
    """Raises an error that names the real cause, if that is the disk, the memory or a library that is missing.

    Such a fault may pass, so it must never cost a sample or a finished part. Libraries often wrap it in their own.
    """
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, Error):
            if isinstance(cause, InvalidError):
                return
            raise cause
        if isinstance(cause, MemoryError):
            raise OutOfMemoryError(
                f"ran out of memory while reading {name}. Run it again to resume, with more memory or fewer --workers."
            ) from error
        if isinstance(cause, ImportError):
            raise MissingExtraError(f"reading {name} needs a library that is missing: {explain(cause)}.") from error
        if number := _errno(cause):
            lasting = number in (errno.ENOENT, errno.EACCES, errno.EPERM)
            remedy = "" if lasting else ". Once that is mended, run it again to resume."
            raise from_os(OSError(number, os.strerror(number) + remedy), f"read {name}") from error
        # Libraries also try one thing and fall back to another, so not every earlier error is the cause.
        cause = cause.__cause__ or (cause.__context__ if _is_passing(cause.__context__) else None)


def _is_passing(error: BaseException | None) -> bool:
    return isinstance(error, MemoryError) or (error is not None and _errno(error) in _PASSING)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turns whatever a format's library raises into an error that names the source."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise_if_not_damage(error, name)
        raise UnreadableError(
            f"cannot read {name}: {explain(error)}. It may be damaged or cut short: copy it again."
        ) from error


@contextmanager
def passing_over(name: object, *kinds: type[Exception]) -> Iterator[None]:
    """Suppresses these errors where they are about the content of the source."""
    try:
        yield
    except kinds as error:
        raise_if_not_damage(error, name)


def check_length(path: Path, needed: int) -> None:
    if (size := path.stat().st_size) < needed:
        raise UnreadableError(f"{path} is cut short: it has {size:,} bytes, and should have {needed:,}. Copy it again.")
