"""Files as users really save them. Each is made here by the format's own library."""

import gzip
import json
import os
import pickle
import struct
import tarfile
import zlib
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import h5py
import hdf5plugin
import lmdb
import msgpack
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.torch
import scipy.io
import shardfeed as sf
import tables
import torch
import zarr
from PIL import Image
from shardfeed._convert import slabs
from shardfeed._convert.messages import message
from support import cli, database, hdf5, python, same

RNG = np.random.default_rng(0)
X, Y = RNG.random((12, 3, 4), "f4"), np.arange(12)
PICTURE = RNG.integers(0, 256, (6, 8, 3), "u1")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(source, **options):
    return sf.convert(source, "out.sf", overwrite=True, **options)


def encoded(array, kind="PNG", **options):
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(file := BytesIO(), kind, **options)
    return file.getvalue()


def write(files):
    for name, data in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)


def tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, BytesIO(data))
    return path


def test_formats_are_told_by_content():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["x"] = X
    scipy.io.savemat("b.H5", {"x": X}, appendmat=False)
    np.savez(Path("c").open("wb"), x=X)  # noqa: SIM115
    database("d", {str(n): each.tobytes() for n, each in enumerate(X)}, subdir=False)
    for name in ("a.mat", "b.H5", "c"):
        same(convert(name)[:], {"x": X})
    same(convert("d", raw={"x": ("float32", (3, 4))})[:], {"x": X})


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
    assert capsys.readouterr().err.count("left out") == 3
    with pytest.raises(ValueError, match=r'12 for "train".*2 for "test".*--field.*--per-file'):
        convert(hdf5("b.h5", {"train": X, "test": X[:2]}))


def test_natural_order_of_keys_and_groups():
    same(convert(database("d", {str(n): np.int64(n).tobytes() for n in Y}), raw={"y": "int64"})[:], {"y": Y})
    grouped = convert(hdf5("a.h5", {f"data{n}/x": X[n] for n in Y}), per_group=True)
    same(grouped[:], {"x": X})
    assert grouped.source_of(10) == "a.h5:data10"
    same(convert(hdf5("b.h5", {f"all/item{n}": X[n] for n in Y}), per_group=True)[:], {"data": X})
    keys = {n.to_bytes(4, "big"): np.int64(n).tobytes() for n in range(300)}
    same(convert(database("binary", keys), raw={"y": "int64"})[:], {"y": np.arange(300)})


def test_lmdb_pairs_and_counts(capsys):
    pairs = {
        f"{kind}-{n:09}": value
        for n in (1, 2, 3)
        for kind, value in [("image", encoded(PICTURE)), ("label", f"é{n}".encode())]
    }
    extra = {"num-samples": b"4", "__keys__": pickle.dumps([]), "__len__": pickle.dumps(3)}
    same(convert(database("d", pairs | extra))[:], {"image": np.stack([PICTURE] * 3), "label": ["é1", "é2", "é3"]})
    assert capsys.readouterr().err.count("says 4, but there are 3") == 1
    database("lone", pairs | {"image-000000004": b""})
    with pytest.raises(ValueError, match='"image-000000004" has no partner'):
        convert("lone")
    assert len(convert("lone", skip_bad=True)) == 3
    assert len(convert(database("named", {f"{kind}_{n}": b"\0" for kind in ("cat", "dog") for n in (1, 2)}))) == 4
    with lmdb.open("several", max_dbs=2) as opened:
        for name, values in [(b"x", X), (b"y", Y)]:
            with opened.begin(opened.open_db(name), write=True) as transaction:
                transaction.cursor().putmulti((b"%d" % n, each.tobytes()) for n, each in enumerate(values))
    same(convert("several", raw={"x": "float32:3x4", "y": "int64"})[:], {"x": X, "y": Y})


