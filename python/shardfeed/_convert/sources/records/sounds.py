"""WAV and FLAC files: in a folder per class, or all alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardfeed._convert.decode.sound import AUDIO, SoundHeader, read_header, unreadable
from shardfeed._convert.faults import BadValue
from shardfeed._convert.options import Request
from shardfeed._convert.sources.table import CHUNK_BYTES, Chunk, steps

from .files import FileTable
from .sound_survey import survey_sounds
from .table import OBJECT_BYTES, SMALL_RECORD, spread

# Decoding and storing a file is about so many times the work of copying it.
DECODING_COST = 10
# The plan reads so many files, or fewer once it has read so many bytes. The workers check all the others.
PROBES = 16
PROBED_BYTES = 64 << 20


class SoundTable(FileTable):
    def __init__(self, files: list[Path], folder: Path | None, request: Request) -> None:
        super().__init__(files, folder, request.side or AUDIO)
        sizes: list[int] = []
        survey_sounds(self, request, self._key, self._headers(sizes), lone=True)
        self.fields[self._key] = self.sounds[self._key].field
        if folder and request.names_classes:
            self._number_classes(files, folder, request.options.classes, "sound files")
        self.cost = DECODING_COST * max(SMALL_RECORD, sum(sizes) // len(sizes))

    def _headers(self, sizes: list[int]) -> Iterator[tuple[int, SoundHeader | BadValue]]:
        """Of some rows, and then of others until one can be read. Notes the `sizes` of those that can."""
        for rows, enough in (spread(self.rows, PROBES), PROBED_BYTES), (range(self.rows), 1):
            for row in rows:
                if sum(sizes) >= enough:
                    break
                data = self._try(lambda file: file.read(), row)
                header = data if isinstance(data, BadValue) else read_header(data)
                sizes += [] if isinstance(header, BadValue) else [len(data)]
                yield row, header

    def _fault(self, error: Exception) -> BadValue:
        return unreadable(error)

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        """A chunk ends by what it holds, since one file may be thousands of times as long as the others."""
        if self._key not in keys:
            yield from (self._chunk(first, end, keys, []) for first, end in steps(start, stop, OBJECT_BYTES))
            return
        values: list[Any] = []
        size = 0
        for row in range(start, stop):
            values.append(self._try(lambda file: self.sounds[self._key](file.read()), row))
            size += OBJECT_BYTES + getattr(values[-1], "nbytes", 0)
            if size >= CHUNK_BYTES or row + 1 == stop:
                yield self._chunk(row + 1 - len(values), row + 1, keys, values)
                values, size = [], 0
