"""`--on`, `--categorical`, and `--stack` with names."""

import os
import tarfile
import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import shardfeed as sf
from PIL import Image
from support import cli, database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def convert(source, output="d.sf", **options):
    return sf.convert(source, output, overwrite=True, quiet=True, **options)


def photos(*names, folder="photos"):
    """Each has its place among the names as its shade."""
    for shade, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (shade,) * 3).save(Path(folder, name))
    return folder


def table(ids, name="t.csv"):
    """In reverse. Each row has its place among the ids as its label."""
    pd.DataFrame({"id": ids, "label": range(len(ids))})[::-1].to_csv(name, index=False)
    return name


def check_pairs(dataset, count):
    found = dataset[:]
    assert found["image"][:, 0, 0, 0].tolist() == found["table/label"].tolist() and len(dataset) == count


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        (["a.png", "b.png", "c.PNG"], ["a.png", "b", "c.PNG"]),
        (["10.png", "2.png", "1.png"], [10, 2, 1]),
        (["000010.png", "000002.png"], [10, 2]),
        (["007.png", "7.png"], ["007", "7"]),
        (["1.10.png", "1.1.png"], ["1.10", "1.1"]),
        (["2024-01-02.png", "2024-01-01.png"], ["2024-01-02", "2024-01-01"]),
        (["a.v2.png", "a.png"], ["a.v2", "a"]),
        (["x/a.png", "y/a.png", "y/b.png", "c.png"], ["x/a.png", "y\\a.png", "b", "c"]),
        (["train/a.png", "train/b.png"], ["/data/photos/train/a.png", "./photos/train/b.png"]),
        ([unicodedata.normalize("NFD", "é.png"), "f.png"], ["é", " f "]),
    ],
)
def test_a_column_names_each_rows_file(files, ids):
    dataset = convert({"image": photos(*files), "table": table(ids)}, on="id")
    check_pairs(dataset, len(files))
    assert list(dataset.fields) == ["image", "table/id", "table/label"]


def test_any_table_in_either_place_and_with_other_flags():
    ids = [f"n{number}" for number in range(40)]
    photos(*(f"{each}.png" for each in ids)), photos(*(f"{each}.png" for each in ids), folder="masks")
    frame = pd.read_csv(table(ids)).sample(frac=1, random_state=0)
    frame.to_parquet("t.parquet", index=False), frame.to_json("t.jsonl", orient="records", lines=True)
    frame[:7].to_csv("1.csv", index=False), frame[7:].to_csv("2.csv", index=False)
    hdf5("t.h5", {"id": frame["id"].to_numpy("S"), "label": frame["label"]})
    for source in (frame, "t.parquet", "t.jsonl", "t.h5", "[12].csv"):
        dataset = convert({"image": "photos", "table": source}, on="id")
        check_pairs(dataset, 40)
        assert np.array(dataset[:]["table/id"], str).tolist() == ids
        dataset = convert({"table": source, "image": "photos", "mask": "masks"}, on="id", mask=["mask"], shuffle=1)
        check_pairs(dataset, 40)
        assert dataset.source_of(0) == f"photos/n{dataset[0]['table/label']}.png"
    flags = "--field", "image", "--field", "y=label", "--categorical", "y", "--cast", "y=uint8", "--workers", 2
    cli("convert", "image=photos", "table=t.csv", "--on", "id", "-o", "c.sf", *flags)
    dataset = sf.Dataset("c.sf")
    same(dataset[:]["y"], dataset[:]["image"][:, 0, 0, 0])
    assert list(dataset.fields) == ["image", "y"] and dataset.metadata["classes"][10] == "10"
    found = convert({"image": "photos", "id": frame["id"], "y": frame["label"]}, on="id")[:]
    assert found["y"].tolist() == found["image"][:, 0, 0, 0].tolist()