def saved(array):
    np.save(file := BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda n: saved(X[n]), {"data": X}),
        (lambda n: encoded(PICTURE), {"data": np.stack([PICTURE] * 12)}),
        (
            lambda n: json.dumps({"y": n, "in": {"v": [n, 0.5]}}).encode(),
            {"y": Y, "in/v": np.stack([Y, Y * 0 + 0.5], 1)},
        ),
        (lambda n: msgpack.packb({"y": n, "s": "a"}), {"y": Y, "s": ["a"] * 12}),
        (lambda n: pickle.dumps({"x": X[n], "y": Y[n]}), {"x": X, "y": Y}),
        (lambda n: pickle.dumps((encoded(PICTURE), n), 2), {"0": np.stack([PICTURE] * 12), "1": Y}),
        (
            lambda n: message("Datum")(
                channels=6, height=8, width=3, data=PICTURE.tobytes(), label=n
            ).SerializeToString(),
            {"data": np.stack([PICTURE] * 12), "label": Y},
        ),
        (
            lambda n: message("Datum")(data=encoded(PICTURE), label=n, encoded=True).SerializeToString(),
            {"image": np.stack([PICTURE] * 12), "label": Y},
        ),
        (lambda n: Y[n].tobytes(), {"data": [n.tobytes() for n in Y]}),
    ],
)
def test_encoded_values(make, expected, pack):
    same(convert(database("d", {f"{n:03}": pack(make(n)) for n in range(12)}))[:], expected)


class Runs:
    def __reduce__(self):
        return float, (Fraction(1, 2),)


def test_pickles_run_nothing_unless_allowed():
    database("d", {"0": pickle.dumps({"v": Runs()})})
    np.save("a.npy", np.array([Runs()], object))
    torch.save({"v": [Runs()]}, "a.pt")
    for source in ("d", "a.npy", "a.pt"):
        with pytest.raises(ValueError, match="--allow-pickle"):
            convert(source)
        assert list(convert(source, allow_pickle=True)[0].values()) == [0.5]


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


def test_one_odd_file_among_many():
    for n in range(40):
        hdf5(f"{n}.h5", {"x": X[0, : 3 - (n == 17)].astype("f8" if n == 30 else "f4")})
    with pytest.raises(ValueError, match=r'17.h5: "x" has shape \(2, 4\), but 0.h5 has \(3, 4\)'):
        convert("*.h5", per_file=True)
    with pytest.raises(ValueError, match=r'30.h5: "x" has type float64, but 0.h5'):
        convert("*.h5", per_file=True, ragged=["x"])
    os.truncate("5.h5", 900)
    options = {"per_file": True, "ragged": ["x"], "cast": {"x": "float32"}}
    with pytest.raises(ValueError, match=r"5\.h5"):
        convert("*.h5", **options)
    dataset = convert("*.h5", **options, skip_bad=True)
    assert dataset.fields["x"] == sf.Field("float32", (None, 4)) and dataset.metadata["skipped"]["count"] == 1
    same(dataset[16]["x"], X[0, :2])


def test_a_name_does_not_make_a_sound_file_unreadable():
    hdf5("a.h5", {"x": X})
    hdf5("cut short.h5", {"x": X, "other": X[:11]})
    with pytest.raises(ValueError, match="disagree on the number of samples"):
        convert("*.h5", skip_bad=True)


def test_a_late_record_of_another_shape():
    database("d", {f"{n:04}": saved(np.zeros((2, 3 + (n == 501)))) for n in range(1000)})
    with pytest.raises(
        ValueError, match=r'key "0501": "data" has shape \(2, 4\), but d, key "0000" has \(2, 3\). Pass --ragged data'
    ):
        convert("d")
    assert convert("d", ragged=["data"]).fields["data"].shape == (2, None)


