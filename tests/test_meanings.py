"""One field has one meaning: among sources, under an append, and in a concatenation."""

import h5py
import netCDF4
import numpy as np
import pytest
import shardfeed as sf
import xarray as xr
from shardfeed._storage.units import same_unit
from sources import PICTURE, Y, convert, encoded, parquet, write
from support import forge, hdf5, path_of, same

pytestmark = pytest.mark.usefixtures("here")


def weather(path, units="days since 2000-01-01", calendar="standard", degrees="K", lat=(0, 10), dims=("lat", "lon")):
    with netCDF4.Dataset(path, "w") as file:
        for name, values in {"time": [0, 12], "lat": lat, "lon": [0, 5], "ends": [0, 1]}.items():
            file.createVariable(name, "i4", (file.createDimension(name, 2).name,))[:] = values
        file["time"].setncatts({"units": units, "calendar": calendar, "bounds": "spans"})
        file.createVariable("spans", "i4", ("time", "ends"))[:] = [[0, 12], [12, 24]]
        file.createVariable("t", "f4", ("time", *dims))[:] = 1
        file["t"].units = degrees
    return path


def as_released(dataset):
    """With its meanings only where the release before them left them."""

    def change(manifest):
        for step in manifest["history"]:
            del step["meanings"]
        for key in ("units", "calendars", "axes", "classes_by_field"):
            manifest["metadata"].pop(key, None)

    forge(path_of(dataset), change)
    return sf.Dataset(path_of(dataset))


def test_times_are_counted_as_in_the_first_file():
    first = weather("1.nc", "hours since 2000-01-01")
    second = weather("2.nc", "days since 2000-03-01 06:00:00 +01:00", "proleptic_gregorian")
    expected = [0, 12, 60 * 24 + 5, 72 * 24 + 5]
    sf.convert(first, "grown.sf", fields={"at": "time"})
    as_released(sf.convert(first, "old.sf", fields={"at": "time"}))
    for name in ("grown.sf", "old.sf"):
        grown = sf.convert(second, name, fields={"at": "time"}, append=True)
        assert grown[:]["at"].tolist() == expected and grown.metadata["units"] == {"at": "hours since 2000-01-01"}
        assert grown.metadata["attributes"]["time/units"] == "hours since 2000-01-01"
    parts = [sf.convert(name, f"{name}.sf") for name in (first, second)]
    for sources in ([first, second], parts):
        found = convert(sources)[:]
        assert found["time"].tolist() == found["spans"][:, 0].tolist() == expected
    assert convert([first, second], per_file=True)[:]["time"].ravel().tolist() == expected
    with pytest.raises(sf.Error, match=r'"time" counts time in "hours since 2000-01-01".*part 1'):
        sf.concat(parts)


def test_a_time_that_is_no_whole_number_needs_a_float():
    sources = [weather("1.nc"), weather("2.nc", "hours since 2000-01-02")]
    with pytest.raises(sf.Error, match=r'2.nc:1: "time" holds 1.5.*--cast time=float64'):
        convert(sources, fields=["time"])
    assert convert(sources, fields=["time"], cast={"time": "float64"})[:]["time"].tolist() == [0, 12, 1, 1.5]


@pytest.mark.parametrize(
    ("coarse", "time", "fault"),
    [
        ("ms", "2021-01-01T00:00:00.002", None),
        ("us", "2021-01-01T00:00:00.123457", None),
        ("ms", "2021-01-01T00:00:00.000001", "2.npy:0.*does not fit int64"),
        ("s", "2021-01-01T00:00:00.000000001", "2.npy:0.*does not fit int64"),
        ("us", "2021-01-01T00:00:00.999999999", "2.npy:0.*does not fit int64"),
        ("us", "2200-01-01T00:00:00.000000001", "finer than its field's unit"),
    ],
)
def test_ticks_are_recounted_exactly_or_refused(coarse, time, fault):
    np.save("1.npy", np.array(["2020"], f"M8[{coarse}]")), np.save("2.npy", np.array([time], "M8[ns]"))
    if fault:
        with pytest.raises(sf.Error, match=fault):
            convert(["1.npy", "2.npy"])
    else:
        assert convert(["1.npy", "2.npy"])[:]["data"].astype(f"M8[{coarse}]")[1] == np.datetime64(time)
    found = convert(["2.npy", "1.npy"])[:]["data"].astype("M8[ns]")
    assert list(found) == [np.datetime64(time), np.datetime64("2020")]


@pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated")
@pytest.mark.parametrize("save", ["to_netcdf", "to_zarr"])
def test_the_times_that_xarray_means(save):
    times = np.array(["2020-01-01T00", "2020-01-01T01", "2021-06-01", "2021-06-02"], "M8[ns]")
    for number in range(2):
        getattr(xr.Dataset({"v": ("time", Y[:2])}, {"time": times[2 * number :][:2]}), save)(f"{number}.x")
    dataset = convert("*.x")
    stored = xr.Dataset({"time": ("n", dataset[:]["time"], {"units": dataset.metadata["units"]["time"]})})
    assert (xr.decode_cf(stored)["time"].values == times).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"degrees": "degC"}, r'"t" is in "K".*in "degC"'),
        ({"calendar": "noleap"}, r'"time" counts time in.*noleap'),
        ({"lat": (10, 0)}, r'has "lat" ascending.*reversed'),
        ({"dims": ("lon", "lat")}, r'"t" has the axes.* "lat", "lon".*"lon", "lat"'),
    ],
)
def test_files_that_disagree_are_refused_everywhere(other, message):
    sources = [weather("1.nc"), weather("2.nc", **other)]
    parts = [sf.convert(source, f"{source}.sf") for source in sources]
    attempts = [
        lambda: convert(sources),
        lambda: convert(sources, per_file=True),
        lambda: convert(parts),
        lambda: sf.convert("2.nc", "1.nc.sf", append=True),
        lambda: sf.concat([sf.concat([parts[0], parts[0]]).subset([1]), parts[1]]),
    ]
    for attempt in attempts:
        with pytest.raises(sf.Error, match=message):
            attempt()
    assert len(sf.Dataset("1.nc.sf")) == 2


def test_what_only_looks_different_is_accepted(capsys):
    sources = [weather("1.nc"), weather("2.nc", "day since 2000-1-1 00:00:00", "gregorian", "kelvin", lat=(20, 30))]
    assert convert(sources, quiet=True)[:]["time"].tolist() == [0, 12, 0, 12]
    assert '2.nc has other coordinates "lat"' in capsys.readouterr().err
    assert len(sf.concat([sf.convert(source, f"{source}.sf") for source in sources])) == 4


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ("m/s", "m s**-1", True),
        ("kg m-2 s-1", "kg/m^2/s", True),
        ("degrees Celsius", "degC", True),
        ("datetime64[ns]", "timestamp[ns, tz=UTC]", True),
        ("datetime64[D]", "date32[day]", True),
        ("microvolts", "uV", True),
        ("\u00b5m", "micrometres", True),
        ("kg/(m2 s)", "kg m-2 s-1", True),
        ("metres per second", "m/s", True),
        ("kg/kg", "1", True),
        ("mol/mol", "kg kg-1", False),
        ("hours since 2000-01-01 12", "hours since 2000-01-01T12:00:00.0Z", True),
        ("hours since 2000-01-01 12", "hours since 2000-01-01", False),
        ("nanoseconds since 2000-01-01 00:00:00.0000001", "nanoseconds since 2000-01-01", False),
        ("m s-1", "m s-2", False),
        ("mm", "Mm", False),
        ("Pa", "hPa", False),
        ("1", "%", False),
        ("1e-3", "1", False),
        ("timedelta64[s]", "datetime64[s]", False),
    ],
)
def test_spellings_of_units(first, second, equal):
    assert same_unit(first, "", second, "") == same_unit(second, "", first, "") == equal


