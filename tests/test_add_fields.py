"""`sf.add_fields`. tests/test_crashes.py kills it."""

import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shardfeed as sf
import xarray as xr
from PIL import Image
from support import ROOT, cli, hdf5, joined, loader, python, same

pytestmark = pytest.mark.usefixtures("here")

N = np.arange(100)


def numbers(**options):
    hdf5("a.h5", {"id": N, "x": np.ones((100, 50), "f4"), "scale": np.arange(3.0)})
    return sf.convert("a.h5", "d.sf", shard_size=4000, quiet=True, **options)


def shards():
    return {path.name: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path("d.sf").glob("*.shard")}


def test_only_the_new_bytes_are_written():
    old, before = numbers(), shards()
    new = {"e": np.outer(N, [1, 2]), "name": [f"n{n}" for n in N], "ids": [np.arange(n % 3) for n in N]}
    dataset = sf.add_fields("d.sf", new)
    assert before.items() < shards().items() and len(shards()) == len(before) + 1
    same(dataset.select("id", "x")[:], old[:])
    same(dataset.select("e", "name")[:], {"e": new["e"], "name": new["name"]})
    assert dataset.lengths("ids").tolist() == (N % 3).tolist() and dataset.stats("e").max == 198
    assert dataset.source_of(7) == "a.h5:7" and dataset.metadata == old.metadata and len(dataset.arrays["scale"]) == 3
    cli("verify", "d.sf")
    with sf.Writer("d.sf", append=True) as writer:
        writer.add(dataset[5])
    assert sf.Dataset("d.sf")[100]["name"] == "n5"


def test_open_datasets_pickles_and_states_go_on():
    old = numbers(shuffle=1)
    expected = joined(loader(old, 8, shuffle=True))
    running = loader(old, 8, shuffle=True)
    batches = iter(running)
    first = [next(batches) for _ in range(3)]
    state, pickled = running.state_dict(), pickle.dumps(old)
    dataset = sf.add_fields("d.sf", {"twice": old[:]["id"] * 2})
    assert list(old.fields) == list(pickle.loads(pickled).fields) == ["id", "x"]
    same(joined([*first, *batches]), expected)
    for again in (dataset.select("id", "x"), pickle.loads(pickled), pickle.loads(pickle.dumps(old))):
        resumed = loader(again, 8, shuffle=True)
        resumed.load_state_dict(state)
        same(joined([*first, *resumed]), expected)
    same(dataset[:]["twice"], 2 * old[:]["id"])


@pytest.mark.parametrize("golden", ["types.sf", "images.sf", "arrays.sf", "small_arrays.sf"])
def test_datasets_of_every_release_take_fields(golden):
    old = sf.Dataset(shutil.copytree(ROOT / "tests/golden" / golden, "d.sf"))
    dataset = sf.add_fields("d.sf", {"kind": ["a"] * len(old)}, categorical=["kind"])
    same(dataset.select(*old.fields)[:], old[:])
    assert dataset.metadata["classes_by_field"]["kind"] == ["a"] and list(dataset.arrays) == list(old.arrays)
    assert old.metadata.items() <= dataset.metadata.items()


def test_a_script_may_run_again_and_on_every_rank():
    numbers()
    code = """
        import numpy as np, shardfeed as sf
        sf.convert("a.h5", "d.sf")
        assert sf.add_fields("d.sf", {"e": np.arange(100)})[9]["e"] == 9
    """
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(python, [code] * 4))
    assert len(json.loads(Path("d.sf/manifest.json").read_text())["history"]) == 2
    for n in range(40):  # so that the history is folded
        sf.add_fields("d.sf", {f"f{n}": N})
    assert len(sf.add_fields("d.sf", {"f3": N}).fields) == 43


