"""CSV, TSV and JSON Lines as people save them, and grids of numbers."""

import csv
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from shardfeed._convert.sources.text import blocks, dialect
from shardfeed._convert.sources.text import csv as csv_reader
from support import cli, hdf5, same

pytestmark = pytest.mark.usefixtures("here")

CLEAN = """id,city,price,age,day,note,ok
007,Paris,1.5,31,2024-01-15,plain,true
012,São Paulo,1234.25,45,2024-02-01,"with, comma",false
113,NA,-0.75,28,2024-03-22,"say ""hi""\",true
214,Paris,20.0,1052,2024-12-05,"two
lines",false
"""
VALUES = {
    "id": ["007", "012", "113", "214"],
    "city": ["Paris", "São Paulo", "NA", "Paris"],
    "price": np.array([1.5, 1234.25, -0.75, 20]),
    "age": np.array([31, 45, 28, 1052]),
    "day": np.array(["2024-01-15", "2024-02-01", "2024-03-22", "2024-12-05"], "M8[D]").astype("i4"),
    "note": ["plain", "with, comma", 'say "hi"', "two\nlines"],
    "ok": np.array([True, False, True, False]),
}
ROWS = list(csv.reader(CLEAN.splitlines(keepends=True)))


def written(rows=ROWS, **options):
    with open("rows.tmp", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **{"lineterminator": "\n"} | options).writerows(rows)
    return Path("rows.tmp").read_bytes().decode()


