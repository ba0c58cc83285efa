"""Packed rows and length buckets: beside the limit, Grain and Hugging Face datasets; and how soon they are ready."""

import functools
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import data
import measure
import numpy as np
import shardfeed as sf
from measure import CORES, Rate, forever, rate

LENGTH, BATCH, EOS = 2048, 64, 50_256
# A token, its position and its segment.
PLACE_BYTES = 2 + 8 + 8


def megatron(folder: Path, count: int, median: int) -> tuple[Path, np.ndarray]:
    """A file of uint16 tokens with Megatron's index, and the lengths of its documents, which are log-normal."""
    lengths = np.random.default_rng(0).lognormal(np.log(median), 1, count).astype("<i4") + 1
    tokens = Path(data.flat(folder, "documents", int(lengths.sum()), (), "uint16").filename)

    def index(path: Path) -> None:
        with path.open("wb") as file:
            file.write(b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1))
            for column in (lengths, 2 * (lengths.cumsum(dtype="<i8") - lengths), np.arange(count + 1, dtype="<i8")):
                column.tofile(file)

    data.once(tokens.with_suffix(".idx"), index)
    sf.convert(tokens, tokens.with_suffix(".sf"), quiet=True)
    return tokens, lengths


class Documents:
    """It maps the file in the process that reads it."""

    def __init__(self, path: Path, lengths: np.ndarray) -> None:
        self.path, self.bounds, self.tokens = path, np.concatenate([[0], lengths.cumsum()]), None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tokens": None}

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        if self.tokens is None:
            self.tokens = np.asarray(np.memmap(self.path, "u2", "r"))
        return {"tokens": self.tokens[self.bounds[index] : self.bounds[index + 1]]}


def as_ours(batches: Iterator[Any], seconds: float) -> Rate:
    """Each batch counts as many bytes as one of shardfeed's, whatever its types."""
    stand_in = np.empty(BATCH * LENGTH * PLACE_BYTES, "u1")
    return rate((stand_in for _ in batches), seconds, warm_up=1)


def with_grain(documents: Documents, whole: bool, workers: int, seconds: float) -> Rate:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    rows = grain.MapDataset.source(documents).shuffle(0).repeat()
    if whole:  # it refuses a document that is longer than a row
        rows = rows.map(lambda document: {"tokens": document["tokens"][:LENGTH]})
    rows, lengths = rows.to_iter_dataset(grain.ReadOptions(0, 0)), {"tokens": LENGTH}
    if whole:
        rows = grain.experimental.FirstFitPackIterDataset(rows, length_struct=lengths, num_packing_bins=4 * BATCH)
    else:
        rows = grain.experimental.ConcatThenSplitIterDataset(rows, length_struct=lengths)
    batches = iter(rows.batch(BATCH).mp_prefetch(grain.MultiprocessingOptions(workers)))
    try:
        return as_ours(batches, seconds)
    finally:
        batches.close()


def with_datasets(folder: Path, form: str, workers: int, seconds: float) -> Rate:
    import datasets
    import torch

    rows = datasets.load_from_disk(folder).with_format(form)
    return as_ours(
        forever(
            torch.utils.data.DataLoader(
                rows, BATCH, shuffle=True, num_workers=workers, drop_last=True, persistent_workers=workers > 0
            )
        ),
        seconds,
    )


def packed_ahead(packed: sf.Dataset, folder: Path) -> Path:
    """Hugging Face datasets cannot pack while it loads, so it gets a copy of some rows, with small positions."""
    import datasets

    def save(path: Path) -> None:
        rows = packed[:30_000]
        datasets.Dataset.from_dict(
            {"tokens": rows["tokens"], "position_ids": rows["position_ids"].astype("u2")}
        ).save_to_disk(path)

    return data.once(folder, save)