def test_records_and_files_of_arrays():
    os.mkdir("arrays")
    with tarfile.open("a.tar", "w") as archive:
        for number, name in enumerate("abc"):
            np.save(f"arrays/{name}.npy", np.full(2, number)), archive.add(f"arrays/{name}.npy", f"{name}.npy")
    database("db", {name: Path(f"arrays/{name}.npy").read_bytes() for name in "abc"})
    for source, options in [("a.tar", {}), ("db", {}), ("arrays", {"per_file": True})]:
        found = convert({"x": source, "t": table(list("abc"))}, on="id", **options)[:]
        assert found["x"][:, 0].tolist() == found["t/label"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", "b"], r"photos/x/c.png has no partner in t.csv. Pass --skip-bad"),
        (["a", "b", "c", "d", "e"], r't.csv, row 1 \("e"\) has no partner in photos, nor have 1 more row'),
        (["a", "b", "c", ""], r't.csv, row 1 \(""\) has no partner'),
        (["a", "b", "c", "a.png"], r"t.csv, row 1 and t.csv, row 4 both name photos/x/a.png .* Keep one row"),
        (["p", "q"], r"Pass --on with the column that holds"),
    ],
)
def test_what_has_no_partner_is_named_and_the_old_dataset_stays(ids, message):
    convert({"image": photos("x/a.png", "x/b.png", "x/c.png"), "table": table(list("abc"))}, on="id")
    with pytest.raises(sf.Error, match=message):
        convert({"image": "photos", "table": table(ids)}, on="id")
    check_pairs(sf.Dataset("d.sf"), 3)


def test_skip_bad_leaves_out_both_kinds_and_damaged_files():
    photos("a.png", "b.png", "c.png", "d.png"), Path("photos/a.png").write_bytes(Path("photos/a.png").read_bytes()[:45])
    dataset = convert({"image": "photos", "table": table(["a", "z", "c", "d"])}, on="id", skip_bad=True)
    check_pairs(dataset, 2)
    assert [fault.split()[0] for fault in dataset.metadata["skipped"]["first"]] == [
        "t.csv,",
        "photos/b.png",
        "photos/a.png:",
    ]


def test_joins_that_on_cannot_make():
    photos("x/a.png", "y/a.png"), table(["a", "b"])
    for sources, on, message in [
        ({"image": "photos", "table": "t.csv"}, "id", r'names "a", which may be photos/x/a.png or photos/y/a.png'),
        ({"image": "photos", "table": "t.csv"}, "name", r'--on.*"name"'),
        ({"a": "t.csv", "b": "t.csv"}, "id", "joins one table to files"),
        ("t.csv", "id", "joins one table to files"),
    ]:
        with pytest.raises(sf.Error, match=message):
            convert(sources, on=on)


def test_info_finds_the_column():
    photos("a.png", "b.png", "c.png"), table(list("abc"))
    assert "--on id" in cli("info", "image=photos", "table=t.csv").stdout.splitlines()[-1]


def decoded(dataset, name):
    classes = dataset.metadata.get("classes_by_field", {}).get(name) or dataset.metadata["classes"]
    return [classes[code] for code in dataset[:][name]]


def test_categories_of_every_type():
    Path("t.csv").write_text("city,size,zip,day,v\nb,10,007,2024-01-02,1\n,9,7,2024-01-01,2\nB,,007,2024-01-02,3\n")
    dataset = convert("t.csv", categorical=["city", "size", "zip", "day"])
    assert dataset.metadata["classes_by_field"] == {
        "city": ["", "B", "b"],
        "size": ["", "9", "10"],
        "zip": ["007", "7"],
        "day": ["2024-01-01", "2024-01-02"],
    }
    same(dataset[:]["city"], np.array([2, 0, 1]))
    assert decoded(dataset, "size") == ["10", "9", ""]
    assert convert({"k": np.array(["é", "e\u0301"])}, categorical=["k"]).metadata["classes"] == ["é"]
    with h5py.File("t.h5", "w") as file:
        file["label"], file["x"] = ["b", "a", "b"], np.ones((3, 2))
    convert({"label": np.array(["b", "a", "b"])}, "text.sf")
    for source in ("t.h5", "text.sf", {"label": np.array(list("bab"))}):
        assert decoded(convert(source, categorical=["label"]), "label") == list("bab")
    for name, message in [("x", "needs one value per sample"), ("y", '--categorical.*"y"')]:
        with pytest.raises(sf.Error, match=message):
            convert("t.h5", categorical=[name])


