"""A layout is read as the library that wrote it reads it, or refused by name."""

import json
import os
import pickle
import struct
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import shardfeed as sf
import xarray as xr
import zarr
from sources import PICTURE, RNG, X, Y, convert, encoded, parquet, saved, write
from support import database, hdf5, python, same

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated")]


@pytest.fixture
def datasets():
    return pytest.importorskip("datasets")


def labelled(datasets, labels, names):
    features = datasets.Features({"x": datasets.Value("int64"), "kind": datasets.ClassLabel(names=names)})
    return datasets.Dataset.from_dict({"x": range(len(labels)), "kind": labels}, features)


def test_a_saved_dataset_without_its_cache_files(datasets, capsys):
    labelled(datasets, [1, 0, 1, -1], ["no", "yes"]).save_to_disk("saved", num_shards=2)
    sf.convert("saved", "first.sf")
    datasets.load_from_disk("saved").map(lambda row: {"x": -5}).shuffle(0)
    assert len(list(Path("saved").glob("cache-*"))) == 2
    for source, output in [("saved", "first.sf"), ("saved", "folder.sf"), ("saved/*.arrow", "glob.sf")]:
        dataset = sf.convert(source, output)
        same(dataset[:], {"x": np.arange(4), "kind": np.array([1, 0, 1, -1])})
        assert dataset.metadata["classes"] == ["no", "yes"]
    assert "up to date" in capsys.readouterr().err
    os.remove("saved/data-00001-of-00002.arrow")
    with pytest.raises(FileNotFoundError, match=r"data-00001-of-00002.arrow is missing"):
        convert("saved")


def test_class_names_in_parquet_are_compared_and_renumbered(datasets):
    labelled(datasets, [0, 1, 2], ["ant", "bee", "cat"]).to_parquet("all.parquet")
    labelled(datasets, [0, 1, -1], ["cat", "ant"]).to_parquet("some.parquet")
    with pytest.raises(sf.Error, match=r'"kind" has the classes "ant".*"cat", "ant" in some.parquet.*--classes-from'):
        convert("*.parquet")
    every = sf.convert("all.parquet", "all.sf")
    assert convert("*.parquet", classes_from=every)[:]["kind"].tolist() == [0, 1, 2, 2, 0, -1]
    with pytest.raises(sf.Error, match='"bee", which the dataset of --classes-from lacks'):
        convert("all.parquet", classes_from=sf.convert("some.parquet", "some.sf"))


def test_splits_are_never_merged(datasets, capsys):
    part = labelled(datasets, [0], ["a"])
    datasets.DatasetDict({"holdout": part, "train": part}).save_to_disk("saved")
    for name in ("hub/data/train-00000-of-00001", "hub/data/test-00000-of-00001", "by/train/0", "by/validation/0"):
        parquet(f"{name}.parquet", {"x": Y})
    write({f"photos/{split}/cat/0.png": encoded(PICTURE) for split in ("train", "val")})
    for source, instead in [
        ("saved", "saved/train"),
        ("hub", "hub/data/train"),
        ("by", "by/train"),
        ("photos", "photos/train"),
    ]:
        with pytest.raises(sf.Error, match=f"must not be merged. Convert {instead}"):
            convert(source)
    assert len(convert("by/*")) == len(convert("hub/data/*", quiet=True)) == 24
    assert 'hub/data seems to hold the splits "train", "test"' in capsys.readouterr().err
    write(
        {
            "own/train.npy": saved(Y),
            "own/test.npy": saved(Y),
            "things/train/0.png": encoded(PICTURE),
            "things/bus/0.png": encoded(PICTURE),
        }
    )
    assert (
        len(convert("own", quiet=True)) == 24 and 'splits "train", "test", which are merged' in capsys.readouterr().err
    )
    assert convert("things").metadata["classes"] == ["bus", "train"]


@pytest.mark.parametrize(
    ("layout", "splits"),
    [
        ("{}-00000-of-00001.parquet", ["train", "test", "unsupervised"]),
        ("{}-00000-of-00001.parquet", ["train", "extra"]),
        ("{}_sft-00000-of-00001.parquet", ["train", "test"]),
        ("{}/0.parquet", ["train", "test", "unlabelled"]),
    ],
    ids=str,
)
def test_splits_of_other_names(layout, splits):
    for number, split in enumerate(splits):
        parquet(f"t/{layout.format(split)}", {"x": [number]})
    with pytest.raises(sf.Error, match="must not be merged") as caught:
        convert("t")
    assert convert(caught.value.advice.remedy.sources)[:]["x"].tolist() == [0]


