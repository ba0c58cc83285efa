"""`info` suggests a command that works and is what the user meant, and a flag that has no effect says so."""

import json
import os
import shlex

import h5py
import numpy as np
import pyarrow as pa
import pytest
import scipy.io
import shardfeed as sf
import xarray as xr
from click.testing import CliRunner
from shardfeed._cli import cli
from shardfeed._convert.run import trial
from sources import PICTURE, RNG, X, Y, convert, encoded, palette, parquet, saved, tar, write
from support import database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def run(*words):
    return CliRunner().invoke(cli, words, catch_exceptions=False)


def follow(*words):
    """The dataset that the suggested command makes."""
    _, *command = shlex.split(run("info", *words).stdout.splitlines()[-1])
    assert run(*command).exit_code == 0
    return sf.Dataset(command[-1])


def test_one_split_of_a_file():
    for name in ("a.npz", "b.npz"):
        np.savez(name, x_test=X[:3], y_test=Y[:3], x_train=X, y_train=Y)
    same(follow("a.npz")[:], {"x_train": X, "y_train": Y})
    assert len(follow("*.npz")) == 24


def test_one_split_of_a_folder():
    for split, values in [("test", Y[:2]), ("train", Y)]:
        for shard in range(2):
            parquet(f"hub/{split}-0000{shard}-of-00002.parquet", {"y": values})
        write({f"photos/{split}/{name}/0.png": encoded(PICTURE) for name in ("cat", "dog")})
    same(follow("hub")[:], {"y": np.tile(Y, 2)})
    assert follow("photos").source_of(1) == "photos/train/dog/0.png"


def test_samples_on_the_last_axis():
    scipy.io.savemat("a.mat", {"X": X.T, "y": Y[:, None]})
    same(follow("a.mat")[:], {"X": X.transpose(0, 2, 1), "y": Y[:, None]})
    same(follow(hdf5("b.h5", {"images": X.T, "labels": Y}))[:], {"images": X.transpose(0, 2, 1), "labels": Y})
    same(follow(hdf5("c.h5", {"spectra": X[:, 0], "wavelength": np.arange(4.0)}))[:], {"spectra": X[:, 0]})


@pytest.mark.parametrize("lengths", [(3, 4, 5), (4, 4, 4), (90, 2, 2)])
@pytest.mark.parametrize("parent", ["", "data/"])
def test_episodes_beside_other_groups(parent, lengths):
    with h5py.File("a.h5", "w") as file:
        for number, length in enumerate(lengths):
            file[f"{parent}demo_{number}/actions"] = np.full((length, 7), number)
            file[f"{parent}demo_{number}/obs/pose"] = np.ones((length, 2))
        file["mask/train"] = [b"demo_0"]
    found = [sample["actions"].tolist() for sample in follow("a.h5")]
    assert found == [[[number] * 7] * length for number, length in enumerate(lengths)]


def test_numbered_cameras_are_fields():
    same(follow(hdf5("a.h5", {"cam0/v": X, "cam1/v": X, "y": Y}))[:], {"cam0/v": X, "cam1/v": X, "y": Y})


def test_encoded_images_are_decoded():
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"bytes": encoded(PICTURE[:height]), "path": None} for height in (2, 6)], kind)
    same(follow(parquet("a.parquet", {"image": images, "label": [0, 1]}))[1]["image/bytes"], PICTURE)


def test_masks_keep_their_indices():
    indices = PICTURE[..., 0] % 3
    for number, height in enumerate((6, 4)):
        files = {
            "images": encoded(PICTURE[:height]),
            "coloured": encoded(palette(indices[:height])),
            "grey": encoded(indices[:height]),
        }
        write({f"{folder}/{number}.png": data for folder, data in files.items()})
    same(follow("x=images", "y=coloured")[1], {"x": PICTURE[:4], "y": indices[:4]})
    same(follow("x=images", "mask=grey")[0]["mask"], indices)
    same(follow(tar("a.tar", {"0.png": files["images"], "0.b.png": files["coloured"]}))[0]["b.png"], indices[:4])
    assert follow("coloured")[0]["image"].shape == (6, 8, 3)


def test_faults_that_only_reading_shows():
    parquet("a", {"n": [*range(5000), None], "v": [[1.5]] * 5000 + [None]}, write_statistics=False)
    same(follow("a")[-1], {"n": np.float64("nan"), "v": np.zeros(0)})
    database("d", {f"{n:04}": saved(np.zeros(2 + (n == 501), "f8" if n == 333 else "f4")) for n in range(1000)})
    np.save("y.npy", np.arange(1000))
    assert follow("x=d", "y=y.npy").fields["x"] == sf.Field("float64", (None,))
    write({"photos/0.jpg": (data := encoded(PICTURE, "JPEG")), "photos/1.jpg": data[:-30]})
    assert follow("photos").metadata["skipped"]["count"] == 1