def test_variable_lengths():
    vectors = np.array([np.arange(n, dtype="i2") for n in range(4)], h5py.vlen_dtype("i2"))
    dataset = convert(hdf5("a.h5", {"v": vectors, "s": np.array(["", "é", "c", "d"], h5py.string_dtype())}))
    same(dataset[1], {"s": "é", "v": np.arange(1, dtype="i2")})
    np.save("o.npy", vectors.astype(object))
    same(convert("o.npy")[3], {"data": np.arange(3, dtype="i2")})


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_columns(kind):
    columns = {f"feat_{n}": Y * float(n) for n in (10, 2, 1)} | {
        "list": [[1.5] * max(0, n - 9) + [2.0] for n in Y],
        "even": X.tolist(),
        "hole": pa.array([None, *Y[1:] / 2]),
        "count": pa.array([*Y[1:], None]),
        "pair": [{"a": n, "s": str(n)} for n in Y],
        "kind": pa.array(["a", "b"] * 6).dictionary_encode(),
    }
    table = pa.table(columns)
    if kind == "parquet":
        pyarrow.parquet.write_table(table, "t", row_group_size=5)
    else:
        with getattr(pa.ipc, f"new_{kind}")("t", table.schema) as writer:
            writer.write_table(table, max_chunksize=5)
    with pytest.raises(ValueError, match=r't:11: "count" is missing \(null\).*--cast count='):
        convert("t")
    dataset = convert("t", stack={"x": "feat_*"}, cast={"count": "float32", "even": "float32"})
    expected = {
        "list": np.array([1.5, 1.5, 2]),
        "even": X[11],
        "hole": 5.5,
        "count": np.float32("nan"),
        "pair/a": 11,
        "pair/s": "11",
        "kind": "b",
    }
    same(dataset[11], expected | {"x": np.array([11.0, 22, 110])})
    assert np.isnan(dataset[0]["hole"]) and dataset.metadata["stacked"] == {"x": ["feat_1", "feat_2", "feat_10"]}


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


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_webdataset(mode):
    members = {f"22.0/{n}.1.png": encoded(PICTURE + n) for n in range(3)} | {
        f"22.0/{n}.cls": b"%d\n" % n for n in (2, 0, 1)
    }
    dataset = convert(tar("a.tar", members, mode))
    same(dataset[:], {"1.png": np.stack([PICTURE + n for n in range(3)]), "cls": np.arange(3)})
    assert dataset.source_of(1) == "a.tar:22.0/1"
    with pytest.raises(ValueError, match=r'sample "22.0/7" has no .1.png'):
        convert(tar("b.tar", members | {"22.0/7.cls": b"7"}, mode))
    os.truncate("a.tar", 2048 if mode == "w" else os.path.getsize("a.tar") - 30)
    with pytest.raises(ValueError, match="cut short"):
        convert("a.tar")


def test_image_folders(capsys):
    plain, turned = Image.fromarray(PICTURE), Image.Exif()
    turned[0x0112] = 6
    write(
        {
            "train/9/grey.png": encoded(PICTURE[..., 0]),
            "train/9/deep.png": encoded(PICTURE[..., 0].astype("u2") * 257),
            "train/10/alpha.png": encoded(plain.convert("RGBA")),
            "train/10/cmyk.tif": encoded(plain.convert("CMYK"), "TIFF"),
            "train/10/turned.JPG": encoded(np.rot90(PICTURE), exif=turned),
            "train/b/cut.jpg": encoded(PICTURE, "JPEG")[:-30],
            "train/b/.DS_Store": b"x",
            "train/b/notes.txt": b"x",
            "val/b/wide.png": encoded(np.tile(PICTURE, (1, 3, 1))),
            "val/b/small.png": encoded(PICTURE),
        }
    )
    with pytest.raises(ValueError, match=r"train/b/cut.jpg: the image cannot be read.*--skip-bad"):
        convert("train")
    train, grey = sf.convert("train", "train.sf", skip_bad=True), PICTURE[..., [0, 0, 0]]
    same(train[:], {"image": np.stack([grey, grey, PICTURE, PICTURE, PICTURE]), "label": np.array([1, 1, 0, 0, 0])})
    assert train.metadata["classes"] == ["10", "9", "b"] and "skipped 1:\n  train/b/cut.jpg" in capsys.readouterr().err
    with pytest.raises(ValueError, match=r"wide.png.*small.png.*--resize HxW"):
        convert("val")
    same(
        convert("val", resize=(6, 8), classes_from="train.sf")[:],
        {"image": np.stack([PICTURE] * 2), "label": np.array([2, 2])},
    )
    assert convert("val", ragged=["image"])[1]["image"].shape == (6, 24, 3)