def test_the_locks_in_a_cache_are_no_shards():
    parquet("t/0.parquet", {"x": Y}), write({"t/0.0.0_builder.lock": b""})
    same(convert("t")[:], {"x": Y})


def test_each_field_is_renumbered_by_its_own_classes(datasets):
    for name, order in [("a", ["no", "yes"]), ("b", ["yes", "no"])]:
        features = {"label": datasets.ClassLabel(names=order), "other": datasets.ClassLabel(names=["yes", "no"])}
        datasets.Dataset.from_dict({key: [0, 1] for key in features}, datasets.Features(features)).save_to_disk(name)
    sf.convert("a", "d")
    found = sf.convert("b", "d", append=True, classes_from="d")[:]
    assert (found["label"].tolist(), found["other"].tolist()) == ([0, 1, 1, 0], [0, 1, 0, 1])


@pytest.mark.parametrize("kind", ["parquet", "ipc"])
def test_partitions_are_fields(kind):
    table = pa.table({"x": Y, "year": Y % 3 * 5, "city": ["a b/é", None] * 6})
    pyarrow.dataset.write_dataset(table, "t", format=kind, partitioning=["year", "city"], partitioning_flavor="hive")
    expected = {"x": Y, "year": (Y % 3 * 5).astype("i4"), "city": np.array(["a b/é", ""] * 6)}
    for source in ("t", "t/*", "t/*/*", "t/*/*/*"):
        found = convert(source)[:]
        same({name: np.array(values)[np.argsort(found["x"])] for name, values in found.items()}, expected)
    assert convert("t", fields=["year"])[:]["year"].tolist() == [0] * 4 + [5] * 4 + [10] * 4
    assert list(convert("t/year=5").fields) == ["x", "city"]


def test_what_spark_leaves_beside_parquet():
    parquet("t/part-0.parquet", {"x": Y}), parquet("t/_temporary/0/part-1.parquet", {"x": Y})
    pq.write_metadata(pa.schema({"x": pa.int64()}), "t/_metadata", [pq.read_metadata("t/part-0.parquet")])
    write({"t/_SUCCESS": b"", "t/_started_123": b""})
    same(convert("t")[:], {"x": Y})
    write({"t/_delta_log/0.json": b"{}"})
    with pytest.raises(sf.Error, match="Delta Lake"):
        convert("t")


def test_null_strings_are_empty_and_counted(capsys):
    parquet("t/0.parquet", {"s": ["a", None], "f": [0.5, 1]}), parquet("t/1.parquet", {"s": [None], "f": [None]})
    same(convert("t")[:], {"s": ["a", "", ""], "f": np.array([0.5, 1, np.nan])})
    assert '2 missing values of "s" became empty' in capsys.readouterr().err
    records = {str(n): json.dumps({"s": text}).encode() for n, text in enumerate([None, "a", None])}
    same(convert(database("d", records))[:], {"s": ["", "a", ""]})


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_tensor_columns_keep_their_shape(axes):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(X.transpose(axes))
    same(convert(parquet("t", {"x": column}, row_group_size=5))[:], {"x": X.transpose(axes)})


def test_parquet_needs_no_pandas():
    parquet("t/k=1/0.parquet", {"x": Y, "h": np.ones(12, "f2"), "b": Y > 3, "s": [None, "a"] * 6, "v": X.tolist()})
    code = """
        import sys
        class Refusing:
            def find_spec(self, name, *rest):
                if name == "pandas":
                    raise ImportError(name)
        sys.meta_path.insert(0, Refusing())
        import shardfeed as sf
        sf.convert("t", "out.sf")
    """
    python(code)
    same(sf.Dataset("out.sf")[:]["x"], Y)


def megatron(path, documents, dtype="u2", code=8):
    sequences = [np.array(sequence, dtype) for document in documents for sequence in document]
    lengths = np.array(list(map(len, sequences)), "i4")
    offsets = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    bounds = np.cumsum([0, *map(len, documents)])
    head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(lengths), len(bounds))
    write(
        {
            f"{path}.bin": b"".join(map(bytes, sequences)),
            f"{path}.idx": head + bytes(lengths) + bytes(offsets) + bytes(bounds),
        }
    )


