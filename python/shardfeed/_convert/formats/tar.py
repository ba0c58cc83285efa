"""WebDataset: a tar file whose members with one key, the name up to its base name's first dot, are a sample."""

import contextlib
import re
import shutil
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from ..._errors import InvalidError
from ..._fields import KEY
from ..._output import Origin
from ..._store import BY_KEY
from ..._text import quote
from ..options import Request
from ..records import PROBES, RecordTable
from ..table import Chunk, UnreadableError

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")


class Archive(RecordTable):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(str(path), request)
        self._path = path.absolute()
        # By key, then by ending: offset and size.
        samples: dict[str, dict[str, tuple[int, int]]] = {}
        values: dict[tuple[str, str], bytes] = {}
        seen: Counter[str] = Counter()
        with tarfile.open(path) as archive:
            stream: Any = archive.fileobj
            self._packed = not hasattr(stream, "raw")
            for member in archive:
                if (match := _NAME.fullmatch(member.name)) and not member.isdir() and not member.name.startswith("__"):
                    key, column = match[1], match[2].lower().removesuffix(".gz")
                    if not member.isreg() or member.issparse() or column in samples.setdefault(key, {}):
                        raise InvalidError(
                            f"{path}: {quote(member.name)} appears twice, or is a link. Pack the files again."
                        )
                    samples[key][column] = member.offset_data, member.size
                    seen[column] += 1
                    if seen[column] <= PROBES:
                        stream.seek(member.offset_data)
                        values[key, column] = stream.read(member.size)
            # tarfile takes a missing or damaged header for the end.
            stream.seek(archive.offset)
            if stream.read(512) != bytes(512):
                raise UnreadableError(f"{path} is cut short or damaged after {len(samples):,} samples. Copy it again.")
            while self._packed and stream.read(1 << 20):  # its checksum is at the end
                pass
        columns = [
            column
            for column in seen
            if request.chosen([column]) != []
            or request.has([c.split("/")[0] for c in request.options.fields.values()], column)
        ]
        columns = columns or list(seen)
        self.left_out = {column: "" for column in seen if column not in columns}
        for key, lacks in [
            (key, column) for key, members in samples.items() for column in columns if column not in members
        ]:
            fault = f"{path}: sample {quote(key)} has no .{lacks} member"
            if not request.options.skip_bad:
                raise InvalidError(
                    f"{fault}, which others have. Choose members with --field, or pass --skip-bad to leave out such samples."
                )
            if samples.pop(key, None):
                self.notes.append(f"skipped {fault}")
        self._samples: Any = list(samples.items())
        self.rows = len(samples)
        if self.rows:
            probes = {
                c: {row: values[key, c] for row, key in enumerate(samples) if (key, c) in values} for c in columns
            }
            self.describe(probes, lone=len(seen) == 1, endings=True)

    @contextlib.contextmanager
    def _open(self, scratch: Path) -> Iterator[Any]:
        """A compressed archive is unpacked first, since its members may be wanted out of order."""
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(tarfile.open(self._path)).fileobj
            if self._packed:
                stream.seek(0)
                shutil.copyfileobj(
                    stream, stream := stack.enter_context(tempfile.TemporaryFile(dir=scratch if scratch.name else None))
                )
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
                            file.seek(members[column][0])
                            chunk[column].append(file.read(members[column][1]))
                yield chunk

    def cut_after(self, row: int) -> int:
        return self.rows if self._packed and row else row

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_samples", start, stop)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [(BY_KEY, self.name, 0, stop - start)]

    def where(self, row: int) -> str:
        return f"{self.name}, sample {quote(self._samples[row][0])}"
