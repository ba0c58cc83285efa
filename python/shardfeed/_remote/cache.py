"""Checks `cache=` and `cache_size=`. The cache itself is in Rust."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from shardfeed import _native
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._util.arguments import parse_bytes
from shardfeed._util.paths import PathLike, url_in
from shardfeed._util.text import brief, format_bytes
from shardfeed._util.warn import warn

# Without a size, the cache takes this share of its disk's room.
USUAL_SHARE = 0.8
# The size of a page.
SMALLEST = 1 << 20


class Cache(NamedTuple):
    folder: Path
    size: int

    def warn_if_taken(self, dataset: str, size: int) -> None:
        """Nothing is ever evicted, so the user has to hear when old data leaves no room for this."""
        others = sum(granted for name, granted in _grants(self.folder).items() if name != dataset)
        if self.size - others < min(size, self.size) / 2:
            warn(
                f"other datasets have {format_bytes(others)} of the {format_bytes(self.size)} in the cache {self.folder}, "
                "so little of this one can be kept. Delete what is in it, or pass a larger cache_size."
            )


def _grants(folder: Path) -> dict[str, int]:
    try:
        return _native.cache_grants(folder)
    except OSError:
        return {}


def parse_cache(folder: PathLike | None, size: int | str | None) -> Cache | None:
    if folder is None:
        if size is not None:
            raise InvalidError("cache_size needs a folder for the cache. Pass cache= too.")
        return None
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or url_in(folder):
        raise WrongTypeError(f"cache takes a local folder, not {'a URL' if url_in(folder) else brief(folder)}.")
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    asked = None if size is None else min(parse_bytes(size, "cache_size"), 2**63)
    if asked is not None and asked < SMALLEST:
        raise InvalidError(
            f'a cache_size of {format_bytes(asked)} would hold nothing. Give it with a unit, as in "200GB".'
        )
    try:
        path.mkdir(parents=True, exist_ok=True)
        room = shutil.disk_usage(path).free + sum(_grants(path).values())
    except OSError as error:
        warn(f"cannot use the cache {path}: {error.strerror}. All data will be downloaded each time.")
        return None
    return Cache(path, int(USUAL_SHARE * room) if asked is None else asked)
