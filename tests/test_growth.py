"""A conversion's memory and work follow its data. Work is counted in calls, and never timed."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shardfeed as sf
from shardfeed._convert.plan import partition
from shardfeed._convert.sources.arrays import slabs
from sources import RNG, convert, parquet
from support import calls_in, hdf5, same

pytestmark = pytest.mark.usefixtures("here")
MIB = 1 << 20


def peak_of(work):
    """The most that Python and NumPy had allocated."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shuffle", [None, 1])
def test_chunks_that_span_all_samples_are_not_held_in_memory(monkeypatch, shuffle):
    monkeypatch.setattr(slabs, "MAX_SLAB", 4 * MIB), monkeypatch.setattr(partition, "LARGEST", 4 * MIB)
    values = RNG.integers(0, 256, (6000, 16384), "u1")
    hdf5("a.h5", {"x": values}, chunks=(6000, 64))
    assert peak_of(lambda: convert("a.h5", shuffle=shuffle, workers=1)) < values.nbytes / 3
    dataset = sf.Dataset("out.sf")
    rows = [int(source.rpartition(":")[2]) for source in dataset.source_of(np.arange(6000))]
    same(dataset[:]["x"], values[rows])


def test_one_long_row_among_short_ones_is_shuffled_without_padding_them():
    rows = [np.full(MIB if number == 7 else number % 5, number % 251, "u1") for number in range(3000)]
    with sf.Writer("a.sf", {"x": sf.Field("uint8", (None,))}) as writer:
        writer.add_batch({"x": rows, "y": np.arange(3000)})
    assert peak_of(lambda: convert("a.sf", shuffle=1, workers=1)) < 100 * MIB
    for sample in sf.Dataset("out.sf"):
        same(sample["x"], rows[sample["y"]])


@pytest.mark.parametrize("longest", [3, 40])
def test_a_shuffle_keeps_rows_that_vary_on_several_axes(longest):
    rows = [RNG.random((RNG.integers(longest), 2, RNG.integers(longest)), "f4") for _ in range(500)]
    with sf.Writer("a.sf", {"x": sf.Field("float32", (None, 2, None))}) as writer:
        writer.add_batch({"x": rows, "y": np.arange(500)})
    mixed = convert("a.sf", shuffle=1)
    assert sorted(mixed[:]["y"]) == list(range(500)) != mixed[:]["y"].tolist()
    for sample in mixed:
        same(sample["x"], rows[sample["y"]])


def test_short_strings_are_not_shuffled_one_by_one():
    texts = [f"text {number}" for number in range(200_000)]
    parquet("a.parquet", {"text": texts})
    convert("a.parquet", shuffle=2, workers=1)  # imports
    plain, mixed = (calls_in(lambda seed=seed: convert("a.parquet", shuffle=seed, workers=1)) for seed in (None, 1))
    assert mixed - plain < len(texts) / 2
    found = sf.Dataset("out.sf")[:]["text"]
    assert found != texts and sorted(found) == sorted(texts)


@pytest.mark.parametrize("source", ["t.csv", "t.jsonl", "frame"])
def test_long_text_is_cut_into_parts_by_its_bytes(monkeypatch, source):
    monkeypatch.setattr(partition, "SMALLEST", MIB)
    frame = pd.DataFrame({"text": [f"row {row}".ljust(2000, "x") for row in range(4000)]})
    frame.to_csv("t.csv", index=False), frame.to_json("t.jsonl", orient="records", lines=True)
    dataset = sf.convert(frame if source == "frame" else source, "out.sf", quiet=True)
    assert dataset[:]["text"] == list(frame["text"])
    assert len(list(Path("out.sf").glob("*.shard"))) >= 2


@pytest.mark.parametrize("options", [{}, {"stack": {"x": "c*"}}, {"append": True}, {"shuffle": 1}], ids=str)
@pytest.mark.parametrize("save", [parquet, hdf5])
def test_ten_times_the_columns_are_ten_times_the_work(monkeypatch, save, options):
    # As in large tables, the wider one has the bytes for several parts.
    monkeypatch.setattr(partition, "SMALLEST", partition.OPENING_COST * 2)

    def work(columns, output):
        for name in ("first", "second"):
            save(f"{name}{columns}", {f"c{number}": np.full(1000, number, "f4") for number in range(columns)})
        if "append" in options:
            sf.convert(f"first{columns}", output, quiet=True)
        return calls_in(lambda: sf.convert(f"second{columns}", output, workers=1, quiet=True, **options))

    work(2, "imports")
    assert work(600, "wide") < 11 * work(60, "narrow")
    last = sf.Dataset("wide")[-1]
    assert (last["x"][599] if "stack" in options else last["c599"]) == 599
