"""Files written by other projects, if a folder of them lies beside the checkout.

Each must convert, unless it is listed here with the reason for which it is refused. Arrays, numeric columns and images
are compared with what their own library reads.
"""

import os
from pathlib import Path

import h5py
import numpy as np
import png
import pyarrow.parquet
import pytest
import shardfeed as sf
import tifffile
from PIL import Image, ImageOps
from sources import stored_files
from support import ROOT

CORPUS = Path(os.environ.get("SHARDFEED_CORPUS", ROOT.parent / "shared" / "corpus"))
LISTED = (CORPUS / "SOURCES.tsv").read_text().splitlines()[1:] if CORPUS.exists() else []
NAMES = [name for line in LISTED if (CORPUS / (name := line.split("\t")[0])).exists()]

WITH_RECORDS = ("lmdb", "parquet", "arrow", "tfrecord", "webdataset")
# The refusal, and the options that then convert the file.
NEED_OPTIONS = {
    "compound_datasets_latest.hdf5": ("disagree on the number of samples.*--per-file", {"per_file": True}),
    "test_enum_datasets_latest.hdf5": ("disagree on the number of samples.*--per-file", {"per_file": True}),
    "reproducibility_v0.4.npz": ("disagree on the number of samples.*--field arr_1", {"fields": ["arr_1"]}),
    "test_scalar_empty_datasets_latest.hdf5": ("single value.*--per-file", {"per_file": True}),
    "example.jld2": ("single value.*--per-file", {"per_file": True}),
    "test_file.hdf5": ("broken link.*--field", {"fields": ["datasets_group/int/int8"]}),
    "list_columns.parquet": ("null.*--cast int64_list=float64", {"cast": {"int64_list": "float64"}}),
    "int32_with_null_pages.parquet": ("null.*--cast int32_field=float64", {"cast": {"int32_field": "float64"}}),
    "part-00000-81e4bee2-d98b-4615-ae10-b7ffd9b5e7b7.c000.parquet": (
        "null.*--cast integer_nullable=float32",
        {"cast": {"integer_nullable": "float32"}},
    ),
    "generated_nested.arrow_file": (
        "null.*--ragged fixedsizelist_nullable",
        {"fields": ["struct_nullable/f2"]},
    ),
}
STORED_AS_PNG = ["testimgari.jpg", "test.1x1.jpg"]
REFUSED = {
    "empty.h5": "has no samples",
    "Tables_lzo1.h5": r"needs the HDF5 filter 305 \(lzo\)",
    "cell.mat": "MATLAB cell.*sf.build",
    "legacy_dataset_reshard": "x=PATH y=PATH",
    "multipage.tiff": "3 pages of different sizes or types.*sf.build",
}
REFUSED_AS_ONE_SAMPLE = {
    "test_vlen_datasets_latest.hdf5": "strings or vectors, and a field holds one",
    "test_string_datasets_latest.hdf5": "strings or vectors, and a field holds one",
    "20171025_2056.Cloud_Top_Height.nc": "--cast goes_imager_projection=float64",
}


def own_image(path):
    if path.name == "16bit.cropped.tif":
        return tifffile.imread(path)
    if path.name in ("basn0g04.png", "basn0g16.png", "basn2c16.png"):
        width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
        return np.array(list(rows)).reshape(height, width, -1).squeeze()
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGBA").convert("RGB"))


def own_reading(path, key):
    """What the format's library reads, for formats where that is one call."""
    kind = path.relative_to(CORPUS).parts[0]
    if kind == "netcdf":
        import netCDF4

        with netCDF4.Dataset(path) as file:
            values = file[key][:]
        return values.filled(np.nan) if np.ma.is_masked(values) else values
    if kind == "npy":
        return np.load(path)[key]
    if kind == "zarr":
        import zarr

        return zarr.open(path, mode="r")[:]
    if kind in ("hdf5", "pytables", "jld2"):
        with h5py.File(path) as file:
            return file[key][()] if isinstance(file.get(key), h5py.Dataset) else None
    if kind == "parquet":
        table = pyarrow.parquet.ParquetFile(path).read()
        is_number = key in table.column_names and pyarrow.types.is_primitive(table[key].type)
        return table[key].to_numpy() if is_number and not pyarrow.types.is_temporal(table[key].type) else None
    return None


def check(path, output, **options):
    dataset = sf.convert(path, output, **options)
    assert len(dataset) and "skipped" not in dataset.metadata
    if path.relative_to(CORPUS).parts[0] in ("jpeg", "png", "tiff"):
        np.testing.assert_array_equal(dataset[0]["image"], own_image(path))
    found = dataset[0] if options.get("per_file") else dataset[:]
    for key, field in dataset.fields.items():
        expected = own_reading(path, key)
        if expected is not None and field.dtype.kind in "biufc" and np.asarray(expected).dtype.kind in "biufc":
            np.testing.assert_array_equal(found[key], expected)


def check_refused(path, output, reason, **options):
    with pytest.raises(sf.Error, match=reason) as caught:
        sf.convert(path, output, **options)
    assert path.name in str(caught.value)


@pytest.mark.parametrize("name", NAMES)
def test_a_file_converts_or_is_refused_as_listed(tmp_path, name):
    path, options = CORPUS / name, {}
    if path.name in REFUSED:
        return check_refused(path, tmp_path / "d", REFUSED[path.name])
    if path.name in NEED_OPTIONS:
        reason, options = NEED_OPTIONS[path.name]
        check_refused(path, tmp_path / "d", reason)
    check(path, tmp_path / "d", **options)


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith(("jpeg", "png"))])
def test_an_image_that_stays_encoded(tmp_path, name):
    check(CORPUS / name, tmp_path / "d", encoded=["image"])
    (stored,) = stored_files(sf.Dataset(tmp_path / "d"))
    assert (stored == (CORPUS / name).read_bytes()) != (Path(name).name in STORED_AS_PNG)


@pytest.mark.parametrize("name", [name for name in NAMES if Path(name).name not in (*REFUSED, "test_file.hdf5")])
def test_a_file_as_one_sample(tmp_path, name):
    path = CORPUS / name
    reason = "Leave out --per-file" if name.startswith(WITH_RECORDS) else REFUSED_AS_ONE_SAMPLE.get(path.name)
    if reason:
        check_refused(path, tmp_path / "d", reason, per_file=True)
    else:
        check(path, tmp_path / "d", per_file=True)
