"""Arrays, DataFrames, Arrow tables and Hugging Face datasets as sources."""

import os
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import shardfeed as sf
import torch
import xarray as xr
from loky import ProcessPoolExecutor
from PIL import Image
from shardfeed._convert.plan import partition
from shardfeed._convert.run import conversion
from support import hdf5, same

pytestmark = pytest.mark.usefixtures("here")

COLUMNS = {"n": [1, 2, 3], "v": [0.5, None, 2.0], "s": ["é", None, ""], "ids": [[1, 2], [], [3]]}
VALUES = {
    "n": np.array([1, 2, 3]),
    "v": np.array([0.5, np.nan, 2]),
    "s": ["é", "", ""],
    "ids": np.array([[1, 2], [0, 0], [3, 0]]),
    "ids_lengths": np.array([2, 0, 1]),
}


def convert(source, **options):
    return sf.convert(source, "d.sf", overwrite=True, quiet=True, **options)


def hugging_face(columns, **options):
    return pytest.importorskip("datasets").Dataset.from_dict(columns, **options)


def series(columns):
    return dict(pd.DataFrame(columns).items())


KINDS = [dict, series, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, hugging_face]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_same_values(kind):
    same(convert(kind(COLUMNS))[:], VALUES)


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_are_converted_once_and_others_are_refused(kind):
    convert(kind(COLUMNS))
    files = os.listdir("d.sf")
    assert len(sf.convert(kind(COLUMNS), "d.sf")) == 3 and os.listdir("d.sf") == files
    for change in [{"n": [1, 2, 4]}, {"s": ["e", None, ""]}, {"ids": [[1], [2], [3]]}]:
        with pytest.raises(FileExistsError, match="its sources differ"):
            sf.convert(kind(COLUMNS | change), "d.sf")
    assert sf.convert(kind(COLUMNS | {"n": [4, 5, 6]}), "d.sf", append=True)[:]["n"].tolist() == [1, 2, 3, 4, 5, 6]


def test_arrays_of_any_library():
    x = np.arange(24, dtype="f4").reshape(4, 2, 3)
    np.save("x.npy", x)
    with h5py.File(hdf5("x.h5", {"x": x})) as file:
        given = [x.astype(">f4"), np.asfortranarray(x), torch.tensor(x, requires_grad=True), list(x), xr.DataArray(x)]
        given += [np.load("x.npy", mmap_mode="r"), file["x"], list(torch.tensor(x)), "x.npy"]
        found = convert({f"x{number}": each for number, each in enumerate(given)})[:]
    same(found, {f"x{number}": x for number in range(len(given))})
    same(convert(x)[:], {"data": x})
    assert convert({"x": torch.ones(2, dtype=torch.bfloat16)}).fields["x"].dtype.name == "bfloat16"
    dataset = convert(
        {
            "t": np.array(["2024-01-01", "2024-01-02"], "M8[h]"),
            "r": np.array([(1, "ab"), (2, "c")], [("a", "i2"), ("b", "U2")]),
            "m": np.ma.masked_array([1.0, 2], [0, 1]),
            "k": range(2),
        }
    )
    assert [value if isinstance(value, str) else str(value) for value in dataset[1].values()] == [
        "473376",
        "2",
        "c",
        "nan",
        "1",
    ]
    assert dataset.metadata["units"] == {"t": "datetime64[h]"}


def test_strings_are_files_or_text():
    for name, shade in [("b.png", 9), ("a.png", 7)]:
        Image.new("RGB", (2, 2), (shade,) * 3).save(name)
    paths = ["b.png", "a.png"]
    found = convert({"image": paths, "path": np.array(paths), "text": ["what?", "a/b"], "y": [0, 1]})[:]
    assert (
        found["image"][:, 0, 0, 0].tolist() == [9, 7] and found["path"] == paths and found["text"] == ["what?", "a/b"]
    )
    assert len(convert(np.array(paths))) == len(convert({"image": pd.Series(paths)})[:]["image"]) == 2
    with pytest.raises(FileNotFoundError, match=r"c\.png does not exist"):
        convert({"image": ["a.png", "c.png"], "y": [0, 1]})