def convert(text, name="t.csv", **options):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return sf.convert(name, "t.sf", overwrite=True, quiet=True, **options)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few rows are late in their file."""
    monkeypatch.setattr(blocks.TextFile.blocks, "__defaults__", (0, 50, blocks.lines_end))
    monkeypatch.setattr(csv_reader, "WIDEST_BLOCK", 50)
    monkeypatch.setattr(dialect, "HEAD_BYTES", 50)


def with_decimal_commas():
    return written([[*row[:2], row[2].replace(".", ","), *row[3:]] for row in ROWS], delimiter=";")


SAME = {
    "clean": lambda: CLEAN,
    "semicolons": lambda: written(delimiter=";"),
    "tabs": lambda: written(delimiter="\t"),
    "bars": lambda: written(delimiter="|"),
    "decimal commas": with_decimal_commas,
    "byte-order mark": lambda: "\ufeff" + CLEAN,
    "crlf": lambda: written(lineterminator="\r\n"),
    "cr": lambda: CLEAN.replace("e\n", "e\r").replace("ok\n", "ok\r"),
    "mixed line ends": lambda: CLEAN.replace("true\n", "true\r\n"),
    "no last line end": lambda: CLEAN.rstrip(),
    "blank lines": lambda: "\n" + CLEAN.replace("true\n", "true\n\n   \n") + "\n\n",
    "all quoted": lambda: written(quoting=csv.QUOTE_ALL),
    "a separator at the end": lambda: written([[*row, ""] for row in ROWS]),
    "spaces in the header": lambda: CLEAN.replace("city,", "city ,"),
    "capitals": lambda: CLEAN.replace("true", "TRUE").replace("false", "False"),
    "exponents": lambda: CLEAN.replace("1234.25", "1.23425E+03"),
    "gzip": lambda: gzip.compress(CLEAN[:50].encode()) + gzip.compress(CLEAN[50:].encode()),
}


@pytest.mark.parametrize("variation", SAME)
@pytest.mark.parametrize("is_late", [False, True])
def test_variations_give_the_clean_values(variation, is_late, request, capsys):
    if is_late:
        request.getfixturevalue("small_blocks")
    dataset = convert(SAME[variation](), "t [1].CSV.gz" if variation == "gzip" else "t [1].csv")
    same(dataset[:], VALUES)
    assert dataset.metadata["units"] == {"day": "date32[day]"} and not capsys.readouterr().err
    assert sorted(name.rpartition(".")[2] for name in os.listdir("t.sf")) == ["index", "json", "shard"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("Sales in 2024\n\n" + CLEAN, "passed over 1 line above the table, from 'Sales in 2024'"),
        ("Sales,,,,,,\n,,,,,,\n" + CLEAN, "passed over 2 lines above the table"),
        ("sep=,\n" + CLEAN, "passed over 1 line"),
        ("# from: a, b\n# c\n" + CLEAN, "passed over 2 lines"),
        (CLEAN + ",,,,,,\n,,,,,,\n", "passed over 2 rows without any value"),
    ],
)
def test_what_is_passed_over_is_said(text, warning, capsys):
    same(convert(text)[:], VALUES)
    assert warning in capsys.readouterr().err


def test_files_without_a_header(capsys):
    same(convert(written(ROWS[1:]))[:], {f"column{n}": values for n, values in enumerate(VALUES.values())})
    assert "seems to have no header" in capsys.readouterr().err
    assert convert("1,2.5,3\n4,5,6\n")[:]["column1"].tolist() == [2.5, 5]
    assert convert("1,NA,3\n4,5,6\n")[:]["column0"].tolist() == [1, 4]
    assert convert("1,5;2,25\n3,5;4\n")[:]["column1"].tolist() == [2.25, 4]
    assert convert(pd.DataFrame([[0.5, 1.5]]).to_csv())[:]["1"].tolist() == [1.5]
    capsys.readouterr()
    for text, name in [("a.jpg,cat\nb.jpg,dog\n", "a.jpg"), ("hello,ham\nbuy,spam\nbye,ham\n", "ham")]:
        convert(text)
        assert f'is taken for the header, but "{name}" is like the values' in capsys.readouterr().err


def test_a_space_after_each_separator_is_no_part_of_a_cell():
    found = convert("age, job, ok\n39, clerk, true\n50,  two, false\n")[:]
    same(found, {"age": np.array([39, 50]), "job": ["clerk", " two"], "ok": np.array([True, False])})


def test_empty_cells():
    found = convert("a,b,c,d,e,f\n1,x,1.5,true,2024-01-01,\n,,NA,,,\n3,null,n/a,false,1970-01-02,\n4,y,,,,\n")[:3]
    expected = {"a": [1, np.nan, 3], "c": [1.5, np.nan, np.nan], "d": [1, np.nan, 0], "e": [19723, np.nan, 1]}
    same(
        found,
        {key: np.array(values, float) for key, values in expected.items()}
        | {"b": ["x", "", "null"], "f": np.full(3, np.nan)},
    )
    same(convert(pd.DataFrame({"a": [1.0, None, 2]}).to_csv(index=False))[:], {"a": np.array([1, np.nan, 2])})
    with pytest.raises(sf.Error, match=r'row 2: "a" is missing'):
        convert("a,b\n1,2\n,3\n", cast={"a": "int32"})


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.5", [1.0, 1.5]),
        ("", "word", ["", "word"]),
        ("NA", "word", ["NA", "word"]),
        ("", "2", [np.nan, 2.0]),
        ("2", "", [2.0, np.nan]),
        ("1.50", "word", ["1.50", "word"]),
        ("100", "007", ["100", "007"]),
        ("100", " 007", ["100", " 007"]),
        ("100", "0x1F", ["100", "0x1F"]),
        ("250.0", "008.45", ["250.0", "008.45"]),
        ("1", "+4915112345678", ["1", "+4915112345678"]),
        ("1", "9007199254740993", [1, 9007199254740993]),
        ("9007199254740993", "0.5", ["9007199254740993", "0.5"]),
        ("0.5", "9007199254740993", ["0.5", "9007199254740993"]),
        ("9007199254740993", "", ["9007199254740993", ""]),
        ("1", "18446744073709551615", ["1", "18446744073709551615"]),
        ("true", "1", ["true", "1"]),
        ("1970-01-02", "1970-01-02 00:00:01", [86400, 86401]),
        ("1970-01-01T01:00:00+01:00", "1970-01-01T00:00:00.5Z", [0, 500_000]),
        ("plain", '"a,\nb"', ["plain", "a,\nb"]),
        ("plain", '5" disk', ["plain", '5" disk']),
    ],
)
@pytest.mark.parametrize("where", ["block", "later block", "later file"])
def test_a_column_that_changes_late(early, late, expected, where, request):
    if where == "later block":
        request.getfixturevalue("small_blocks")
    head, tail = "n,v\n" + f"1,{early}\n" * 60, f"1,{late}\n"
    if where == "later file":
        os.mkdir("d"), Path("d/2.csv").write_text(head), Path("d/10.csv").write_text("n,v\n" + tail)
    values = (sf.convert("d", "t.sf") if where == "later file" else convert(head + tail))[[0, 60]]["v"]
    same(values, expected if isinstance(expected[0], str) else np.array(expected))


@pytest.mark.parametrize("odd", ["#DIV/0!", '"1,234.5"', "$5", "(0.75)", "\u22121"])
def test_a_cell_that_keeps_numbers_text_is_named(odd, small_blocks, capsys):
    text = "n,v\n" + "1,2.5\n" * 40 + f"1,{odd}\n"
    assert convert(text)[40]["v"] == odd.strip('"')
    assert f'"v" is stored as text, since row 41 has {odd.strip(chr(34))!r}' in capsys.readouterr().err
    convert(text, cast={"v": "str"}), convert(text, fields=["n"])
    assert not capsys.readouterr().err
    with pytest.raises(sf.Error, match=r"t\.csv, row 41: \"v\" holds"):
        convert(text, cast={"v": "float32"})


@pytest.mark.parametrize(
    ("text", "kept", "warning"),
    [
        ("n,v\n1,01/02/2024\n", "01/02/2024", "nor a date in the form 2024-01-31"),
        ("n,v\n1,4 Jul 2023\n", "4 Jul 2023", "nor a date in the form 2024-01-31"),
        ("n,v\n1,2024-02-31\n", "2024-02-31", "impossible"),
        ("n\tv\n1\t3,12\n", "3,12", "neither a plain number"),
        ("n;v\n1,5;1.052\n", "1.052", "neither a plain number"),
        ("n\tv\n1,5\t1.052\n", 1.052, "If that mark separates thousands"),
        ("n;v\n1;1,052\n", 1.052, "If that mark separates thousands"),
        ('n\tv\n1\t"Hi" he said\n', '"Hi" he said', "line 2 has a quote that encloses no cell"),
        ('n\tv\n1\t"Hi\n2\tbye"\n', "Hi\n2\tbye", "runs over several lines"),
    ],
)
def test_what_is_ambiguous_gets_a_warning(text, kept, warning, capsys):
    assert convert(text)[0]["v"] == kept and warning in capsys.readouterr().err


def test_cast_keeps_text_as_it_is_or_makes_it_numbers():
    found = convert("zip,month,v\n1.50,01,\n2e3,12,\n", cast={"zip": "str", "month": "uint8", "v": "str"})[:]
    same(found, {"zip": ["1.50", "2e3"], "month": np.array([1, 12], "u1"), "v": ["", ""]})


GOOD = 'a,b,c\n1,"x\ny",3\n\n4,5,6\n'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", GOOD + "7,8\n9,9,9\n", r"t.csv, line 6: '7,8' has 2 cells, and the header has 3. Pass --skip-bad"),
        ("t.csv", GOOD + "7,8,9,10\n", r"line 6: '7,8,9,10' has 4 cells"),
        ("t.csv", "a,b\r\n" + "1,2\r\n" * 99 + "1\r\n", r"line 101: '1' has 1 cell,"),
        ("t.csv", "a,b\nx,y\nz,w,q\nz,w,q\n", r"line 3: 'z,w,q' has 3 cells"),
        ("t.csv", GOOD + '7,8,"open\n9,9,9\n', r"line 6: a quoted cell is not closed"),
        ("t.csv", GOOD + '7,"Hi" he,9\n9,9,9\n', r"line 6: a quoted cell is not closed, or goes on"),
        ("t.csv", ("a,b\n" + "1,2\n" * 99 + "3,São\n").encode("latin-1"), r"line 101: it is not UTF-8"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16"), r"not UTF-8"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), r"not UTF-8"),
        ("t.csv", "a,b,a\n1,2,3\n", r'line 1: the header has "a" more than once'),
        ("t.csv", "One,,Two,\na,b,c,d\n1,2,3,4\n", r"leaves 2 columns without a name"),
        ("t.csv", "```\na\tb\n1\t2\n3\t4\n```\n", r"line 2: .* has 2 cells"),
        ("t.csv", "", r"is empty"),
        ("t.csv", "a,b\n", r"is empty"),
        ("t.csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 99, mtime=0)[:-9], r"damaged or cut short"),
        ("t.csv.gz", gzip.compress(b"a,b\n" + b"1,2\n" * 99, mtime=0)[:-8] + bytes(8), r"CRC"),
        ("t.txt", "Some prose\nin two lines here\n", r"neither a grid of numbers .* nor a table"),
        ("t.jsonl", '{"a": 1}\n' * 20 + '{"a": 2\n', r"t.jsonl, line 21: .* is not a JSON object on one line"),
        ("t.jsonl", '{"a": 1}\n' * 20 + "[1]\n", r"line 21: .* another kind of value"),
        ("t.jsonl", '{"a": 1}\n' * 20 + "null\n", r"line 21: .* another kind of value"),
        ("t.jsonl", '{"a": 1}\n' * 20 + '{"a": 1, "a": 2}\n', r"line 21: .* a key twice"),
        ("t.jsonl", b'{"a": "x"}\n' * 20 + b'{"a": "\xe3"}\n', r"line 21: it is not UTF-8"),
        ("t.jsonl", '{"a": "x"}\n' * 20 + '{"a": "\\ud83d"}\n', r"line 21: .*surrogates"),
        ("t.json", '[{"a": 1}]', r"holds a JSON array"),
    ],
)
def test_a_bad_file_gets_one_message_and_the_old_dataset_stays(name, text, message, small_blocks):
    before = convert(CLEAN, "old.csv"), sorted(os.listdir("t.sf"))
    with pytest.raises(sf.Error, match=message):
        convert(text, name)
    same(sf.Dataset("t.sf")[:], VALUES)
    assert sorted(os.listdir("t.sf")) == before[1]


def test_skip_bad_lists_the_lines(small_blocks):
    dataset = convert("a,b\n" + "".join(f"{n}\n" if n % 20 == 5 else f"{n},1\n" for n in range(50)), skip_bad=True)
    assert dataset[:]["a"].tolist() == [n for n in range(50) if n % 20 != 5]
    assert [fault.split(":")[0] for fault in dataset.metadata["skipped"]["first"]] == [
        f"t.csv, line {n}" for n in (7, 27, 47)
    ]


def test_a_row_past_the_limit_is_refused(small_blocks, monkeypatch):
    monkeypatch.setattr(blocks, "LONGEST_ROW", 1000)
    with pytest.raises(sf.Error, match=r"line 22: a row may have 1\.0 kB"):
        convert("a,b\n" + "1,2\n" * 20 + '1,"open\n' + "1,2\n" * 1000)


@settings(max_examples=60)
@given(
    cells=st.lists(st.text('ab ,;\t"\r\n\\é#', max_size=8), min_size=1, max_size=30),
    separator=st.sampled_from(",;\t"),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_that_pythons_writer_quotes_comes_back(cells, separator, end, small_blocks):
    rows = [["n", "text", "m"], *([n, f"x{cell}", n] for n, cell in enumerate(cells))]
    text = written(rows, delimiter=separator, lineterminator=end, quoting=csv.QUOTE_NONNUMERIC)
    assert convert(text)[:]["text"] == [f"x{cell}" for cell in cells]


def test_long_cells():
    for cell in ("word " * 600_000, "word, " * 600_000, "word\n" * 600_000):
        assert convert(written([["text", "n"], [cell, 1], ["short", 2]]))[:]["text"] == [cell, "short"]


def test_a_wide_table():
    values = np.random.default_rng(0).normal(size=(20, 700)).round(3)
    frame = pd.DataFrame(values).add_prefix("f")
    for text in (frame.to_csv(index=False), "Title\n" + frame.to_csv(index=False, sep=";", decimal=",")):
        same(convert(text, stack={"x": "f*"})[:], {"x": values})
    same(convert(frame.to_csv(index=False, header=False), stack={"x": "column*"})[:], {"x": values})


RECORDS = [
    {"id": "007", "v": 1, "day": "2024-01-15", "tokens": [1, 2], "meta": {"a": 1, "b": "x"}, "big": 2**64 - 1},
    {"meta": {"b": "", "a": 2}, "id": "012", "v": 2, "day": "2024-02-01", "tokens": [], "big": 0},
]


@pytest.mark.parametrize(
    "change",
    [str, "\ufeff".__add__, str.rstrip, lambda t: gzip.compress(t.encode())]
    + [lambda t, end=end: t.replace("\n", end) for end in ("\r\n", "\r", "\n\n  \n")],
)
def test_json_lines(change, small_blocks):
    found = convert(change(lines(RECORDS * 20)), "t.jsonl")[38:]
    expected = {
        "id": ["007", "012"],
        "v": np.array([1, 2]),
        "day": VALUES["day"][:2],
        "big": [str(2**64 - 1), "0"],
    }
    expected |= {"tokens": np.array([[1, 2], [0, 0]]), "tokens_lengths": np.array([2, 0])}
    same(found, expected | {"meta/a": np.array([1, 2]), "meta/b": ["x", ""]})


@pytest.mark.parametrize(
    ("early", "late", "key", "expected"),
    [
        ({"v": 1}, {"v": 1.5}, "v", np.array([1, 1.5])),
        ({"v": 1}, {"v": float("nan")}, "v", np.array([1, np.nan])),
        ({"v": None}, {"v": "word"}, "v", ["", "word"]),
        ({}, {"v": 2}, "v", np.array([np.nan, 2])),
        ({"v": 2}, {}, "v", np.array([2, np.nan])),
        ({"v": None}, {"v": {"a": 2}}, "v/a", np.array([np.nan, 2])),
        ({"v": []}, {"v": [0.5]}, "v", np.array([[0], [0.5]])),
        ({"v": [[1, 2]]}, {"v": [[3, 4.5]]}, "v", np.array([[[1, 2]], [[3, 4.5]]])),
        ({"v": 7}, {"v": "007"}, "v", ["7", "007"]),
        ({"v": True}, {"v": 1.5}, "v", ["true", "1.5"]),
        ({"v": 1}, {"v": 2**70}, "v", ["1", str(2**70)]),
        ({"v": 2**53 + 1}, {"v": None}, "v", [str(2**53 + 1), ""]),
        ({"v": "2024-01-31"}, {"v": "soon"}, "v", ["2024-01-31", "soon"]),
        ({"v": [{"role": "é"}]}, {"v": ["a"]}, "v", ['[{"role": "é"}]', '["a"]']),
    ],
)
@pytest.mark.parametrize("where", ["block", "later block", "later file"])
def test_a_key_that_changes_late(early, late, key, expected, where, request):
    if where == "later block":
        request.getfixturevalue("small_blocks")
    head, tail = lines([{"n": 0} | early] * 60), lines([{"n": 0} | late])
    if where == "later file":
        os.mkdir("d"), Path("d/0.json").write_text(head), Path("d/1.json").write_text(tail)
    dataset = sf.convert("d", "t.sf") if where == "later file" else convert(head + tail, "t.jsonl")
    same(dataset[[0, 60]][key], expected)
    assert list(dataset.fields) == ["n", key]


def test_many_rows_on_threads_and_in_processes():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"n": range(400_000), "v": rng.random(400_000), "s": rng.choice(["a", "b,c"], 400_000)})
    frame.to_csv("t.csv", index=False), frame.to_json("t.jsonl", orient="records", lines=True, double_precision=15)
    from loky import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as pool:
        for number, options in enumerate([{}, {"executor": pool, "shard_size": "1MB"}, {"shuffle": 1}]):
            for name in ("t.csv", "t.jsonl"):
                found = sf.convert(name, f"{number}{name}.sf", **options)[:]
                order = np.argsort(found["n"])
                assert (order == frame["n"]).all() != ("shuffle" in options)
                np.testing.assert_allclose(found["v"][order], frame["v"], atol=0 if "csv" in name else 1e-14, rtol=0)
                assert [found["s"][row] for row in order] == frame["s"].tolist()


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        (".txt", {}),
        (".txt.gz", {"header": "made by a solver"}),
        (".dat", {"fmt": "%12.2f"}),
        (".txt", {"delimiter": ","}),
        (".csv", {"delimiter": ","}),
        (".csv", {"delimiter": ";", "fmt": "%g"}),
        (".tsv", {"delimiter": "\t", "fmt": "%g"}),
    ],
)
def test_a_folder_of_grids(ending, options):
    grids = np.arange(1, 145).reshape(12, 3, 4) / np.array([1] + [4] * 11)[:, None, None]
    os.mkdir("grids"), Path("grids/README.md").write_text("Grids.")
    for number, grid in enumerate(grids):
        np.savetxt(f"grids/run{number}{ending}", grid, **options)
    same(sf.convert("grids", "g.sf", per_file=True)[:], {"data": grids})


def test_grids_with_faults_and_files_with_named_columns():
    same(convert("1,,3\n,,\n", per_file=True)[0]["data"], np.array([[1, np.nan, 3], [np.nan] * 3]))
    same(convert("1 2\n3 4\n", "t.txt")[:], {"data": np.array([[1.0, 2], [3, 4]])})
    for name, text, message in [
        ("t.txt", "1 2\n3\n", "columns changed from 2 to 1"),
        ("t.csv", "1,2\n3\n4,5\n", "line 2: '3' has 1 cell"),
        ("t.csv", "1,2\n3,4\n5,x\n", "row 3 has 'x'"),
    ]:
        with pytest.raises(sf.Error, match=message):
            convert(text, name, per_file=True)
    os.mkdir("runs"), Path("runs/1.csv").write_text("u,v\n1,2\n"), Path("runs/2.csv").write_text("u,v\n1.5,2\n3,4\n")
    runs = sf.convert("runs", "r.sf", per_file=True, ragged=["u", "v"])
    assert [sample["u"].tolist() for sample in runs] == [[1], [1.5, 3]]


def test_text_beside_other_data_is_passed_over():
    for folder in ("arrays", "photos", "tables"):
        os.mkdir(folder)
        for name, text in [("labels.csv", "a,b\n1,2\n"), ("about.json", "{\n}"), ("notes.txt", "1 2")]:
            Path(folder, name).write_text(text)
    hdf5("arrays/a.h5", {"x": np.ones(3)}), Image.new("RGB", (4, 4)).save("photos/a.png")
    found = [list(sf.convert(folder, f"{folder}.sf").fields) for folder in ("arrays", "photos", "tables")]
    assert found == [["x"], ["image"], ["a", "b"]]
    Path("bare.txt").write_bytes(bytes(8))
    assert sf.convert("bare.txt", "bare.sf", raw={"x": "int32"})[:]["x"].tolist() == [0, 0]


def test_the_command_line():
    Path("sales.csv").write_text(CLEAN)
    assert "4 samples" in cli("info", "sales.csv").stdout
    arguments = "convert", "sales.csv", "-o", "s.sf", "--stack", "x=price,age", "--categorical", "city"
    assert '3 classes: "NA", "Paris", "São Paulo"' in cli(*arguments).stderr and "up to date" in cli(*arguments).stderr
    assert sf.Dataset("s.sf")[1]["x"].tolist() == [1234.25, 45] and sf.Dataset("s.sf").source_of(1) == "sales.csv:1"


def test_an_append_reads_columns_as_the_dataset_has_them():
    convert("s,v,t,n\nx1,0.5,1970-01-02 00:00:01,1\n")
    (
        Path("more.csv").write_text("s,v,t,n\n1.50,2,1970-01-03,2\n"),
        Path("gaps.csv").write_text("s,v,t,n\nx,2,1970-01-03,\n"),
    )
    found = sf.convert("more.csv", "t.sf", append=True)[:]
    same(found, {"s": ["x1", "1.50"], "v": np.array([0.5, 2]), "t": np.array([86401, 172800]), "n": np.array([1, 2])})
    with pytest.raises(sf.Error, match="first convert the dataset again with --cast n=float64"):
        sf.convert("gaps.csv", "t.sf", append=True)
    sf.convert("t.sf", "wider.sf", cast={"n": "float64"})
    same(sf.convert("gaps.csv", "wider.sf", append=True)[:]["n"], np.array([1, 2, np.nan]))


def test_what_numpy_and_pandas_write_by_default(capsys):
    values = np.random.default_rng(0).random((3, 2))
    (
        np.savetxt("n.csv", values),
        pd.DataFrame(values).to_csv("p.csv", index=False),
        pd.DataFrame(values).to_json("p.json"),
    )
    same(sf.convert("n.csv", "n.sf")[:], {"data": values})
    same(sf.convert("p.csv", "p.sf", stack={"x": "*"})[:], {"x": values})
    assert len(sf.convert("p.json", "j.sf")) == 1 and "is one object, and so one sample" in capsys.readouterr().err
    with pytest.raises(sf.Error, match="most lines are like that"):
        convert("3,2,title\n" + "1,2,3,4\n" * 3, skip_bad=True)
