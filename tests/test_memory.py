"""Data that is larger than the memory that a loader may use."""

import gc
import logging
import os

import numpy as np
import pytest
import shardfeed as sf
from preload import preloading
from shardfeed import _native
from shardfeed._util import machine
from support import joined, loader, path_of, python, same

MIB = 1 << 20


@pytest.fixture(scope="module")
def values():
    return np.random.default_rng(0).random((30_000, 900), "f4")


@pytest.fixture(scope="module")
def large(make, values):
    return make({"x": values, "y": np.arange(len(values))}, shard_size="16MB")


@pytest.fixture(autouse=True)
def no_other_loaders():
    gc.collect()


def cold(dataset):
    for shard in path_of(dataset).glob("*.shard"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return sf.Dataset(path_of(dataset))


def disk_bytes(feeder):
    before = feeder.report().disk_bytes
    for _ in feeder:
        pass
    return feeder.report().disk_bytes - before


@pytest.mark.parametrize("io", ["auto", "pread", "direct"])
@pytest.mark.parametrize("shuffle", [False, True, "block"])
@pytest.mark.parametrize("part", [0, 1])
def test_streamed_values_are_right_and_all_staged(large, values, io, shuffle, part):
    view = large.split([0.9, 0.1])[part]
    with loader(view, 200, shuffle=shuffle, shuffle_window="5MB", memory="24MiB", io=io, verify=bool(part)) as feeder:
        found = joined(feeder)
        assert feeder._engine.meter.counters.late_reads == 0
    same(found["x"], values[found["y"]])
    same(np.sort(found["y"]), view[:]["y"])


def test_what_fits_stays_resident_and_labels_come_first(make, values):
    dataset = cold(make({"x": values, "y": np.arange(len(values))}))
    with loader(dataset, 100, shuffle="block", shuffle_window="4MB", memory="80MiB") as feeder:
        first, second = disk_bytes(feeder), disk_bytes(feeder)
        assert feeder.report().io == "mmap+direct" and feeder._engine.budget.is_mapped(1)
    assert first > 0.9 * values.nbytes and 0.2 * values.nbytes < second < 0.6 * values.nbytes


def test_windows_read_only_their_rows(make, monkeypatch):
    def without_lookahead(reader, order, epoch, past, share, budget, counters):
        """Or the bytes would depend on how many later epochs were read before they are counted."""
        budget.set_lookahead(0)
        return start(reader, order, epoch, past, share, budget, counters)

    start = _native.Pipeline
    monkeypatch.setattr(_native, "Pipeline", without_lookahead)
    grid = np.random.default_rng(0).random((1, 3000, 3000), "f4")
    view = make({"x": grid}).windows({"x": (8, 8)}, stride=500)
    with loader(view, 4, io="direct", shuffle=True, prefetch=1, memory="12MiB") as feeder:
        found = joined(feeder)
        assert feeder._engine.meter.counters.late_reads == 0 and feeder.report().disk_bytes < grid.nbytes / 3
    same(found["x"], np.stack([grid[0, n // 6 * 500 :, n % 6 * 500 :][:8, :8] for n in found["_index"]]))


def test_too_little_memory_for_the_window(large):
    with pytest.raises(ValueError, match=r"shuffle window needs .* memory= allows 33.6 MB.*smaller shuffle_window"):
        loader(large, 10, shuffle="block", shuffle_window="64MiB", memory="32MiB")


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_own_memory_stays_within_the_bound(large, shuffle):
    code = f"""
        import sys, shardfeed as sf
        def own():
            return next(1024 * int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)
        before = own()
        loader = sf.Loader(sf.Dataset(sys.argv[1]), 256, shuffle={shuffle!r}, shuffle_window="8MB", memory="40MiB", io="direct", to="numpy")
        print(*[max(own() for _ in loader) - before for epoch in range(5)])
    """
    peaks = list(map(int, python(code, path_of(large)).stdout.split()))
    assert max(peaks) < 40 * MIB and peaks[-1] < peaks[1] + 5 * MIB


def test_a_validation_set_keeps_its_place_beside_a_streamed_training_set(large, monkeypatch):
    monkeypatch.setattr(machine, "available_memory", lambda: 100 * MIB)
    train, val = large.split([0.93, 0.07], shuffle=False)
    with loader(train, 16, shuffle=True) as training, loader(val, 16) as validating:
        assert (training.report().io, validating.report().io) == ("mmap+direct", "mmap")
        alone = training._engine.budget.resident_share
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert 0 <= loader(train, 16, shuffle=True)._engine.budget.resident_share < alone


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/a/b",
            "sys/fs/cgroup/a/memory.max": "1000",
            "sys/fs/cgroup/a/b/memory.max": "max",
            "sys/fs/cgroup/a/memory.current": "700",
            "sys/fs/cgroup/a/memory.stat": "active_file 100\ninactive_file 200",
            "sys/fs/cgroup/a/b/cpu.max": "50000 100000",
        },
        {
            "proc/self/cgroup": "3:memory:/job\n2:cpu,cpuacct:/job",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "400",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
)
def test_cgroup_limits(tmp_path, monkeypatch, files):
    for name, text in (files | {"proc/meminfo": "MemAvailable: 9999 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    assert (machine.available_memory(), machine.cores()) == (600, 1)


def test_a_file_system_that_refuses_mmap_and_direct_reads(dataset, columns, tmp_path):
    source = """
        void *mmap64(void *at, size_t n, int access, int flags, int file, off64_t offset) {
            if (file >= 0 && flags & MAP_SHARED) return errno = ENODEV, MAP_FAILED;
            return (void *)syscall(SYS_mmap, at, n, access, flags, file, offset);
        }
        int refuse(int file, int command, long value) __asm__("fcntl");
        int refuse(int file, int command, long value) {
            if (command == F_SETFL && value & O_DIRECT) return errno = EINVAL, -1;
            return syscall(SYS_fcntl, file, command, value);
        }
    """
    code = """
        import sys, pytest, shardfeed as sf
        dataset = sf.Dataset(sys.argv[1])
        loader = sf.Loader(dataset, 100, shuffle=True, to="numpy")
        print(sum(batch["y"].sum() for batch in loader), dataset[900]["y"], loader.report().io)
        for io in ("mmap", "direct"):
            with pytest.raises(sf.Error, match="refuses"):
                sf.Loader(dataset, 100, io=io, to="numpy")
    """
    done = python(code, path_of(dataset), env=preloading(source, tmp_path))
    assert done.stdout.split() == [str(columns["y"].sum()), "900", "pread"]


def test_thousands_of_shards_with_few_descriptors(make):
    code = """
        import resource, sys, shardfeed as sf
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        for io in ("auto", "mmap", "pread", "direct"):
            loader = sf.Loader(sf.Dataset(sys.argv[1]), 512, shuffle=True, io=io, to="numpy")
            assert sorted(y for batch in loader for y in batch["y"]) == list(range(10_000))
            assert loader._engine.meter.counters.late_reads == 0
    """
    path = path_of(make({"y": np.arange(10_000)}, shard_size=16))
    assert len(list(path.glob("*.shard"))) == 5000
    python(code, path)


def test_stalls_on_small_random_reads_are_mentioned_once(large, caplog):
    with loader(large, 4096, shuffle=True, io="direct") as feeder, caplog.at_level(logging.WARNING):
        feeder._engine.meter.waited = feeder._engine.meter.seconds = 10.0
        disk_bytes(feeder)
    assert ['shuffle="block"' in message for message in caplog.messages] == [
        True
    ] and 'shuffle="block"' in feeder.report().advice
