"""Folders that a library wrote: which of their files are its data, and which cannot be read as it would read them."""

import json
import re
from pathlib import Path

from shardfeed._convert.faults import reading
from shardfeed._errors import InvalidError, NotFoundError
from shardfeed._util.text import quote

from .splits import refusal

# What Hugging Face's `map`, `filter` and `shuffle` leave beside the data.
_CACHE_FILE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")
# Tables whose log says which files are current. The others hold rows that were changed or deleted.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def _json(path: Path) -> dict[str, object]:
    """Empty unless it is an object in JSON, since other programs use these names too."""
    if not path.is_file():
        return {}
    with reading(path):
        text = path.read_bytes()
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _saved_files(folder: Path) -> list[Path] | None:
    """The data of Hugging Face's `save_to_disk`, in order."""
    state = _json(folder / "state.json")
    if not isinstance(listed := state.get("_data_files"), list):
        return None
    if state.get("_indices_data_files"):
        raise InvalidError(f"{folder} was saved with a list of indices. Load it with `datasets`, and save it again.")
    with reading(folder / "state.json"):
        return [folder / entry["filename"] for entry in listed]


def _arrow_data(folder: Path, files: list[Path], whole: bool) -> list[Path]:
    """Those of a folder's Arrow files that are data. They are all its files if it is the `whole` that was named."""
    saved = _saved_files(folder)
    if saved is None:
        is_cache = (folder / "dataset_info.json").is_file()
        data = [file for file in files if not (is_cache and _CACHE_FILE.fullmatch(file.name))]
    else:
        if whole and (missing := [file for file in saved if not file.exists()]):
            raise NotFoundError(f"{missing[0]} is missing, but {folder / 'state.json'} lists it. Copy it again.")
        present = set(files)
        data = [file for file in saved if file in present]
    return data or files  # a cache file may be named on its own


def bookkeeping(files: list[Path], folder: Path | None) -> set[Path]:
    """Beside Parquet, Spark and pyarrow pass over such names as _metadata, and the _temporary of a failed job."""
    if not any(file.suffix == ".parquet" for file in files):
        return set()
    if not folder:
        return {file for file in files if file.name in ("_metadata", "_common_metadata", "_SUCCESS")}
    parts = {file: file.parts[len(folder.parts) :] for file in files}
    return {file for file in files if any(part.startswith("_") and "=" not in part for part in parts[file])}


def _check_folder(folder: Path, files: list[Path]) -> None:
    for file in files:
        if file.name == "dataset_dict.json":
            splits = _json(file).get("splits")
            if isinstance(splits, list) and len(splits) > 1:
                raise refusal(file.parent, {str(split): str(file.parent / str(split)) for split in splits})
    if any(file.suffix == ".parquet" for file in files):
        for pattern, kind in _LOGS.items():
            if any(folder.glob(pattern)):
                raise InvalidError(
                    f"{folder} is a table of {kind}, and only its {quote(pattern)} tells which rows are current. "
                    "Export it to plain Parquet, or read it with sf.build."
                )


def data_files(files: list[Path], folder: Path | None) -> list[Path]:
    """Without those that the library which wrote them would not read. `folder` is set if that was named as a whole."""
    if folder:
        _check_folder(folder, files)
    arrows: dict[Path, list[Path]] = {}
    for file in files:
        if file.suffix == ".arrow":
            arrows.setdefault(file.parent, []).append(file)
    # Each folder's data takes the places of its Arrow files in turn.
    data = {parent: iter(_arrow_data(parent, own, bool(folder))) for parent, own in arrows.items() if _is_saved(parent)}
    kept = (
        next(data[file.parent], None) if file.suffix == ".arrow" and file.parent in data else file for file in files
    )
    return [file for file in kept if file]


def _is_saved(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("state.json", "dataset_info.json"))