def test_what_pandas_has_beside_its_columns():
    frame = pd.DataFrame(
        {0: [1, 2, 3], "c": pd.Categorical(["b", "a", "b"])}, pd.date_range("2024", periods=3, unit="s")
    )
    dataset = convert(frame, categorical=["c"])
    same(dataset[:], {"index": 1704067200 + 86400 * np.arange(3), "0": np.array([1, 2, 3]), "c": np.array([1, 0, 1])})
    assert dataset.metadata["units"] == {"index": "timestamp[s]"} and dataset.metadata["classes"] == ["a", "b"]
    assert list(convert(frame.reset_index(drop=True).iloc[[2, 0]]).fields) == ["0", "c"]
    assert convert([frame, frame.iloc[1:]])[:]["c"] == list("babab")
    enum = pl.DataFrame({"c": ["b", None], "a": [[1, 2], [3, 4]]}, {"c": pl.Categorical, "a": pl.Array(pl.Int8, 2)})
    same(convert(enum)[:], {"c": ["b", ""], "a": np.array([[1, 2], [3, 4]], "i1")})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"x": np.ones((3, 2)), "y": np.ones(2)}, '"y" has 2 samples, but "x" has 3. Give each array one entry'),
        ({"x": np.ones(3), "t": pd.DataFrame({"y": [1]})}, "DataFrame has 1 samples, but arrays has 3"),
        ({"x": np.float32(1)}, '"x" is a single value'),
        ({"x": np.ones((0, 3))}, "is empty"),
        ({"x": [1, "a"]}, "sample 1 is 'a', which is of another kind than sample 0"),
        ({"x": [{"a": 1}]}, '"x": sample 0 holds'),
        ({"x": [2**53 + 1, 0.5]}, "integers that no one type holds"),
        ({"x": [1, None]}, r'arrays:1: "x" is missing .* --cast x=float64'),
        ({"x": pd.Series([2**53 + 1, None], dtype="Int64")}, "too large for a float"),
        ({"x": np.array([["a", "b"]])}, "several strings"),
        ({"x": scipy.sparse.eye(3).tocsr()}, "sparse matrix"),
        ([{"x": 1}], "for a dict per sample use sf.Writer"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), 'more than one column "a"'),
        (pd.DataFrame({"a": [1, "x"], "b": [1, 2]}), r'"a" cannot be read: .* choose the others with --field'),
        (pd.DataFrame({"a": pd.array([1, None], "Int8")}), r'DataFrame:1: "a" is missing .* --cast a=float32'),
        (pd.DataFrame({"a": []}), "is empty"),
        (pl.LazyFrame({"a": [1]}), "Call its collect first"),
        (xr.Dataset({"a": ("t", [1])}), "to_netcdf"),
        (torch.utils.data.TensorDataset(torch.ones(2)), "sf.build"),
    ],
)
def test_bad_input_gets_one_message_and_the_old_dataset_stays(source, message):
    convert(COLUMNS)
    with pytest.raises(sf.Error, match=message):
        convert(source)
    same(sf.Dataset("d.sf")[:], VALUES)


def test_a_column_that_cannot_be_stored_gets_a_warning(capsys):
    assert list(convert(pd.DataFrame({"tags": [["a"]], "n": [1]})).fields) == ["n"]
    assert 'warning: left out "tags"' in capsys.readouterr().err


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, hugging_face])
def test_any_workers_give_the_same(kind, monkeypatch):
    monkeypatch.setattr(partition, "SMALLEST", 1), monkeypatch.setattr(partition, "COLUMN_WORK", 1)
    monkeypatch.setattr(conversion, "HEAVY", 0)
    n = np.arange(3000)
    columns = {"n": n, "s": [str(each) * 1000 for each in n], "x": list(np.repeat(n, 5).reshape(-1, 5))}
    np.save("n.npy", n)
    with ProcessPoolExecutor(2) as processes, ThreadPoolExecutor(2) as threads:
        for number, options in enumerate([{"workers": 2}, {"executor": processes}, {"executor": threads}]):
            found = sf.convert(kind(columns), f"{number}.sf", **options)[:]
            same(found, columns | {"x": np.array(columns["x"])})
    joined = sf.convert({"file": "n.npy", "t": pd.DataFrame(columns), "k": n}, "j.sf", workers=2, shuffle=0)[:]
    assert joined["file"].tolist() == joined["t/n"].tolist() == joined["k"].tolist() != n.tolist()


