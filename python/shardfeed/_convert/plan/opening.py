"""Opens the files of one side of a join as tables."""

import contextlib
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from shardfeed._convert import remedies
from shardfeed._convert.decode.sound import AUDIO
from shardfeed._convert.faults import BadValue, UnreadableError, reading
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice, RemediableError, Remedy
from shardfeed._convert.sources import libraries
from shardfeed._convert.sources.memory.source import InMemory
from shardfeed._convert.sources.paths import Found, Side, Sources, misordered
from shardfeed._convert.sources.records.dataset import DatasetTable
from shardfeed._convert.sources.records.images import ImageTable
from shardfeed._convert.sources.records.sounds import SoundTable
from shardfeed._convert.sources.registry import (
    DATA_ENDINGS,
    KNOWN,
    OTHER_SOUNDS,
    SLOW_NAMES,
    is_empty_note,
    looks_like_image,
    looks_like_sound,
    open_source,
)
from shardfeed._convert.sources.splits import check_splits, merged_splits
from shardfeed._convert.sources.table import Empty, Essential, Single, Table
from shardfeed._convert.sources.text.formats import text_data
from shardfeed._convert.workers import Workers
from shardfeed._dataset.dataset import Dataset, warn_if_overridden
from shardfeed._errors import AccessError, InvalidError, NotFoundError
from shardfeed._util.text import count_of, listing, quote

from . import schema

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
    # These are printed even under --quiet.
    warnings: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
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
            tables = self._tables(path)
        except (UnreadableError, NotFoundError, AccessError) as error:
            if not self.request.options.skip_bad:
                raise
            return str(error)
        for table in tables:
            table.name = table.name.replace(str(absolute), str(file), 1)
        return tables

    def _tables(self, path: Path) -> list[Table]:
        """A file is called damaged only if it fails twice, since netCDF4 reports a failed read as it does damage."""
        with contextlib.suppress(UnreadableError):
            return open_source(path, self.request, in_folder=self.in_folder)
        return open_source(path, self.request, in_folder=self.in_folder)


def _is_slow_to_open(files: list[Path]) -> bool:
    if len(files) > MANY_FILES:
        return True
    scanned = [file for file in files[:PROBED_NAMES] if any(word in file.name.lower() for word in SLOW_NAMES)]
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


def _open_data(found: Found, request: Request, workers: Workers, remarks: Remarks) -> tuple[list[Table], list[Path]]:
    """The tables, and the files that they were read from.

    Sound files are the samples if nothing else is, or if --ragged asks for a field that only they can give.
    Text files in a folder are the samples only if not even sound files are.
    """
    sounds = [] if request.options.raw else [file for file in found.files if looks_like_sound(file)]
    taken = set(sounds)
    others = replace(found, files=[file for file in found.files if file not in taken])
    if sounds and not found.folder:
        if stray := [file for file in others.files if file.suffix.lower() not in OTHER_SOUNDS]:
            raise InvalidError(f"{sounds[0]} is a sound file, and {stray[0]} is not. Name files of one kind.")
        return _open_sounds(found, sounds, request, remarks)
    options = request.options
    may_ask = request.side is None and options.fields.get(AUDIO, AUDIO) == AUDIO and AUDIO not in options.stack
    is_asked = bool(sounds) and may_ask and AUDIO in options.ragged
    if not is_asked and (images := _images_of(others, request)):
        tables, read = list[Table]([ImageTable(images, found.folder, request)]), images
    else:
        files = [file for file in others.files if not (sounds and is_empty_note(file))]
        tables, read = _open_formats(replace(found, files=files), request, workers, remarks)
    if sounds and (not tables or (is_asked and not any(AUDIO in table.fields for table in tables))):
        return _open_sounds(found, sounds, request, remarks)
    if found.folder and not read and (texts := text_data(found.files, request)):
        return _open_formats(Found(texts), request, workers, remarks)
    if len(sounds) > len(read):
        cause = f"{found.folder} has {count_of(len(sounds), 'sound file')}, but is read for {listing(read, 3)}"
        if may_ask and not any(AUDIO in table.fields or table.advice for table in tables):
            remarks.advice.append(Advice(cause, remedies.ragged(AUDIO, "to convert the sound files instead")))
        else:
            remarks.warnings.append(f"{cause}. To convert the sound files instead, name them with a glob.")
    return tables, read


def _open_sounds(
    found: Found, sounds: list[Path], request: Request, remarks: Remarks
) -> tuple[list[Table], list[Path]]:
    for file in found.files:
        if file.suffix.lower() in OTHER_SOUNDS:
            remedy = Remedy({"skip_bad": True}, "to leave out such files, or read them with sf.build")
            bad = BadValue("of sound files, only WAV and FLAC are read", remedy)
            if not request.options.skip_bad:
                raise bad.error(str(file))
            remarks.skipped.append(f"{file}: {bad.fault}")
    return [SoundTable(sounds, found.folder, request)], sounds


