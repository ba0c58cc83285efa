"""Image files: in a folder per class, or all alike."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..._errors import InvalidError
from ..._fields import KEY, Array, Field, describe
from ..._output import Origin
from ..._store import BY_KEY
from ..._text import listing, quote
from ..options import Request
from ..pictures import Decoder
from ..records import spread
from ..table import Bad, Chunk, Keyed, Table, explain, steps

ENDINGS = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
# Decoding an image is about so many times the work of copying its file.
DECODING_COST = 100
# Images whose size varies are put into chunks as if they had this many bytes.
TYPICAL_BYTES = 1 << 18


class Images(Table):
    def __init__(self, files: list[Path], folder: Path | None, request: Request) -> None:
        super().__init__(str(folder or files[0].parent))
        options = request.options
        self._cwd = os.getcwd()
        self._key = request.side or "image"
        self._decoder = Decoder(options.resize, request.is_mask(self._key))
        self._root = folder or Path(os.path.commonpath([file.parent for file in files]))
        # Each file, and its class's number.
        self._files: Any = [(str(file), 0) for file in files]
        self.rows = len(files)
        self.fields[self._key] = self._field(request)
        if folder and request.first and not self._decoder.mask and any(file.parent != folder for file in files):
            self._number_classes(files, folder, options.classes)
        sizes = [files[row].stat().st_size for row in spread(self.rows)]
        self.cost = max(self.row_bytes(), DECODING_COST * sum(sizes) // len(sizes))

    def _number_classes(self, files: list[Path], folder: Path, given: Sequence[str]) -> None:
        """As torchvision's ImageFolder does: by the sorted names of the folders."""
        if loose := [file for file in files if file.parent == folder]:
            raise InvalidError(
                f"{loose[0]} is in no class's folder, while other images are. Move it, or name the images with a glob."
            )
        names = [file.parts[len(folder.parts)] for file in files]
        empty = [entry.name for entry in os.scandir(folder) if entry.is_dir() and not any(Path(entry).iterdir())]
        classes = list(given) or sorted({*names, *(name for name in empty if not name.startswith("."))})
        if unknown := sorted(set(names) - set(classes)):
            raise InvalidError(
                f"{folder} has the classes {listing(unknown)}, which the dataset of --classes-from lacks. Remove them."
            )
        numbers = {name: number for number, name in enumerate(classes)}
        self._files = [(str(file), numbers[name]) for file, name in zip(files, names, strict=True)]
        self.fields["label"] = Field("int64")
        self.metadata["classes"] = classes

    def _headers(self, request: Request) -> Iterator[tuple[int, Field]]:
        """Looks at every header, unless the size is settled anyway."""
        options = request.options
        ragged = request.is_ragged(self._key)
        settled = (ragged or options.resize) and not self._decoder.mask
        rows = spread(self.rows) if settled else range(self.rows)
        for row in rows:
            field = self._try(self._decoder.field, row)
            if isinstance(field, Bad):
                if options.skip_bad:
                    continue
                raise InvalidError(
                    f"{self.where(row)}: {field.fault}. Replace it, or pass --skip-bad to leave out such samples."
                )
            if ragged and not options.resize:
                field = Field(field.dtype, (None, None, *field.shape[2:]))
            yield row, field

    def _field(self, request: Request) -> Field:
        headers = self._headers(request)
        first, known = next(headers, (0, None))
        if known is None:
            raise InvalidError(f"none of the images in {self.name} can be read.")
        for row, field in headers:
            if field.shape != known.shape:
                remedy = f"--resize HxW, or --ragged {self._key} to keep both"
            elif field.dtype != known.dtype and not request.is_cast(self._key):
                remedy = f"--cast {self._key}=DTYPE"
            else:
                continue
            raise InvalidError(
                f"{self.where(row)}: {quote(self._key)} is {describe(field)}, "
                f"but {self.where(first)} has {describe(known)}. Pass {remedy}."
            )
        return known

    def _try(self, read: Any, row: int) -> Any:
        try:
            with open(os.path.join(self._cwd, self._files[row][0]), "rb") as file:
                return read(file)
        except Exception as error:
            return Bad(f"the image cannot be read: {explain(error)}")

    def read(self, start: int, stop: int, keys: Sequence[str], scratch: Path) -> Iterator[Chunk]:
        for first, end in steps(start, stop, max(self.row_bytes(), TYPICAL_BYTES)):
            paths, labels = zip(*self._files[first:end], strict=True)
            chunk: Chunk = {
                KEY: [os.fsencode(path).decode(errors="backslashreplace") for path in paths],
                "label": np.array(labels),
            }
            if self._key in keys:
                chunk[self._key] = [self._try(self._decoder, row) for row in range(first, end)]
            yield {key: chunk[key] for key in keys}

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_files", start, stop)

    def join_keys(self) -> Array:
        return Keyed.pack(
            os.fsencode(os.path.splitext(os.path.relpath(path, self._root))[0]) for path, _ in self._files
        )

    def keep(self, rows: Array) -> None:
        self._files = [self._files[row] for row in rows]
        self.rows = len(rows)

    def origins(self, start: int, stop: int) -> list[Origin]:
        return [(BY_KEY, self.name, 0, stop - start)]

    def where(self, row: int) -> str:
        return str(self._files[row][0])
