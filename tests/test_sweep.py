"""The sweep: it changes nothing but the speed, starts when that helps, and gives way when it must."""

import gc
import itertools
import os
import time

import numpy as np
import pytest
import remote
import shardfeed as sf
from preload import preloading, with_variables
from servers import answer
from shardfeed._util import machine
from support import cli, joined, loader, order, path_of, python, same

MIB = 1 << 20
# A lap then yields about two thirds of the 54 MB.
SWEPT = {"shuffle": True, "io": "sweep", "memory": "32MiB"}


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).random((30_000, 450), "f4")


@pytest.fixture(scope="module")
def large(make, values):
    return make({"x": values, "y": np.arange(len(values))}, shard_size="7MB")


@pytest.fixture(autouse=True)
def no_other_loaders():
    gc.collect()


def counters(feeder):
    return feeder._engine.meter.counters


def check_like_mapped(view, batch=200, epochs=2, **options):
    with (
        loader(view, batch, **SWEPT | options) as swept,
        loader(view, batch, **options | {"shuffle": True, "io": "mmap", "memory": None}) as mapped,
    ):
        for _ in range(epochs):
            for found, expected in zip(swept, mapped, strict=True):
                same(found, expected)
        assert counters(swept).swept_bytes > 0.9 * counters(swept).disk_bytes and counters(swept).late_reads == 0
        assert swept._engine.budget.is_sweeping or "map" in options


