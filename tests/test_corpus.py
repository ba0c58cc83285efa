"""Files written by other projects, if a folder of them lies beside the checkout: right values, or a clear refusal."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import shardfeed as sf
from support import ROOT

CORPUS = Path(os.environ.get("SHARDFEED_CORPUS", ROOT.parent / "shared" / "corpus"))
LISTED = (CORPUS / "SOURCES.tsv").read_text().splitlines()[1:] if CORPUS.exists() else []
NAMES = [name for line in LISTED if (CORPUS / (name := line.split("\t")[0])).exists()]


def own_reading(path, key):
    """What the format's library reads, for formats where that is one call."""
    kind = path.relative_to(CORPUS).parts[0]
    if kind == "netcdf":
        import netCDF4

        with netCDF4.Dataset(path) as file:
            values = file[key][:]
        return values.filled(np.nan) if np.ma.is_masked(values) else values
    if kind == "npy" and path.is_file():
        return np.load(path)[key]
    if kind == "zarr":
        import zarr

        return zarr.open(path, mode="r")[:]
    if kind in ("hdf5", "pytables", "jld2"):
        with h5py.File(path) as file:
            return file[key][()] if isinstance(file.get(key), h5py.Dataset) else None
    return None


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("per_file", [False, True])
def test_right_values_or_a_remedy(tmp_path, name, per_file):
    try:
        dataset = sf.convert(CORPUS / name, tmp_path / "d", per_file=per_file)
    except sf.Error as error:
        assert Path(name).name in str(error) and any(
            word in str(error) for word in ("--", "sf.build", "no samples", "x=PATH")
        )
        return
    found = dataset[0] if per_file else dataset[:]
    for key, field in dataset.fields.items():
        expected = own_reading(CORPUS / name, key)
        if expected is not None and field.dtype.kind in "biufc" and np.asarray(expected).dtype.kind in "biufc":
            np.testing.assert_array_equal(found[key], expected)
