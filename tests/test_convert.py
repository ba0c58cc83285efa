"""The reference jobs, the command line, and bad input."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import shardfeed as sf
from support import cli, database, hdf5, joined, loader, same

RNG = np.random.default_rng(0)
RAW = ["--raw", "x=float64:15x6", "--raw", "y=int64", "--cast", "x=float32"]

pytestmark = pytest.mark.usefixtures("here")


def records(count=300):
    x, y = RNG.random((count, 15, 6)), RNG.integers(0, 3755, count)
    for name, values in [("values", x), ("labels", y)]:
        database(name, {f"{n:08}": each.tobytes() for n, each in enumerate(values)})
    return {"x": x.astype("f4"), "y": y}


def assert_epoch(path, expected):
    found = joined(loader(sf.Dataset(path), 16, shuffle=True, to="torch", verify=True))
    back = np.argsort(found.pop("_index"))
    same({name: values[back] for name, values in found.items()}, expected)


def test_records():
    expected = records()
    done = cli("convert", "x=values", "y=labels", "-o", "d.sf", *RAW, "--shard-size", "20kB")
    assert re.search(r"300 samples, 110.4 kB.*x  float32 \(15, 6\).*100%", done.stderr, re.DOTALL)
    assert_epoch("d.sf", expected)
    assert sf.Dataset("d.sf").source_of([7, 3]) == ["00000007", "00000003"]
    assert "intact" in cli("verify", "d.sf").stdout and "300 samples" in cli("info", "d.sf").stdout
    assert json.loads(cli("bench", "d.sf", "--seconds", "0.1", "--json").stdout)["samples_per_second"] > 0
    extents = json.loads(cli("info", "d.sf", "--json").stdout)["fields"][0]["extents"]
    mapped = [np.memmap(f"d.sf/{each['file']}", "f4", "r", each["offset"], (each["rows"], 15, 6)) for each in extents]
    same(np.concatenate(mapped), expected["x"])


def test_one_file_per_sample():
    expected = {"epsilon": RNG.random((12, 8, 8), "f4"), "field": RNG.random((12, 3, 8, 8), "f4")}
    os.mkdir("train")
    for n in range(12):
        hdf5(f"train/sim_{n}.h5", {name: values[n] for name, values in expected.items()})
    for number, source in enumerate(["train/*.h5", "train"]):
        cli("convert", source, "-o", f"{number}.sf", "--per-file")
        assert_epoch(f"{number}.sf", expected)
    assert sf.Dataset("0.sf").subset([11, 2]).source_of([0, 1]) == ["train/sim_11.h5", "train/sim_2.h5"]
    suggested = cli("info", "train/*.h5").stdout.splitlines()[-1].strip()
    assert suggested == "shardfeed convert 'train/*.h5' --per-file -o train.sf"


def test_one_tensor_and_many_files():
    values = RNG.random((30, 4, 5, 6), "f4")
    for number, part in zip((10, 2), (values[20:], values[:20]), strict=True):
        hdf5(f"part{number}.h5", {"g/mykey": part, "other": part[:, 0]})
    cli("convert", "part*.h5", "-o", "d.sf", "--field", "clip=/g/mykey")
    assert_epoch("d.sf", {"clip": values})
    assert sf.Dataset("d.sf").source_of(21) == "part10.h5:1"


def test_numpy_sources():
    x, y = RNG.random((9, 3)), np.arange(9)
    (
        np.save("x.npy", x),
        np.save("y.npy", y),
        np.savez("a.npz", x=x, y=y),
        np.savez_compressed("b.npz", x=x, y=y),
        x.tofile("x.bin"),
    )
    for number, (sources, options) in enumerate(
        [
            ({"x": "x.npy", "y": "y.npy"}, {}),
            ("a.npz", {}),
            ("b.npz", {}),
            ({"x": "x.bin", "y": "y.npy"}, {"raw": {"x": ("float64", (3,))}}),
        ]
    ):
        same(sf.convert(sources, f"{number}.sf", **options)[:], {"x": x, "y": y})
    np.save("t.npy", x.T)
    same(sf.convert({"x": "t.npy", "y": "y.npy"}, "t.sf", sample_axis=-1)[:], {"x": x, "y": y})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.h5"], "absent.h5 does not exist. Check"),
        (["*.nc"], r"no file matches \*.nc"),
        (["notes.rtf"], r"notes.rtf \(rtf\) is not in a format.*sf.build"),
        (["x=values", "--raw", "x=float64:15x5"], r'values, key "00000000": "x" has 720 bytes.*takes 600.*--raw'),
        (["x=short", "--raw", "x=int64"], r'short, key "00000201": "x" has 7 bytes.*--raw'),
        (["x=values", "y=fewer", *RAW], r'values, key "00000299" has no partner in fewer.*--skip-bad'),
        (["a.h5", "b.h5"], r'b.h5: "x" has shape \(4,\), but a.h5 has \(3,\). Pass --ragged x'),
        (["a.h5", "c.h5"], r'c.h5: "x" has type int64, but a.h5 has float64. Pass --cast x='),
        (["p=a.h5", "q=c.h5"], "c.h5 has 1 samples, but a.h5 has 2"),
        (["c.h5", "--cast", "x=uint8"], r'c.h5:0: "x" holds 300, which does not fit uint8'),
        (["a.h5", "--field", "xx"], 'no field "xx".*Did you mean "x"'),
        (["a.h5", "--cast", "x=real"], "not a type"),
        (["cut.h5"], "cannot read cut.h5.*cut short"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(arguments, message):
    records()
    database("fewer", {f"{n:08}": bytes(8) for n in range(299)})
    database("short", {f"{n:08}": bytes(8 - (n == 201)) for n in range(300)})
    (
        hdf5("a.h5", {"x": np.zeros((2, 3))}),
        hdf5("b.h5", {"x": np.zeros((2, 4))}),
        hdf5("c.h5", {"x": np.full((1, 3), 300)}),
    )
    with open("notes.rtf", "w") as notes, open("a.h5", "rb") as whole, open("cut.h5", "wb") as cut:
        notes.write("a,b\n1,2\n"), cut.write(whole.read()[:-20])
    done = cli("convert", *arguments, "-o", "d.sf", check=False)
    assert done.returncode == 1 and done.stderr.count("error:") == 1 and re.search(message, done.stderr), done.stderr
    assert not os.path.exists("d.sf")


def test_a_repeated_conversion_returns_at_once_and_changes_are_named():
    hdf5("a.h5", {"x": np.arange(5)})
    sf.convert("*.h5", "d.sf")
    files = set(os.listdir("d.sf"))
    assert len(sf.convert("*.h5", "d.sf", overwrite=True)) == 5 and set(os.listdir("d.sf")) == files
    with pytest.raises(FileExistsError, match=r"--cast was not given, and is now \{'x': 'int8'\}.*--overwrite"):
        sf.convert("*.h5", "d.sf", cast={"x": "int8"})
    hdf5("a.h5", {"x": np.arange(6)}), hdf5("b.h5", {"x": np.arange(2)})
    with pytest.raises(FileExistsError, match=r'changed: "a.h5"; new: "b.h5"'):
        sf.convert("*.h5", "d.sf")
    assert len(sf.convert("*.h5", "d.sf", overwrite=True)) == 8
    os.remove("a.h5"), os.remove("b.h5")
    with pytest.warns(UserWarning, match="sources are gone"):
        assert len(sf.convert("*.h5", "d.sf")) == 8
    with pytest.raises(FileNotFoundError):
        sf.convert("other.h5", "d.sf")


def test_append_keeps_shards_and_origins():
    database("keyed", {f"k{n}": np.int64(n).tobytes() for n in range(3)})
    hdf5("a.h5", {"x": np.arange(3, 6)}), hdf5("b.h5", {"x": np.arange(6, 20)}), hdf5("c.h5", {"x": np.ones(2)})
    sf.convert("a.h5", "d.sf")
    shards = {name for name in os.listdir("d.sf") if name.endswith(".shard")}
    for _ in range(2):
        sf.convert("b.h5", "d.sf", append=True, shuffle=1)
        dataset = sf.convert({"x": "keyed"}, "d.sf", append=True, raw={"x": "int64"})
    expected = {n: f"k{n}" if n < 3 else f"a.h5:{n - 3}" if n < 6 else f"b.h5:{n - 6}" for n in range(20)}
    for each in (
        dataset,
        sf.convert("d.sf", "copy.sf"),
        sf.convert(dataset.subset(slice(None, None, -1)), "mixed.sf", shuffle=2),
    ):
        assert len(each) == 20 and dict(zip(each[:]["x"], each.source_of(slice(None)), strict=True)) == expected
    assert shards < set(os.listdir("d.sf"))
    with pytest.raises(ValueError, match='cannot append: field "x" is int64'):
        sf.convert("c.h5", "d.sf", append=True)


def test_shuffle_mixes_once_whatever_the_shard_size(monkeypatch):
    with sf.Writer("small.sf", {"r": sf.Field("int16", (None,))}, shard_size=2000) as writer:
        writer.add_batch(
            {"y": np.arange(3000), "r": [np.full(n % 4, n) for n in range(3000)], "s": list(map(str, range(3000)))}
        )
    compact = sf.convert("small.sf", "compact.sf")
    same(compact[:], sf.Dataset("small.sf")[:])
    assert len(os.listdir("compact.sf")) == 3 < len(os.listdir("small.sf"))
    mixed = sf.convert("small.sf", "mixed.sf", shuffle=5)[:]
    same(mixed, compact[mixed["y"]])
    assert sorted(mixed["y"]) == list(range(3000)) and abs(np.corrcoef(mixed["y"], range(3000))[0, 1]) < 0.1
    monkeypatch.setattr("shardfeed._convert.plan.partition.LARGEST", 3000)
    same(sf.convert("small.sf", "many.sf", shuffle=5, shard_size=999)[:], mixed)
    assert (
        not os.path.exists("many.sf/.mixing") and sf.convert("small.sf", "other.sf", shuffle=6)[0]["y"] != mixed["y"][0]
    )


def test_link(io):
    os.mkdir("job")
    x, z = RNG.random((50, 33, 7), "f4"), RNG.integers(0, 9, (50, 301), "u1")
    hdf5("job/a.h5", {"x": x, "name": np.array([b"n"] * 50)}), np.save("job/z.npy", z)
    done = cli("convert", "a=job/a.h5", "z=job/z.npy", "-o", "job/d.sf", "--link")
    assert "no checksums" in done.stderr and '"a/name" in job/a.h5 cannot be linked' in done.stderr
    shutil.move("job", "moved")
    same(
        joined(loader(sf.Dataset("moved/d.sf"), 7, io=io, with_index=False)),
        {"a/name": np.array(["n"] * 50), "a/x": x, "z": z},
    )
    assert "z.npy" in cli("info", "moved/d.sf").stdout and sf.Dataset("moved/d.sf").stats("z").max == z.max()
    with pytest.raises(ValueError, match="no checksums"):
        loader(sf.Dataset("moved/d.sf"), 7, verify=True)
    os.utime("moved/z.npy", (1, 1))
    with pytest.raises(sf.CorruptError, match=r"z.npy has changed.*--relink"):
        list(loader(sf.Dataset("moved/d.sf"), 7, io=io))
    cli("verify", "moved/d.sf", "--relink")
    same(sf.Dataset("moved/d.sf")[:]["z"], z)
    np.save("moved/z.npy", z + 1)
    assert "not a copy" in cli("verify", "moved/d.sf", "--relink", check=False).stderr
    os.remove("moved/a.h5")
    with pytest.raises(sf.CorruptError, match=r"a.h5 has moved"):
        sf.Dataset("moved/d.sf")[0]


@pytest.mark.parametrize(
    ("options", "why"),
    [({"compression": "lzf"}, "stored with lzf"), ({"dtype": ">f4"}, "big-endian")],
)
def test_why_an_array_cannot_be_linked(options, why):
    with pytest.raises(ValueError, match=f"cannot be linked: it is {why}.* Leave out --link"):
        sf.convert(hdf5("a.h5", {"x": np.ones((3, 4))}, **options), "d.sf", link=True)


def test_free_space_is_checked_first(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(99, 0, 99))
    with pytest.raises(OSError, match=r"needs 800 B, and its disk has 99 B free"):
        sf.convert(hdf5("a.h5", {"x": np.ones(100)}), "d.sf")
    assert not os.path.exists("d.sf")


def test_nothing_but_a_datasets_own_files_is_ever_removed():
    os.mkdir("mine")
    hdf5("mine/a.h5", {"x": np.arange(3)}), records(2)
    with pytest.raises(FileExistsError, match="not a dataset"):
        sf.convert("mine/a.h5", "mine")
    sf.convert("mine/a.h5", "mine", overwrite=True)
    sf.convert("mine/a.h5", "mine", overwrite=True, cast={"x": "int8"})
    for source, output in [
        ("mine/a.h5", "mine/a.h5"),
        ("mine", "mine"),
        ("values", "values"),
        ("values", "values/d.sf"),
    ]:
        with pytest.raises(sf.Error, match="Choose another path"):
            sf.convert(source, output, overwrite=True)
    assert os.path.exists("mine/a.h5") and sf.Dataset("mine")[:]["x"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["convert", "info", "verify", "bench", "show"])
def test_help_has_an_example(name):
    assert re.search(rf"Examples?:\n +shardfeed {name} ", cli(name, "--help").stdout)


def test_show_draws_every_kind_of_field():
    from PIL import Image

    shapes = {"image": (9, 9, 3), "grid": (2, 20, 20), "curves": (150, 6), "label": (), r"$\bad$": (4,)}
    with sf.Writer("d.sf") as writer:
        writer.add_batch(
            {name: RNG.integers(0, 255, (6, *shape), "u1") for name, shape in shapes.items()}
            | {"s": list("abcdef"), "nan": np.full((6, 2), np.nan)}
        )
    cli("show", "d.sf", "-o", "look.png")
    with Image.open("look.png") as picture:
        assert picture.size == (1560, 1710) and len(picture.getcolors(1 << 20)) > 400