VIEWS = {
    "all": lambda data: data,
    "a split": lambda data: data.split([0.9, 0.1])[0],
    "a range": lambda data: data.subset(range(20_000, 29_000)),
    "repeats": lambda data: data.subset(np.random.default_rng(0).integers(0, 5000, 20_000)),
    "one sample": lambda data: data.subset([7]),
    "overlapping sequences": lambda data: data.sequences({"x": range(3), "y": [0]}, stride=2),
    "windows": lambda data: data.subset(range(3000)).windows({"x": (100,)}, stride=50),
    "a concatenation": lambda data: sf.concat([data.subset(range(9000)), sf.Dataset(path_of(data))]),
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_come_as_they_do_from_memory(large, view):
    check_like_mapped(VIEWS[view](large), memory="48MiB")


OPTIONS = {
    "verified": {"verify": True},
    "a rank": {"rank": 2, "world_size": 3, "drop_last": True},
    "short epochs": {"epoch_size": 777, "epochs": 40},
    "weights": {"weights": np.arange(30_000.0) ** 3},
    "workers": {"map": dict, "workers": 2, "memory": "64MiB", "epochs": 1},
    "much memory": {"memory": None},
}


@pytest.mark.parametrize("options", OPTIONS)
def test_options_give_what_they_do_from_memory(large, options):
    check_like_mapped(large, **OPTIONS[options])


def test_ragged_compressed_and_packed_data(make):
    rng = np.random.default_rng(0)
    rows = [np.arange(n, dtype="i4") + n for n in [*rng.integers(0, 900, 6000), 400_000]]
    fields = {"x": sf.Field("int32", (None,))}
    plain = make({"x": rows, "name": list(map(str, range(len(rows))))}, fields=fields, shard_size="3MB")
    check_like_mapped(plain, 4)
    check_like_mapped(plain.pack("x", 256))
    check_like_mapped(make({"x": rows}, fields=fields, compress="zstd"), 4, memory="256MiB")


def test_a_resume_goes_on_exactly(large, values):
    with loader(large, 200, **SWEPT) as first, loader(large, 200, **SWEPT) as second:
        seen = order(itertools.islice(first, 37))
        second.load_state_dict(first.state_dict())
        rest, following = joined(second), order(second)
    same(rest["x"], values[rest["_index"]])
    mapped = loader(large, 200, shuffle=True)
    assert (seen + rest["_index"].tolist(), following) == (order(mapped), order(mapped))


OWN_MEMORY = """
        import sys, shardfeed as sf
        def own():
            return next(1024 * int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)
"""


def test_a_lap_yields_more_than_the_memory_that_it_takes(make, values):
    code = """
        view = sf.concat(list(map(sf.Dataset, sys.argv[1:])))
        before = own()
        loader = sf.Loader(view, 256, shuffle=True, memory="64MiB", io="sweep", to="numpy")
        print(max(own() for epoch in range(4) for _ in loader) - before, loader.report().disk_bytes)
    """
    peak, read = map(int, python(OWN_MEMORY + code, *(path_of(make({"x": values})) for _ in range(4))).stdout.split())
    laps = read / (4 * values.nbytes)
    assert 40 * MIB < peak < 64 * MIB and 16 * values.nbytes / (laps - 1) > 64 * MIB


def test_a_sweep_of_tiny_samples_gives_its_memory_back(make, values):
    code = """
        view, before = sf.concat(list(map(sf.Dataset, sys.argv[1:]))), own()
        with sf.Loader(view, 4096, shuffle=True, memory="64MiB", io="sweep", to="numpy") as loader:
            peak = max(own() for _, batch in zip(range(100), loader))
        print(peak - before, own() - before)
    """
    # What glibc's malloc keeps is otherwise a matter of chance.
    keeping = {"MALLOC_ARENA_MAX": "1", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(30 * MIB)}
    paths = [path_of(make({"x": values.reshape(-1, 4)})) for _ in range(4)]
    peak, kept = map(int, python(OWN_MEMORY + code, *paths, env=os.environ | keeping).stdout.split())
    assert peak > 32 * MIB and kept < peak / 3


@pytest.mark.parametrize("options", [{"shuffle": False}, {"shuffle": "block"}, {"batch_sampler": [[3, 1], [2]]}])
def test_other_orders_are_read_as_by_default(large, options):
    feeder = sf.Loader(large, **{"batch_size": 200} if "shuffle" in options else {}, io="sweep", to="numpy", **options)
    assert len(next(iter(feeder))["y"]) and feeder.report().io == "mmap"


def test_the_command_reports_it(large):
    printed = cli("bench", path_of(large), "--io=sweep", "--memory=32MiB", "--seconds=0.5").stdout
    assert "io=sweep" in printed and "The loader sweeps the data" in printed


def test_it_frees_its_memory_when_that_runs_short(large, values, tmp_path, monkeypatch):
    def set_available(size):
        (tmp_path / "new").write_text(f"MemAvailable: {size >> 10} kB")
        (tmp_path / "new").rename(tmp_path / "proc/meminfo")

    (tmp_path / "proc").mkdir()
    set_available(100 * MIB)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    with loader(large, 200, **SWEPT) as feeder:
        batches = iter(feeder)
        found = list(itertools.islice(batches, 30))
        assert feeder._engine.budget.is_sweeping
        set_available(5 * MIB)
        deadline = time.monotonic() + 60
        while feeder._engine.budget.is_sweeping:  # while the trainer takes no batch
            assert time.monotonic() < deadline
            time.sleep(0.01)
        found = joined([*found, *batches])
        assert counters(feeder).late_reads == 0
    same(found["x"], values[order(loader(large, 200, shuffle=True, output=None))])


def test_a_missing_shard_fails_the_batch_that_needs_it(make, values):
    data = make({"x": values[:3000]}, shard_size=10 * values[0].nbytes)
    data._view.stores[0].native.files()[150].path.unlink()
    seen = {"sweep": [], "mmap": []}
    for io, batches in seen.items():
        with pytest.raises(sf.CorruptError, match="missing"):
            batches.extend(loader(sf.Dataset(path_of(data)), 4, shuffle=True, io=io))
    assert order(seen["sweep"]) == order(seen["mmap"]) != []


# Direct reads are made one by one. Small ones take `small` microseconds, and a sweep's take `large`.
SLOW_DISK = r"""
    long small, large;
    long on_syscall(long number, long *a) { return number == SYS_io_setup ? (errno = ENOSYS, -1) : real_syscall(number, a); }
    ssize_t pread64(int file, void *to, size_t count, off64_t at) {
        usleep(on_thread("sf-read") ? small : on_thread("sf-sweep") ? large : 0);
        return REAL(pread64)(file, to, count, at);
    }
"""
TRAINER = """
    import sys, time, numpy as np, shardfeed as sf
    data = sf.Dataset(sys.argv[1])
    variable("small").value, variable("large").value, step, batches = map(int, sys.argv[2:])
    loader = sf.Loader(data, 100, shuffle=True, memory="32MiB", to="numpy")
    mapped = sf.Loader(data, 100, shuffle=True, io="mmap", to="numpy")
    pairs = (pair for epoch in range(99) for pair in zip(loader, mapped))
    for _, (found, expected) in zip(range(batches), pairs):
        assert np.array_equal(found["x"], expected["x"])
        time.sleep(step / 1e6)
    print(loader.report().io, loader._engine.meter.counters.swept_bytes > 0, loader._engine.meter.counters.late_reads)
"""


@pytest.mark.parametrize(
    ("small", "large_read", "step", "batches", "expected"),
    [
        pytest.param(4000, 0, 0, 1500, "sweep True", id="the trainer waits"),
        pytest.param(0, 0, 30_000, 100, "mmap+direct False", id="the trainer is slower"),
        pytest.param(2000, 200_000, 0, 250, "mmap+direct False", id="large reads are slow too"),
    ],
)
def test_the_default_sweeps_only_if_that_helps(large, tmp_path, small, large_read, step, batches, expected):
    arguments = path_of(large), small, large_read, step, batches
    done = python(with_variables(TRAINER), *arguments, env=preloading(SLOW_DISK, tmp_path))
    assert done.stdout == f"{expected} 0\n"


def test_a_bucket_is_swept_with_few_requests(url, proxy, values, caplog):
    remote.write(url, {"x": values, "y": np.arange(len(values))}, shard_size="16MB")
    proxy.delay = 0.05
    proxy.requests.clear()
    with loader(sf.Dataset(url), 200, shuffle=True, memory="48MiB") as feeder:
        found = joined(feeder)
        assert feeder.report().io == "sweep" and counters(feeder).late_reads == 0
    same(found["x"], values[found["_index"]])
    assert found["_index"].tolist() == order(loader(sf.Dataset(url).select("y"), 200, shuffle=True))
    assert len(proxy.requests) < len(values) / 2 and sum("several times" in each for each in caplog.messages) == 1


def test_a_bucket_that_refuses_gives_its_error(stored, proxy):
    data = sf.Dataset(stored).select("x")
    with remote.failing(proxy, lambda request: answer(403, "AccessDenied")), pytest.raises(sf.Error, match="403"):
        next(iter(loader(data, 20, shuffle=True, io="sweep")))
