"""A loader's arguments, other than those of its sampling, once they are checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardfeed._batch.budget import IoOptions
from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._mapping.work import Functions
from shardfeed._transforms.chains import Transforms
from shardfeed._util.arguments import choice, flag, integer, parse_bytes
from shardfeed._util.extras import import_extra
from shardfeed._util.text import brief

from .output import names_in

_TRANSFORMS = (
    'Use transforms= for those that are built in, as in transforms={"image": sf.RandomFlip(1)}, and map= for a '
    "function of your own."
)
# What to use in place of the arguments of a torch DataLoader, and of torchvision's datasets.
INSTEAD = {
    "num_workers": (
        "It reads on Rust threads, as many as suit the machine: leave it out, or pass threads=. "
        "workers= sets the processes that run map= and map_batch=."
    ),
    "collate_fn": (
        'It stacks samples itself, and pads ragged fields with pad_value=. For tuples, use output=("x", "y"). '
        "Do anything else in map_batch=."
    ),
    "sampler": (
        "Use shuffle=True or weights=, or wrap your own as batch_sampler=BatchSampler(sampler, batch_size, False). "
        "Ranks get their shares without a DistributedSampler."
    ),
    "transform": _TRANSFORMS,
    "target_transform": _TRANSFORMS,
    "prefetch_factor": "Leave it out, or pass prefetch=, the number of batches to make ahead.",
    "persistent_workers": "Its threads and workers run on from one epoch into the next anyway: leave it out.",
    "generator": "Use seed=.",
    **dict.fromkeys(("cache", "cache_size", "storage_options"), "Pass it to sf.Dataset."),
    "worker_init_fn": "It seeds random, NumPy and torch from seed= for each call of map=: leave it out.",
}
MOST_WORKERS = 1024


@dataclass(frozen=True)
class Settings:
    transforms: Transforms | None
    output: Any
    pad_value: Any
    to: str
    device: Any
    pin_memory: bool | None
    # The rank and the number of ranks, if the user gave them.
    rank: tuple[int, int] | None
    with_index: bool
    verify: bool
    io_options: IoOptions
    functions: Functions | None = None
    workers: int | None = None

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names in `output`, if it is given."""
        return () if self.output is None else tuple(names_in(self.output))

    def arguments(self) -> dict[str, Any]:
        """For a `repr`. Those that were left at their defaults are None."""
        rank, world_size = self.rank or (None, None)
        return {
            "transforms": self.transforms,
            **(self.functions._asdict() if self.functions else {}),
            "workers": self.workers,
            "output": self.output,
            "pad_value": None if isinstance(self.pad_value, int) and not self.pad_value else self.pad_value,
            "to": None if self.to == "torch" else self.to,
            "device": self.device,
            "pin_memory": self.pin_memory,
            "rank": rank,
            "world_size": world_size,
            "with_index": self.with_index or None,
            "verify": self.verify or None,
            **vars(self.io_options),
            "io": None if self.io_options.io == "auto" else self.io_options.io,
        }


def _copied(argument: Any) -> Any:
    return dict(argument) if isinstance(argument, Mapping) else argument


def _parse_rank(rank: Any, world_size: Any) -> tuple[int, int] | None:
    if (rank is None) != (world_size is None):
        raise InvalidError("pass both rank= and world_size=, or neither.")
    if world_size is None:
        return None
    ranks = integer(world_size, "world_size", 1, 2**23)
    return integer(rank, "rank", 0, ranks - 1), ranks


def _parse_io_options(threads: Any, prefetch: Any, memory: Any, io: Any) -> IoOptions:
    choice(io, "io", ("auto", "mmap", "pread", "direct", "sweep"))
    return IoOptions(
        None if threads is None else integer(threads, "threads", 1, 1024),
        None if prefetch is None else integer(prefetch, "prefetch", 1, 65536),
        None if memory is None else parse_bytes(memory, "memory"),
        io,
    )


def _parse_functions(given: Mapping[str, Any]) -> Functions | None:
    for name in Functions._fields:
        if not (given[name] is None or callable(given[name])):
            raise WrongTypeError(
                f"{name} must be one function that takes a dict and returns one, not {brief(given[name])}."
            )
    functions = Functions(given["map"], given["map_batch"])
    return functions if functions.named() else None


def parse_tail(drop_last: Any, pad_last: Any) -> str:
    """What becomes of the samples that do not fill a last batch."""
    drop, pad = flag(drop_last, "drop_last"), flag(pad_last, "pad_last")
    if drop and pad:
        raise InvalidError("drop_last and pad_last are two answers to one question. Pass one of them.")
    return "drop" if drop else "pad" if pad else "even"


def parse_settings(given: Mapping[str, Any]) -> Settings:
    """`given` has the arguments of `sf.Loader`."""
    to, device = given["to"], given["device"]
    pin_memory = None if given["pin_memory"] is None else flag(given["pin_memory"], "pin_memory")
    choice(to, "to", ("torch", "numpy"))
    if to == "numpy" and (device is not None or pin_memory):
        raise InvalidError('device= and pin_memory= are for tensors. Leave them out, or use to="torch".')
    settings = Settings(
        transforms=_copied(given["transforms"]),
        output=given["output"],
        pad_value=_copied(given["pad_value"]),
        to=to,
        device=device,
        pin_memory=pin_memory,
        rank=_parse_rank(given["rank"], given["world_size"]),
        io_options=_parse_io_options(given["threads"], given["prefetch"], given["memory"], given["io"]),
        functions=_parse_functions(given),
        workers=None if given["workers"] is None else integer(given["workers"], "workers", 0, MOST_WORKERS),
        **{name: flag(given[name], name) for name in ("with_index", "verify")},
    )
    if to == "torch":
        import_extra("torch", "torch", 'A Loader without to="numpy"')
    return settings