def test_megatron_gives_a_row_per_document():
    long = RNG.integers(0, 1 << 16, 1 << 21).tolist()
    megatron("m/text", [[[5, 6], [7]], [], [long], [[8]]])
    for source in ("m", "m/text.bin", "m/*"):
        assert [sample["tokens"].tolist() for sample in convert(source)] == [[5, 6, 7], [], long, [8]]
    assert convert("m", raw={"t": "uint16"})[:]["t"].tolist() == [5, 6, 7, *long, 8]
    with pytest.raises(sf.Error, match=r"text.idx says that the tokens are uint16, not int32"):
        convert("m", raw={"t": "int32"})
    with pytest.raises(sf.Error, match=r"holds no tokens. Convert m/text.bin"):
        convert("m/text.idx")
    os.truncate("m/text.bin", 100)
    with pytest.raises(sf.Error, match="cut short"):
        convert("m")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "dia", "bsr"])
def test_sparse_matrices_are_refused_by_name(kind):
    matrix = scipy.sparse.eye(12, 40, format=kind)
    scipy.sparse.save_npz("a.npz", matrix), scipy.io.savemat("a.mat", {"X": matrix, "y": Y[:, None]})
    rows = matrix.tocsr()
    hdf5("a.h5ad", {"X/data": rows.data, "X/indices": rows.indices, "X/indptr": rows.indptr, "obs/y": Y})
    for source in ("a.npz", "a.mat", "a.h5ad"):
        with pytest.raises(sf.Error, match="sparse matrix"):
            convert(source)
    same(convert("a.h5ad", fields=["obs/y"])[:], {"obs/y": Y})
    scipy.io.savemat("b.mat", {"X": X, "small": scipy.sparse.eye(2)})
    same(convert("b.mat")[:], {"X": X})


@pytest.mark.parametrize("version", [2, 3])
def test_xarrays_zarr_is_unpacked(version, capsys):
    values = np.array([[280.5, np.nan], [290, 275.25], [281, 282]])
    data = xr.Dataset(
        dict.fromkeys(("packed", "marked", "plain"), (("time", "x"), values)) | {"n": ("time", [1, 2, 3])}
    )
    encoding = {
        "packed": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -999, "chunks": (2, 1)},
        "marked": {"dtype": "f4", "_FillValue": -999.0},
        "n": {"_FillValue": 2 if version == 2 else -1},
    }
    data.to_zarr("z", zarr_format=version, encoding=encoding)
    expected = xr.open_zarr("z", chunks=None)
    same(convert("z", cast={"n": "float64"})[:], {name: expected[name].values for name in sorted(data)})
    assert '1 missing value of "marked"' in capsys.readouterr().err
    same(convert("z/packed")[:], {"data": values})
    if version == 3:
        same(convert("z")[:]["n"], np.arange(1, 4))


@pytest.mark.parametrize("save", ["to_netcdf", "to_zarr"])
def test_named_dimensions_decide_what_is_per_sample(save):
    cube = RNG.random((4, 4, 4))
    variables = {
        "t": (("time", "lat", "lon"), cube),
        "height": (("lat", "lon"), cube[0]),
        "zonal": (("lat", "time"), cube[1]),
    }
    getattr(xr.Dataset(variables | {"label": ("item", Y[:4])}, {"lat": np.arange(4.0)}), save)("a")
    dataset = convert("a")
    same(dataset[:], {"t": cube, "zonal": cube[1].T, "label": Y[:4]})
    assert dataset.metadata["arrays"] == {"height": cube[0].tolist(), "lat": [0, 1, 2, 3]}
    same(convert("a", fields=["height"])[:], {"height": cube[0]})
    with pytest.raises(sf.Error, match='"height" cannot be converted: it lies along "lat"'):
        convert("a", fields=["t", "height"])


def test_axes_of_other_names_are_paired_with_a_warning(capsys):
    xr.Dataset({"t": (("time", "station"), X[:, 0]), "height": (("lat", "lon"), X[:, 1])}).to_netcdf("a.nc")
    convert("a.nc", quiet=True)
    assert 'lie along "lat", "time"' in capsys.readouterr().err


def test_the_largest_byte_is_a_value_in_netcdf():
    values = {"u": np.array([0, 255], "u1"), "i": np.array([-127, 1], "i1")}
    xr.Dataset({name: ("n", each) for name, each in values.items()}).to_netcdf("a.nc")
    same(convert("a.nc")[:], values)


