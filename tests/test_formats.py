"""What holds across formats: how sources are recognised, ordered, joined and refused."""

import json
import os
from pathlib import Path

import h5py
import lmdb
import netCDF4
import numpy as np
import pytest
import scipy.io
import shardfeed as sf
from PIL import Image
from sources import PICTURE, X, Y, convert, encoded, saved, tar, write
from support import cli, database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def test_formats_are_told_by_content():
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["x"] = X
    scipy.io.savemat("b.H5", {"x": X}, appendmat=False)
    np.savez(Path("c").open("wb"), x=X)  # noqa: SIM115
    database("d", {str(n): each.tobytes() for n, each in enumerate(X)}, subdir=False)
    for name in ("a.mat", "b.H5", "c"):
        same(convert(name)[:], {"x": X})
    same(convert("d", raw={"x": ("float32", (3, 4))})[:], {"x": X})


def test_natural_order_of_keys_and_groups():
    same(convert(database("d", {str(n): np.int64(n).tobytes() for n in Y}), raw={"y": "int64"})[:], {"y": Y})
    grouped = convert(hdf5("a.h5", {f"data{n}/x": X[n] for n in Y}), per_group=True)
    same(grouped[:], {"x": X})
    assert grouped.source_of(10) == "a.h5:data10"
    same(convert(hdf5("b.h5", {f"all/item{n}": X[n] for n in Y}), per_group=True)[:], {"data": X})
    keys = {n.to_bytes(4, "big"): np.int64(n).tobytes() for n in range(300)}
    same(convert(database("binary", keys), raw={"y": "int64"})[:], {"y": np.arange(300)})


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
    np.save("time-1.npy", np.array(["2020"], "M8[ms]")), np.save("time-2.npy", np.array([2020], "m8[ms]"))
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
