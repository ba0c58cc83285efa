"""WebDataset: a tar file whose members with one key, the name up to its base name's first dot, are a sample."""

import contextlib
import os
import re
import shutil
import tarfile
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from shardfeed._convert import remedies
from shardfeed._convert.decode.codecs import GZIP
from shardfeed._convert.decode.sound import AUDIO
from shardfeed._convert.faults import UnreadableError, passing_over
from shardfeed._convert.options import Request
from shardfeed._convert.remedies import RemediableError
from shardfeed._convert.sources.format import Format, Probe, as_records, is_plain_tar
from shardfeed._convert.sources.table import Chunk, PackedKeys
from shardfeed._errors import InvalidError
from shardfeed._fields import KEY, Array
from shardfeed._util.text import quote

from .table import PROBES, RecordTable

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")
# A sample's members by ending: offset and size.
Members = dict[str, tuple[int, int]]
# The members that `--ragged audio` makes one field of.
_SOUNDS = ("wav", "flac")
_MODES: dict[bytes, Any] = {GZIP: "r:gz", b"BZh": "r:bz2", b"\xfd7zXZ": "r:xz"}


def _open_archive(path: Path) -> tarfile.TarFile:
    """Left to find the mode itself, tarfile takes a failed read for a wrong guess."""
    with path.open("rb") as file:
        head = file.read(tarfile.BLOCKSIZE)
    modes = (mode for start, mode in _MODES.items() if head.startswith(start) and not is_plain_tar(head))
    return tarfile.open(path, next(modes, "r:"))


class _Index:
    """What one pass over an archive finds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.samples: dict[str, Members] = {}
        # How many members have each ending.
        self.counts: Counter[str] = Counter()
        # The first few values of each ending, by key and ending.
        self._values: dict[tuple[str, str], bytes] = {}
        with _open_archive(path) as archive:
            stream: Any = archive.fileobj
            self.packed = not hasattr(stream, "raw")
            for member in archive:
                self._add(member, stream)
            self._check_end(stream, archive.offset)

    def _add(self, member: tarfile.TarInfo, stream: Any) -> None:
        match = _NAME.fullmatch(member.name)
        if not match or member.isdir() or member.name.startswith("__"):
            return
        key = match[1]
        column = match[2].lower().removesuffix(".gz")
        members = self.samples.setdefault(key, {})
        if not member.isreg() or member.issparse() or column in members:
            raise InvalidError(f"{self._path}: {quote(member.name)} appears twice, or is a link. Pack the files again.")
        members[column] = member.offset_data, member.size
        self.counts[column] += 1
        if self.counts[column] <= PROBES:
            stream.seek(member.offset_data)
            self._values[key, column] = stream.read(member.size)

    def _check_end(self, stream: Any, offset: int) -> None:
        """tarfile takes a missing or damaged header for the end."""
        stream.seek(offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise UnreadableError(
                f"{self._path} is cut short or damaged after {len(self.samples):,} samples. Copy it again."
            )
        while self.packed and stream.read(1 << 20):  # its checksum is at the end
            pass

    def has_one_sound(self) -> bool:
        """Whether `AUDIO` can only mean a sample's one sound file."""
        has_both = any(members.keys() >= set(_SOUNDS) for members in self.samples.values())
        return any(column in self.counts for column in _SOUNDS) and not has_both and AUDIO not in self.counts

    def merge_sounds(self) -> None:
        def renamed(column: str) -> str:
            return AUDIO if column in _SOUNDS else column

        for key, members in self.samples.items():
            self.samples[key] = {renamed(column): place for column, place in members.items()}
        self.counts = Counter(map(renamed, self.counts.elements()))
        self._values = {(key, renamed(column)): value for (key, column), value in self._values.items()}

    def probes(self, column: str, keys: list[str]) -> dict[int, bytes]:
        """By position in `keys`."""
        return {row: self._values[key, column] for row, key in enumerate(keys) if (key, column) in self._values}


