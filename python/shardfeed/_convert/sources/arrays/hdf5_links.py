"""Data that an HDF5 file keeps in other files: virtual datasets, external links and external raw storage."""

import contextlib
import functools
import glob
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from h5py import h5d, h5l, h5o, h5s

from shardfeed._convert.faults import raise_if_not_damage
from shardfeed._errors import InvalidError
from shardfeed._util.paths import size_of
from shardfeed._util.text import quote

# The variables that name folders in which HDF5 looks for each kind of file.
VIRTUAL, LINKED, RAW = "HDF5_VDS_PREFIX", "HDF5_EXT_PREFIX", "HDF5_EXTFILE_PREFIX"
# In a virtual source's names, "%b" stands for the number of a block, and "%%" for "%".
_ESCAPE = re.compile("%[b%]")

Shape = tuple[int, ...]


def open_to_read(path: Path) -> Any:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno:
            raise
        return h5py.File(path, "r")  # this process may have it open already, with locking


def _has_blocks(name: str) -> bool:
    return "%b" in _ESCAPE.findall(name)


def _spelled(name: str, block: object) -> str:
    return _ESCAPE.sub(lambda escape: "%" if escape[0] == "%%" else str(block), name)


def _prefixes(variable: str, holder: Path) -> list[str]:
    prefixes = os.environ.get(variable, "").split(os.pathsep)
    return [prefix.replace("${ORIGIN}", str(holder.absolute().parent)) for prefix in prefixes if prefix]


def _places(name: str, holder: Path, variable: str) -> Iterator[Path]:
    """Where HDF5 looks for a file that `holder` names, in its order."""
    if os.path.isabs(name):
        yield Path(name)
        name = os.path.basename(name)
    yield from (Path(prefix, name) for prefix in _prefixes(variable, holder))
    yield holder.parent / name
    yield Path(name)
    yield holder.resolve().parent / name


def _search(name: str, holder: Path, variable: str) -> tuple[Path | None, list[Path]]:
    """The file that HDF5 would open, and the places that it would try in vain before."""
    tried: list[Path] = []
    for place in _places(name, holder, variable):
        if size_of(place) is not None:
            return place, tried
        tried.append(place)
    return None, tried


def _raw_parts(properties: Any, holder: Path) -> Iterator[tuple[Path, int, int]]:
    """Each file of external raw storage, with the offset and the most bytes that are taken from it."""
    prefix = next(iter(_prefixes(RAW, holder)), "")
    for name, offset, size in map(properties.get_external, range(properties.get_external_count())):
        yield Path(prefix, os.fsdecode(name)), offset, size


def _virtual_names(properties: Any) -> Iterator[str]:
    if properties.get_layout() == h5d.VIRTUAL:
        yield from map(properties.get_virtual_filename, range(properties.get_virtual_count()))


def _named_in(path: Path) -> tuple[list[str], list[str], list[Path]]:
    """The names of the linked files and of the virtual sources, and the paths of the raw files."""
    links: list[tuple[bytes, int]] = []
    linked, virtual, raw = [], dict[str, None](), list[Path]()
    with open_to_read(path) as file:
        file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
        for name, kind in links:
            if kind == h5l.TYPE_EXTERNAL:
                linked.append(os.fsdecode(file.id.links.get_val(name)[0]))
            if kind != h5l.TYPE_HARD:
                continue
            with contextlib.suppress(KeyError, ValueError, RuntimeError):  # reading it fails too, and says why
                if isinstance(item := h5o.open(file.id, name), h5d.DatasetID):
                    properties = item.get_create_plist()
                    virtual |= dict.fromkeys(_virtual_names(properties))
                    raw += [part for part, _, _ in _raw_parts(properties, path)]
    return list(dict.fromkeys(linked)), [name for name in virtual if name != "."], raw


def _searches(linked: list[str], virtual: list[str], holder: Path) -> Iterator[tuple[Path | None, list[Path]]]:
    for name in linked:
        yield _search(name, holder, LINKED)
    for name in virtual:
        for block in itertools.count() if _has_blocks(name) else [0]:
            found, tried = _search(_spelled(name, block), holder, VIRTUAL)
            yield found, tried
            if found is None:
                break


def referred_files(path: Path) -> list[Path]:
    """The files that this one takes data from, at any depth, and the empty places where such a file would be taken."""
    places: dict[Path, None] = {}
    holders, seen = [path], {os.path.realpath(path)}
    for holder in holders:
        try:
            linked, virtual, raw = _named_in(holder)
        except (OSError, KeyError, ValueError, RuntimeError) as error:
            raise_if_not_damage(error, holder)
            continue  # it is damaged, which is for its reader to say
        places |= dict.fromkeys(raw)
        for found, tried in _searches(linked, virtual, holder):
            places |= dict.fromkeys([*tried, found] if found else tried)
            if found and (real := os.path.realpath(found)) not in seen:
                seen.add(real)
                holders.append(found)
    return list(places)


def _dataset_in(file: Any, name: str) -> Any:
    try:
        item = file[name]
    except KeyError:
        return None
    return item if isinstance(item, h5py.Dataset) else None


