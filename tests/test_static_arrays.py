"""`ds.arrays`: the arrays of a source that are not per sample."""

import json
import os
import pickle
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import scipy.io
import shardfeed as sf
import xarray as xr
from shardfeed._convert.plan import static as planning
from shardfeed._convert.run import static as running
from shardfeed._convert.sources.arrays import static as reading
from shardfeed._native import crc32c
from shardfeed._storage.array_shards import FOOTER, MAGIC
from support import cli, forge, hdf5, path_of, same

pytestmark = pytest.mark.usefixtures("here")
RNG = np.random.default_rng(0)
X = RNG.random((12, 80, 90), "f4")
HEIGHT = RNG.random((80, 90), "f4")
STATIC = {"height": HEIGHT, "lat": np.linspace(-40, 39, 80, dtype="f4"), "g": np.array(9.81)}


def convert(sources, output="d.sf", **options):
    return sf.convert(sources, output, quiet=True, **options)


def grid(name="a.h5", **changes):
    return hdf5(name, {"x": X, "y": np.arange(12)} | STATIC | changes)


def array_shard(dataset):
    return dataset._view.stores[0].arrays.in_shards["height"].path


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Large arrays are compared at another time than small ones."""
    if request.param == "large":
        monkeypatch.setattr(reading, "SUMMED_AT_ONCE", 1000)


@pytest.mark.parametrize("options", [{}, {"stack": {"x": "[tu]"}}, {"fields": ["t"]}, {"shuffle": 1}], ids=str)
@pytest.mark.parametrize("kind", ["nc", "zarr"])
@pytest.mark.filterwarnings("ignore:.*(Zarr|zarr|onsolidated)")
def test_static_fields_of_xarray(kind, options):
    """There are as many latitudes as times, so only the names tell them apart."""
    height = np.where(HEIGHT > 0.1, np.round(HEIGHT * 100) / 2, np.nan)[:12]
    coordinates = {"time": np.arange(12), "lat": np.arange(12, dtype="f4"), "lon": np.arange(90.0)}
    variables = dict.fromkeys("tu", (("time", "lat", "lon"), X[:, :12]))
    variables |= {"height": (("lat", "lon"), height), "land": (("lat", "lon"), (height > 20).astype("i1"))}
    source = xr.Dataset(variables | {"level": 850, "regions": ("region", ["Ålesund", "Bern"])}, coordinates)
    encoding = {"height": {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -1}}
    (source.to_netcdf if kind == "nc" else source.to_zarr)(f"a.{kind}", encoding=encoding)
    expected = {name: source[name].to_numpy() for name in ("land", "lat", "lon", "level", "regions")}
    same(dict(convert(f"a.{kind}", **options).arrays), expected | {"height": height.astype("f8")})


def test_types_and_shapes_stay():
    arrays = {name: np.arange(6).reshape(1, 2, 3).astype(name) for name in ("?", "i1", "u8", "f2", "f8", "c8")}
    odd = {"big": np.arange(3, dtype=">i4"), "fortran": np.asfortranarray(HEIGHT), "words": ["a", "béta"]}
    with h5py.File(hdf5("a.h5", {"x": X, "title": "trial", "raw": np.array([b"\xff"])} | arrays | odd), "a") as file:
        file["mesh/cells"] = np.array([(1, 2.5)], [("id", "u2"), ("area", "f4")])
        file.create_dataset("jagged", (2,), h5py.vlen_dtype("i4"))
    arrays |= {"big": np.arange(3, dtype="i4"), "fortran": HEIGHT, "words": np.array(["a", "béta"])}
    arrays |= {"mesh/cells/id": np.uint16([1]), "mesh/cells/area": np.float32([2.5])}
    same(dict(convert("a.h5").arrays), arrays | {"title": np.array("trial"), "raw": np.array([b"\xff"])})


def test_other_formats():
    import torch
    from safetensors.numpy import save_file

    np.savez_compressed("a.npz", x=X, height=HEIGHT)
    scipy.io.savemat("a.mat", {"x": X, "height": HEIGHT})
    save_file({"x": X, "height": HEIGHT}, "a.safetensors")
    for name in ("a.npz", "a.mat", "a.safetensors"):
        same(dict(convert(name, f"{name}.sf").arrays), {"height": HEIGHT})
    torch.save({"x": torch.tensor(X), "mean": torch.tensor([0.5, 3], dtype=torch.bfloat16)}, "a.pt")
    mean = convert("a.pt").arrays["mean"]
    assert (mean.dtype.name, mean.astype("f4").tolist()) == ("bfloat16", [0.5, 3])


def test_missing_integers_become_nan():
    source = xr.Dataset({"x": (("time", "y", "z"), X), "soil": ("y", np.r_[np.nan, 1:80])})
    source.to_netcdf("a.nc", encoding={"soil": {"dtype": "int8", "_FillValue": -1}})
    same(convert("a.nc").arrays["soil"], np.r_[np.nan, 1:80])


def test_samples_that_were_not_chosen_are_not_kept():
    dataset = convert(grid(), fields=["x"])
    same(dict(dataset.arrays), STATIC)
    assert dataset.metadata["arrays"] == {"y": list(range(12)), "lat": STATIC["lat"].tolist(), "g": 9.81}
    np.savez("m.npz", x_train=X, y_train=np.arange(12), x_test=X[:5], y_test=np.arange(5))
    assert not convert("m.npz", "m.sf", fields=["x_train"]).arrays
    assert not convert("a.h5", "f.sf", per_file=True, fields=["x"]).arrays


def test_arrays_beside_the_groups():
    dataset = convert(hdf5("a.h5", {f"run{n}/u": X[n] for n in range(3)} | STATIC), per_group=True)
    same(dict(dataset.arrays), STATIC)


def test_they_are_read_only_and_read_late():
    dataset = convert(grid())
    before = len(pickle.dumps(dataset))
    with pytest.raises(ValueError, match="read-only"):
        dataset.arrays["height"][0] = 0
    with pytest.raises(TypeError):
        dataset.arrays["new"] = HEIGHT
    with pytest.raises(KeyError, match=r'no array "hight".*"height"'):
        dataset.arrays["hight"]
    assert dataset.arrays.get("x") is None and "height: float32 (80, 90)" in repr(dataset.arrays)
    assert len(pickle.dumps(dataset)) == before and Path("d.sf/manifest.json").stat().st_size < HEIGHT.nbytes / 4
    same(dict(pickle.loads(pickle.dumps(dataset)).arrays), STATIC)
    array_shard(dataset).unlink()
    opened = pickle.loads(pickle.dumps(sf.Dataset("d.sf")))
    assert opened.metadata and len(opened[:]["x"]) == 12
    with pytest.raises(sf.CorruptError, match="missing"):
        opened.arrays["height"]


def test_a_subclass_may_have_arrays_of_its_own():
    class Mine(sf.Dataset):
        def __init__(self, path):
            super().__init__(path)
            self.arrays = [1]

    assert Mine(path_of(convert(grid()))).__getstate__()["arrays"] == [1]


def test_views_joins_and_copies(capsys):
    first, second = convert(grid()), convert(grid("b.h5", g=1.62, lat=STATIC["lat"].astype("f8"), new=[1]), "b.sf")
    view = first.select("x").subset([3, 4]).sequences({"x": [0, 1]}).windows({"x": (3, 3)})
    same(dict(view.arrays), STATIC)
    same(dict(convert(first.subset([5, 1]), "view.sf").arrays), STATIC)
    same(dict(convert("d.sf", "copy.sf", fields=["y"], shuffle=0).arrays), STATIC)
    joined = convert({"a": "a.h5", "b": second}, "join.sf")
    assert set(joined.arrays) == {f"{side}/{name}" for side in "ab" for name in STATIC} | {"b/new"}
    assert (joined.arrays["a/g"], joined.arrays["b/g"]) == (9.81, 1.62)
    assert not capsys.readouterr().err

    both = sf.concat([first, second])
    same(dict(both.arrays), {name: STATIC[name] for name in ("height", "lat")})
    with pytest.raises(KeyError, match="do not all have the same"):
        both.arrays["g"]
    assert set(convert(both, "both.sf").arrays) == {"height", "lat"}
    assert 'warning: left out the arrays "g", "new"' in capsys.readouterr().err


def test_a_copy_is_not_up_to_date_once_only_an_array_has_changed():
    convert(convert(grid()), "copy.sf")
    changed = convert(grid(height=HEIGHT + 1), overwrite=True)
    same(convert(changed, "copy.sf", overwrite=True).arrays["height"], HEIGHT + 1)


@pytest.mark.parametrize("other", [np.where(HEIGHT[40, 40] == HEIGHT, 0, HEIGHT), HEIGHT[:70]], ids=["value", "shape"])
@pytest.mark.parametrize("append", [False, True])
def test_files_that_disagree_get_a_warning(capsys, size, other, append):
    files = [grid("0.h5"), grid("1.h5", height=HEIGHT.astype("f8")), grid("2.h5", height=other), grid("3.h5")]
    if append:
        convert(files[0])
    dataset = convert(files[append:], append=append)
    [warning] = capsys.readouterr().err.splitlines()
    assert warning.startswith('warning: 2.h5 has another array "height" than') and len(dataset) == 48
    same(dict(dataset.arrays), STATIC)


def test_appends_keep_them_and_may_add_more(capsys, size):
    opened = convert(grid(), link=True)
    convert(grid("b.h5"), append=True, link=True)
    assert len(list(Path("d.sf").glob("*.shard"))) == 1
    convert(grid("c.h5", depth=[1, 2]), append=True)
    with sf.Writer("d.sf", append=True) as writer:
        writer.add({"x": X[0], "y": 0})
    os.utime("a.h5", (0, 0))
    cli("verify", "d.sf", "--relink")
    same(dict(opened.arrays), STATIC)
    same(dict(sf.Dataset("d.sf").arrays), STATIC | {"depth": np.array([1, 2])})
    [warning] = capsys.readouterr().err.splitlines()
    assert '"depth" in ds.arrays will be new' in warning

    shard = array_shard(opened)
    assert not convert(hdf5("e.h5", {"x": X}), overwrite=True).arrays and not shard.exists()


def test_many_files_are_not_held_in_memory_and_not_all_read(capsys, monkeypatch):
    mesh = np.arange(250_000.0)
    for number in range(40):
        hdf5(f"{number}.h5", {"x": X[:2, 0], "mesh": mesh + (number == 39)})
    convert("0.h5", "first.sf", fields=["x"])
    monkeypatch.setattr(running, "LEAST_BUDGET", 10 * mesh.nbytes)
    tracemalloc.start()
    dataset = convert("*.h5", fields=["x"], workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * mesh.nbytes
    same(dataset.arrays["mesh"], mesh)
    warnings = capsys.readouterr().err
    assert "only 10 of the 39 other files" in warnings and '39.h5 has another array "mesh"' in warnings


def test_workers_compare_them(capsys, size):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        same(dict(convert([grid(), grid("b.h5", height=-HEIGHT)], executor=pool).arrays), STATIC)
    assert 'b.h5 has another array "height"' in capsys.readouterr().err


def test_what_is_too_large_is_left_out_unread(capsys, monkeypatch):
    with h5py.File(grid(), "a") as file:
        file.create_dataset("mesh", (1 << 20, 1 << 20), "f4", chunks=True)
    monkeypatch.setattr(planning, "MOST_BYTES", 1000)
    assert set(sf.convert("a.h5", "d.sf", fields=["x"]).arrays) == {"lat", "g"}
    plan = capsys.readouterr().err
    assert 'left out "mesh": it is not per sample and takes 4.4 TB' in plan and 'left out "height"' in plan


def test_an_array_that_cannot_be_read_does_not_stop_the_samples(capsys, size):
    with h5py.File(hdf5("a.h5", {"x": X, "height": HEIGHT, "lat": STATIC["lat"]}, compression="gzip")) as file:
        offset = file["height"].id.get_chunk_info(0).byte_offset
    with open("a.h5", "r+b") as file:
        file.seek(offset), file.write(bytes(50))
    dataset = convert("a.h5")
    assert list(dataset.arrays) == ["lat"] and len(dataset) == 12
    assert 'warning: left out "height": cannot read a.h5' in capsys.readouterr().err
    convert([hdf5("b.h5", {"x": X, "height": HEIGHT}), "a.h5"], "b.sf")
    assert '"height" could not be compared' in capsys.readouterr().err


def test_the_plan_and_info_list_them():
    assert 'kept "height" whole in ds.arrays, as float32 (80, 90)' in cli("info", grid()).stdout
    convert("a.h5")
    assert "height  float32 (80, 90)  28.8 kB" in cli("info", "d.sf").stdout
    entry = next(a for a in json.loads(cli("info", "d.sf", "--json").stdout)["arrays"] if a["name"] == "height")
    same(np.memmap(f"d.sf/{entry['file']}", entry["dtype"], "r", entry["offset"], tuple(entry["shape"]))[:], HEIGHT)


@pytest.mark.parametrize("place", [1000, -60, -38, -30])
def test_damage_is_found(capsys, place):
    shard = array_shard(convert(grid()))
    data = bytearray(shard.read_bytes())
    data[place] ^= 1
    shard.write_bytes(data)
    with pytest.raises(sf.CorruptError, match="fails its checksum"):
        sf.Dataset("d.sf").arrays["height"]
    done = cli("verify", "d.sf", check=False)
    assert done.returncode and "arrays that are not per sample" in done.stdout
    assert "height" not in convert(sf.Dataset("d.sf"), "rescued.sf").arrays
    assert "fails its checksum" in capsys.readouterr().err


@pytest.mark.parametrize(
    "change",
    [{"dtype": "object"}, {"shape": [2**40]}, {"offset": -8}, {"offset": 2**70}, {"name": 1}, {"dtype": "str"}],
    ids=str,
)
def test_a_forged_list_of_arrays_is_refused(change):
    shard = array_shard(convert(hdf5("a.h5", {"x": X, "height": HEIGHT.astype("f8")}, compression=None), fields=["x"]))
    data = shard.read_bytes()
    length, _, _ = FOOTER.unpack(data[-40:-24])
    text = json.dumps([json.loads(data[-40 - length : -40])[0] | change]).encode()
    forged = data[: -40 - length] + text + FOOTER.pack(len(text), crc32c(text), MAGIC) + data[-24:]
    shard.write_bytes(forged)

    def resize(index):
        at = index.index(bytes.fromhex(shard.stem))
        index[at - 8 : at] = len(forged).to_bytes(8, "little")

    forge(Path("d.sf"), change_index=resize)
    with pytest.raises(sf.CorruptError, match="impossible"):
        dict(sf.Dataset("d.sf").arrays)


def test_an_interrupted_conversion_resumes_and_a_finished_one_is_left_alone(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shardfeed._storage.transaction.Transaction.commit", mock.Mock(side_effect=KeyboardInterrupt))
        convert(grid())
    before = set(Path("d.sf").glob("*.shard"))
    same(dict(convert("a.h5").arrays), STATIC)
    after = set(Path("d.sf").glob("*.shard"))
    assert len(before) == len(after) == 2 and len(before & after) == 1
    convert("a.h5")
    assert set(Path("d.sf").glob("*.shard")) == after


def test_an_earlier_release_gives_its_small_arrays(capsys):
    """The code before `ds.arrays` converted this from an .npz file, with these arrays beside `x`."""
    shutil.copytree(Path(__file__).parent / "golden/small_arrays.sf", "d.sf")
    small = {"lat": np.array([0.1, np.nan, np.inf], "f4"), "levels": np.uint16([[500, 850]]), "g": np.array(9.81)}
    small |= {"names": np.array(["nan", "sea"]), "land": np.array([True, False]), "id": np.array(2**64 - 1, "u8")}
    expected = small | {"lat": small["lat"].astype("f8"), "levels": small["levels"].astype("i8")}
    same(dict(sf.Dataset("d.sf").arrays), expected)
    same(dict(convert("d.sf", "copy.sf").arrays), expected)
    np.savez("b.npz", x=np.zeros((20, 4), "u1"), **small | {"g": 1.62, "new": np.int8([1])})
    same(dict(convert("b.npz", append=True).arrays), expected | {"new": np.int8([1])})
    _, warning = capsys.readouterr().err.splitlines()
    assert 'b.npz has another array "g"' in warning


def test_a_users_own_metadata_is_no_array(make):
    assert not make({"x": X}, metadata={"arrays": {"a": [1]}}).arrays