class TarTable(RecordTable):
    is_known_by_key = True

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(str(path), request)
        self._path = path.absolute()
        index = _Index(path)
        self._packed = index.packed
        self._has_one_sound = index.has_one_sound() and not request.rejects(AUDIO)
        if self._has_one_sound and request.shown_name(AUDIO, lone=False) in request.options.ragged:
            index.merge_sounds()
        columns = [column for column in index.counts if self._is_wanted(column)] or list(index.counts)
        self.left_out = {column: "" for column in index.counts if column not in columns}
        # Each sample's key and members.
        self._samples: Any = [sample for sample in index.samples.items() if self._is_complete(*sample, columns)]
        self.rows = len(self._samples)
        if self.rows:
            keys = [key for key, _ in self._samples]
            probes = {column: index.probes(column, keys) for column in columns}
            self.describe(probes, lone=len(index.counts) == 1, endings=True)

    def _sound_name(self, key: str, *, lone: bool) -> str:
        is_audio = self._has_one_sound and key in _SOUNDS and not self._request.options.fields
        return super()._sound_name(AUDIO if is_audio else key, lone=lone)

    def _is_wanted(self, column: str) -> bool:
        """--field may name a value inside a member, as in json/label."""
        parents = [key.split("/")[0] for key in self._request.options.fields.values()]
        return not self._request.rejects(column) or self._request.has(parents, column)

    def _is_complete(self, key: str, members: Members, columns: list[str]) -> bool:
        lacking = [column for column in columns if column not in members]
        if not lacking:
            return True
        ending = " or .".join(_SOUNDS) if self._has_one_sound and lacking[0] == AUDIO else lacking[0]
        fault = f"{self.name}: sample {quote(key)} has no .{ending} member"
        if not self._request.options.skip_bad:
            if self._has_one_sound and ending in _SOUNDS and not members.keys().isdisjoint(_SOUNDS):
                name = self._request.shown_name(AUDIO, lone=False)
                raise RemediableError(fault, remedies.ragged(name, "to decode .wav and .flac as one field"))
            raise InvalidError(
                f"{fault}, which others have. Choose members with --field, or pass --skip-bad to leave out such samples."
            )
        self.skipped.append(fault)
        return False

    @contextlib.contextmanager
    def _open(self, scratch: Path) -> Iterator[Any]:
        """A compressed archive is unpacked first, since its members may be wanted out of order."""
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(_open_archive(self._path)).fileobj
            if self._packed:
                unpacked = stack.enter_context(tempfile.TemporaryFile(dir=scratch if scratch.name else None))
                stream.seek(0)
                shutil.copyfileobj(stream, unpacked)
                stream = unpacked
            yield stream

    def records(self, start: int, stop: int, columns: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        with self._open(scratch) as file:
            for first, end in self.chunk_rows(start, stop):
                chunk: Chunk = {column: [] for column in columns}
                for key, members in self._samples[first:end]:
                    for column in columns:
                        if column == KEY:
                            chunk[KEY].append(f"{self.name}:{key}".encode(errors="backslashreplace"))
                        else:
                            offset, size = members[column]
                            file.seek(offset)
                            chunk[column].append(file.read(size))
                yield chunk

    def cut_after(self, row: int) -> int:
        return self.rows if self._packed and row else row

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_samples", start, stop)

    def join_keys(self) -> Array:
        return PackedKeys.pack(os.fsencode(key.removeprefix("./")) for key, _ in self._samples)

    def keys_are_optional(self) -> bool:
        return True

    def keep(self, rows: Array) -> None:
        self._samples = [self._samples[row] for row in rows]
        self.rows = len(rows)

    def where(self, row: int) -> str:
        return f"{self.name}, sample {quote(self._samples[row][0])}"


def _is_tar(probe: Probe) -> bool:
    if probe.head.startswith(tuple(_MODES)):
        with passing_over(probe.path, tarfile.TarError, EOFError, zlib.error), _open_archive(probe.path):
            return True
    return probe.is_plain_tar


_NAMES = (".tar", ".tgz")
_open = as_records("tar", lambda probe, request: TarTable(probe.path, request))
FORMAT = Format("tar", _open, _is_tar, endings=_NAMES, slow_names=_NAMES)