@functools.lru_cache(maxsize=1 << 16)
def _plain_shape(path: Path, name: str, stamp: tuple[int, ...]) -> Shape | None:
    """The shape of a dataset that lies wholly in this file. Every part of a conversion asks about every source."""
    with open_to_read(path) as file:
        source = _dataset_in(file, name)
        if source is None or source.is_virtual or source.external or source.file != file:
            return None
        return tuple(source.shape or ())


def _unlimited_axis(space: Any) -> tuple[int, int, int] | None:
    """The axis along which a selection has no end, with its start and stride there."""
    if space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        for axis, (start, stride, *sizes) in enumerate(zip(*space.get_regular_hyperslab(), strict=True)):
            if h5s.UNLIMITED in sizes:
                return axis, start, stride
    return None


class _Check:
    """Of one dataset that is to be converted, and of all that it takes its values from."""

    def __init__(self, dataset: Any) -> None:
        self._subject = f"{dataset.file.filename}: {quote(dataset.name)}"
        self._seen: set[tuple[str, str]] = set()

    def _refusal(self, source: object, fault: str) -> InvalidError:
        return InvalidError(
            f"{self._subject} takes its values from {source}, which {fault}. HDF5 would give fill values instead. "
            "Put it back, or choose other fields with --field."
        )

    def run(self, dataset: Any) -> None:
        holder = Path(dataset.file.filename)
        if (key := (os.path.realpath(holder), dataset.name)) in self._seen:
            return
        self._seen.add(key)
        properties = dataset.id.get_create_plist()
        left = dataset.id.get_storage_size() if properties.get_external_count() else 0
        for path, offset, size in _raw_parts(properties, holder):
            if left > 0 and (found := size_of(path) or 0) < offset + min(size, left):
                raise self._refusal(path, f"has only {found:,} bytes" if path.exists() else "is missing")
            left -= size
        for number, file_name in enumerate(_virtual_names(properties)):
            self._mapping(dataset, properties, number, file_name)

    def _mapping(self, dataset: Any, properties: Any, number: int, file_name: str) -> None:
        name, target = properties.get_virtual_dsetname(number), properties.get_virtual_vspace(number)
        if target.get_select_type() == h5s.SEL_NONE:
            return
        blocks, endless = 1, _unlimited_axis(target)
        if endless and (_has_blocks(file_name) or _has_blocks(name)):
            axis, start, stride = endless
            blocks = max(1, len(range(start, dataset.shape[axis], stride)))
            # HDF5 ends the dataset before the first block that is missing.
            blocks += self._has_block_after(dataset, file_name, name, blocks)
        selection = properties.get_virtual_srcspace(number)
        is_bounded = selection.get_select_type() == h5s.SEL_HYPERSLABS and not _unlimited_axis(selection)
        bounds = selection.get_select_bounds() if is_bounded else None
        for block in range(blocks):
            where, shape = self._source(dataset, _spelled(file_name, block), _spelled(name, block))
            if bounds and any(last >= size for last, size in zip(bounds[1], shape, strict=False)):
                raise self._refusal(where, f"has the shape {shape} and ends before the index {bounds[1]}")

    def _has_block_after(self, dataset: Any, file_name: str, name: str, block: int) -> bool:
        holder = Path(dataset.file.filename)
        if _has_blocks(file_name):
            patterns = [str(place) for place in _places(_spelled(file_name, "<block>"), holder, VIRTUAL)]
            names = [path for each in patterns for path in glob.glob(glob.escape(each).replace("<block>", "[0-9]*"))]
        else:
            path = holder if file_name == "." else _search(_spelled(file_name, ""), holder, VIRTUAL)[0]
            if path is None:
                return False
            patterns, names = [_spelled(name, "<block>").lstrip("/")], []
            with open_to_read(path) as file:
                file.visit(names.append)
        numbered = [re.compile(re.escape(each).replace("<block>", "(0|[1-9][0-9]*)")) for each in patterns]
        matches = (pattern.fullmatch(str(each)) for pattern in numbered for each in names)
        return any(match and int(match[1]) > block for match in matches)

    def _source(self, dataset: Any, file_name: str, name: str) -> tuple[str, Shape]:
        """Checks one source. Returns what messages call it, and its shape."""
        if file_name == ".":
            return self._within(dataset.file, name)
        path, _ = _search(file_name, Path(dataset.file.filename), VIRTUAL)
        if path is None:
            raise self._refusal(file_name, "is missing")
        status = path.stat()
        try:
            shape = _plain_shape(path.absolute(), name, (status.st_ino, status.st_size, status.st_ctime_ns))
        except OSError as error:
            if error.errno:
                raise
            raise self._refusal(path, "is damaged, or is not HDF5") from error
        if shape is not None:
            return f"{quote(name)} in {path}", shape
        with open_to_read(path) as file:
            return self._within(file, name)

    def _within(self, file: Any, name: str) -> tuple[str, Shape]:
        where = f"{quote(name)} in {file.filename}"
        if (source := _dataset_in(file, name)) is None:
            raise self._refusal(where, "is missing")
        self.run(source)
        return where, tuple(source.shape or ())


def check_sources(dataset: Any) -> None:
    """Refuses a dataset whose virtual sources or raw files are missing or too short, at any depth. Any other passes."""
    if dataset.is_virtual or dataset.external:
        _Check(dataset).run(dataset)
