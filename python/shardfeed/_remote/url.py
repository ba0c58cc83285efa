"""A remote folder or file, with those methods of `Path` that datasets need."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from shardfeed import _native
from shardfeed._errors import InvalidError
from shardfeed._util import paths
from shardfeed._util.cached import cached_property
from shardfeed._util.digests import digest_of
from shardfeed._util.paths import PathLike, check_path, url_in
from shardfeed._util.text import printable

from .access import Access, choose_access
from .cache import Cache
from .options import Options, StorageOptions, is_secret, parse_options

# For work that is a small request for each of many things.
REQUESTS_AT_ONCE = 32
_SERVICES = {"s3": "s3", "gs": "gs", "az": "az", "https": "http", "http": "http"}
_ROOT = re.compile(r"[\w.-]+")
# A shorter value is no credential, and hiding it would garble messages.
SHORTEST_SECRET = 6


@dataclass(eq=False)
class Url:
    scheme: str
    # The bucket, the container or the host.
    root: str
    parts: tuple[str, ...]
    options: Options
    cache: Cache | None = None
    # Whatever was pickled has been reached, so a server that does not answer is worth waiting for.
    has_answered: bool = False

    def __str__(self) -> str:
        return f"{self.scheme}://{'/'.join((self.root, *self.parts))}"

    __repr__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (self.scheme, self.root, self.parts, self.options, self.cache, True)

    def __truediv__(self, name: str) -> "Url":
        inner = replace(self, parts=(*self.parts, name))
        inner.parent = self
        return inner

    @cached_property
    def parent(self) -> "Url":
        return replace(self, parts=self.parts[:-1])

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def is_read_only(self) -> bool:
        return _SERVICES[self.scheme] == "http"

    @cached_property
    def _access(self) -> Access:
        return choose_access(_SERVICES[self.scheme], self.options, str(self))

    @property
    def identity(self) -> str:
        """Tells it from every other folder. A cache goes by this, so that no dataset can pass for another."""
        account = self._access.settings.get("azure_storage_account_name")
        return digest_of([str(self), self._access.endpoint, account])[:24]

    @cached_property
    def native(self) -> _native.RemoteFolder:
        access, options, prefix = self._access, self.options, "/".join(self.parts)
        return _native.RemoteFolder(
            str(self),
            service=_SERVICES[self.scheme],
            root=f"{self.scheme}://{self.root}" if self.is_read_only else self.root,
            prefix=unquote(prefix) if self.is_read_only else prefix,
            settings=access.settings,
            credential_command=access.command,
            secrets=[
                each for name, each in access.settings.items() if is_secret(name) and len(each) >= SHORTEST_SECRET
            ],
            timeout=options.timeout,
            retry_timeout=options.retry_timeout,
            follow_redirects=options.follow_redirects,
            has_answered=self.has_answered,
            cache=self.cache and (self.cache.folder, self.identity, self.cache.size),
        )

    def listing(self) -> dict[str, int | None]:
        """The size of each file in this folder, and None for each folder."""
        return self.native.listing()

    def size(self) -> int | None:
        return self.parent.native.size(self.name)

    def exists(self) -> bool:
        return self.size() is not None

    def read_bytes(self) -> bytes:
        return self.parent.native.read(self.name)

    def write_bytes(self, data: bytes, *, replace: bool = True) -> None:
        self.parent.native.write(self.name, data, replace=replace)

    def touch(self) -> None:
        if not self.exists():
            self.write_bytes(b"")

    def unlink(self, missing_ok: bool = True) -> None:
        self.parent.native.remove(self.name)


Location = Path | Url


def locate(path: PathLike | Url, storage_options: StorageOptions = None) -> PathLike | Url:
    """A dataset's path as it was given, or if it is a URL, as that."""
    if isinstance(path, Url):
        return path
    if not (text := url_in(path)):
        check_path(path)
        return path
    scheme, _, rest = text.partition("://")
    root, *parts = rest.rstrip("/").split("/")
    scheme = scheme.lower()
    if "@" in root or "?" in rest:  # and the message must not repeat them
        raise InvalidError(
            f"the {scheme}:// URL has a user's name or a query in it. Give only the dataset's folder there, and "
            "credentials in storage_options."
        )
    if scheme not in _SERVICES:
        raise InvalidError(
            f"{printable(text)} is a URL of a kind that cannot be read. Use s3://, gs://, az://, https:// or a folder."
        )
    has_root = root and (_SERVICES[scheme] == "http" or _ROOT.fullmatch(root))
    if not has_root or any(part in ("", ".", "..") or not part.isprintable() for part in parts):
        raise InvalidError(f"{printable(text)} is no URL of a folder. Write it as in {scheme}://bucket/train.sf.")
    return Url(scheme, root, tuple(parts), parse_options(_SERVICES[scheme], storage_options))


def resolve(path: PathLike | Url) -> Location:
    """Where a dataset is, whatever the current folder may become."""
    found = locate(path)
    return found if isinstance(found, Url) else Path(os.path.realpath(found))


def size_of(file: Location) -> int | None:
    """None only if it is certainly not there."""
    return file.size() if isinstance(file, Url) else paths.size_of(file)


def have_sizes(folder: Location, sizes: dict[str, int], listing: dict[str, int | None] | None = None) -> bool:
    """Whether these files are all there. A remote folder's `listing` saves a request."""
    if isinstance(folder, Path):
        return all(paths.size_of(folder / name) == size for name, size in sizes.items())
    return sizes.items() <= (folder.listing() if listing is None else listing).items()
