"""A join pairs what belongs together or refuses, and every sample that is skipped is listed."""

import numpy as np
import pandas as pd
import pytest
import shardfeed as sf
import xarray as xr
from PIL import Image
from sources import PICTURE, convert, encoded, parquet, saved, tar, turned, write
from support import database, hdf5, same

pytestmark = pytest.mark.usefixtures("here")


def numbers(path, keys, lacking=()):
    members = {
        f"{n}.{ending}": b"%d" % n for n in keys for ending in ("cls", "id") if ending == "cls" or n not in lacking
    }
    return tar(path, members)


def grey(value):
    return encoded(np.full((2, 2), value, "u1"))


def test_tar_files_are_joined_by_key():
    sources = {"a": numbers("a.tar", range(5), lacking=[0]), "b": numbers("b.tar", [4, 3, 2, 1, 0], lacking=[3])}
    dataset = convert(sources, skip_bad=True)
    assert dataset[:]["a/id"].tolist() == dataset[:]["b/id"].tolist() == [1, 2, 4]
    listed = "\n".join(dataset.metadata["skipped"]["first"])
    assert all(f'sample "{n}" has no {what}' in listed for n in (0, 3) for what in (".id member", "partner"))
    with pytest.raises(sf.Error, match="no partner"):
        convert({"a": numbers("c.tar", range(3)), "b": numbers("d.tar", range(1, 4))})
    assert convert({"a": "c.tar", "b": numbers("e.tar", range(7, 10))})[:]["b/id"].tolist() == [7, 8, 9]


def test_a_skipped_sample_never_shifts_a_join_by_row():
    np.save("y.npy", np.arange(3))
    records = {f"{kind}-{n}": b"text" for n in range(4) for kind in ("image", "label") if (kind, n) != ("label", 1)}
    for source in (numbers("a.tar", range(4), lacking=[1]), database("d", records)):
        with pytest.raises(sf.Error, match="join by row"):
            convert({"a": source, "y": "y.npy"}, skip_bad=True)


def test_skipped_samples_past_the_limit_of_the_list_are_still_counted(monkeypatch):
    monkeypatch.setattr("shardfeed._convert.run.conversion.STORED_FAULT_BYTES", 200)
    skipped = convert(numbers("a.tar", range(50), lacking=range(1, 50)), skip_bad=True).metadata["skipped"]
    assert skipped["count"] == 49 and 0 < len(skipped["first"]) < 5


def test_every_skipped_sample_is_listed():
    records = {f"image-{n:04}": b"text" for n in range(1500)} | {"label-0007": b"text", "label-9999": b"text"}
    skipped = convert(database("d", records), skip_bad=True).metadata["skipped"]
    assert skipped["count"] == len(set(skipped["first"])) == 1500 and "label-9999" in skipped["first"][-1]
    for number in (1, 2):
        grown = sf.convert(numbers(f"{number}.tar", range(3), lacking=[number]), "d.sf", skip_bad=True, append=True)
    assert grown.metadata["skipped"] == {
        "count": 2,
        "first": [f'{n}.tar: sample "{n}" has no .id member' for n in (1, 2)],
    }


@pytest.mark.parametrize("fields", [None, ["image", "label"]])
@pytest.mark.parametrize(
    ("column", "spelled"), [("id", int), ("photo", "{}.png".format), ("where", "C:\\all\\{:03}.jpg".format)]
)
def test_a_column_that_names_the_files_must_agree(column, spelled, fields, capsys):
    write({f"img/{n}.png": grey(n) for n in (1, 2, 10)})

    def table(order):
        columns = {column: list(map(spelled, order)), "label": order}
        return parquet("t.parquet", columns), hdf5("t.h5", columns)

    for source in table([1, 10, 2]):
        with pytest.raises(sf.Error, match=rf'"{column}" in {source} names the samples of img.*{source}:1'):
            convert({"image": "img", "y": source}, fields=fields)
    for source in table([1, 2, 10]):
        found = convert({"image": "img", "y": source}, fields=fields)[:]
        assert found["image"][:, 0, 0, 0].tolist() == found["label" if fields else "y/label"].tolist()
    assert "warning" not in capsys.readouterr().err


def test_labels_that_name_nothing_are_joined_by_row(capsys):
    write({f"img/{n}.png": grey(n) for n in (1, 2, 10)})
    assert convert({"image": "img", "y": parquet("t", {"label": [2, 10, 1]})})[:]["y"].tolist() == [2, 10, 1]
    assert "natural order: 2 before 10" in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["", ".png"])
def test_a_stem_may_have_a_dot(ending):
    write({f"img/{name}.nii.png": grey(0) for name in "abc"})
    names = [f"{name}.nii{ending}" for name in "abc"]
    assert len(convert({"image": "img", "y": parquet("t", {"file": names})})) == 3
    with pytest.raises(sf.Error, match="another order"):
        convert({"image": "img", "y": parquet("t", {"file": names[::-1]})})


