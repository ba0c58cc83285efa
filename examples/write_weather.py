"""Writes made-up weather and simulations to try docs/weather.md on.

    python examples/write_weather.py FOLDER

FOLDER gets era/, with a NetCDF file for each year, and runs/, with one for each run of a simulation.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

LAT, LON = np.linspace(70, -70, 8, dtype="f4"), np.arange(0, 360, 22.5, dtype="f4")
GRID = ("time", "lat", "lon")


def packed(values):
    """As 16-bit integers, on a scale of the file's own."""
    low, high = float(values.min()), float(values.max())
    return {
        "dtype": "int16",
        "scale_factor": (high - low) / 65000,
        "add_offset": (high + low) / 2,
        "_FillValue": -32767,
    }


def write_year(path, year, orography, rng):
    """A wave that travels east, every 6 hours. One step in March is missing."""
    times = np.arange(f"{year}-01-01", f"{year + 1}-01-01", 6, "M8[h]")
    times = times[times != np.datetime64(f"{year}-03-05T12")]
    phase = np.radians(2 * LON) - 0.5 * (times.astype("i8") / 6)[:, None, None]
    wave = np.cos(np.radians(LAT))[:, None] * np.exp(1j * phase)
    noise = rng.normal(0, 0.1, (3, *wave.shape))
    variables = {
        "t2m": (GRID, 288 - 0.0065 * orography + 8 * wave.real + noise[0], {"units": "K"}),
        "u10": (GRID, 4 + 6 * wave.imag + noise[1], {"units": "m s-1"}),
        "v10": (GRID, 3 * wave.real + noise[2], {"units": "m s-1"}),
    }
    encoding = {name: packed(values) for name, (_, values, _) in variables.items()}
    encoding["time"] = {"units": f"hours since {year}-01-01", "dtype": "int32"}
    variables |= {"orography": (GRID[1:], orography, {"units": "m"}), "land": (GRID[1:], (orography > 0).astype("i1"))}
    coordinates = {"time": times.astype("M8[ns]"), "lat": LAT, "lon": LON}
    xr.Dataset(variables, coordinates).to_netcdf(path, encoding=encoding)


def write_run(path, run):
    """Heat that spreads along a ring."""
    x, t = np.linspace(0, 2 * np.pi, 32, endpoint=False), np.arange(50, dtype="f4") * np.float32(0.1)
    heat = (np.exp(-0.1 * (run + 1) * t)[:, None] * np.sin(x + run)).astype("f4")
    xr.Dataset({"heat": (("t", "x"), heat), "run": ("t", np.full(len(t), run))}, {"t": t, "x": x}).to_netcdf(path)


def main(folder):
    rng = np.random.default_rng(0)
    orography = np.maximum(0, rng.normal(0, 900, (len(LAT), len(LON)))).astype("f4")
    for name in ("era", "runs"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for year in (2019, 2020, 2021):
        write_year(folder / f"era/{year}.nc", year, orography, rng)
    for run in range(10):
        write_run(folder / f"runs/{run}.nc", run)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
