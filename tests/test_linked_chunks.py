"""`--link` on HDF5 arrays that are stored in chunks."""

import os
import zlib

import h5py
import numpy as np
import pytest
import shardfeed as sf
import tables
from support import cli, hdf5, joined, loader, same

pytestmark = pytest.mark.usefixtures("here")
VALUES = (np.arange(11 * 6 * 50) // 7).astype("f4").reshape(11, 6, 50)


def link(source="a.h5", **options):
    dataset = sf.convert(source, "a.sf", link=True, quiet=True, **options)
    assert not [name for name in os.listdir("a.sf") if name.endswith(".shard")]
    return dataset


@pytest.mark.parametrize("chunks", [(1, 6, 50), (4, 6, 50), (11, 6, 50), (1, 2, 50), (1, 1, 25)], ids=str)
@pytest.mark.parametrize(("gzip", "shuffle"), [(None, False), (None, True), ("gzip", False), ("gzip", True)])
def test_chunks_that_follow_one_another(chunks, gzip, shuffle, io):
    hdf5("a.h5", {"x": VALUES}, chunks=chunks, compression=gzip, shuffle=shuffle)
    with loader(link(), 4, shuffle=True, io=io, verify=bool(gzip)) as feeder:
        found = joined(feeder)
        assert feeder._engine.meter.counters.late_reads == 0
    same(found["x"], VALUES[found["_index"]])


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "i4", "f8", "c8", "c16"])
def test_every_size_of_element(dtype, simd):
    hdf5("a.h5", {"x": VALUES.astype(dtype)}, chunks=(3, 6, 50), compression="gzip", shuffle=True)
    same(link()[:]["x"], VALUES.astype(dtype))


@pytest.mark.parametrize("options", [{}, {"userblock_size": 1024}, {"libver": "latest"}], ids=str)
def test_arrays_that_grew_side_by_side_and_out_of_order(options):
    with h5py.File("a.h5", "w", rdcc_nbytes=0, **options) as file:
        x = file.create_dataset("x", (0, 6, 50), "f4", maxshape=(None, 6, 50), chunks=(1, 6, 50), compression="gzip")
        y = file.create_dataset("y", (0,), "i8", maxshape=(None,), chunks=(1024,))
        x.resize(11, 0), y.resize(11, 0)
        for row in np.random.default_rng(0).permutation(11):
            x[row], y[row] = VALUES[row], row
        stored = x.id.get_storage_size()
    dataset = link()
    same(dataset[:], {"x": VALUES, "y": np.arange(11)})
    assert dataset._view.stores[0].native.stored_bytes(0) == stored
    assert "with gzip, 13.2 kB unpacked" in cli("info", "a.sf").stdout
    with pytest.raises(ValueError, match='"y" is linked, so it has no checksums'):
        loader(dataset, 2, verify=True)


def test_chunks_that_skipped_a_filter():
    with h5py.File("a.h5", "w") as file:
        x = file.create_dataset("x", VALUES[:4].shape, "f4", chunks=(1, 6, 50), compression="gzip", shuffle=True)
        for mask, row in enumerate(VALUES[:4]):
            data = row.tobytes() if mask & 1 else row.view("u1").reshape(-1, 4).T.tobytes()
            x.id.write_direct_chunk((mask, 0, 0), data if mask & 2 else zlib.compress(data), mask)
    same(link()[:]["x"], VALUES[:4])


def test_a_file_for_each_sample_and_an_append():
    for number in range(3):
        hdf5(f"{number}.h5", {"x": VALUES + number}, chunks=(4, 6, 50), compression="gzip", shuffle=True)
    link(["0.h5", "1.h5"], per_file=True)
    same(link("2.h5", per_file=True, append=True)[:]["x"], np.stack([VALUES, VALUES + 1, VALUES + 2]))


def test_a_file_from_pytables():
    with tables.open_file("a.h5", "w") as file:
        file.create_earray("/", "x", obj=VALUES, filters=tables.Filters(5, "zlib"))
    same(link()[:]["x"], VALUES)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"chunks": (2, 3, 50)}, r"its chunks of \(2, 3, 50\) cut its samples"),
        ({"chunks": (1, 4, 50)}, "into tiles"),
        ({"chunks": (1, 8, 50), "maxshape": (11, 8, 50)}, "into tiles"),
        ({"chunks": (1, 6, 50), "maxshape": (11, None, 50)}, "can grow along another axis"),
        ({"chunks": (1, 6, 50), "compression": "lzf"}, "stored with lzf"),
        ({"chunks": (1, 6, 50), "compression": "gzip", "fletcher32": True}, "deflate and fletcher32"),
        ({"chunks": (1, 6, 50), "dtype": ">f4"}, "big-endian"),
    ],
)
def test_other_chunks_are_refused_with_the_reason(options, reason):
    hdf5("a.h5", {"x": VALUES}, **options)
    with pytest.raises(ValueError, match=f"cannot be linked: .*{reason}.*--compress zstd"):
        link()


def test_chunks_that_were_never_written_are_refused():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", VALUES.shape, "f4", chunks=(1, 6, 50), fillvalue=3)[:5] = VALUES[:5]
    with pytest.raises(ValueError, match="never been written"):
        link()


def test_many_samples_in_a_chunk_get_a_warning():
    hdf5("a.h5", {"x": np.zeros((900, 100))}, chunks=(300, 100), compression="gzip")
    assert 'each chunk of "x" holds 300 samples' in cli("convert", "a.h5", "-o", "a.sf", "--link", "-q").stderr


@pytest.mark.parametrize(
    "stored",
    [zlib.compress(bytes(99_999)), zlib.compress(bytes(1199)), zlib.compress(VALUES[1].tobytes())[:-1] + b"?"],
    ids=["more", "less", "checksum"],
)
def test_a_chunk_that_is_not_what_it_should_be_is_refused(stored):
    hdf5("a.h5", {"x": VALUES}, chunks=(1, 6, 50), compression="gzip")
    with h5py.File("a.h5", "r+") as file:
        file["x"].id.write_direct_chunk((7, 0, 0), stored)
    dataset = link()
    same(dataset[6]["x"], VALUES[6])
    with pytest.raises(sf.CorruptError, match=r"a\.h5.*does not unpack to its stated size in sample 7"):
        dataset[7]