def test_ticks_are_compared_under_any_name():
    for unit in ("ns", "us"):
        parquet(f"{unit}.parquet", {unit: np.array(["2024-01-01"], f"M8[{unit}]"), "y": [1]})
    parts = [sf.convert(f"{unit}.parquet", f"{unit}.sf", fields={"t": unit, "y": "y"}) for unit in ("ns", "us")]
    grown = sf.convert("us.parquet", "ns.sf", fields={"t": "us", "y": "y"}, append=True)
    assert grown[:]["t"].tolist() == [1704067200 * 10**9] * 2
    with pytest.raises(sf.Error, match=r'"next" counts time'):
        sf.concat([part.sequences({"next": sf.From("t", 0)}).select("next") for part in parts])
    assert len(sf.concat([part.select("y") for part in parts])) == 2


@pytest.mark.parametrize("released", [False, True])
def test_classes_are_compared_under_any_name(released):
    write(
        {f"{name}/0.png": encoded(PICTURE) for name in ("p/cat", "p/dog", "q/dog", "q/fox", "r/cat", "r/dog", "r/emu")}
    )
    names = {"x": "image", "y": "label"}
    parts = [sf.convert(root, f"{root}.sf", fields=names) for root in "pq"]
    parts = list(map(as_released, parts)) if released else parts
    with sf.Writer("unnamed.sf") as writer:
        writer.add_batch(parts[0][:])
    with pytest.raises(sf.Error, match=r'"y" has the classes "cat", "dog".*"dog", "fox"'):
        sf.concat([sf.concat([sf.Dataset("unnamed.sf"), parts[0]]), parts[1]])
    for output in ("p.sf", "unnamed.sf"):
        with pytest.raises(sf.Error, match=r"cannot append.*class"):
            sf.convert("q", output, fields=names, append=True)
    with pytest.raises(sf.Error, match=r"cannot append.*class"):
        sf.Writer("p.sf", append=True, metadata={"classes": ["dog", "cat"]})
    assert len(sf.concat([part.select("x") for part in parts])) == 4
    grown = sf.convert("r", "p.sf", fields=names, append=True)
    assert [grown.metadata["classes"][label] for label in grown[:]["y"]] == ["cat", "dog", "cat", "dog", "emu"]


def test_the_classes_of_enums_and_flags():
    for number, names in enumerate([["sea", "land"], ["land", "sea"]]):
        hdf5(f"{number}.h5", {"y": [0, 1]}, dtype=h5py.enum_dtype({name: n for n, name in enumerate(names)}))
        flags = {"flag_values": [0, 1], "flag_meanings": " ".join(names)}
        xr.Dataset({"y": ("n", [0, 1], flags)}).to_netcdf(f"{number}.nc")
    for ending in ("h5", "nc"):
        with pytest.raises(sf.Error, match=r'"sea", "land".*"land", "sea"'):
            convert(f"*.{ending}")
        first = sf.convert(f"0.{ending}", f"{ending}.sf")
        assert convert(f"*.{ending}", classes_from=first)[:]["y"].tolist() == [0, 1, 1, 0]


def test_a_file_whose_samples_lie_along_another_axis():
    square = xr.Dataset({"t": (("time", "lat"), np.eye(4))})
    square.to_netcdf("1.nc"), square.transpose().to_netcdf("2.nc")
    for attempt in (lambda: convert("*.nc"), lambda: sf.concat([sf.convert(f"{n}.nc", f"{n}.sf") for n in (1, 2)])):
        with pytest.raises(sf.Error, match='"t" has its samples along "time"'):
            attempt()


def test_a_stack_of_other_columns_is_refused():
    sf.convert(parquet("a", {"f1": Y, "f2": Y}), "d.sf", stack={"x": "f*"})
    with pytest.raises(sf.Error, match=r'"x" stacks "f2".*"f3"'):
        sf.convert(parquet("b", {"f1": Y, "f3": Y}), "d.sf", stack={"x": "f*"}, append=True)


def test_a_users_own_metadata_survives():
    metadata = {"units": "metres", "classes": [10, 20], "axes": {"y": 3}}
    with sf.Writer("a.sf", metadata=metadata) as writer:
        writer.add_batch({"label": Y % 2})
    copy = convert("a.sf")
    same(sf.concat([copy, sf.Dataset("a.sf")]).metadata, metadata)
