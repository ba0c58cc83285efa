"""What a format's module declares, so that `registry` can recognise its files and open them."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shardfeed._convert.faults import passing_over
from shardfeed._convert.options import Request
from shardfeed._errors import InvalidError
from shardfeed._util.cached import cached_property

from .table import Table

HEAD_BYTES = 4096


class Probe:
    """A file or a store that may be a source. What is read of it is read once, for all formats."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` of a file."""
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    @property
    def is_zip(self) -> bool:
        return self.head.startswith(b"PK")

    @property
    def is_plain_tar(self) -> bool:
        return is_plain_tar(self.head)

    @cached_property
    def zip_names(self) -> list[str] | None:
        """The members of a zip file, or None if it is something else."""
        if self.is_zip:
            with passing_over(self.path, zipfile.BadZipFile), zipfile.ZipFile(self.path) as archive:
                return archive.namelist()
        return None


def is_plain_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


Open = Callable[[Probe, Request], list[Table]]


@dataclass(frozen=True)
class Format:
    """Its module is imported with shardfeed, so it must import a heavy library only once it opens a file."""

    # As messages call it.
    name: str
    open: Open
    # Whether a file is in this format, by its content.
    is_file: Callable[[Probe], bool] = lambda probe: False
    # Whether a folder is a *store* in this format: one source, and not a collection of files.
    is_store: Callable[[Path], bool] = lambda folder: False
    # A file with such a name is data even if its content is not recognised, so in a folder it is not passed over.
    endings: tuple[str, ...] = ()
    # Words in the names of files that have to be read to their end to be opened.
    slow_names: tuple[str, ...] = ()
    # Given any source: the other files that it takes values from, if it is in this format.
    referred_files: Callable[[Path], list[Path]] = lambda source: []


def as_records(name: str, make: Callable[[Probe, Request], Table]) -> Open:
    """Opens a source that has a record per sample, and so gives no choice of what a sample is."""

    def open_records(probe: Probe, request: Request) -> list[Table]:
        if request.options.per_file or request.options.per_group or request.options.sample_axis:
            raise InvalidError(
                f"{probe.path} is {name}, which has a record per sample. "
                "Leave out --per-file, --per-group and --sample-axis."
            )
        return [make(probe, request)]

    return open_records
