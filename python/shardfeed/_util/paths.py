"""Checks the paths that users give, and looks at files."""

import os
import re
from pathlib import Path
from typing import Any

from shardfeed._errors import InvalidError, WrongTypeError, from_os

from .text import brief, printable

PathLike = str | os.PathLike[str]
# `Path` leaves one slash of a URL's two. One letter before the colon is a drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+(?:::[a-z0-9+.-]+)*:)/(/?)", re.IGNORECASE)


def check_path(path: Any) -> str:
    """A dataset's path as text. A URL is refused, since it would pass for a folder named after its scheme."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise WrongTypeError(f"a dataset's path must be a str or a Path, not {brief(path)}.")
    try:
        is_possible = b"\0" not in os.fsencode(name)
    except UnicodeError:
        is_possible = False
    if not is_possible:
        raise InvalidError(f"the path {name!r} has a character that no file's name can have. Choose another.")
    if (url := _URL.match(name)) and (url[2] or not os.path.isdir(url[1])):
        raise InvalidError(
            f"{printable(url[1])}//{printable(name[url.end() :])} is a URL, and a dataset is a folder on a local or "
            "mounted file system. Give such a path, and copy the folder to or from the URL yourself."
        )
    return name


def size_of(path: Path) -> int | None:
    """None only if the file is certainly not there. Work is thrown away for that, so a failed look is an error."""
    try:
        return os.stat(path).st_size
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise from_os(error, f"read {path}") from None
