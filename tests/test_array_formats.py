"""Formats of named arrays, as users really save them."""

import os
from pathlib import Path

import h5py
import hdf5plugin
import netCDF4
import numpy as np
import pytest
import safetensors.torch
import shardfeed as sf
import tables
import torch
import zarr
from shardfeed._convert.sources.arrays import slabs
from sources import RNG, X, Y, convert
from support import cli, database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def test_arrays_beside_the_data(capsys):
    with h5py.File(
        hdf5("a.h5", {"x": X, "y": Y, "classes": [b"cat", b"dog"], "lat": np.arange(3.0), "scalar": 1}), "a"
    ) as file:
        file.attrs["title"], file["x"].attrs["units"] = "trial", np.bytes_("K")
    dataset = convert("a.h5")
    same(dataset[:], {"x": X, "y": Y})
    assert dataset.metadata["attributes"] == {"title": "trial", "x/units": "K"} and dataset.metadata["arrays"][
        "classes"
    ] == ["cat", "dog"]
    assert capsys.readouterr().err.count("whole in ds.arrays") == 3
    with pytest.raises(ValueError, match=r'12 for "train".*2 for "test".*--field.*--per-file'):
        convert(hdf5("b.h5", {"train": X, "test": X[:2]}))


@pytest.mark.parametrize(
    ("header", "writer"), [(b"MATLAB 7.3 MAT-file", "MATLAB"), (b"HDF5-based Julia Data Format", "Julia")]
)
def test_reversed_axes_logicals_characters_and_empties(capsys, header, writer):
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        for key, values, kind in [
            ("x", X, "single"),
            ("on", (Y[:, None] % 2).astype("u1"), "logical"),
            ("name", np.array([[233] * 12, Y + 97], "u2"), "char"),
            ("none", np.zeros(12, "u8"), "double"),
        ]:
            file.create_dataset(key, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
        file["none"].attrs["MATLAB_empty"] = 1
    with open("a.mat", "r+b") as file:
        file.write(header)
    same(convert("a.mat")[:], {"name": ["é" + chr(97 + n) for n in Y], "on": Y[:, None] % 2 == 1, "x": X})
    assert f"stored as (12, 3, 4); {writer} saw it as (4, 3, 12)" in capsys.readouterr().err


def test_byte_order_compounds_and_complex():
    pairs = np.rec.fromarrays([X[:, 0, 0], X[:, 0, 1]], [("real", ">f4"), ("imag", ">f4")])
    rows = np.zeros(12, [("id", ">i8"), ("in", [("v", "f4", (3, 4)), ("s", "S2")])])
    rows["id"], rows["in"]["v"], rows["in"]["s"] = Y, X, b"ab"
    found = convert(hdf5("a.h5", {"big": X.astype(">f4"), "c": pairs, "b": Y > 3, "t": rows}))[:]
    same(
        found, {"b": Y > 3, "big": X, "c": X[:, 0, 0] + 1j * X[:, 0, 1], "t/id": Y, "t/in/v": X, "t/in/s": ["ab"] * 12}
    )
    np.save("f.npy", np.asfortranarray(X)), np.savez("f.npz", data=np.asfortranarray(X))
    for name in ("f.npy", "f.npz"):
        same(convert(name)[:], {"data": X})
    with tables.open_file("t.h5", "w") as file:
        file.create_table("/", "t", rows[["id"]].astype([("id", "i8")]), filters=tables.Filters(5, "blosc"))
    same(convert("t.h5")[:], {"t/id": Y})


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_is_unpacked(capsys, kind):
    with netCDF4.Dataset("a.nc", "w", format=kind) as file:
        file.createDimension("time", None), file.createDimension("place", 3)
        packed, count = (
            file.createVariable(name, "i2", ("time", "place"), fill_value=-1) for name in ("packed", "count")
        )
        packed[:] = count[:] = [[1, -1, -2], [3, 4, 5]]
        packed.setncatts({"scale_factor": np.float32(0.5), "add_offset": np.float32(10), "_Unsigned": "true"})
    same(convert("a.nc", fields=["packed"])[:], {"packed": np.array([[10.5, np.nan, 32777], [11.5, 12, 12.5]], "f4")})
    assert '1 missing value of "packed" became NaN' in capsys.readouterr().err
    with pytest.raises(ValueError, match=r'a.nc:0: "count" is missing.*--cast count='):
        convert("a.nc")
    assert np.isnan(convert("a.nc", cast={"count": "float32"})[0]["count"][1])


def test_variable_lengths():
    vectors = np.array([np.arange(n, dtype="i2") for n in range(4)], h5py.vlen_dtype("i2"))
    dataset = convert(hdf5("a.h5", {"v": vectors, "s": np.array(["", "é", "c", "d"], h5py.string_dtype())}))
    same(dataset[1], {"s": "é", "v": np.arange(1, dtype="i2")})
    np.save("o.npy", vectors.astype(object))
    same(convert("o.npy")[3], {"data": np.arange(3, dtype="i2")})


@pytest.mark.parametrize(
    "options",
    [{"compression": "gzip"}, {"compression": "lzf"}, hdf5plugin.Blosc(), hdf5plugin.Bitshuffle(), hdf5plugin.Zstd()],
)
def test_filters(options):
    cli("convert", hdf5("a.h5", {"x": X}, chunks=(5, 2, 3), **options), "-o", "out.sf")
    same(sf.Dataset("out.sf")[:], {"x": X})


@pytest.mark.parametrize("slab", [1 << 30, 1 << 20])
def test_each_chunk_is_unpacked_once(monkeypatch, slab):
    values = RNG.integers(0, 3, (5000, 30, 30), "i8")
    hdf5("a.h5", {"x": values}, chunks=(1700, 7, 30), compression="lzf")
    touched, read = np.zeros((3, 5), int), h5py.Dataset.__getitem__

    def counting(dataset, at):
        (top, bottom, _), (left, right, _) = at[0].indices(5000), at[1].indices(30)
        touched[top // 1700 : -(-bottom // 1700), left // 7 : -(-right // 7)] += 1
        return read(dataset, at)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", counting)
    monkeypatch.setattr(slabs, "MAX_SLAB", slab)
    same(convert("a.h5", workers=1)[:]["x"], values)
    assert (touched == 1).all()


def test_an_unknown_filter_and_a_broken_link_are_named():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (4,), "f4", compression=40000, allow_unknown_filter=True)
        file["y"] = h5py.ExternalLink("gone.h5", "/y")
    for key, cause in [("x", "filter 40000"), ("y", "broken link to gone.h5:/y")]:
        with pytest.raises(ValueError, match=cause):
            convert("a.h5", fields=[key])


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(version):
    group = zarr.create_group("z", zarr_format=version, attributes={"a": 1})
    group.create_array("in/x", shape=X.shape, dtype=X.dtype, chunks=(5, 2, 2))[:] = X
    group.create_array("y", shape=Y.shape, dtype=Y.dtype)[:] = Y
    same(convert("z")[:], {"in/x": X, "y": Y})


def test_tensor_files():
    tensors = {"h": torch.from_numpy(X).bfloat16(), "y": torch.from_numpy(Y)}
    safetensors.torch.save_file(tensors, "a.safetensors")
    torch.save(tensors | {"epoch": 3}, "a.pt")
    for name in ("a.safetensors", "a.pt"):
        torch.testing.assert_close(next(iter(sf.Loader(convert(name), 12))), tensors, rtol=0, atol=0)


def test_offsets_past_four_gibibytes_and_empty_sources(io):
    huge = np.lib.format.open_memmap("huge.npy", "w+", "u1", (5 << 30,))
    huge[-2:] = 7, 9
    huge.flush()
    tail = convert("huge.npy", link=True).subset(slice(-3, None))
    assert next(iter(sf.Loader(tail, 3, io=io)))["data"].tolist() == [0, 7, 9]
    os.remove("huge.npy"), os.mkdir("nothing"), Path("empty.h5").touch()
    for source in (hdf5("a.h5", {"x": X[:0]}), hdf5("b.h5", {}), database("d", {}), "nothing", "empty.h5"):
        with pytest.raises(ValueError, match="no samples"):
            convert(source)
