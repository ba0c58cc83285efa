"""Keeps the training, validation and test data that a folder holds from being merged."""

import os
import re
from collections import defaultdict
from pathlib import Path

from shardfeed._convert.remedies import RemediableError, Remedy
from shardfeed._util.text import listing

_SPLIT = re.compile(r"(?<![a-z])(train|training|test|testing|val|valid|validation|dev|eval)(?![a-z])", re.IGNORECASE)
# As Hugging Face and TensorFlow Datasets name the shards of a split.
_SHARD = re.compile(r"\d{5}-of-\d{5}")


def split_in(name: str) -> str | None:
    found = _SPLIT.findall(name)
    return found[-1] if found else None


def _training_first(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: not name.lower().startswith("train"))


def refusal(folder: Path, sources: dict[str, str]) -> RemediableError:
    """`sources` has what to convert for each split."""
    names = _training_first(list(sources))
    remedy = Remedy(purpose="on its own, and then each of the others", sources=(sources[names[0]],))
    return RemediableError(f"{folder} holds the splits {listing(names)}, which must not be merged", remedy)


def _by_split(folder: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Paths within the folder. Those that name no known split are under ""."""
    by_split = defaultdict(list)
    for file in files:
        inside = file.relative_to(folder)
        plain = [part for part in inside.parts if "=" not in part]  # a partition's name is kept, as a field
        by_split[next(filter(None, map(split_in, plain)), "")].append(inside)
    return by_split


def _merged(name: object, by_split: dict[str, list[Path]]) -> str | None:
    """Beside other names, such words may be those of classes."""
    if len(by_split) < 2 or "" in by_split:
        return None
    return f"{name} seems to hold the splits {listing(_training_first(list(by_split)))}, which are merged"


def merged_splits(files: list[Path]) -> str | None:
    """A warning for files that were named one by one, or by a glob."""
    folder = Path(os.path.commonpath([file.absolute().parent for file in files]))
    return _merged(os.path.relpath(folder), _by_split(folder, [file.absolute() for file in files]))


def check_splits(folder: Path, files: list[Path], *, by_library: bool) -> str | None:
    """Refuses splits that a library laid out. Others may be meant to be merged, and get the warning that is returned.

    With `by_library`, the files are of a kind whose libraries take a folder named "train" for a split.
    """
    by_split = _by_split(folder, files)
    if len(by_split) < 2:
        return None
    tops = {name: {path.parts[0] for path in paths} for name, paths in by_split.items() if name}
    if by_library and len(tops) > 1 and all(own == {name} for name, own in tops.items()):
        raise refusal(folder, {name: str(folder / name) for name in tops})
    if all(_SHARD.search(file.name) for file in files) or (folder / "dataset_info.json").is_file():
        patterns = {name: _pattern(folder / paths[0]) for name, paths in by_split.items()}
        raise refusal(folder, {name or Path(pattern).name: pattern for name, pattern in patterns.items()})
    return _merged(folder, by_split)


def _pattern(file: Path) -> str:
    """For all the shards of this file's series."""
    shard = _SHARD.search(file.name)
    return str(file.with_name(file.name[: shard.start()] + "*") if shard else file)