def _open_formats(found: Found, request: Request, workers: Workers, remarks: Remarks) -> tuple[list[Table], list[Path]]:
    hidden = libraries.bookkeeping(found.files, found.folder)
    found = replace(found, files=[file for file in found.files if file not in hidden])
    tables: list[Table] = []
    read = []
    for file, result in zip(found.files, _open_files(found, request, workers), strict=True):
        if isinstance(result, str):
            remarks.skipped.append(result)
        else:
            tables += result
        read += [file] if result else []
    return tables, read


def _open_found(found: Found, request: Request, workers: Workers, remarks: Remarks) -> list[Table]:
    tables, read = _open_data(found, request, workers, remarks)
    if not tables and not remarks.skipped:
        raise InvalidError(
            f"{found.folder or found.files[0]} has no samples: it holds no files of {KNOWN}. "
            "For other formats, use sf.build."
        )
    if tables and len(read) < len(found.files):
        passed_over = sorted(set(found.files) - set(read))
        remarks.notes.append(
            f"passed over {count_of(len(passed_over), 'file')} of another kind: {listing(passed_over, 3)}"
        )
    if found.leftovers:
        remarks.notes.append(f"passed over {listing(found.leftovers, 3)}, as Hugging Face's own reader does")
    if tables and found.folder:
        by_library = tables[0].has_split_folders or "classes" in tables[0].metadata
        if warning := check_splits(found.folder, read, by_library=by_library):
            remarks.warnings.append(warning)
        endings = {file.suffix for file in read if file.suffix[1:].isalpha()}
        if request.options.raw and len(endings) > 1:
            remarks.warnings.append(f"files that end in {listing(sorted(endings))} are all read as samples")
    elif len(read) > 1 and (warning := merged_splits(read)):
        remarks.warnings.append(warning)
    return tables


def _check_readable(table: Table, request: Request) -> None:
    for key, why in table.left_out.items():
        if isinstance(why, Essential) and request.chosen([*table.fields, *table.left_out]) is None:
            raise InvalidError(
                f"{table.name}: {quote(key)} cannot be read: {why}. To go without it, choose the others with --field."
            )


def _check_has_fields(table: Table, request: Request) -> None:
    """A table that is merely empty passes."""
    if table.fields:
        return
    reasons = [f"{quote(key)}: {why}" for key, why in table.left_out.items() if why and not isinstance(why, Empty)]
    if not (reasons or request.options.fields):
        return
    if request.options.fields and request.side is None:
        schema.columns([(request, [table])], request.options, {})  # its error names the field that was asked for
    cause = f"{table.name} has no samples that can be converted. {'; '.join(reasons[:4])}"
    if any(isinstance(why, Single) for why in table.left_out.values()):
        raise RemediableError(cause, Remedy({"per_file": True}, "if the file is one sample"))
    raise InvalidError(f"{cause}. Read it with sf.build.")


def _collect(side: Side, tables: list[Table], remarks: Remarks) -> None:
    """The first table's notes speak for all."""
    first = tables[0]
    lost = {key: why for key, why in first.left_out.items() if why and key not in first.arrays}
    remarks.notes += [f"left out {quote(key)}: {why}" for key, why in lost.items()] + first.notes
    remarks.warnings += [warning for table in tables for warning in table.warnings]
    remarks.advice += {str(advice.remedy): advice for table in reversed(tables) for advice in table.advice}.values()
    if pair := misordered(side):
        remarks.warnings.append(
            f"the sources are taken in the order given, with {pair[0]} before {pair[1]}. "
            "For natural order, pass a glob in quotes."
        )


def open_side(side: Side, sources: Sources, request: Request, workers: Workers, remarks: Remarks) -> list[Table]:
    """The tables that have samples; at least one."""
    request = replace(request, several=sum(len(each.files) for each in sources if isinstance(each, Found)) > 1)
    if request.options.on and not request.several:  # this is the table, and --per-file is for the files that it names
        request = replace(request, options=replace(request.options, per_file=False))
    tables: list[Table] = []
    # By their class, each with the folder that was named for it.
    alike: dict[type[Table], dict[Table, Path | None]] = {}
    for source in sources:
        if isinstance(source, Dataset):
            warn_if_overridden(source, "convert")
            tables.append(DatasetTable(source._view, source.metadata))
        elif isinstance(source, InMemory):
            tables.append(source.open(request))
        else:
            with reading(side):
                opened = _open_found(source, request, workers, remarks)
            tables += opened
            for table in opened:
                alike.setdefault(type(table), {})[table] = source.folder
    with reading(side):
        for kind, together in alike.items():
            kind.complete(together)
    if not tables:
        cause = remarks.skipped[0] if remarks.skipped else ""
        raise InvalidError(f"{side} has no samples that can be read. {cause}")
    for table in tables:
        remarks.skipped += table.skipped
        _check_readable(table, request)
        _check_has_fields(table, request)

    filled = [table for table in tables if table.rows and table.fields]
    empty = [table.name for table in tables if not (table.rows and table.fields)]
    if not filled and tables[0].skipped:
        raise InvalidError(f"no sample could be read. The first fault: {tables[0].skipped[0]}.")
    if not filled:
        raise InvalidError(f"{tables[0].name} is empty: it has no samples. Check that it is the right source.")
    if empty:
        remarks.notes.append(f"no samples in {listing(empty)}")
    _collect(side, filled, remarks)
    return filled
