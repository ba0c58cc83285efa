"""Checks the paths that users give, and looks at files."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfeed._errors import InvalidError, WrongTypeError, from_os

from .text import brief

PathLike = str | os.PathLike[str]
# `Path` leaves one slash of a URL's two. One letter before the colon is a drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+(?:::[a-z0-9+.-]+)*:)/(/?)", re.IGNORECASE)


def url_in(path: Any) -> str | None:
    """The URL that a path is, if it is one. It must never pass for a folder named after its scheme."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    url = _URL.match(name) if isinstance(name, str) else None
    return f"{url[1]}//{name[url.end() :]}" if url and (url[2] or not os.path.isdir(url[1])) else None


def check_path(path: Any) -> str:
    """A local dataset's path as text."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise WrongTypeError(f"a dataset's path must be a str or a Path, not {brief(path)}.")
    try:
        is_possible = b"\0" not in os.fsencode(name)
    except UnicodeError:
        is_possible = False
    if not is_possible:
        raise InvalidError(f"the path {name!r} has a character that no file's name can have. Choose another.")
    return name


def size_of(path: Path) -> int | None:
    """None only if the file is certainly not there. Work is thrown away for that, so a failed look is an error."""
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os(error, f"read {path}") from None


def make_folder(path: Path) -> None:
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