def test_images_beside_their_masks():
    mask = Image.fromarray(PICTURE[..., 0] % 5, "P")
    mask.putpalette(range(48))
    write(
        {f"images/{n}.bmp": encoded(PICTURE + n, "BMP") for n in (1, 2, 10)}
        | {f"masks/{n}.png": encoded(mask) for n in (1, 10)}
    )
    sources = {"image": "images", "seg": "masks"}
    with pytest.raises(ValueError, match=r"images/2.bmp has no partner in masks"):
        convert(sources, mask=["seg"])
    same(convert(sources, mask=["seg"], skip_bad=True)[1], {"image": PICTURE + 10, "seg": PICTURE[..., 0] % 5})
    same(
        convert(sources, mask=["seg"], skip_bad=True, resize=(12, 16))[0]["seg"],
        (PICTURE[..., 0] % 5).repeat(2, 0).repeat(2, 1),
    )


def test_tfrecord():
    code = """
        import tensorflow as tf
        F = tf.train
        for name, kind in [("a.tfrecord", ""), ("a.gz", "GZIP")]:
            with tf.io.TFRecordWriter(name, kind) as writer:
                for n in range(600):
                    features = {
                        "y": F.Feature(int64_list=F.Int64List(value=[-n])),
                        "v": F.Feature(float_list=F.FloatList(value=[0.5] * (2 + (n == 555)))),
                        "s": F.Feature(bytes_list=F.BytesList(value=[b"%d" % n])),
                    }
                    writer.write(F.Example(features=F.Features(feature=features)).SerializeToString())
    """
    python(code)
    for name in ("a.tfrecord", "a.gz"):
        dataset = convert(name, shard_size=900)
        same(dataset[555], {"y": -555, "v": np.full(3, 0.5, "f4"), "s": b"555"})
        same(dataset[:]["y"], -np.arange(600))
    data = bytearray(Path("a.tfrecord").read_bytes())
    data[-9] ^= 1
    write({"bad": data})
    with pytest.raises(ValueError, match="bad:599: the record fails its checksum"):
        convert("bad")
    assert len(convert("bad", skip_bad=True)) == 599


@pytest.mark.parametrize("version", [2, 3])
def test_zarr(version):
    group = zarr.create_group("z", zarr_format=version, attributes={"a": 1})
    group.create_array("in/x", data=X, chunks=(5, 2, 2)), group.create_array("y", data=Y)
    same(convert("z")[:], {"in/x": X, "y": Y})


def test_tensor_files():
    tensors = {"h": torch.from_numpy(X).bfloat16(), "y": torch.from_numpy(Y)}
    safetensors.torch.save_file(tensors, "a.safetensors")
    torch.save(tensors | {"epoch": 3}, "a.pt")
    for name in ("a.safetensors", "a.pt"):
        torch.testing.assert_close(next(iter(sf.Loader(convert(name), 12))), tensors, rtol=0, atol=0)


def test_odd_paths_and_sources_in_use():
    folder = Path("données [1] x=y")
    folder.mkdir()
    hdf5(folder / "a=b [c].h5", {"y": Y})
    database(folder / "db", {"0": b"text"})
    (folder / "db" / "lock.mdb").unlink()
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    for number, source in enumerate([folder / "a=b [c].h5", f"v={folder}/*.h5", folder / "db"]):
        cli("convert", source, "-o", f"é {number}.sf")
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")} and list(
        sf.Dataset("é 1.sf").fields
    ) == ["v"]
    with lmdb.open(str(folder / "db")) as opened, opened.begin(write=True):
        cli("convert", folder / "db", "-o", "busy.sf")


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


def test_joined_files_must_pair_up():
    for name in ("x/s1", "x/s2", "x/s4", "y/s2", "y/s3", "y/s4", "z/t1", "z/t2", "z/t4", "w/t1", "w/t3", "w/t4"):
        write({f"{name}.npy": saved(np.full(2, int(name[-1])))})
    for per_file in (False, True):
        found = convert({"a": "x", "b": "z"}, per_file=per_file)[:]
        same(found["a"], found["b"])
        for other in ("y", "w"):
            with pytest.raises(ValueError, match="partner"):
                convert({"a": "x", "b": other}, per_file=per_file)
    os.truncate("x/s1.npy", 130), os.truncate("z/t4.npy", 130)
    with pytest.raises(ValueError, match="join by row"):
        convert({"a": "x", "b": "z"}, skip_bad=True)


