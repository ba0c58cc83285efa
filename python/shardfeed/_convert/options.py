"""The options that decide what a conversion stores."""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Field, as_dtype, describe, is_ragged, is_string
from shardfeed._remote.options import StorageOptions
from shardfeed._storage.compression import Compress, parse_compress
from shardfeed._util.arguments import flag, integer, seed_of
from shardfeed._util.cached import cached_property
from shardfeed._util.paths import PathLike
from shardfeed._util.text import brief, quote
from shardfeed._view import view_meanings

LONGEST_SIDE = 1 << 16


@dataclass(frozen=True)
class Options:
    # The name to store, and the key in the source.
    fields: dict[str, str] = field(default_factory=dict)
    per_file: bool = False
    per_group: bool = False
    sample_axis: int = 0
    raw: dict[str, Field] = field(default_factory=dict)
    cast: dict[str, np.dtype[Any]] = field(default_factory=dict)
    # A pattern, which may also be names with commas between them; or names.
    stack: dict[str, str | tuple[str, ...]] = field(default_factory=dict)
    categorical: tuple[str, ...] = ()
    on: str = ""
    ragged: tuple[str, ...] = ()
    resize: tuple[int, int] | None = None
    mask: tuple[str, ...] = ()
    encoded: tuple[str, ...] = ()
    max_side: int | None = None
    quality: int | None = None
    # Of the dataset of --classes-from: its class names, and those of each field if they differ.
    classes: tuple[str, ...] = ()
    classes_by_field: dict[str, tuple[str, ...]] = field(default_factory=dict)
    skip_bad: bool = False
    link: bool = False
    shuffle: int | None = None
    allow_pickle: bool = False
    compress: Compress = None

    def __post_init__(self) -> None:
        if self.per_file + self.per_group + (self.sample_axis != 0) > 1:
            raise InvalidError("--per-file, --per-group and --sample-axis each say what a sample is. Pass one of them.")
        if self.link and self.shuffle is not None:
            raise InvalidError("--link leaves samples where they lie, so --shuffle cannot move them. Pass one of them.")
        if self.resize and self.max_side:
            raise InvalidError("--resize and --max-side each say what size images get. Pass one of them.")
        for other in ("ragged", "cast", "stack"):
            if both := sorted(set(self.encoded) & set(getattr(self, other))):
                raise InvalidError(
                    f"--encoded keeps the files of {quote(both[0])}, and --{other} arrays. Pass one of them."
                )

    @cached_property
    def wanted(self) -> frozenset[str]:
        """The keys that --field names."""
        return frozenset(self.fields.values())

    @cached_property
    def other_keys(self) -> frozenset[str]:
        """Those that --stack may be listing, and that of --on. They are read whatever --field says."""
        return frozenset({self.on, *(name for spec in self.stack.values() for name in listed(spec))} - {""})

    def classes_for(self, name: str) -> tuple[str, ...]:
        return self.classes_by_field.get(name, ()) if self.classes_by_field else self.classes

    def summary(self) -> dict[str, Any]:
        """Those that were given, by flag, as JSON."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        given["raw"] = {name: describe(raw) for name, raw in self.raw.items()}
        given["cast"] = {name: dtype.name for name, dtype in self.cast.items()}
        if given.pop("classes_by_field"):
            given["classes"] = self.classes_by_field
        renamed = {"fields": "field", "classes": "classes-from"}
        summary = {}
        for name, value in given.items():
            if value or (name == "shuffle" and value is not None):  # 0 is a seed
                word = renamed.get(name, name.replace("_", "-"))
                summary[f"--{word}"] = list(value) if isinstance(value, tuple) else value
        return summary


def listed(spec: str | tuple[str, ...]) -> tuple[str, ...]:
    """The names in an entry of --stack, if that is no pattern."""
    return tuple(name.strip() for name in spec.split(",")) if isinstance(spec, str) else spec


def _parse_stack(name: str, spec: Any) -> str | tuple[str, ...]:
    if isinstance(spec, str):
        return spec
    names = tuple(spec) if isinstance(spec, Iterable) and not isinstance(spec, Set | Mapping) else ()
    if not names or not all(isinstance(each, str) for each in names):
        raise WrongTypeError(
            f'stack= takes a pattern or a list of names for each field, such as {{"{name}": "feat_*"}}, not {brief(spec)}.'
        )
    return names


def _names(value: Any, argument: str) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if value is not None and not all(isinstance(name, str) for name in names):
        raise WrongTypeError(f"{argument}= takes names of fields, not {brief(value)}.")
    return () if value is None else names


def parse_raw(name: str, spec: Any) -> Field:
    """Takes "float64:150x6", ("float64", (150, 6)), a bare type or a `Field`."""
    if isinstance(spec, str) and ":" in spec:
        dtype, shape = spec.split(":", 1)
        if not re.fullmatch(r"\d+([x,]\d+)*", shape.strip(), re.IGNORECASE):
            raise InvalidError(f"--raw {name}={spec}: write the shape as in float64:150x6.")
        spec = dtype, [int(size) for size in re.findall(r"\d+", shape)]
    if isinstance(spec, tuple | list) and len(spec) in (1, 2):
        raw = Field(*spec)
        dtype = spec[0]
    else:
        raw = spec if isinstance(spec, Field) else Field(spec)
        dtype = spec
    if is_ragged(raw) or str(dtype).startswith(">"):
        raise InvalidError(
            f"--raw {name}: bare bytes are read as little-endian numbers of one shape. Use sf.build for others."
        )
    return raw


def _parse_resize(resize: Any) -> tuple[int, int] | None:
    if resize is None:
        return None
    sizes = resize if isinstance(resize, tuple | list) else (resize, resize)
    if len(sizes) != 2:
        raise InvalidError(f"resize is (height, width), not {resize!r}.")
    height, width = (integer(size, "resize", 1, LONGEST_SIDE) for size in sizes)
    return height, width


def _parse_shuffle(shuffle: Any) -> int | None:
    if shuffle is None or shuffle is False:
        return None
    return 0 if shuffle is True else seed_of(shuffle)


def _parse_classes(
    source: PathLike | Dataset | None, storage_options: StorageOptions
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    if source is None:
        return (), {}
    dataset = source if isinstance(source, Dataset) else Dataset(source, storage_options=storage_options)
    by_field = {name: each.classes for name, each in view_meanings(dataset._view).items() if each.classes}
    classes = dataset.metadata.get("classes") or list(next(iter(by_field.values()), ()))
    if not classes or not isinstance(classes, list):
        raise InvalidError(
            f"--classes-from: {source} has no class names. Name a dataset that was made from a folder of classes, or with --categorical."
        )
    return tuple(map(str, classes)), by_field if len(set(by_field.values())) > 1 else {}


def parse_options(given: Mapping[str, Any]) -> Options:
    """`given` has the arguments of `sf.convert`."""
    classes, classes_by_field = _parse_classes(given["classes_from"], given.get("storage_options"))
    keep = given["fields"]
    resize = _parse_resize(given["resize"])
    for name in ("raw", "cast", "stack"):
        if isinstance(given[name], np.ndarray) or not isinstance(given[name] or {}, Mapping):
            raise WrongTypeError(f"{name}= takes a dict by field, not {quote(given[name])}.")
        _names(given[name] or None, name)
    names = _names(keep, "fields")
    keys = _names(list(keep.values()), "fields") if isinstance(keep, Mapping) else names
    if not isinstance(given["on"], str | None):
        raise WrongTypeError(f"on= takes the name of one column, not {brief(given['on'])}.")
    return Options(
        fields=dict(zip(names, keys, strict=True)),
        raw={name: parse_raw(name, spec) for name, spec in (given["raw"] or {}).items()},
        cast={name: as_dtype(dtype) for name, dtype in (given["cast"] or {}).items()},
        stack={name: _parse_stack(name, spec) for name, spec in (given["stack"] or {}).items()},
        categorical=_names(given["categorical"], "categorical"),
        on=given["on"] or "",
        ragged=_names(given["ragged"], "ragged"),
        mask=_names(given["mask"], "mask"),
        encoded=_names(given["encoded"], "encoded"),
        resize=resize,
        max_side=None if given["max_side"] is None else integer(given["max_side"], "max_side", 1, LONGEST_SIDE),
        quality=None if given["quality"] is None else integer(given["quality"], "quality", 1, 100),
        classes=classes,
        classes_by_field=classes_by_field,
        compress=parse_compress(given["compress"]),
        sample_axis=integer(given["sample_axis"], "sample_axis"),
        shuffle=_parse_shuffle(given["shuffle"]),
        **{name: flag(given[name], name) for name in ("per_file", "per_group", "skip_bad", "link", "allow_pickle")},
    )


@dataclass(frozen=True)
class Request:
    """The options as one source sees them: `side` is its NAME in NAME=PATH."""

    options: Options
    side: str | None = None
    # Whether it is the first or only source of a join.
    first: bool = True
    # Whether it has several files.
    several: bool = False
    # A folder for files that must last until the conversion ends. Whoever needs it makes it.
    scratch: Path = field(default_factory=Path)
    # By name, the fields that its columns have to meet in other datasets.
    known: Mapping[str, Field] = field(default_factory=dict)
    # The keys that are read whatever --field says, to be compared with those of a dataset.
    compared: Collection[str] = ()

    @property
    def names_classes(self) -> bool:
        """Whether the folders that its files lie in are their classes."""
        return self.first and not self.options.on

    def _spellings(self, key: str) -> list[str]:
        return [key, "/" + key] if self.side is None else [f"{self.side}/{key}", key]

    def names(self, key: str) -> list[str]:
        """What the user may call the source's `key`, the most specific first."""
        own = self._spellings(key)
        if self.side:
            own.append(self.side)
        return [name for name, source in self.options.fields.items() if source in own] + own

    def lookup(self, table: Mapping[str, Any], key: str) -> Any:
        return next((table[name] for name in self.names(key) if name in table), None)

    def has(self, names: Collection[str], key: str) -> bool:
        return any(name in names for name in self.names(key))

    def shown_name(self, key: str, *, lone: bool) -> str:
        """What a flag should call the source's `key`. A `lone` one takes the source's name."""
        names = self.names(key)
        renamed = names[0] in self.options.fields
        return self.side if self.side and lone and not renamed else names[0]

    def flagged(self, argument: str, key: str) -> set[str | tuple[str, str]]:
        """The entries of --mask or --raw that mean `key`, for `Table.used`."""
        return {(argument, name) for name in self.names(key) if name in getattr(self.options, argument)}

    def raw_name(self) -> str | None:
        """The name under which --raw describes a source that has no names of its own."""
        raw = self.options.raw
        if self.lookup(raw, "data"):
            return "data"
        return next(iter(raw)) if self.side is None and len(raw) == 1 else None

    def is_ragged(self, key: str) -> bool:
        return self.has(self.options.ragged, key) or self.is_encoded(key)

    def is_encoded(self, key: str) -> bool:
        return self.has(self.options.encoded, key)

    def encodes_images(self, key: str) -> bool:
        """Whether `key` is stored encoded, given that it holds images. --max-side and --quality ask for that too."""
        implied = self.options.max_side or self.options.quality
        return self.is_encoded(key) or bool(implied and not (self.is_ragged(key) or self.is_cast(key)))

    def is_mask(self, key: str) -> bool:
        return self.has(self.options.mask, key)

    def is_cast(self, key: str) -> bool:
        return self.lookup(self.options.cast, key) is not None

    def keys_cast_to_text(self) -> set[str]:
        """For a source whose keys are not known before it is read."""
        names = {self.options.fields.get(name, name) for name, dtype in self.options.cast.items() if dtype.kind in "US"}
        names |= {self.options.fields.get(name, name) for name, each in self.known.items() if is_string(each)}
        return {name.removeprefix(f"{self.side}/") if self.side else name for name in names}

    def says_what_it_is(self, key: str) -> bool:
        """Whether a flag shows that the user knows this column."""
        return (
            self.is_cast(key)
            or self.has(self.known, key)
            or self.has((*self.options.categorical, self.options.on), key)
        )

    def chosen(self, keys: Iterable[str]) -> set[str] | None:
        """The keys that --field asks for, or None if the choice is left to the source. A group means its members."""
        wanted = self.options.wanted

        def asked(spelling: str) -> bool:
            named = not wanted.isdisjoint(accumulate(spelling.split("/"), lambda group, name: f"{group}/{name}"))
            patterns = (spec for spec in self.options.stack.values() if isinstance(spec, str))
            named = named or spelling in self.compared
            return named or spelling in self.options.other_keys or any(fnmatchcase(spelling, p) for p in patterns)

        if not wanted or self.side in wanted:
            return None
        chosen = {key for key in keys if any(map(asked, self._spellings(key)))}
        if not chosen and self.side is not None:
            return None  # the fields asked for are those of other sources in the join
        return chosen

    def rejects(self, key: str) -> bool:
        return self.chosen([key]) == set()