def test_classes_keep_their_numbers_in_other_datasets_and_appends():
    train = convert(
        pd.DataFrame({"city": list("bcd"), "label": list("yny")}), "train.sf", categorical=["city", "label"]
    )
    options = {"categorical": ["city", "label"], "classes_from": train}
    val = convert(pd.DataFrame({"city": ["d"], "label": ["y"]}), **options)
    assert (val[0]["city"], val[0]["label"], len(sf.concat([train, val]))) == (2, 1, 4)
    more = pd.DataFrame({"city": ["a", "d"], "label": ["y", "y"]})
    with pytest.raises(sf.Error, match='"city" has the classes "a", which the dataset of --classes-from lacks'):
        convert(more, **options)
    grown = sf.convert(more, "train.sf", append=True, categorical=["city", "label"])
    assert grown[:]["city"].tolist() == [0, 1, 2, 3, 2] and decoded(grown, "city") == list("bcdad")


def test_stacking_names_in_their_order():
    frame = pd.DataFrame({"price": [1.5, 2.5], "age": [3, 4], "a[1]": [True, False], "city": ["y", "x"], "p,q": [5, 6]})
    for spec in (["age", "a[1]", "price"], "age, a[1],price", pd.Index(["age", "a[1]", "price"])):
        dataset = convert(frame, stack={"x": spec})
        same(dataset[:]["x"], np.array([[3, 1, 1.5], [4, 0, 2.5]]))
        assert dataset.metadata["stacked"] == {"x": ["age", "a[1]", "price"]} and len(dataset.fields) == 3
    same(convert(frame, stack={"x": "p,q"}, fields=["x"])[:], {"x": np.array([[5], [6]])})
    found = convert(
        dict(frame.items()), stack={"x": ["city", "age"]}, categorical=["city"], fields=["x"], cast={"x": "f4"}
    )
    same(found[:], {"x": np.array([[1, 3], [0, 4]], "f4"), "city": np.array([1, 0])})
    for spec, message in [("age,prize", '"prize"'), ("age,city", "--categorical city"), ({"age"}, "a list of names")]:
        with pytest.raises(sf.Error, match=message):
            convert(frame, stack={"x": spec})
    with pytest.raises(sf.Error, match="9007199254740993, which does not fit float64"):
        convert({"a": [2**53 + 1], "b": [0.5]}, stack={"x": "a,b"})


def test_names_in_another_folder(capsys):
    sources = {"image": photos("1.png", "2.png", folder="data/train"), "table": "t.csv"}
    table(["test/1.png", "test/2.png"])
    with pytest.raises(sf.Error, match="has no partner"):
        convert(sources, on="id")
    table(["train/1.png", "train/2.png", "test/1.png"])
    check_pairs(convert(sources, on="id", skip_bad=True), 2)
    assert "another folder" not in capsys.readouterr().err
    table(["old/1.png", "old/2.png"]), check_pairs(convert(sources, on="id"), 2)
    assert 'names such as "old/2" are paired with files in another folder' in capsys.readouterr().err


def test_classes_in_text_files_are_read_as_the_known_ones_were(capsys):
    for name, rows in [("a", "250.00,1,0\nV57,2,1\nNA,3,0"), ("b", "250.00,3.0,1\nNA,1.0,1")]:
        Path(f"{name}.csv").write_text(f"code,rank,label\n{rows}\n")
    first = convert("a.csv", "a.sf", categorical=["code", "rank"])
    assert "classes" not in first.metadata
    second = convert("b.csv", categorical=["code", "rank"], classes_from=first)
    assert (second[:]["code"].tolist(), second[:]["rank"].tolist()) == ([0, 1], [2, 0])
    convert("b.csv", categorical=["code"], classes_from=first)
    assert '"rank" holds codes in the dataset of --classes-from, but not here' in capsys.readouterr().err
    with pytest.raises(sf.Error, match=r'holds codes for "rank"\. Pass --categorical rank'):
        sf.convert(pd.DataFrame({"code": ["NA"], "rank": 1, "label": 0}), "a.sf", append=True, categorical=["code"])
    grown = sf.convert("b.csv", "a.sf", append=True, categorical=["code", "rank"])
    assert grown[3:]["code"].tolist() == [0, 1] and grown.metadata == first.metadata
    assert decoded(convert("b.csv", categorical=["code"], cast={"code": "str"}), "code") == ["250.00", "NA"]