def test_groups_are_joined_by_their_whole_name():
    sources = {
        "a": hdf5("a.h5", {f"{hour}:00/v": [hour] for hour in (10, 11)}),
        "b": hdf5("b.h5", {f"{hour}:00/v": [hour] for hour in (11, 12)}),
    }
    with pytest.raises(ValueError, match="10:00 has no partner"):
        convert(sources, per_group=True)
    found = convert(sources, per_group=True, skip_bad=True)[:]
    assert found["a"].tolist() == found["b"].tolist() == [[11]]


def test_sources_are_told_apart_and_taken_once():
    write({f"days/{n}/x.npy": saved(np.array([n])) for n in (1, 2)})
    for n in (1, 2):
        os.utime(f"days/{n}/x.npy", (1, 1))
        appended = sf.convert(f"days/{n}/x.npy", "d.sf", append=True)
        built = sf.build("b.sf", [n], lambda item: {"data": item}, version=1, append=True, workers=1)
    for dataset in (appended, built, convert("days/**/*")):
        assert dataset[:]["data"].tolist() == [1, 2]
    with pytest.raises(FileNotFoundError):
        sf.convert("typo/x.npy", "d.sf", append=True)
    convert("days/1/x.npy", link=True)
    os.rename("days", "moved")
    assert convert("moved/1/x.npy", link=True)[0]["data"] == 1


def test_what_would_be_changed_or_lost_is_refused():
    for unit in ("ms", "us"):
        np.save(f"time-{unit}.npy", np.array(["2020"], f"M8[{unit}]"))
    np.save("nat.npy", np.array(["NaT"], "M8[s]")), np.save("mixed.npy", np.array(["a", np.nan], object))
    hdf5("hollow.h5", {"x": X[:0], "classes": [b"a", b"b"]})
    with h5py.File(hdf5("link.h5", {"y": Y}), "a") as file:
        file["x"] = h5py.SoftLink("/gone")
    tar("late.tar", {f"{n}.json": json.dumps({"a": n, "b": n if n > 70 else None}).encode() for n in range(100)})
    with netCDF4.Dataset("cut.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.history = "x" * 2000
        file.createVariable("v", "f4", (file.createDimension("n", 9000).name,))[:] = 1
    os.truncate("cut.nc", os.path.getsize("cut.nc") - 8)
    with (
        lmdb.open("dup", max_dbs=1) as opened,
        opened.begin(opened.open_db(b"x", dupsort=True), write=True) as transaction,
    ):
        transaction.put(b"k", b"1"), transaction.put(b"k", b"2")
    write(
        {
            "pages/a.tif": encoded(PICTURE, "TIFF", save_all=True, append_images=[Image.fromarray(PICTURE)]),
            "parts/0.npy": saved(Y),
            "parts/part-1": b"",
        }
    )
    causes = {
        "time-*": "counts time in",
        "nat.npy": "missing",
        "mixed.npy": "objects",
        "hollow.h5": "no samples",
        "link.h5": "broken link",
        "late.tar": 'has "b"',
        "cut.nc": "cut short",
        "dup": "several values",
        "pages": "2 pages",
        "parts": "is empty",
    }
    for source, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            convert(source)


@pytest.mark.parametrize("ending", ["bin.gz", "lying.gz", "npz", "png"])
def test_a_small_value_that_unpacks_to_a_huge_one(ending):
    if ending == "png":
        header = b"IHDR" + struct.pack(">IIBBBBB", 40_000, 40_000, 8, 2, 0, 0, 0)
        value = encoded(PICTURE)[:12] + header + struct.pack(">I", zlib.crc32(header)) + encoded(PICTURE)[33:]
    elif ending == "lying.gz":
        value = gzip.compress(bytes(1 << 24)) * 200
    elif ending == "bin.gz":
        value = gzip.compress(bytes(100 << 20), 1)[:-4] + struct.pack("<I", 3 << 30)
    else:
        np.savez_compressed(file := BytesIO(), x=np.broadcast_to(np.uint8(0), 1100 << 20))
        value = file.getvalue()
    tar("bomb.tar", {f"first.{ending}": value})
    code = """
        import shardfeed as sf
        try:
            sf.convert("bomb.tar", "out.sf")
        except sf.Error as error:
            print(error)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    error, peak_kib = python(code).stdout.splitlines()
    assert 'sample "first"' in error and "limit" in error
    assert int(peak_kib) < 250_000
