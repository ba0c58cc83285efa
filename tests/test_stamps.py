"""Sources that keep their data in other files: a change there is seen, and what is missing there is an error."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardfeed as sf
import zarr
from h5py import h5d, h5p, h5s, h5t
from shardfeed._convert.sources.arrays import hdf5_links
from support import hdf5


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)


def convert(source="in/top.h5", output="d", **options):
    return sf.convert(source, output, quiet=True, **options)[:]["x"].tolist()


def shards():
    return set(Path("d").glob("*.shard"))


def virtual(path, source, name="x", mode="w"):
    layout = h5py.VirtualLayout((4,), "i8")
    layout[:] = h5py.VirtualSource(source, name, (4,))[:4]
    with h5py.File(path, mode) as file:
        file.create_virtual_dataset("x", layout)


def link(path, target, name="x", key="x"):
    with h5py.File(path, "w") as file:
        file[key] = h5py.ExternalLink(target, name)


def raw(path, target):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (4,), "i8", external=[(target, 0, 32)])


def numbered(path, source, name="x"):
    """A block of four values from each source that the patterns name."""
    space, properties = h5s.create_simple((0,), (h5s.UNLIMITED,)), h5p.create(h5p.DATASET_CREATE)
    space.select_hyperslab((0,), (h5s.UNLIMITED,), (4,), (4,))
    properties.set_virtual(space, source.encode(), name.encode(), h5s.create_simple((4,)))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", h5t.NATIVE_INT64, space, dcpl=properties)


def fill(value):
    """Writes the files at the far end of every layout."""
    hdf5("in/sub/end0.h5", {"x": np.full(4, value)})
    np.full(4, value).tofile("in/sub/end.bin")
    for name in ("in/sub/end0.h5", "in/sub/end.bin"):
        os.utime(name, (value, value))


def through_a_linked_group():
    link("in/top.h5", "sub/end0.h5", "/", "group")
    virtual("in/top.h5", ".", "group/x", "a")


LAYOUTS = {
    "virtual": lambda: virtual("in/top.h5", "sub/end0.h5"),
    "absolute": lambda: virtual("in/top.h5", os.path.abspath("in/sub/end0.h5")),
    "moved with its source": lambda: (virtual("in/sub/mid.h5", "/gone/end0.h5"), link("in/top.h5", "sub/mid.h5")),
    "numbered": lambda: numbered("in/top.h5", "sub/end%b.h5"),
    "link": lambda: link("in/top.h5", "sub/end0.h5"),
    "raw": lambda: raw("in/top.h5", "in/sub/end.bin"),
    "virtual twice": lambda: (virtual("in/sub/mid.h5", "end0.h5"), virtual("in/top.h5", "sub/mid.h5")),
    "virtual of a link": lambda: (link("in/sub/mid.h5", "end0.h5"), virtual("in/top.h5", "sub/mid.h5")),
    "virtual of raw": lambda: (raw("in/sub/mid.h5", "in/sub/end.bin"), virtual("in/top.h5", "sub/mid.h5")),
    "virtual of this file": through_a_linked_group,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_change_at_the_far_end_is_seen(layout, monkeypatch):
    fill(1)
    layout()
    assert convert(fields=["x"]) == [1] * 4
    before = shards()
    with monkeypatch.context() as patch:
        patch.delattr(hdf5_links, "referred_files")  # a repeated conversion opens no source
        assert convert(fields=["x"], overwrite=True) == [1] * 4 and shards() == before
    fill(2)
    with pytest.raises(FileExistsError, match=r"take their values from.*sub/end"):
        convert(fields=["x"])
    assert convert(fields=["x"], overwrite=True) == [2] * 4


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_missing_file_at_the_far_end_is_an_error(layout):
    fill(1)
    layout()
    for name in ("in/sub/end0.h5", "in/sub/end.bin"):
        os.remove(name)
    with pytest.raises(sf.Error, match=r"missing|broken link"):
        convert(fields=["x"])


def test_files_without_references_are_not_opened_again_even_after_many_appends(monkeypatch):
    for number in range(40):
        convert(hdf5(f"in/{number}.h5", {"x": [number]}), append=True)
    monkeypatch.delattr(hdf5_links, "referred_files")
    for number in (0, 3, 39):
        assert convert(f"in/{number}.h5", append=True) == list(range(40))


def test_an_append_of_a_virtual_dataset_is_known_after_many_others():
    fill(1)
    LAYOUTS["virtual"]()
    convert(hdf5("first.h5", {"x": [0]}))
    convert(append=True)
    for _ in range(40):
        with sf.Writer("d", append=True) as writer:
            writer.add({"x": 0})
    assert sum(convert(append=True)) == 4
    fill(2)
    with pytest.warns(UserWarning, match="already"):
        assert sum(convert(append=True)) == 12


def test_sources_and_dataset_can_be_moved_and_the_far_files_deleted():
    fill(1)
    LAYOUTS["virtual"]()
    convert()
    before = shards()
    os.rename("in", "moved")
    assert convert("moved/top.h5", overwrite=True) == [1] * 4 and shards() == before
    shutil.rmtree("moved/sub")
    with pytest.warns(UserWarning, match="are gone"):
        assert convert("moved/top.h5") == [1] * 4
    with pytest.raises(sf.Error, match="missing"):
        convert("moved/top.h5", overwrite=True)


def test_numbered_sources_that_grow_or_have_a_gap():
    fill(1)
    LAYOUTS["numbered"]()
    convert()
    hdf5("in/sub/end1.h5", {"x": np.full(4, 2)})
    assert convert(overwrite=True) == [1] * 4 + [2] * 4
    hdf5("in/sub/end3.h5", {"x": np.full(4, 4)})
    with pytest.raises(sf.Error, match=r"end2\.h5, which is missing"):
        convert(output="e")


def test_numbered_datasets_with_a_gap():
    hdf5("in/all.h5", {"x0": np.full(4, 1), "x2": np.full(4, 3)})
    numbered("in/top.h5", "all.h5", "x%b")
    with pytest.raises(sf.Error, match=r'"x1" in \S*all\.h5, which is missing'):
        convert()


@pytest.mark.parametrize(
    ("source", "arrays", "message"),
    [
        ("end.h5", {"other": np.ones(4)}, r'"y" in \S*end\.h5, which is missing'),
        ("end.h5", {"y/inner": np.ones(4)}, "which is missing"),
        ("end.h5", {"y": np.ones(3)}, r"has the shape \(3,\)"),
        (".", {}, r'"y" in \S*top\.h5, which is missing'),
    ],
)
def test_a_source_without_the_values(source, arrays, message):
    hdf5("in/end.h5", arrays)
    virtual("in/top.h5", source, "y")
    with h5py.File("in/top.h5") as file, pytest.raises(sf.Error, match=message):
        hdf5_links.check_sources(file["x"])


def test_a_raw_file_that_is_cut_short():
    fill(1)
    LAYOUTS["raw"]()
    os.truncate("in/sub/end.bin", 24)
    with pytest.raises(sf.Error, match="has only 24 bytes"):
        convert()


def test_links_in_a_circle():
    fill(1)
    link("in/top.h5", "sub/end0.h5")
    with h5py.File("in/sub/end0.h5", "a") as file:
        file["back"] = h5py.ExternalLink("../top.h5", "/")
    assert convert() == [1] * 4


def test_zarr_chunks_that_change_places_or_lie_behind_a_link():
    def values():
        return convert("in/a.zarr", fields={"x": "data"}, overwrite=True)

    zarr.create_array("in/a.zarr", data=np.arange(1, 7), chunks=(2,), compressors=None)
    for number in range(3):
        os.utime(f"in/a.zarr/c/{number}", (number, number))  # they may have been written within one tick of the clock
    assert values() == [1, 2, 3, 4, 5, 6]
    for old, new in (("0", "spare"), ("1", "0"), ("spare", "1")):
        os.rename(f"in/a.zarr/c/{old}", f"in/a.zarr/c/{new}")
    assert values() == [3, 4, 1, 2, 5, 6]
    os.rename("in/a.zarr/c", "chunks")
    os.symlink(os.path.abspath("chunks"), "in/a.zarr/c")
    values()
    np.array([8, 9]).tofile("chunks/2")
    assert values() == [3, 4, 1, 2, 8, 9]


def test_a_linked_dataset_whose_file_changes_in_the_middle():
    values = np.zeros(5000)
    for number in (1, 2):
        values[2500] = number
        np.save("a.npy", values)
        os.utime("a.npy", (number, number))
        if number == 2:
            with pytest.raises(sf.Error, match="has changed"):
                convert("linked", "by_path", overwrite=True)
        linked = sf.convert("a.npy", "linked", fields={"x": "data"}, link=True, overwrite=True, quiet=True)
        assert convert(linked, overwrite=True)[2500] == convert("linked", "by_path", overwrite=True)[2500] == number
