"""Sequences with `time=`."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shardfeed as sf
import xarray as xr
from shardfeed._dataset import gaps
from support import calls_in, joined, loader

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(autouse=True, params=[7, gaps.SCAN], ids=["in pieces", "at once"])
def scan(request, monkeypatch):
    monkeypatch.setattr(gaps, "SCAN", request.param)


@pytest.fixture
def timed(make):
    return lambda times, **more: make({"time": np.asarray(times), "row": np.arange(len(times)), **more})


def starts(dataset, **options):
    """The first rows of all pairs."""
    pairs = dataset.sequences({"row": [0, 1]}, time="time", **options)[:]["row"]
    assert (pairs[:, 1] == pairs[:, 0] + 1).all()
    return pairs[:, 0].tolist()


def all_but(count, *missing):
    return [row for row in range(count - 1) if row not in missing]


def netcdf(times, **encoding):
    xr.Dataset({"row": ("time", np.arange(len(times)))}, {"time": times}).to_netcdf("t.nc", encoding={"time": encoding})
    return sf.convert("t.nc", "t.sf", quiet=True)


def test_no_sequence_crosses_a_gap(timed):
    hours = np.delete(np.arange(40) * 6, [9, 20, 21, 25])
    view = timed(hours).sequences({"time": [-1, 0], "later": sf.From("time", 2)}, time="time")
    expected = [hour for hour in hours if {hour - 6, hour + 6, hour + 12} <= set(hours)]
    for found in (view[:], pickle.loads(pickle.dumps(view))[:], joined(loader(view, 4))):
        assert found["time"].tolist() == [[hour - 6, hour] for hour in expected]
        assert found["later"].tolist() == [hour + 12 for hour in expected]
    assert starts(timed([0, 1, 2, 3, 5, 6, 7]), stride=2) == [0, 2, 4]


def test_without_gaps_it_is_the_same_view(timed):
    dataset = timed(np.arange(9))
    views = [dataset.sequences({"row": range(3)}, time=time)._view for time in (None, "time")]
    assert views[0].digest() == views[1].digest()


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.arange(3000, dtype="f4") * np.float32(0.1), 0.1),
        (np.cumsum(np.full(3000, 0.1, "f4")), np.float32(0.1)),
        ((np.arange(3000) * 0.1).astype("f4").astype("f8"), 0.1),
        (60000 + np.arange(3000) / 24, 1 / 24),
        ((45000 + np.arange(3000) / 24).astype("f4"), 1 / 24),
        (np.round(np.arange(3000) / 24, 4), 1 / 24),
        (np.arange(3000) * 1e-15, 1e-15),
        (np.arange(100, dtype="f2"), 1),
        (np.arange(2**24 - 100, 2**24, dtype="f4"), 1),
        (np.arange(100, dtype="u8") * 3 + np.uint64(2**64 - 400), 3),
        (np.arange(100) + (2**63 - 101), 1),
        (np.arange(-50, 50) * 2**57, 2**57),
        (np.arange(-128, 128, 2).astype("i1"), 2.0),
        (np.arange(100, dtype="u1")[:, None], np.int64(1)),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_noise_is_no_gap_and_a_missing_row_is(timed, times, step):
    count = len(times) - 2
    dataset = timed(np.delete(times, [5, count - 5], axis=0))
    assert starts(dataset) == starts(dataset, step=step) == all_but(count, 4, count - 7)


@pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf])
def test_a_missing_time_joins_nothing(timed, missing):
    assert starts(timed([0, 1, 2, missing, 4, 5, missing, missing, 8, 9])) == [0, 1, 4, 8]
    with pytest.raises(ValueError, match="longest stretch has 1"):
        starts(timed([missing] * 3))


def test_not_a_time_is_missing(make):
    times = np.array([0, 1, "NaT", 3, 4], "M8[s]").view("i8")
    assert starts(make({"time": times, "row": np.arange(5)}, metadata={"units": {"time": "datetime64[s]"}})) == [0, 3]


SIX_HOURLY = pd.date_range("2001-01-01", periods=12, freq="6h").delete(4)


def parquet(times):
    pq.write_table(pa.table({"time": times, "row": np.arange(len(times))}), "t.parquet")
    return sf.convert("t.parquet", "t.sf", quiet=True)


def npz(times):
    np.savez("t.npz", time=times, row=np.arange(len(times)))
    return sf.convert("t.npz", "t.sf", quiet=True)


@pytest.mark.parametrize(
    "source",
    [
        lambda: netcdf(SIX_HOURLY, units="hours since 1900-01-01", dtype="int32"),
        lambda: netcdf(SIX_HOURLY, units="days since 1850-01-01", dtype="float64"),
        lambda: parquet(pa.array(SIX_HOURLY, pa.timestamp("us", "UTC"))),
        lambda: npz(SIX_HOURLY.to_numpy().astype("M8[ns]")),
        lambda: npz(SIX_HOURLY.to_numpy().astype("M8[10m]")),
    ],
)
def test_a_step_may_be_a_duration(source):
    dataset = source()
    for step in (None, np.timedelta64(360, "m"), datetime.timedelta(hours=6), pd.Timedelta("6h")):
        assert starts(dataset, step=step) == all_but(11, 3)


def test_days_and_nanoseconds():
    days = np.array([0, 7, 14, 28, 35], "M8[D]")
    assert starts(parquet(pa.array(days)), step=np.timedelta64(1, "W")) == [0, 1, 3]
    np.savez("n.npz", time=np.array([0, 1500, 3000, 6000], "m8[ns]"), row=np.arange(4))
    assert starts(sf.convert("n.npz", "n.sf", quiet=True), step=pd.Timedelta(1500, "ns")) == [0, 1]


MONTHS = pd.date_range("1999-01-01", periods=61, freq="MS")


@pytest.mark.parametrize(
    "source",
    [
        lambda keep: netcdf(MONTHS[keep], units="hours since 1900-01-01"),
        lambda keep: netcdf(
            (MONTHS[:-1] + (MONTHS[1:] - MONTHS[:-1]) / 2)[keep], units="days since 1850-1-1", dtype="f8"
        ),
        lambda keep: netcdf(xr.date_range("1999", periods=60, freq="MS", calendar="360_day", use_cftime=True)[keep]),
        lambda keep: netcdf(xr.date_range("1999", periods=60, freq="ME", calendar="noleap", use_cftime=True)[keep]),
        lambda keep: npz(MONTHS.to_numpy()[keep]),
        lambda keep: npz(MONTHS.to_numpy().astype("M8[M]")[keep]),
    ],
)
def test_months_of_any_length_follow_each_other(source):
    dataset = source(np.delete(np.arange(60), 25))
    assert starts(dataset) == starts(dataset, step=np.timedelta64(1, "M")) == all_but(59, 24)


@pytest.mark.parametrize(("frequency", "step"), [("QS", np.timedelta64(3, "M")), ("YS", np.timedelta64(1, "Y"))])
def test_so_do_seasons_and_years(frequency, step):
    dataset = netcdf(pd.date_range("1990", periods=20, freq=frequency).delete(9))
    assert starts(dataset) == starts(dataset, step=step) == all_but(19, 8)


def test_months_are_never_lost_in_silence(timed):
    days = (MONTHS - MONTHS[0]).days.to_numpy()
    assert starts(timed(days)) == all_but(61)
    with pytest.raises(ValueError, match=r"less than the step.*calendar months"):
        starts(timed(days * 24))
    dataset = netcdf(MONTHS)
    with pytest.raises(ValueError, match=r"less than the step of 30.*timedelta64\(1, 'M'\)"):
        starts(dataset, step=datetime.timedelta(30))
    with pytest.warns(UserWarning, match=r"a little more than the step of 28.*timedelta64\(1, 'M'\)"):
        starts(dataset, step=28)


def test_a_difference_below_the_step_is_refused(timed):
    dataset = timed([0, 6, 12, 13, 18, 24, 30])
    with pytest.raises(ValueError, match=r"from 12 at \S+:2 to 13 at \S+:3, which is less than the step of 6"):
        starts(dataset)
    assert starts(dataset.subset([0, 1, 2, 5, 6])) == [0, 1, 5]
    assert starts(dataset, step=1) == [2]
    assert starts(timed([0, 2, 3, 5, 6])) == [1, 3]


def test_rows_with_a_longer_step_are_not_lost_in_silence(timed):
    dataset = timed(np.r_[0:20, 0:20:2], run=np.repeat([0, 1], [20, 10]))
    with pytest.warns(UserWarning, match="from 0 at .*:20 to 2.*commonest step of 1"):
        assert starts(dataset, within="run") == starts(dataset, within="run", step=1) == all_but(20)


def test_a_type_that_is_too_coarse_is_named(timed):
    with pytest.raises(ValueError, match="too large for float32"):
        starts(timed((1.7e9 + np.arange(100) * 220).astype("f4")))


def test_time_may_restart_between_runs_and_parts(timed):
    dataset = timed([0, 1, 2, 4, 0, 1, 2, 3], run=np.array([7, 7, 7, 7, 8, 8, 9, 9]))
    assert starts(dataset, within="run") == [0, 1, 4, 6]
    assert starts(sf.concat([dataset.subset(range(4, 8)), dataset.subset(range(4))])) == [4, 5, 6, 0, 1]
    assert starts(dataset.subset([4, 5, 0, 1, 2]), within="run") == [4, 0, 1]


@pytest.mark.parametrize(("second", "fault"), [(12, "repeats"), (6, "runs backwards")])
def test_times_that_do_not_rise_are_refused_with_a_remedy_that_works(second, fault):
    np.savez("a.npz", time=np.array([0, 6, 12], "u4")), np.savez("b.npz", time=np.arange(second, 30, 6, "u4"))
    ds = sf.convert("*.npz", "t.sf", quiet=True)
    with pytest.raises(ValueError, match=f'{fault}: "time" goes from 12 at a.npz:2 to {second} at b.npz:0') as raised:
        ds.sequences({"time": [0, 1]}, time="time")
    mended = eval(str(raised.value).rpartition(": ")[2][:-1], {"sf": sf, "np": np, "ds": ds, "path": "mended.sf"})
    assert mended.sequences({"time": range(5)}, time="time")[:]["time"].tolist() == [[0, 6, 12, 18, 24]]


def test_a_view_may_have_holes_where_time_has_gaps():
    days = pd.date_range("2000", "2003-12-31")
    dataset = netcdf(days)
    winter = days.month.isin([12, 1, 2]) & (days.year != 2002)
    assert starts(dataset.subset(winter)) == np.flatnonzero(winter[:-1] & winter[1:]).tolist()
    assert starts(dataset.subset([0, 1, 3, 5, 7, 9, 10])) == [0, 9]
    with pytest.raises(ValueError, match=r"stored row 335 follows row 59.*time="):
        dataset.subset(winter).sequences({"row": [0, 1]})
    with pytest.raises(ValueError, match=r"one step, but those rows are not stored one after the other.*sf\.convert"):
        starts(dataset.subset(slice(None, None, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 1}, "needs time="),
        ({"time": "tim"}, 'Did you mean "time"'),
        ({"time": "name"}, "integers or floats"),
        ({"time": "pair"}, "one value per sample"),
        ({"time": "time", "step": "6h"}, "must be a number"),
        ({"time": "time", "step": True}, "must be a number"),
        ({"time": "time", "step": 1.5}, "whole numbers"),
        ({"time": "time", "step": np.timedelta64(1, "h")}, "no known unit"),
        *(
            ({"time": "time", "step": step}, "above 0")
            for step in (0, -1, np.nan, np.inf, np.timedelta64("NaT", "s"), datetime.timedelta(0))
        ),
    ],
)
def test_mistakes(timed, options, message):
    with pytest.raises(sf.Error, match=message):
        timed([0, 1, 2], name=list("abc"), pair=np.ones((3, 2))).sequences({"row": [0, 1]}, **options)


def test_python_does_no_work_for_each_row(timed, monkeypatch):
    monkeypatch.setattr(gaps, "SCAN", 1 << 20)
    dataset = timed(np.flatnonzero(np.arange(300_000) % 5) * 0.1)
    assert calls_in(lambda: dataset.sequences({"row": [0, 1]}, time="time")) < 5000
