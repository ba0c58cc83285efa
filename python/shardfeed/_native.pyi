"""The Rust extension. rust/python/src has a module for each group here, and rust/core says what the members mean."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Final, Protocol, Self, TypeAlias, final

__all__ = [
    "DEBUG",
    "MAX_CHUNK",
    "MAX_MANIFEST",
    "MAX_PIXELS",
    "ORDER_VERSION",
    "AxisCut",
    "BatchLayout",
    "Batching",
    "BucketBatch",
    "BucketEpoch",
    "Buckets",
    "Budget",
    "BufferSpec",
    "ChannelMoments",
    "CheckedFile",
    "Chunks",
    "Claim",
    "Content",
    "Counters",
    "Cut",
    "Digests",
    "DocumentSource",
    "Extent",
    "Field",
    "FieldGroup",
    "FieldSource",
    "File",
    "Footprint",
    "Gatherer",
    "ImageFile",
    "ImageForm",
    "IndexMap",
    "IoOptions",
    "KnownLengths",
    "LinkedArray",
    "Locations",
    "Machine",
    "MemoryGauge",
    "Moments",
    "Move",
    "Need",
    "Order",
    "Origin",
    "Packed",
    "Packing",
    "Part",
    "Piece",
    "Pipeline",
    "Pool",
    "PooledBuffer",
    "RankProgress",
    "Region",
    "RemoteFolder",
    "Run",
    "ShardWriter",
    "Shortage",
    "Shuffle",
    "Stage",
    "Store",
    "Supply",
    "Transform",
    "Twister",
    "cache_grants",
    "choose_budget",
    "copy",
    "copy_shard",
    "crc32c",
    "exit_with_parent",
    "force_portable",
    "is_own_name",
    "link",
    "mix_counts",
    "origins",
    "permute",
    "setting_name",
    "shards_of",
    "whole_csv_rows",
    "write_array_shard",
]

ORDER_VERSION: int
MAX_CHUNK: int
MAX_MANIFEST: int
MAX_PIXELS: int
DEBUG: bool

def force_portable(portable: bool) -> None: ...
def crc32c(bytes: Any) -> int: ...
def whole_csv_rows(bytes: Any, separator: int, is_last: bool) -> tuple[int, bool]: ...

# buffer: A parameter of type Any is a contiguous buffer. Indices and lengths in one are uint64, and weights float64.

@final
class PooledBuffer:
    if sys.version_info >= (3, 12):
        def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Pool:
    def __new__(cls, limit: int) -> Self: ...
    def allow(self, limit: int) -> None: ...
    def take(self, len: int) -> PooledBuffer: ...

def copy(target: Any, source: Any) -> None: ...

# moments

@final
class Moments:
    count: Final[int]
    mean: Final[float]
    m2: Final[float]
    min: Final[float]
    max: Final[float]

@final
class ChannelMoments:
    def __new__(cls, channels: int, dtype: str) -> Self: ...
    def add(self, values: Any, inner: int) -> None: ...
    def result(self) -> list[Moments]: ...

# folder

@final
class RemoteFolder:
    def __new__(
        cls,
        url: str,
        *,
        service: str,
        root: str,
        prefix: str,
        settings: dict[str, str],
        credential_command: list[str],
        secrets: list[str],
        timeout: float,
        retry_timeout: float,
        follow_redirects: bool,
        has_answered: bool,
        cache: tuple[Path, str, int] | None,
    ) -> Self: ...
    def size(self, name: str) -> int | None: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes, *, replace: bool) -> None: ...
    def remove(self, name: str) -> None: ...
    def listing(self) -> dict[str, int | None]: ...

class _Remote(Protocol):
    @property
    def native(self) -> RemoteFolder: ...

_Folder: TypeAlias = Path | _Remote

def setting_name(service: str, name: str) -> str | None: ...
def cache_grants(folder: Path) -> dict[str, int]: ...

# store

@final
class File:
    path: Final[Path]
    shown: Final[str]
    size: Final[int]
    is_linked: Final[bool]

@final
class Extent:
    file: Final[int]
    offset: Final[int]
    stored_bytes: Final[int]
    rows: Final[int]
    encoding: Final[int]
    codec: Final[str | None]

@final
class Digests:
    values: Final[int]
    links: Final[int]
    tables: Final[int]

@final
class Origin:
    kind: Final[int]
    name: Final[bytes]
    start: Final[int]
    rows: Final[int]
    def __new__(cls, kind: int, name: bytes, start: int, rows: int) -> Self: ...

@final
class ImageFile:
    @property
    def data(self) -> bytes: ...
    @property
    def height(self) -> int: ...
    @property
    def width(self) -> int: ...

@final
class Store:
    def __new__(cls, folder: _Folder) -> Self: ...
    def manifest(self) -> str: ...
    def index(self) -> bytes: ...
    def relinked_index(self) -> bytes: ...
    def digests(self, field: int, rows: int) -> Digests | None: ...
    def sum_lengths(self, field: int, rows: int) -> int: ...
    def file_count(self) -> int: ...
    def files(self) -> list[File]: ...
    def array_shards(self) -> dict[int, File]: ...
    def read(self, file: int, offset: int, len: int) -> bytes: ...
    def extents(self, field: int) -> list[Extent]: ...
    def stored_bytes(self, field: int) -> int: ...
    def logical_bytes(self, field: int) -> int: ...
    def image_fields(self) -> set[int]: ...
    def typical_image(self, field: int) -> list[int] | None: ...
    def image_file(self, field: int, row: int) -> ImageFile | None: ...
    def moments(self, field: int) -> Moments | None: ...
    def origin(self, number: int) -> Origin: ...
    def origins(self) -> list[Origin]: ...
    def verify(self, file: int) -> list[str]: ...

# image

@final
class CheckedFile:
    @property
    def pixels(self) -> bytes | None: ...
    @property
    def orientation(self) -> int: ...

@final
class ImageForm:
    def __new__(cls, dtype: str, height: int, width: int, channels: int) -> Self: ...
    def check(self, file: bytes) -> CheckedFile | None: ...
    def decode(self, file: bytes) -> bytes: ...
    def encode_png(self, pixels: Any) -> bytes: ...

# write

@final
class Field:
    def __new__(cls, name: str, dtype: str, shape: Sequence[int | None]) -> Self: ...

@final
class ShardWriter:
    def __new__(cls, folder: _Folder, fields: list[Field], codecs: dict[int, str]) -> Self: ...
    def write(self, field: int, values: Any, lengths: Any) -> None: ...
    def write_images(self, field: int, files: Any, sizes: Any, lengths: Any) -> None: ...
    def finish(self) -> bytes: ...

@final
class LinkedArray:
    def __new__(cls, field: int, offset: int, bytes: int, chunks: Chunks | None) -> Self: ...

@final
class Chunks:
    def __new__(cls, table: bytes, *, bytes: int, element: int) -> Self: ...

@final
class Piece:
    def __new__(cls, encoded: bytes, numbers: list[int] | None = None) -> Self: ...

@final
class KnownLengths:
    def __new__(cls, rows: int, sum: int) -> Self: ...

@final
class Claim:
    def __new__(cls, folder: _Folder) -> Self: ...
    def commit(
        self,
        pieces: list[Piece],
        *,
        rows: int,
        fields: list[Field],
        metadata: str,
        history: str,
        known_lengths: list[KnownLengths],
    ) -> None: ...
    def sweep(self, keep: set[str]) -> None: ...
    def release(self) -> None: ...

def is_own_name(name: str) -> bool: ...
def link(path: Path, name: bytes, rows: int, arrays: list[LinkedArray]) -> bytes: ...
def copy_shard(store: Store, number: int, folder: _Folder) -> bool: ...
def write_array_shard(folder: _Folder, parts: Iterable[bytes]) -> bytes: ...
def origins(origins: list[Origin]) -> bytes: ...
def shards_of(piece: bytes) -> dict[str, int]: ...

# order

@final
class Shuffle:
    @staticmethod
    def none() -> Shuffle: ...
    @staticmethod
    def samples() -> Shuffle: ...
    @staticmethod
    def blocks(block: int, window: int) -> Shuffle: ...
    @staticmethod
    def weighted(weights: Any, bounds: list[int]) -> Shuffle: ...
    @staticmethod
    def mixed(parts: list[Part], window: int | None) -> Shuffle: ...
    @staticmethod
    def listed() -> Shuffle: ...

@final
class Part:
    def __new__(
        cls, *, samples: int, weight: float, key: int, lead: int, shuffled: bool, blocks: tuple[int, int] | None
    ) -> Self: ...

@final
class RankProgress:
    def __new__(cls, ranks: int, turns: int) -> Self: ...

@final
class Order:
    largest_batch: Final[int]
    def __new__(
        cls, *, samples: int, epoch_size: int, seed: int, shuffle: Shuffle, batch: int, tail: str, rank: int, ranks: int
    ) -> Self: ...
    def turns(self, past: list[RankProgress]) -> int: ...

def permute(values: Any, len: int, key: int) -> bytes: ...
def mix_counts(weights: Sequence[float], steps: int) -> list[int]: ...

# view

@final
class Locations:
    leaves: Final[bytes]
    rows: Final[bytes]
    centres: Final[bytes]

@final
class IndexMap:
    def __new__(cls, rows: int) -> Self: ...
    @staticmethod
    def concat(parts: list[IndexMap]) -> IndexMap: ...
    def runs(self, starts: Any, counts: Any, step: int) -> IndexMap: ...
    def table(self, indices: Any) -> IndexMap: ...
    def pick(self, share: float, seed: int, level: int, others: bool) -> IndexMap: ...
    def windows(self, centres: int) -> IndexMap: ...
    def locations(self, indices: Any) -> Locations: ...
    def __len__(self) -> int: ...

# pack

@final
class DocumentSource:
    def __new__(cls, store: Store, column: int, first_row: int) -> Self: ...

@final
class Packed: ...

@final
class Packing:
    def __new__(
        cls,
        documents: IndexMap,
        sources: list[DocumentSource],
        *,
        length: int,
        whole: bool,
        eos: bool,
        seed: int | None,
    ) -> Self: ...
    def map(self) -> IndexMap: ...
    def first_documents(self, rows: Any) -> Locations: ...
    def values(self, eos: bytes, pad: bytes) -> Packed: ...
    def positions(self) -> Packed: ...
    def segments(self) -> Packed: ...

# transform

@final
class Run:
    def __new__(cls, start: int, len: int, step: int) -> Self: ...

@final
class Move:
    @staticmethod
    def take(runs: list[Run]) -> Move: ...
    @staticmethod
    def window(size: int, boundary: str, first: int, stride: int, count: int, radix: int) -> Move: ...
    @staticmethod
    def center_crop(size: int, short: str) -> Move: ...
    @staticmethod
    def random_crop(size: int, pad: int, short: str, key: int) -> Move: ...
    @staticmethod
    def flip(chance: float, key: int) -> Move: ...

@final
class AxisCut:
    def __new__(cls, source: int, moves: list[Move]) -> Self: ...

@final
class Cut:
    def __new__(cls, axes: list[AxisCut], fill: bytes) -> Self: ...

@final
class Region:
    @staticmethod
    def exact(size: tuple[int, int], crop: tuple[int, int] | None) -> Region: ...
    @staticmethod
    def shorter(size: int, crop: tuple[int, int] | None) -> Region: ...
    @staticmethod
    def random(size: tuple[int, int], scale: tuple[float, float], ratio: tuple[float, float], key: int) -> Region: ...

@final
class Stage:
    @staticmethod
    def cut(cut: Cut) -> Stage: ...
    @staticmethod
    def choice(cuts: list[Cut], key: int) -> Stage: ...
    @staticmethod
    def resample(axis: int, region: Region, interpolation: str) -> Stage: ...
    @staticmethod
    def jitter(ranges: list[tuple[float, float] | None], key: int) -> Stage: ...
    @staticmethod
    def cast(dtype: str) -> Stage: ...
    @staticmethod
    def scale(
        axis_after: int, subtract: list[float], multiply: list[float], add: list[float], nan: float | None
    ) -> Stage: ...

@final
class Transform:
    def __new__(cls, dtype: str, stages: list[Stage], *, varying: list[int], hidden: list[int], pad: bytes) -> Self: ...

# gather

@final
class FieldSource:
    def __new__(
        cls, store: Store, column: int, first_row: int, rows: int, packed: Packed | None, transform: Transform
    ) -> Self: ...

@final
class Content:
    VALUES: ClassVar[Content]
    LENGTHS: ClassVar[Content]
    MASK: ClassVar[Content]
    INDEX: ClassVar[Content]
    VALID: ClassVar[Content]
    DRAW: ClassVar[Content]
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class BufferSpec:
    content: Final[Content]
    field: Final[int | None]
    dtype: Final[str]
    sample_shape: Final[list[int | None]]

@final
class BatchLayout:
    samples: Final[int]
    shapes: Final[tuple[tuple[int, ...], ...]]
    nbytes: Final[int]
    rest: Final[int]

@final
class Gatherer:
    def __new__(
        cls,
        map: IndexMap,
        fields: list[list[FieldSource]],
        *,
        masks: list[int],
        index: bool,
        valid: bool,
        draw: bool,
        verify: bool,
    ) -> Self: ...
    def buffers(self) -> list[BufferSpec]: ...
    def layout(self, indices: Any) -> BatchLayout: ...
    def lengths(self, field: int, indices: Any) -> bytes: ...
    def read(self, indices: Any, buffers: list[Any]) -> None: ...

# buckets

@final
class Batching:
    def __new__(cls, *, batch: int, room: int, tail: str, ranks: int) -> Self: ...

@final
class BucketBatch:
    indices: Final[bytes]
    position: Final[int]
    own: Final[int]

@final
class BucketEpoch:
    steps: Final[int]
    def batch(self, step: int, rank: int) -> BucketBatch: ...
    def after(self, steps: int, batching: Batching) -> BucketEpoch: ...

@final
class Buckets:
    longest: Final[int]
    total: Final[int]
    def __new__(cls, gatherer: Gatherer) -> Self: ...
    def epoch(self, seed: int | None, number: int, batching: Batching) -> BucketEpoch: ...

# budget

@final
class IoOptions:
    def __new__(
        cls, threads: int | None, prefetch: int | None, memory: float | None, io: str, processes: int, by_sample: bool
    ) -> Self: ...

@final
class Machine:
    def __new__(cls, *, cores: int, ranks: int, available: float, claimed: float) -> Self: ...

@final
class MemoryGauge:
    def __new__(cls, machine: Path, cgroups: list[Path]) -> Self: ...
    def available(self) -> int | None: ...

@final
class FieldGroup:
    def __new__(cls, fields: list[int], bytes: float, unshared: float) -> Self: ...

@final
class Footprint:
    def __new__(
        cls, groups: list[FieldGroup], sample_bytes: list[float], *, is_scattered: bool, is_dense: bool
    ) -> Self: ...

@final
class Need:
    BATCHES: ClassVar[Need]
    DECODING: ClassVar[Need]
    SHUFFLE_WINDOW: ClassVar[Need]
    READ_AHEAD: ClassVar[Need]
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@final
class Shortage:
    need: Final[Need]
    needed: Final[float]
    limit: Final[float]

@final
class Supply:
    prefetch: Final[int]
    burst: Final[int]
    spare: Final[int]
    ahead: Final[int]
    least_ahead: Final[int]
    copies: Final[int | None]

@final
class Budget:
    supply: Final[Supply]
    resident: Final[list[float]]
    resident_share: Final[float]
    io: Final[str]
    is_sweeping: Final[bool]
    workers: Final[int]
    alignment: Final[int]
    def is_mapped(self, field: int) -> bool: ...
    def forbid_sweep(self) -> None: ...
    def set_lookahead(self, samples: int) -> None: ...

def choose_budget(
    gatherer: Gatherer,
    order: Order,
    options: IoOptions,
    machine: Machine,
    gauge: MemoryGauge,
    footprint: Footprint,
    *,
    pinned: bool,
    copied: bool,
) -> Budget | Shortage: ...

# pipeline

@final
class Counters:
    disk_bytes: Final[int]
    swept_bytes: Final[int]
    late_reads: Final[int]
    def add(self, disk_bytes: int, swept_bytes: int, late_reads: int) -> None: ...

@final
class Pipeline:
    def __new__(
        cls,
        gatherer: Gatherer,
        order: Order,
        epoch: int,
        past: list[RankProgress],
        share: tuple[int, int],
        budget: Budget,
        counters: Counters,
    ) -> Self: ...
    def add(self, indices: Any, position: int, own: int) -> None: ...
    def next_layout(self) -> BatchLayout | None: ...
    def submit(self, buffers: list[Any]) -> None: ...
    def wait(self, block: bool) -> float | None: ...
    def close(self) -> None: ...

# worker

@final
class Twister:
    def __new__(cls, words: Any, position: Any, number: int) -> Self: ...
    def seed(self, draw: int) -> None: ...

def exit_with_parent(parent: int) -> None: ...
