"""Cold data that will stay in memory is loaded behind the first batches."""

import numpy as np
import pytest
from preload import preloading, with_variables
from support import path_of, python

# The threads that load whole pages stop once they have loaded `allowed` of them.
HELD_DISK = r"""
    volatile long allowed, loaded;
    int madvise(void *at, size_t count, int advice) {
        if (advice == 22 /* MADV_POPULATE_READ */ && FROM_SHARDFEED)
            for (long number = __atomic_add_fetch(&loaded, 1, __ATOMIC_SEQ_CST); number > allowed;) usleep(1000);
        return REAL(madvise)(at, count, advice);
    }
"""
TRAINER = """
    import os, sys, pathlib, numpy as np, shardfeed as sf
    for shard in pathlib.Path(sys.argv[1]).glob("*.shard"):
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    start = sf._native.Pipeline
    sf._native.Pipeline = lambda *arguments: arguments[5].forbid_sweep() or start(*arguments)
    length = int(sys.argv[3])
    view = sf.Dataset(sys.argv[1]).sequences({"x": range(length + 1)}, stride=length)
    loader = sf.Loader(view, max(32, (1 << 18) // length), shuffle=True, to="numpy", with_index=True, memory=eval(sys.argv[2]))

    def epoch(meanwhile=lambda step: None):
        before, seen = loader.report().disk_bytes, []
        for step, batch in enumerate(loader):
            assert np.array_equal(batch["x"], batch["_index"][:, None] * length + np.arange(length + 1))
            seen += batch["_index"].tolist()
            meanwhile(step)
        assert sorted(seen) == list(range(len(view))) and loader._engine.meter.counters.late_reads == 0
        return loader.report().disk_bytes - before

    def release(step):
        if step == 20:
            print(loader.report().disk_bytes)
            variable("allowed").value = 1 << 60

    variable("allowed").value = 24
    epoch(release), epoch(), epoch()
    print(epoch(), loader.report().io)
"""
SIZE = 320 << 20


@pytest.fixture(scope="module")
def tokens(make):
    return make({"x": np.arange(SIZE // 4, dtype="i4")})


@pytest.mark.parametrize(
    ("length", "memory", "io", "streamed"),
    [(1024, None, "mmap", 0), (20480, None, "mmap", 0), (1024, SIZE * 9 // 10, "mmap+direct", 0.6)],
)
def test_the_first_batches_do_not_wait_for_whole_pages(tokens, tmp_path, length, memory, io, streamed):
    done = python(with_variables(TRAINER), path_of(tokens), memory, length, env=preloading(HELD_DISK, tmp_path))
    at_first, at_last, reported = done.stdout.split()
    assert int(at_first) < 0.6 * SIZE and int(at_last) <= streamed * SIZE and reported == io