def test_flags_are_kept_and_the_output_is_free():
    hdf5("my data.h5", {"x": X, "y": Y})
    sf.convert(hdf5("other.h5", {"z": Y}), "my data.sf")
    same(follow("my data.h5", "--field", "n=y", "--cast=n=int8")[:], {"n": Y.astype("i1")})


def test_info_trusts_no_pickle():
    np.save("a.npy", np.array([os.getcwd, 1], object))
    with pytest.raises(sf.Error, match="--allow-pickle"):
        run("info", "a.npy")


@pytest.mark.parametrize("kind", ["lmdb", "parquet", "images"])
def test_the_size_of_ragged_data(kind, monkeypatch):
    monkeypatch.setattr(trial, "SMALLEST", 50_000), monkeypatch.setattr(trial, "READ_BYTES", 0)
    sizes = np.sort(RNG.lognormal(7, 1.2, 2000).astype(int) + 1)
    if kind == "lmdb":
        database(kind, {f"{n:04}": b"\xfe" * size for n, size in enumerate(sizes)})
    elif kind == "parquet":
        parquet(kind, {"text": ["a" * size for size in sizes]}, row_group_size=100)
    else:
        write({f"images/{n}.png": encoded(RNG.integers(0, 256, (size, 9), "u1")) for n, size in enumerate(sizes[::20])})
    about = json.loads(run("info", kind, "--json").stdout)
    stored = sum(file.size for file in follow(kind)._view.stores[0].native.files())
    assert about["bytes"] == pytest.approx(stored, rel=0.2)


def test_class_names_are_shown():
    write({f"train/{name}/0.png": encoded(PICTURE) for name in ("cat", "dog")})
    assert '2 classes: "cat", "dog"' in run("info", "train").stdout


@pytest.mark.parametrize(
    ("source", "options", "flag"),
    [
        ("a.h5", {"resize": (2, 2)}, "--resize"),
        ("a.h5", {"mask": ["y"]}, "--mask"),
        ("a.h5", {"mask": ["x"]}, None),
        ("a.h5", {"max_side": 9}, "--max-side"),
        ("photos", {"mask": ["image"], "quality": 80}, "--quality"),
        ("a.h5", {"raw": {"x": "uint8"}}, "--raw"),
        ("a.h5", {"allow_pickle": True}, "--allow-pickle"),
        ("a.h5", {"classes_from": "photos.sf"}, "--classes-from"),
        ("a.h5", {"fields": ["y"], "sample_axis": 1}, "--sample-axis"),
        ("a.h5", {"link": True, "skip_bad": True}, "--skip-bad"),
        ("photos", {"per_file": True}, "--per-file"),
        ("photos", {"mask": ["image"], "resize": (2, 2)}, None),
        ("photos", {"classes_from": "photos.sf", "skip_bad": True}, None),
        ("d", {"raw": {"v": "uint8"}}, None),
        ("a.h5", {"per_file": True}, None),
    ],
)
def test_a_flag_without_effect_says_so(source, options, flag, capsys):
    hdf5("a.h5", {"x": X, "y": Y}), write({"photos/cat/0.png": encoded(PICTURE)}), database("d", {"0": b"\1"})
    sf.convert("photos", "photos.sf", quiet=True)
    convert(source, quiet=True, **options)
    said = capsys.readouterr().err
    assert f"{flag} has no effect" in said if flag else not said
    assert "--per-file has no effect" in run("info", "photos.sf", "--per-file").stderr


@pytest.mark.parametrize(
    "options",
    [
        {"fields": 3},
        {"fields": {"x": 1}},
        {"ragged": [None]},
        {"mask": 0},
        {"stack": {"x": 1}},
        {"raw": {"x": ()}},
        {"cast": "x"},
        {"classes_from": 3},
    ],
    ids=str,
)
def test_wrong_arguments_are_named(options):
    with pytest.raises(sf.Error):
        convert(hdf5("a.h5", {"x": X}), **options)


def test_a_folder_of_images_beside_one_of_masks():
    for number in range(2):
        write({f"d/photos/{number}.png": encoded(PICTURE), f"d/masks/{number}.png": encoded(PICTURE[..., number])})
    same(follow("d")[1], {"image": PICTURE, "mask": PICTURE[..., 1]})


def test_a_grid_with_time_last():
    xr.Dataset({"t": (("lat", "lon", "time"), X)}).to_netcdf("a.nc")
    same(follow("a.nc")[:], {"t": np.moveaxis(X, 2, 0)})
