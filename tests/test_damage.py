"""Damaged files, files that change while they are read, and datasets from strangers."""

import os
import re
import shutil
import struct

import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from support import cli, forge, joined, loader, path_of, python, same

COLUMNS = {"x": np.arange(600, dtype="f4").reshape(6, 100), "text": ["a", "", "bc", "def", "g", "h"]}


def faults(path):
    """What `shardfeed verify` prints."""
    try:
        store = sf.Dataset(path)._view.stores[0].native
    except sf.CorruptError as error:
        return [str(error)]
    return [fault for file in range(store.file_count()) for fault in store.verify(file)]


def delivered(path, io):
    """The rows that come before an error, each checked."""
    rows = 0
    try:
        with loader(sf.Dataset(path), 1, verify=True, io=io, with_index=False, threads=1) as feeder:
            for batch in feeder:
                same(batch, {name: values[rows : rows + 1] for name, values in COLUMNS.items()})
                rows += 1
    except sf.CorruptError:
        pass
    return rows


def test_every_flipped_byte_and_every_cut_is_found(make):
    path = path_of(make(COLUMNS))
    _, _, (numbers, text), _, _ = plain_reader.read_index(path)
    for file in path.iterdir():
        original, shard = file.read_bytes(), file.suffix == ".shard"
        for at in range(len(original)):
            file.write_bytes(original[:at] + bytes([original[at] ^ 1 << at % 8]) + original[at + 1 :])
            (fault,) = faults(path)
            assert file.name in fault
            if shard and (in_numbers := at < numbers["bytes"]) | (0 <= at - text["offset"] < text["bytes"]):
                name, first, last = re.search(
                    r'field "(\w+)" fails its checksum in samples (\d+) to (\d+)', fault
                ).groups()
                assert name == ("x" if in_numbers else "text") and int(first) <= (
                    at // 400 if in_numbers else 0
                ) <= int(last)
            if shard and "no readable sample uses" in fault:
                assert original[at] == 0 and (at % 64 or delivered(path, "mmap") == 6)
            elif shard and (at % 16 == 0 or at > text["offset"]):
                assert delivered(path, ["mmap", "pread", "direct"][at % 3]) < 6
            file.write_bytes(original[:at])
            assert file.name in faults(path)[0] and (not shard or 'field "x" in samples 0 to 5' in faults(path)[0])
        file.write_bytes(original)
    assert faults(path) == [] and delivered(path, "auto") == 6


def test_verify_stops_at_the_damaged_sample_in_any_view(make, io):
    path = path_of(make({"x": np.ones((8, 300, 300), "f4")}))
    with next(path.glob("*.shard")).open("r+b") as shard:
        shard.seek(360_000 * 5 + 1200 * 220)
        shard.write(b"?")
    dataset, done = sf.Dataset(path), cli("verify", path, check=False)
    assert done.returncode == 1 and 'field "x" fails its checksum in sample 5' in done.stdout
    for view, good in [
        (dataset, 5),
        (dataset.sequences({"x": range(3)}), 3),
        (dataset.windows({"x": (100, 300)}, 100), 16),
    ]:
        seen = []
        with pytest.raises(sf.CorruptError, match="sample 5"):
            seen.extend(loader(view, 1, verify=True, io=io))
        assert len(seen) == good and (joined(seen)["x"] == 1).all()
    with pytest.raises(sf.CorruptError):
        sf.convert(path, path.with_suffix(".copy"))


@pytest.mark.parametrize("harm", ["missing", "swapped", "foreign", "pipe", "link"])
def test_a_shard_that_is_not_the_datasets(make, io, harm):
    path, other = (path_of(make({"y": np.arange(20)}, shard_size=80)) for _ in range(2))
    first, second = path.glob("*.shard")
    outside = first.rename(other / "outside")
    if harm == "swapped":
        second.rename(first), outside.rename(second)
    elif harm != "missing":
        {
            "foreign": lambda: shutil.copy(next(other.glob("*.shard")), first),
            "pipe": lambda: os.mkfifo(first),
            "link": lambda: first.symlink_to(outside),
        }[harm]()
    with pytest.raises(sf.CorruptError, match=r"[0-9a-f]{32}\.shard"):
        list(loader(sf.Dataset(path), 5, io=io))


