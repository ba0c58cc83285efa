"""Opens the files of one side of a join as tables, and checks that those can be concatenated."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from .._dataset import Dataset
from .._errors import AccessError, InvalidError, NotFoundError
from .._text import count_of, listing, quote
from . import schema
from .formats.dataset import Samples
from .formats.detect import DATA_ENDINGS, KNOWN, looks_like_image, open_source
from .formats.images import Images
from .options import Request
from .paths import Found, Side, Sources
from .table import UNREADABLE, Table, UnreadableError, reading
from .workers import Workers

# Files are opened in about so many batches, of at most so many files.
BATCHES = 32
LARGEST_BATCH = 256
# Opening is worth starting processes for above so many files, or so many bytes of files that are read to their end.
MANY_FILES = 1000
MANY_BYTES = 64 << 20
# How many names are looked at to find files that are read to their end.
PROBED_NAMES = 64


@dataclass
class Remarks:
    notes: list[str] = field(default_factory=list)
    # What --skip-bad has left out.
    skipped: list[str] = field(default_factory=list)


@dataclass
class _Batch:
    """Some files for one worker to open."""

    files: list[Path]
    request: Request
    in_folder: bool
    cwd: str

    def open(self) -> list[list[Table] | str]:
        """For each file its tables, or with --skip-bad why it has none."""
        return [self._open_file(file) for file in self.files]

    def _open_file(self, file: Path) -> list[Table] | str:
        absolute = Path(self.cwd, file)
        # A worker on another machine may have started in another folder.
        path = file if os.getcwd() == self.cwd else absolute
        try:
            tables = open_source(path, self.request, in_folder=self.in_folder)
        except (UnreadableError, NotFoundError, AccessError) as error:
            if not self.request.options.skip_bad:
                raise
            return str(error)
        for table in tables:
            table.name = table.name.replace(str(absolute), str(file), 1)
        return tables


def _is_slow_to_open(files: list[Path]) -> bool:
    if len(files) > MANY_FILES:
        return True
    words = ("tfrec", ".tar", ".tgz")
    scanned = [file for file in files[:PROBED_NAMES] if any(word in file.name.lower() for word in words)]
    return len(scanned) > 1 and sum(file.stat().st_size for file in scanned) > MANY_BYTES


def _open_files(found: Found, request: Request, workers: Workers) -> list[list[Table] | str]:
    """The result for each file, in order."""
    step = max(1, min(LARGEST_BATCH, len(found.files) // BATCHES))
    batches = [
        _Batch(found.files[at : at + step], request, bool(found.folder), os.getcwd())
        for at in range(0, len(found.files), step)
    ]
    results = dict(workers.run(_Batch.open, batches, heavy=_is_slow_to_open(found.files)))
    return [result for number in sorted(results) for result in results[number]]


def _images_of(found: Found, request: Request) -> list[Path]:
    """The image files, if those are the samples: in a folder they outnumber other data, and otherwise they are all."""
    if request.options.raw:
        return []
    images = [file for file in found.files if looks_like_image(file)]
    if not images:
        return []
    if not found.folder:
        return images if len(images) == len(found.files) else []
    others = sum(file.suffix.lower() in DATA_ENDINGS or file.is_dir() for file in found.files)
    return images if len(images) > others else []


def _open_found(found: Found, request: Request, workers: Workers, remarks: Remarks) -> list[Table]:
    tables: list[Table] = []
    passed_over: list[Path] = []
    if images := _images_of(found, request):
        tables.append(Images(images, found.folder, request))
        passed_over = sorted(set(found.files) - set(images))
    else:
        for file, result in zip(found.files, _open_files(found, request, workers), strict=True):
            if isinstance(result, str):
                remarks.skipped.append(result)
            elif result:
                tables += result
            else:
                passed_over.append(file)
    if passed_over and tables:
        files = count_of(len(passed_over), "file")
        remarks.notes.append(f"passed over {files} of another kind: {listing(passed_over, 3)}")
    if not tables and not remarks.skipped:
        raise InvalidError(
            f"{found.folder} has no samples: it holds no files of {KNOWN}. For other formats, use sf.build."
        )
    return tables


def _check_readable(table: Table, request: Request) -> None:
    for key, why in table.left_out.items():
        if why.startswith(UNREADABLE) and request.chosen(table.left_out) is None:
            raise InvalidError(
                f"{table.name}: {quote(key)} cannot be read: {why}. To go without it, choose the others with --field."
            )


def _check_has_fields(table: Table, request: Request) -> None:
    """A table that is merely empty passes."""
    if table.fields:
        return
    reasons = [f"{quote(key)}: {why}" for key, why in table.left_out.items() if why and "is empty" not in why]
    if not (reasons or request.options.fields):
        return
    if request.options.fields and request.side is None:
        schema.columns([(request, [table])], request.options)  # its error names the field that was asked for
    hint = "Read it with sf.build"
    if any("single value" in reason for reason in reasons):
        hint = "If the file is one sample, pass --per-file"
    raise InvalidError(f"{table.name} has no samples that can be converted. {'; '.join(reasons[:4])}. {hint}.")


def _check_same_meaning(side: Side, tables: list[Table]) -> None:
    """Ticks and labels are plain integers, so their fields would not show a difference."""
    units = tables[0].metadata.get("units")
    for table in tables:
        if table.metadata.get("units") != units:
            raise InvalidError(
                f"{table.name} counts time in {table.metadata.get('units')}, but {tables[0].name} in {units}. "
                "Leave that out with --field, or use sf.build."
            )
    if len({str(table.metadata.get("classes")) for table in tables}) > 1:
        raise InvalidError(
            f"the sources in {side} have different classes. Convert one, then append the others with --classes-from."
        )


def _notes(tables: list[Table]) -> list[str]:
    """The first table speaks for all, except about faults."""
    first, *others = tables
    notes = [f"left out {quote(key)}: {why}" for key, why in first.left_out.items() if why]
    notes += first.notes
    notes += [note for table in others for note in table.notes if note.startswith(("warning", "skipped"))]
    return notes


def open_side(side: Side, sources: Sources, request: Request, workers: Workers, remarks: Remarks) -> list[Table]:
    """The tables that have samples; at least one."""
    tables: list[Table] = []
    for source in sources:
        if isinstance(source, Dataset):
            tables.append(Samples(source._view, source.metadata))
        else:
            with reading(side):
                tables += _open_found(source, request, workers, remarks)
    if not tables:
        cause = remarks.skipped[0] if remarks.skipped else ""
        raise InvalidError(f"{side} has no samples that can be read. {cause}")
    for table in tables:
        _check_readable(table, request)
        _check_has_fields(table, request)

    filled = [table for table in tables if table.rows and table.fields]
    empty = [table.name for table in tables if not (table.rows and table.fields)]
    if not filled:
        raise InvalidError(f"{tables[0].name} is empty: it has no samples. Check that it is the right source.")
    if empty:
        remarks.notes.append(f"no samples in {listing(empty)}")
    remarks.notes += _notes(filled)
    _check_same_meaning(side, filled)
    return filled