def test_zarr_that_was_made_for_xarray_by_hand(capsys):
    def array(path, version, **attributes):
        named = {"dimension_names": ["n"]} if version == 3 else {}
        group = zarr.open_group(path, mode="w", zarr_format=version)
        group.create_array("x", shape=(3,), dtype="f4", fill_value=0, attributes=attributes, **named)[:] = [0, 1, -9]
        return group

    array("two", 2, _ARRAY_DIMENSIONS=["n"])
    same(convert("two", quiet=True)[:], {"x": xr.open_zarr("two", chunks=None)["x"].values})
    assert "its fill_value is 0" in capsys.readouterr().err
    array("three", 3, missing_value=-9).create_array("y", shape=(3,), dtype="i8")[:] = Y[:3]
    same(convert("three", quiet=True)[:], {"x": np.array([0, 1, -9], "f4"), "y": Y[:3]})
    assert "xarray cannot open" in capsys.readouterr().err
    array("packed", 3, scale_factor=2).create_array("y", shape=(3,), dtype="i8")
    with pytest.raises(sf.Error, match='"x" cannot be read: it is packed'):
        convert("packed")


def test_a_missing_time_is_missing():
    xr.Dataset({"at": ("n", np.array(["2020-01-01", "NaT"], "M8[ns]"))}).to_netcdf("a.nc")
    same(convert("a.nc", cast={"at": "float64"})[:], {"at": np.array([0, np.nan])})


def test_netcdf4_is_read_beside_h5py():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createVariable("y", "i8", (file.createDimension("n", 12).name,), zlib=True)[:] = Y
    hdf5("b.h5", {"y": Y})
    for order in (["a.nc", "b.h5"], ["b.h5", "a.nc"]):
        python(f"import shardfeed as sf; assert len(sf.convert({order}, 'out.sf', overwrite=True)) == 24")


def test_packing_in_plain_hdf5_is_named(capsys):
    with h5py.File(hdf5("a.h5", {"y": Y}), "a") as file:
        file["y"].attrs["scale_factor"] = 0.5
    same(convert("a.h5")[:], {"y": Y})
    assert "scale_factor" in capsys.readouterr().err


def test_matlabs_doubles_stored_as_small_integers():
    scipy.io.savemat("a.mat", {"x": (values := np.array([[200, 3], [4, 5]], "u1"))})
    data = bytearray(Path("a.mat").read_bytes())
    assert data[144] == 9  # the class uint8, which becomes double, as MATLAB saves whole numbers
    data[144] = 6
    scipy.io.savemat("more.mat", {"s": {"c": values * 1j, "on": values > 4}, "row": np.array([7.5, 8])})
    write({"a.mat": data + Path("more.mat").read_bytes()[128:]})
    same(
        convert("a.mat")[:], {"x": values * 1.0, "row": np.array([[7.5], [8]]), "s/c": values * 1j, "s/on": values > 4}
    )


@pytest.mark.parametrize("key", [b"%d", b"%08d", b"item_%d", b"%d.pkl", None], ids=str)
def test_an_index_among_numbered_keys_is_no_sample(key, capsys):
    records = {key % n if key else n.to_bytes(4, "big"): pickle.dumps({"y": n}) for n in range(12)}
    extras = {b"id_to_idx": pickle.dumps({"a": 0}), b"serialization_format": b"pkl"}
    same(convert(database("d", records | extras))[:], {"y": Y})
    assert '"id_to_idx", "serialization_format"' in capsys.readouterr().err


@pytest.mark.parametrize(
    "keys",
    [
        ["cat", "dog", "r2d2"],
        ["1.png", "2.png", "3.png", "cover.png"],
        ["a1f3", "9bc0", "77e1", "beef"],
        ["img_0", "img_1", "img_2", "img_final"],
    ],
)
def test_names_are_samples(keys):
    assert len(convert(database("d", dict.fromkeys(keys, b"text")))) == len(keys)


@pytest.mark.parametrize("extra", ["shape_v1", "meta.json", "md5", "/meta"])
def test_any_name_among_plain_numbers_is_no_sample(extra, capsys):
    records = {f"{n:08}": Y[n].tobytes() for n in Y} | {extra: bytes(8)}
    same(convert(database("d", records), raw={"y": "int64"}, quiet=True)[:], {"y": Y})
    assert f'left out the keys "{extra}"' in capsys.readouterr().err