def test_a_running_loader_keeps_its_snapshot_or_raises(make, io):
    for option in ("append", "overwrite"):
        dataset = make({"x": np.zeros((400, 20_000), "f4")}, shard_size="1MB")
        batches = iter(loader(dataset, 2, io=io, memory="10MiB" if io != "mmap" else None))
        seen = [next(batches)]
        with sf.Writer(path_of(dataset), **{option: True}) as writer:
            writer.add_batch({"x": np.ones((400, 20_000), "f4")})
        try:
            seen.extend(batches)
            assert len(seen) == 200
        except sf.CorruptError as error:
            assert option == "overwrite" and "overwritten" in str(error)
        assert not joined(seen)["x"].any()


@pytest.mark.parametrize("keep", [0, 20_000_000, 39_999_990])
@pytest.mark.parametrize("batch", [3, 2000])
def test_a_shard_cut_under_a_running_loader(make, io, keep, batch):
    code = """
        import faulthandler, glob, os, sys, time, pytest, shardfeed as sf
        path, io, keep, batch = sys.argv[1:]
        dataset = sf.Dataset(path)
        batches = iter(sf.Loader(dataset, int(batch), io=io, to="numpy", prefetch=1, memory=None if io == "mmap" else "32MiB"))
        next(batches), dataset[0]
        time.sleep(0.5)  # no copy is under way while the handler is replaced
        faulthandler.enable()
        os.truncate(glob.glob(path + "/*.shard")[0], int(keep))
        with pytest.raises(sf.CorruptError):
            for batch in batches:
                assert batch["x"].all()
        with pytest.raises(sf.CorruptError):
            dataset[-1]
    """
    python(code, path_of(make({"x": np.ones((40_000, 1000), "u1")})), io, keep, batch)


def test_a_bus_error_elsewhere_still_ends_the_process(dataset, tmp_path):
    code = """
        import faulthandler, mmap, sys, shardfeed as sf
        sf.Dataset(sys.argv[1])[0], faulthandler.enable(), sf.Dataset(sys.argv[1])[0]
        file = open(sys.argv[2], "w+b")
        file.truncate(9999)
        mapped = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        mapped[5000]
    """
    done = python(code, path_of(dataset), tmp_path / "own", check=False)
    assert done.returncode == -7 and "Bus error" in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.update(version=2), "format version 2.*Upgrade"),
        (lambda m: m.update(requires=["zstd"]), 'feature "zstd".*Upgrade'),
        (lambda m: m.update(rows=2**63), r"more than 2\^62"),
        (lambda m: m.update(rows=7), "has 6 rows, not 7"),
        (lambda m: m.update(metadata={"a": "x" * (16 << 20)}), "limit of 16 MiB"),
        (lambda m: m["index"].update(id="../" * 10 + "ab"), "hex digits"),
        (lambda m: m["index"].update(bytes=1 << 40), "limit of 192 MiB"),
        (lambda m: m["fields"][0].update(shape=[1] * 33), "32 axes"),
        (lambda m: m["fields"][0].update(shape=[2**40, 2**40]), "1 TiB"),
        (lambda m: m["fields"].extend([m["fields"][0]] * 16384), "16384 are allowed"),
        (lambda m: m["fields"][0].update(dtype="object"), "unknown variant"),
    ],
)
def test_forged_manifests_are_refused_by_name(make, change, message):
    path = path_of(make(COLUMNS))
    forge(path, change)
    with pytest.raises(sf.Error, match=message):
        sf.Dataset(path)


def test_an_unknown_encoding_refuses_its_field_alone(make):
    path = path_of(make(COLUMNS))
    forge(path, lambda m: m.update(later="ignored"), lambda index: struct.pack_into("<I", index, 40 + 48 + 4, 9))
    with pytest.raises(sf.Error, match='"x" has encoding 9'):
        sf.Dataset(path)[0]
    assert sf.Dataset(path).select("text")[:] == {"text": COLUMNS["text"]}


def test_names_are_printed_as_text(make):
    name = "\x1b[2J[bold]\n\u202e\x9b"
    dataset = make({name: [1]}, metadata={name: name})
    printed = [cli("info", path_of(dataset)).stdout, cli("info", path_of(dataset), "--json").stdout, repr(dataset)]
    printed.append(cli("convert", path_of(dataset), "-o", path_of(dataset).with_suffix(".copy")).stderr)
    for text in printed:
        assert "[2J[bold]\\n" in text and text.replace("\n", "").isprintable()
