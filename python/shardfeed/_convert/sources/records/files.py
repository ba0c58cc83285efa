"""Sources with a file for each sample: in a folder per class, or all alike."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from shardfeed._convert.faults import BadValue, raise_if_not_damage
from shardfeed._convert.sources.table import Chunk, PackedKeys, Table
from shardfeed._errors import InvalidError
from shardfeed._fields import KEY, Array, Field
from shardfeed._storage.meaning import Meaning
from shardfeed._util.text import listing


class FileTable(Table):
    """A subclass decodes the files, as the field `key`."""

    is_known_by_key = True

    def __init__(self, files: list[Path], folder: Path | None, key: str) -> None:
        super().__init__(str(folder or files[0].parent))
        self._cwd = os.getcwd()
        self._key = key
        self._root = folder or Path(os.path.commonpath([file.parent for file in files]))
        # Each file, and its class's number.
        self._files: Any = [(str(file), 0) for file in files]
        self.rows = len(files)

    @abstractmethod
    def _fault(self, error: Exception) -> BadValue:
        """For a file that gave this error when it was read."""

    def _number_classes(self, files: list[Path], folder: Path, given: Sequence[str], noun: str) -> None:
        """As torchvision's ImageFolder does: by the sorted names of the folders, if there are any."""
        loose = [file for file in files if file.parent == folder]
        if len(loose) == len(files):
            return
        if loose:
            raise InvalidError(
                f"{loose[0]} is in no class's folder, while other {noun} are. Move it, or name the {noun} with a glob."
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
        self.meanings["label"] = Meaning(classes=tuple(classes))

    def _try(self, read: Callable[[IO[bytes]], Any], row: int) -> Any:
        try:
            with open(os.path.join(self._cwd, self._files[row][0]), "rb") as file:
                return read(file)
        except Exception as error:
            if not isinstance(error, FileNotFoundError | PermissionError):
                raise_if_not_damage(error, self.where(row))
            return self._fault(error)

    def _chunk(self, start: int, stop: int, keys: Sequence[str], values: list[Any]) -> Chunk:
        """`values` are those of these rows' files, if `keys` asks for them."""
        paths, labels = zip(*self._files[start:stop], strict=True)
        chunk: Chunk = {
            KEY: [os.fsencode(path).decode(errors="backslashreplace") for path in paths],
            "label": np.array(labels),
            self._key: values,
        }
        return {key: chunk[key] for key in keys}

    def part(self, start: int, stop: int) -> Self:
        return self._narrowed("_files", start, stop)

    def join_keys(self) -> Array:
        return PackedKeys.pack(
            os.fsencode(os.path.splitext(os.path.relpath(path, self._root))[0]) for path, _ in self._files
        )

    def keep(self, rows: Array) -> None:
        self._files = [self._files[row] for row in rows]
        self.rows = len(rows)

    def where(self, row: int) -> str:
        return str(self._files[row][0])