def test_hugging_face_datasets_as_they_stand():
    datasets = pytest.importorskip("datasets")
    features = {"label": datasets.ClassLabel(names=["dog", "cat"]), "grid": datasets.Array2D((2, 3), "float32")}
    grids = np.arange(60, dtype="f4").reshape(10, 2, 3)
    source = hugging_face({"label": np.arange(10) % 2, "grid": grids}, features=datasets.Features(features))
    source.save_to_disk("saved")
    for each in (source, datasets.load_from_disk("saved")):
        for view in (each, each.shuffle(seed=0).select(range(7)), each.filter(lambda row: row["label"])):
            dataset = convert(view.with_format("torch"))
            same(dataset[:], dict(view.with_format("numpy")[:]))
            assert dataset.metadata["classes"] == ["dog", "cat"]
        assert list(convert(each.with_format("torch", columns=["label"])).fields) == ["label"]
    with pytest.warns(UserWarning, match="never runs its transform"):
        convert(source.with_transform(lambda batch: batch))
    with pytest.raises(TypeError, match='the splits "train", "test"'):
        convert(source.train_test_split(0.2))
    with pytest.raises(TypeError, match="not streamed"):
        convert(source.to_iterable_dataset())


def test_hugging_face_images_that_are_only_paths():
    datasets = pytest.importorskip("datasets")
    for number in (1, 2):
        Image.new("RGB", (number, 2), (number,) * 3).save(f"{number}.png")
    source = hugging_face({"image": ["1.png", "2.png"]}).cast_column("image", datasets.Image())
    dataset = convert(source, fields={"image": "image/bytes"}, encoded=["image"])
    same(dataset[1]["image"], np.asarray(source[1]["image"]))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_writer_takes_frames(kind):
    with sf.Writer("w.sf", {"ids": sf.Field("int64", (None,))}) as writer:
        writer.add_batch(kind(COLUMNS | {"s": ["é", "", ""]}))
        with pytest.raises(sf.Error, match=r'sample 4: "s" holds'):
            writer.add_batch(kind(COLUMNS))
        with pytest.raises(sf.Error, match='"n" holds times'):
            writer.add_batch(kind(COLUMNS | {"n": np.arange(3).astype("M8[ms]")}))
    same(sf.Dataset("w.sf")[:], VALUES)


def test_periods_bins_and_decimals():
    frame = pd.DataFrame(
        {"bin": pd.cut([1, 9], [0, 5, 10]), "sum": [Decimal(3), Decimal(4)]},
        pd.period_range("1970-01", periods=2, freq="M"),
    )
    dataset = convert(frame, categorical=["bin"])
    assert dataset.metadata["classes"] == ["(0, 5]", "(5, 10]"] and dataset[:]["sum"].tolist() == [3, 4]
    assert len(dataset.sequences({"sum": [0, 1]}, time="index", step=np.timedelta64(1, "M"))) == 1
    with pytest.warns(UserWarning, match="rounded to float64"):
        assert convert(pa.table({"price": [Decimal("19.99")]}))[0]["price"] == 19.99
    with pytest.raises(sf.Error, match=r'no samples that can be converted\. "tags": its type'):
        convert(pa.table({"tags": [["a"]]}))


def test_times_in_other_units_are_appended_as_the_same_instants():
    for unit, day in [("s", 1), ("ns", 2), ("us", 3)]:
        dataset = sf.convert(pd.DataFrame({"t": np.array([day], "M8[D]").astype(f"M8[{unit}]")}), "d.sf", append=True)
    assert dataset[:]["t"].tolist() == [86400, 2 * 86400, 3 * 86400]
    with pytest.raises(sf.Error, match="does not fit int64"):
        sf.convert(pd.DataFrame({"t": np.array([1], "M8[ms]")}), "d.sf", append=True)


def test_stations_that_take_turns_or_repeat_a_time():
    frame = pd.DataFrame({"station": np.repeat([1, 2], 20), "t": [*range(20), *range(5, 25)]})
    options = {"offsets": {"t": [0, 1]}, "time": "t", "within": "station"}
    assert len(convert(frame).sequences(**options)) == 38
    with pytest.warns(UserWarning, match='Sort the table by "station" and then by "t"'):
        convert(frame.sort_values("t")).sequences(**options)
    with pytest.raises(sf.Error, match=r'time repeats within one "station".* keep one row for each pair'):
        convert(frame.iloc[[0, 1, 1, 20]]).sequences(**options)
