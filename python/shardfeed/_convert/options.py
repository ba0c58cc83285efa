"""The options that decide what a conversion stores."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from .._errors import InvalidError
from .._fields import Field, as_dtype, describe, is_ragged
from .._text import integer, quote, seed_of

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
    stack: dict[str, str] = field(default_factory=dict)
    ragged: tuple[str, ...] = ()
    resize: tuple[int, int] | None = None
    mask: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    skip_bad: bool = False
    link: bool = False
    shuffle: int | None = None
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        if self.per_file + self.per_group + (self.sample_axis != 0) > 1:
            raise InvalidError("--per-file, --per-group and --sample-axis each say what a sample is. Pass one of them.")
        if self.link and self.shuffle is not None:
            raise InvalidError("--link leaves samples where they lie, so --shuffle cannot move them. Pass one of them.")

    def summary(self) -> dict[str, Any]:
        """Those that were given, by flag, as JSON."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        given["raw"] = {name: describe(raw) for name, raw in self.raw.items()}
        given["cast"] = {name: dtype.name for name, dtype in self.cast.items()}
        renamed = {"fields": "field", "classes": "classes-from"}
        summary = {}
        for name, value in given.items():
            if value or (name == "shuffle" and value is not None):  # 0 is a seed
                flag = renamed.get(name, name.replace("_", "-"))
                summary[f"--{flag}"] = list(value) if isinstance(value, tuple) else value
        return summary


def names_of(value: str | Iterable[str] | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


def parse_raw(name: str, spec: Any) -> Field:
    """Takes "float64:150x6", ("float64", (150, 6)), a bare type or a `Field`."""
    if isinstance(spec, str) and ":" in spec:
        dtype, shape = spec.split(":", 1)
        if not re.fullmatch(r"\d+([x,]\d+)*", shape.strip(), re.IGNORECASE):
            raise InvalidError(f"--raw {name}={spec}: write the shape as in float64:150x6.")
        spec = dtype, [int(size) for size in re.findall(r"\d+", shape)]
    if isinstance(spec, tuple | list):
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


def parse_options(given: Mapping[str, Any], classes: Iterable[str]) -> Options:
    """`given` has the arguments of `sf.convert`."""
    keep = given["fields"]
    resize = _parse_resize(given["resize"])
    for name in ("raw", "cast", "stack"):
        if not isinstance(given[name] or {}, Mapping):
            raise InvalidError(f"{name}= takes a dict by field, not {quote(given[name])}.")
    return Options(
        fields=dict(keep) if isinstance(keep, Mapping) else {key: key for key in names_of(keep)},
        raw={name: parse_raw(name, spec) for name, spec in (given["raw"] or {}).items()},
        cast={name: as_dtype(dtype) for name, dtype in (given["cast"] or {}).items()},
        stack=dict(given["stack"] or {}),
        ragged=names_of(given["ragged"]),
        mask=names_of(given["mask"]),
        resize=resize,
        classes=tuple(classes),
        sample_axis=integer(given["sample_axis"], "sample_axis"),
        shuffle=_parse_shuffle(given["shuffle"]),
        **{name: bool(given[name]) for name in ("per_file", "per_group", "skip_bad", "link", "allow_pickle")},
    )


@dataclass(frozen=True)
class Request:
    """The options as one source sees them: `side` is its NAME in NAME=PATH."""

    options: Options
    side: str | None = None
    # Whether it is the first or only source of a join.
    first: bool = True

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

    def shown_name(self, key: str) -> str:
        """What messages call the source's `key`."""
        return self.names(key)[0] if self.side is None else self.side

    def is_ragged(self, key: str) -> bool:
        return self.has(self.options.ragged, key)

    def is_mask(self, key: str) -> bool:
        return self.has(self.options.mask, key)

    def is_cast(self, key: str) -> bool:
        return self.lookup(self.options.cast, key) is not None

    def chosen(self, keys: Iterable[str]) -> list[str] | None:
        """The keys that --field asks for, or None if the choice is left to the source. A group means its members."""
        wanted = self.options.fields.values()

        def asked(spelling: str) -> bool:
            named = any(spelling == key or spelling.startswith(key + "/") for key in wanted)
            return named or any(fnmatchcase(spelling, pattern) for pattern in self.options.stack.values())

        if not wanted or self.side in wanted:
            return None
        chosen = [key for key in keys if any(map(asked, self._spellings(key)))]
        if not chosen and self.side is not None:
            return None  # the fields asked for are those of other sources in the join
        return chosen

    def rejects(self, key: str) -> bool:
        return self.chosen([key]) == []