def contenders(tokens: Path, lengths: np.ndarray, whole: bool, seconds: float) -> dict[str, Callable[[], Rate]]:
    packed = sf.Dataset(tokens.with_suffix(".sf")).pack("tokens", LENGTH, whole=whole, eos=EOS, seed=0)
    copy, memory = (
        packed_ahead(packed, tokens.with_suffix(f".{'whole' if whole else 'stream'}")),
        np.memmap(tokens, "u2", "r"),
    )
    measure.warm([tokens, tokens.with_suffix(".sf"), copy])
    print(f"whole={whole}: {(lengths.sum() + len(lengths)) / (len(packed) * LENGTH):.2%} of the rows is filled")

    def ours() -> Rate:
        with sf.Loader(packed, BATCH, shuffle=True, drop_last=True) as loader:
            return rate(forever(loader), seconds)

    found: dict[str, Callable[[], Rate]] = {"shardfeed": ours}
    for around in (False, True):
        found[f"limit: {around}"] = lambda around=around: Rate(
            measure.gather_limit(memory, LENGTH * PLACE_BYTES, BATCH, around)
        )
    for workers in (0, CORES):
        found[f"Grain: {workers}"] = functools.partial(with_grain, Documents(tokens, lengths), whole, workers, seconds)
        for form in ("torch", "numpy"):
            found[f"datasets: {workers} {form}"] = functools.partial(with_datasets, copy, form, workers, seconds)
    return found


def speed(folder: Path, documents: int, seconds: float, rounds: int) -> None:
    tokens, lengths = megatron(folder, documents, 400)
    runs = {whole: measure.interleave(contenders(tokens, lengths, whole, seconds), rounds) for whole in (False, True)}
    measure.header("packing", "GB/s", "million tokens a second", "of the limit", "times Grain", "times datasets")
    for whole, found in runs.items():
        ours, limit, *peers = (measure.median(found[name]) for name in ("shardfeed", "limit", "Grain", "datasets"))
        cells = measure.spread(found["shardfeed"]), f"{ours / PLACE_BYTES / 1e6:.0f}", f"{ours / limit:.0%}"
        measure.row(f"whole={whole}", *cells, *(f"{ours / peer:.1f}" for peer in peers))

    measure.header("padded batches", "padding", "million tokens a second")
    dataset = sf.Dataset(tokens.with_suffix(".sf"))
    for options in (
        {"batch_size": BATCH},
        {"batch_size": BATCH, "bucket_by": "tokens"},
        {"max_elements": BATCH * LENGTH, "bucket_by": "tokens"},
    ):
        loader, start = sf.Loader(dataset, shuffle=True, **options), time.perf_counter()
        padded = sum(batch["tokens"].numel() for _ in range(3) for batch in loader) / 3
        measure.row(
            options,
            f"{1 - lengths.sum() / padded:.1%}",
            f"{3 * lengths.sum() / (time.perf_counter() - start) / 1e6:.0f}",
        )


# For documents of 12 tokens, rows of 64 hold as many as rows of 2,048 do of 400.
READY = {
    "pack": lambda ds: sf.Loader(ds.pack("tokens", 64, eos=EOS), BATCH, shuffle=True, to="numpy"),
    "pack, seed": lambda ds: sf.Loader(ds.pack("tokens", 64, eos=EOS, seed=0), BATCH, shuffle=True, to="numpy"),
    "pack, whole": lambda ds: sf.Loader(ds.pack("tokens", 64, whole=True), BATCH, shuffle=True, to="numpy"),
    "pack, whole, seed": lambda ds: sf.Loader(
        ds.pack("tokens", 64, whole=True, seed=0), BATCH, shuffle=True, to="numpy"
    ),
    "bucket_by": lambda ds: sf.Loader(ds, BATCH, shuffle=True, bucket_by="tokens", to="numpy"),
}


def get_ready(path: str, name: str) -> tuple[float, int]:
    """The seconds from opening to the first batch, and the most memory meanwhile."""
    before, start = measure.own_memory(), time.perf_counter()
    with measure.peak_of(measure.own_memory) as peak:
        next(iter(loader := READY[name](sf.Dataset(path))))
        taken, last = time.perf_counter() - start, measure.own_memory()
    loader.close()
    return taken, max(peak[0], last) - before


def ready(folder: Path, documents: int) -> None:
    path = megatron(folder, documents, 12)[0].with_suffix(".sf")
    measure.warm([path])
    measure.header(f"{documents:,} documents", "seconds to the first batch", "bytes a document")
    for name in READY:
        seconds, size = np.median([measure.in_child(__file__, path, name) for _ in range(3)], axis=0)
        measure.row(name, f"{seconds:.1f}", f"{size / documents:.1f}")


def main() -> None:
    given = measure.arguments(__doc__, ["speed", "ready"], scale=1.0, seconds=1.5, rounds=5)
    if "speed" in given.names:
        speed(given.data, int(400_000 * given.scale), given.seconds, given.rounds)
    if "ready" in given.names:
        ready(given.data, int(50_000_000 * given.scale))


if __name__ == "__main__":
    measure.serve_child(get_ready)
    main()
