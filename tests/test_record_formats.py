"""Formats with a record per sample, as users really save them."""

import gzip
import json
import os
import pickle
import resource
import struct
import zlib
from fractions import Fraction
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import lmdb
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import shardfeed as sf
import torch
from PIL import Image
from shardfeed._convert.decode.protobuf import message
from shardfeed._convert.sources.records.lmdb import LmdbTable
from shardfeed._util import machine
from sources import PICTURE, X, Y, convert, encoded, saved, tar, write
from support import cli, database, python, same

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.skipif(int(lmdb.__version__.split(".")[0]) < 2, reason="earlier ones open a database twice")
def test_an_lmdb_that_this_process_has_open_is_not_skipped_as_damaged():
    for name in "ab":
        database(name, {"0": b"text"})
    with lmdb.open("b"), pytest.raises(sf.Error, match=r"cannot open b: .* close it first"):
        convert(["a", "b"], skip_bad=True)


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


def from_disk():
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * 512


def evict(path):
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_lmdb(layout, count, size):
    """Its data file. Each image is filled with its number."""
    numbers = np.random.default_rng(0).permutation(count) if layout == "shuffled" else range(count)
    with lmdb.open("cold", map_size=1 << 30, max_dbs=2) as opened:
        images, labels = map(opened.open_db, (b"image", b"label")) if layout == "named" else (None, None)
        with opened.begin(write=True) as transaction:
            for n in numbers:
                key = {"paired": b"image-%06d", "unpadded": b"%d"}.get(layout, b"%06d") % n
                transaction.put(key, np.full(size // 4, n, "i4").tobytes(), db=images)
                if layout in ("paired", "named"):
                    transaction.put(key.replace(b"image", b"label"), b"%d" % n, db=labels)
    evict(file := Path("cold/data.mdb"))
    before = from_disk()
    if len(file.read_bytes()) > 2 * (from_disk() - before):
        pytest.skip("this file system does not show what is read from disk")
    evict(file)
    return file


@pytest.fixture
def listed(monkeypatch):
    """Gets `from_disk()` once the keys of an LMDB are listed."""

    def group(table):
        groups = original(table)
        counts.append(from_disk())
        return groups

    counts, original = [], LmdbTable._group
    monkeypatch.setattr(LmdbTable, "_group", group)
    return counts


@pytest.mark.skipif(int(lmdb.__version__.split(".")[0]) < 3, reason="it cannot write them")
@pytest.mark.parametrize("version", [0, 1])
def test_named_databases_in_both_versions_of_lmdb(version):
    columns = {"x": np.arange(300 * 900.0).reshape(300, 900), "y": np.arange(300)}
    with lmdb.open("a.lmdb", max_dbs=2, map_size=1 << 30, lib_version=version) as environment:
        for name, values in columns.items():
            with environment.begin(environment.open_db(name.encode()), write=True) as transaction:
                transaction.cursor().putmulti((b"%d" % row, value.tobytes()) for row, value in enumerate(values))
    same(sf.convert("a.lmdb", "a.sf", raw={"x": ("float64", (900,)), "y": "int64"})[:], columns)


@pytest.mark.parametrize("layout", ["padded", "unpadded", "shuffled", "paired", "named"])
@pytest.mark.parametrize("size", [7200, 100_000])
def test_listing_an_lmdb_leaves_large_values_on_disk(listed, layout, size):
    count = 8_000_000 // size
    file = cold_lmdb(layout, count, size)
    name = "image" if layout in ("paired", "named") else "data"
    convert(database("first", {"0": b"text"}), workers=1)  # so that no module is read meanwhile
    before = from_disk()
    dataset = convert("cold", raw={name: f"int32:{size // 4}"}, workers=1)
    assert listed[-1] - before < 0.1 * file.stat().st_size
    same(dataset[:][name][:, -1], np.arange(count, dtype="i4"))


@pytest.mark.parametrize("size", [1000, 7200])
def test_a_shuffled_lmdb_that_is_larger_than_memory_is_read_without_its_neighbours(monkeypatch, size):
    def records(table, start, stop, columns, scratch):
        """Reads a tenth of the rows from a cold file first."""
        evict(file)
        before = from_disk()
        for _ in original(table, start, start + (stop - start) // 10, columns, scratch):
            pass
        shares.append((from_disk() - before) / file.stat().st_size * count / (stop - start))
        return original(table, start, stop, columns, scratch)

    count, shares, original = 24_000_000 // size, [], LmdbTable.records
    file = cold_lmdb("shuffled", count, size)
    monkeypatch.setattr(machine, "available_memory", lambda: 16 << 20)
    monkeypatch.setattr(LmdbTable, "records", records)
    dataset = convert("cold", raw={"data": f"int32:{size // 4}"}, workers=1)
    assert shares[0] < 0.2
    same(dataset[:]["data"][:, -1], np.arange(count, dtype="i4"))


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


@pytest.mark.parametrize(
    ("lists", "field"),
    [
        ([[0.5], [0.5, 1.5], [1, 2, 3]], sf.Field("float64", (None,))),
        ([[1], [1, 2], [0.5]], sf.Field("float64", (None,))),
        ([[], [[1, 2]], [], [[3, 4], [5, 6]]], sf.Field("int64", (None, 2))),
        ([[], []], sf.Field("float64", (None,))),
    ],
)
def test_lists_get_one_field_in_any_order(lists, field):
    for name, ordered in [("forwards", lists), ("backwards", lists[::-1])]:
        records = {str(n): json.dumps({"v": values, "n": n}).encode() for n, values in enumerate(ordered)}
        dataset = convert(database(name, records))
        assert dataset.fields["v"] == field
        assert [sample["v"].tolist() for sample in dataset] == ordered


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


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_plain_pickles_keep_every_kind_of_array(protocol):
    rows = np.array([(1, 0.5), (2, 1.5)], [("a", ">i2"), ("b", "f8")])
    record = {"f": np.asfortranarray(X), "t": X.transpose(1, 0, 2), "r": rows, "n": np.float32(2), "s": np.str_("é")}
    found = convert(database("d", {"0": pickle.dumps(record, protocol)}))[0]
    expected = {"f": X, "t": record["t"], "r/a": np.array([1, 2], "i2"), "r/b": rows["b"], "n": record["n"], "s": "é"}
    same(found, expected)


class Forged:
    def __init__(self, *reduction):
        self.reduction = reduction

    def __reduce__(self):
        return self.reduction


def test_a_pickle_cannot_make_objects_of_bytes():
    start, arguments, _ = np.empty(0).__reduce__()
    flagless = Forged(np.dtype, ("O", False, True), (3, "|", None, None, None, -1, -1, 0))
    forgeries = [
        Forged(np.ndarray, ((1,), np.dtype("O"), b"\1" * 8)),
        Forged(start, arguments, (1, (1,), flagless, False, b"\1" * 8)),
        Forged(start, arguments, (1, (9000,), np.dtype("O"), False, [1])),
        Forged(np.float64(0).__reduce__()[0], (flagless, b"\1" * 8)),
    ]
    for number, forged in enumerate(forgeries):
        done = cli("convert", tar(f"{number}.tar", {"0.pkl": pickle.dumps({"x": forged})}), "-o", "d.sf", check=False)
        assert done.returncode == 1 and 'sample "0"' in done.stderr


def test_a_late_record_of_another_shape():
    database("d", {f"{n:04}": saved(np.zeros((2, 3 + (n == 501)))) for n in range(1000)})
    with pytest.raises(
        ValueError, match=r'key "0501": "data" has shape \(2, 4\), but d, key "0000" has \(2, 3\). Pass --ragged data'
    ):
        convert("d")
    assert convert("d", ragged=["data"]).fields["data"].shape == (2, None)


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
    assert convert("val").fields["image"].encoding == "image"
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


@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow writes the files")
def test_tfrecord():
    code = """
        import tensorflow as tf
        F = tf.train
        for name, kind in [("a.tfrecord", ""), ("a.gz", "GZIP"), ("a.z", "ZLIB")]:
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
    for name in ("a.tfrecord", "a.gz", "a.z"):
        dataset = convert(name, shard_size=900)
        same(dataset[555], {"y": -555, "v": np.full(3, 0.5, "f4"), "s": b"555"})
        same(dataset[:]["y"], -np.arange(600))
    write({"twice.z": 2 * Path("a.z").read_bytes(), "cut.z": Path("a.z").read_bytes()[:-3]})
    same(convert("twice.z")[:]["y"], np.tile(-np.arange(600), 2))
    with pytest.raises(ValueError, match="cut short"):
        convert("cut.z")
    data = bytearray(Path("a.tfrecord").read_bytes())
    data[-9] ^= 1
    write({"bad": data})
    with pytest.raises(ValueError, match="bad:599: the record fails its checksum"):
        convert("bad")
    assert len(convert("bad", skip_bad=True)) == 599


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