@pytest.mark.parametrize(
    ("sources", "flags", "message"),
    [
        ({"e": N[:99]}, {}, r'"e" in arrays has 99 samples, but d.sf has 100. Give one for each'),
        ({"x": N}, {}, 'already has "x", and a field is never replaced'),
        ({"e": N * 3}, {"cast": {"e": "uint8"}}, '"e" holds 258'),
        ({"t": pd.DataFrame({"id": N[::-1], "y": N})}, {}, "but in another order.* Pass --on id"),
        (pd.DataFrame({"id": N[1:], "y": N[1:]}), {"on": "id"}, r'sample 0 of d.sf \("0"\) has no partner'),
        (pd.DataFrame({"id": N // 2, "y": N}), {"on": "id"}, 'DataFrame:0 and DataFrame:1 both have the "id" "0"'),
        (pd.DataFrame({"key": N, "y": N}), {"on": "key"}, 'has no field "key"'),
        ({"e": N}, {"shuffle": 1}, "has no shuffle="),
        ({"_index": N}, {}, "the library's own"),
    ],
)
def test_a_refusal_leaves_the_dataset_untouched(sources, flags, message):
    numbers()
    before = sorted(os.listdir("d.sf"))
    with pytest.raises(sf.Error, match=message):
        sf.add_fields("d.sf", sources, **flags)
    assert sorted(os.listdir("d.sf")) == before
    with pytest.raises(FileNotFoundError):
        sf.add_fields("absent.sf", {"e": N})
    assert not os.path.exists("absent.sf")


def test_tables_are_paired_by_an_id_and_files_are_linked(capsys):
    old = numbers(shuffle=2)
    pd.DataFrame({"id": np.arange(101), "city": np.arange(101) % 3 + 5}).to_csv("t.csv", index=False)
    dataset = sf.add_fields("d.sf", "t.csv", on="id", categorical=["city"], quiet=True)
    assert "t.csv, row 101 has no partner in d.sf. Such rows are left out" in capsys.readouterr().err
    same(dataset[:]["city"], old[:]["id"] % 3)
    assert dataset.metadata["classes"] == ["5", "6", "7"] and list(dataset.fields) == ["id", "x", "city"]
    np.save("e.npy", old[:]["id"] + 0.5)
    before = shards()
    same(sf.add_fields("d.sf", {"e": "e.npy"}, link=True, quiet=True)[:]["e"], old[:]["id"] + 0.5)
    assert shards() == before and "was shuffled when it was converted" in capsys.readouterr().err


def test_files_are_paired_with_those_that_the_samples_came_from():
    names = [f"{'ab'[n % 2]}/{n // 2}" for n in range(12)]
    for n, name in enumerate(names):
        for folder in ("photos", "masks", "features"):
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        (
            Image.new("RGB", (2, 2), (n, n, n)).save(f"photos/{name}.png"),
            Image.new("L", (2, 2), n).save(f"masks/{name}.png"),
        )
    sf.convert("photos", "d.sf", shuffle=3)
    pd.DataFrame({"file": [f"{name}.png" for name in names], "n": range(12)}).to_csv("t.csv", index=False)
    with pytest.raises(sf.Error, match=r"but in another order.* Pass --on file"):
        sf.add_fields("d.sf", "t.csv")
    sf.add_fields("d.sf", "t.csv", on="file")
    for n, name in enumerate(names):
        np.save(f"features/{name}.npy", np.full(2, n))
    sf.add_fields("d.sf", {"feature": "features"}, per_file=True)
    dataset = sf.add_fields("d.sf", {"mask": "masks"}, mask=["mask"])
    found = dataset[:]
    shades = found["image"][:, 0, 0, 0].tolist()
    assert (
        shades
        == found["n"].tolist()
        == found["mask"][:, 0, 0].tolist()
        == found["feature"][:, 0].tolist()
        != list(range(12))
    )
    assert dataset.metadata["masks"] == ["mask"] and dataset.metadata["classes"] == ["a", "b"]
    os.remove("masks/a/0.png")
    with pytest.raises(sf.Error, match=r'\("photos/a/0.png"\) has no partner in masks'):
        sf.add_fields("d.sf", {"other": "masks"})


def test_ids_may_repeat_be_classes_or_have_zeros():
    for users, flags, ids in [
        ([2, 3, 2], {}, "3 2 1"),
        ([2, 3, 2], {"categorical": ["user"]}, "3 2 1"),
        (["b", "2.50", "b"], {"categorical": ["user"]}, "2.50 b 2.5"),
        (["02", "03", "02"], {}, "03 02 3"),
        ([2, 3, 2], {}, "003 002 001"),
    ]:
        sf.convert(pd.DataFrame({"user": users}), "d.sf", overwrite=True, **flags)
        Path("t.csv").write_text("user,age\n" + "".join(map("{},{}\n".format, ids.split(), (30, 20, 10))))
        assert sf.add_fields("d.sf", "t.csv", on="user")[:]["age"].tolist() == [20, 30, 20]
    ages = pd.Series([30, 20], pd.Index([3, 2], name="user"), name="years")
    assert sf.add_fields("d.sf", ages, on="user")[:]["years"].tolist() == [20, 30, 20]
    with pytest.warns(UserWarning, match='"p" is paired by position'):
        sf.add_fields("d.sf", {"p": pd.Series([1, 2, 3], [2, 1, 0])})


def test_times_are_compared_as_instants(capsys):
    def hours(name, first, count=8):
        times = pd.date_range("2020-01-01", periods=count, freq="h") + pd.Timedelta(hours=first)
        xr.Dataset({name: ("time", times.hour.values)}, {"time": times}).to_netcdf(f"{name}.nc")
        return pd.DataFrame({"time": times, name: times.hour})

    hours("a", 3), hours("b", 3), hours("c", 0, 20), hours("d", 0), hours("e", 0, 20).to_csv("e.csv", index=False)
    sf.convert("a.nc", "d.sf")
    for source, flags in [
        ("b.nc", {}),
        ("c.nc", {"on": "time"}),
        ("e.csv", {"on": "time"}),
        (hours("f", 1, 12), {"on": "time"}),
    ]:
        dataset = sf.add_fields("d.sf", source, **flags)
    assert {name: values.tolist() for name, values in dataset[:].items() if name != "time"} == {
        name: list(range(3, 11)) for name in "abcef"
    }
    for flags in ({}, {"fields": ["d"]}):
        with pytest.raises(sf.Error, match=r'their "time" differs\. Pass --on time'):
            sf.add_fields("d.sf", "d.nc", **flags)


def test_a_grid_that_is_upside_down_gets_a_warning(capsys):
    for name, lat in [("t", [10.0, 0]), ("u", [0.0, 10])]:
        xr.Dataset({name: (("step", "lat"), np.ones((3, 2)))}, {"lat": lat}).to_netcdf(f"{name}.nc")
    sf.convert({"t": "t.nc", "u": "u.nc"}, "both.sf"), sf.convert("t.nc", "d.sf"), sf.add_fields("d.sf", "u.nc")
    assert capsys.readouterr().err.count('warning: "lat" is descending in "t", but ascending in "u"') == 2