def test_the_number_of_a_class_names_no_file():
    write({f"img/{n}.png": grey(n) for n in range(3)})
    assert convert({"image": "img", "y": parquet("t", {"class_id": [2, 0, 1]})})[:]["y"].tolist() == [2, 0, 1]


def test_frames_that_were_shuffled_apart():
    for name, order in [("a", [2, 0, 1]), ("b", [1, 2, 0])]:
        pd.DataFrame({name: [0.5] * 3}).iloc[order].to_parquet(name)
    with pytest.raises(sf.Error, match="another order"):
        convert({"a": "a", "b": "b"})


def test_ids_and_times_that_differ_are_named(capsys):
    def days(path, origin, numbers):
        xr.Dataset(coords={"time": ("time", numbers, {"units": f"days since 2000-01-{origin}"})}).to_netcdf(path)
        return path

    for first, second, named in [
        (parquet("a", {"id": [1, 2]}), parquet("b", {"id": [7, 8]}), '"id" differs'),
        (days("c", 1, [1, 2]), days("d", 1, [2, 1]), '"time" differs'),
        ("c", days("e", 2, [0, 1]), ""),
    ]:
        convert({"x": first, "y": second}, quiet=True)
        said = capsys.readouterr().err
        assert named in said and bool(said) == bool(named)


def test_two_tables_with_one_id():
    first = parquet("a", {"user_id": [7, 8, 9], "x": [0, 1, 2]})
    assert len(convert({"a": first, "b": parquet("b", {"user_id": [7, 8, 9], "y": [0, 1, 2]})})) == 3
    for ids in ([9, 8, 7], [8, 9, 10]):
        with pytest.raises(sf.Error, match='"user_id" in b names the samples of a'):
            convert({"a": first, "b": parquet("b", {"user_id": ids, "y": [0, 1, 2]})})


@pytest.mark.parametrize("per_file", [False, True])
def test_files_are_paired_by_their_folders_too(per_file):
    names = ["1/x", "1/y", "2/x", "2/y", "3/x", "4/y"]
    write({f"runs/{name}.npy": saved(np.full(2, int(name[0]))) for name in names})
    write({f"copy/{n}/x.npy": saved(np.full(2, n)) for n in (1, 2, 4)})
    for other in ("runs/*/y.npy", "copy"):
        with pytest.raises(sf.Error, match="partner"):
            convert({"x": "runs/*/x.npy", "y": other}, per_file=per_file)
    found = convert({"x": "runs/[12]/x.npy", "y": "runs/[12]/y.npy"}, per_file=per_file)[:]
    same(found["x"], found["y"])


def test_files_without_numbers_are_paired_by_what_their_names_share(capsys):
    write(
        {
            f"{name}.npy": saved(np.array([len(name)]))
            for name in ("x/cat_in", "x/mouse_in", "y/to_cat", "y/to_mouse", "z/ant", "z/bee")
        }
    )
    found = convert({"a": "x", "b": "y"}, per_file=True)[:]
    same(found["a"], found["b"])
    with pytest.raises(sf.Error, match="partner"):
        convert({"a": "x", "b": "z"}, per_file=True)
    assert "warning" not in capsys.readouterr().err
    convert({"a": "x", "b": "z"})
    assert "in their order alone" in capsys.readouterr().err


@pytest.mark.parametrize("options", [{}, {"resize": (4, 4)}])
def test_a_turned_photo_needs_a_mask_that_fits_it(options):
    photo, drawn = encoded(PICTURE, exif=turned(6)), PICTURE[..., 0]
    for mask, fits in [
        (encoded(drawn), False),
        (encoded(drawn, exif=turned(6)), True),
        (encoded(np.rot90(drawn, -1)), True),
    ]:
        write({"i/0.png": photo, "m/0.png": mask})
        for sources in ({"image": "i", "seg.png": "m"}, tar("a.tar", {"0.png": photo, "0.seg.png": mask})):
            if not fits:
                with pytest.raises(sf.Error, match="EXIF orientation"):
                    convert(sources, mask=["seg.png"], **options)
                continue
            image, seg = convert(sources, mask=["seg.png"], **options)[0].values()
            assert image.shape[:2] == seg.shape and (options or (image[..., 0] == seg).all())


def test_a_mask_of_another_aspect_is_named_when_resizing(capsys):
    write({"i/0.png": encoded(PICTURE), "m/0.png": encoded(Image.new("L", (6, 6)))})
    convert({"image": "i", "seg": "m"}, mask=["seg"], resize=(4, 4))
    assert "cropped the two differently" in capsys.readouterr().err


def test_names_that_were_sorted_as_text_keep_their_order_with_a_warning(capsys):
    write({f"part{n}.npy": saved(np.array([n])) for n in (1, 2, 10)})
    for order, warns in [([1, 10, 2], True), ([10, 1, 2], True), ([1, 2, 10], False), ([2, 10, 1], False)]:
        assert convert([f"part{n}.npy" for n in order], quiet=True)[:]["data"].tolist() == order
        assert ("natural order" in capsys.readouterr().err) == warns
