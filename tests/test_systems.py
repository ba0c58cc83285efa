"""Reading on kernels, disks and file systems other than the one that runs the tests."""

import ctypes
import textwrap

import numpy as np
import pytest
from preload import preloading, with_variables
from support import path_of, python

START = """
import os, sys, numpy as np, pytest, shardfeed as sf
dataset = sf.Dataset(sys.argv[1])
def read_all(view=dataset, **options):
    "Checks an epoch, all of which the reading threads must have read."
    with sf.Loader(view, 50, to="numpy", **options) as loader:
        count = 0
        for batch in loader:
            assert (batch["x"] == batch["y"][:, None] * 1000 + np.arange(250)).all()
            count += len(batch["y"])
        assert count == len(view) and loader._engine.meter.counters.late_reads == 0
        return loader
"""


@pytest.fixture(scope="module")
def run(make):
    rows = np.arange(20_000, dtype="i4")
    path = path_of(make({"x": rows[:, None] * 1000 + np.arange(250, dtype="i4"), "y": rows}, shard_size="7MB"))

    def in_process(code, environment, *arguments):
        return python(with_variables(START + textwrap.dedent(code)), path, *arguments, env=environment, timeout=60)

    return in_process


def test_network_file_systems_are_not_mapped(run, tmp_path):
    source = """
        long magic;
        int fstatfs64(int file, struct statfs64 *status) { return status->f_type = magic, 0; }
        int fstatfs(int file, struct statfs *status) { return status->f_type = magic, 0; }
    """
    code = """
        remote = {"WekaFS": 0x18031977, "PanFS": 0xAAD7AAEA, "OrangeFS": 0x20030528, "GFS2": 0x01161970, "NFS": 0x6969, "Lustre": 0x0BD00BD0}
        local = {"ext4": 0xEF53, "XFS": 0x58465342, "overlay": 0x794C7630, "tmpfs": 0x01021994}
        for name, magic in (remote | local).items():
            variable("magic").value = magic
            assert read_all().report().io == ("pread" if name in remote else "mmap"), name
    """
    run(code, preloading(source, tmp_path))


@pytest.fixture(scope="module")
def disk_with_blocks(tmp_path_factory):
    """Its direct reads are plain ones, whose alignment is looked at."""
    source = """
        long block, stated_offsets, stated_memory, stated_reads, refuses, aligned, misaligned;
        int set_flags(int file, int command, long value) __asm__("fcntl");
        int set_flags(int file, int command, long value) {
            /* O_APPEND means nothing to a reader, so it can mark the descriptor. */
            if (command == F_SETFL && value & O_DIRECT) value = O_APPEND;
            return syscall(SYS_fcntl, file, command, value);
        }
        ssize_t pread64(int file, void *to, size_t count, off64_t at) {
            if (syscall(SYS_fcntl, file, F_GETFL) & O_APPEND) {
                int fits = ((uintptr_t)to | count | at) % block == 0;
                if (on_thread("sf-read")) __sync_add_and_fetch(fits ? &aligned : &misaligned, 1);
                if (!fits && refuses) return errno = EINVAL, -1;
            }
            return REAL(pread64)(file, to, count, at);
        }
        long on_syscall(long number, long *a) {
            if (number == SYS_io_setup) return errno = ENOSYS, -1;
            if (number != SYS_statx || !(a[3] & 0x2000)) return real_syscall(number, a);
            if (stated_offsets < 0) return errno = ENOSYS, -1;
            long result = real_syscall(number, a);
            /* By their places in `struct statx`, since older headers lack them. */
            uint32_t *words = (uint32_t *)a[4];
            words[0] = (words[0] & ~0x22000) | 0x2000 | (stated_reads ? a[3] & 0x20000 : 0);
            words[38] = stated_memory, words[39] = stated_offsets, words[45] = stated_reads;
            return result;
        }
        int statx(int folder, const char *path, int flags, unsigned mask, struct statx *status) {
            return syscall(SYS_statx, folder, path, flags, mask, status);
        }
    """
    return preloading(source, tmp_path_factory.mktemp("disk"))


@pytest.mark.parametrize(
    "disk",
    [
        pytest.param({"block": 4096, "stated_offsets": 4096, "stated_memory": 4}, id="takes misaligned reads"),
        pytest.param({"block": 65536, "stated_offsets": 65536, "stated_memory": 512}, id="large blocks"),
        pytest.param({"block": 2048, "stated_offsets": 512, "stated_memory": 2048}, id="stricter about memory"),
        pytest.param({"block": 1024, "stated_offsets": 8192, "stated_reads": 1024}, id="stricter about writes"),
        pytest.param({"block": 16384, "refuses": 1, "stated_offsets": -1}, id="no statx"),
        pytest.param({"block": 4096, "refuses": 1}, id="states nothing"),
    ],
)
def test_direct_reads_have_the_alignment_that_the_disk_needs(run, disk_with_blocks, disk):
    code = f"""
        for name, value in {disk}.items():
            variable(name).value = value
        for view, shuffle in [(dataset, False), (dataset.subset(slice(3, None, 11)), True)]:
            assert read_all(view, io="direct", shuffle=shuffle)._engine.budget.alignment == variable("block").value
        assert variable("aligned").value > 20 and variable("misaligned").value == 0
    """
    run(code, disk_with_blocks)


def test_what_is_dropped_from_the_page_cache_is_whole_pages_of_any_size(run, tmp_path):
    source = """
        #define PAGE 65536
        long whole, partial;
        long sysconf(int name) { return name == _SC_PAGESIZE && FROM_SHARDFEED ? PAGE : REAL(sysconf)(name); }
        void *mmap64(void *at, size_t count, int access, int flags, int file, off64_t offset) {
            if (!at && FROM_SHARDFEED) {
                char *room = REAL(mmap64)(0, count + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                at = room + -(uintptr_t)room % PAGE, flags |= MAP_FIXED;
            }
            return REAL(mmap64)(at, count, access, flags, file, offset);
        }
        /* As before Linux 6.14, which cannot read without caching. */
        long on_syscall(long number, long *a) {
            return number == SYS_preadv2 ? (errno = EOPNOTSUPP, -1) : real_syscall(number, a);
        }
        int posix_fadvise64(int file, off_t at, off_t count, int advice) {
            if (advice == POSIX_FADV_DONTNEED) __sync_add_and_fetch((at | count) % PAGE ? &partial : &whole, 1);
            return 0;
        }
    """
    code = """
        read_all(io="pread", shuffle=True, memory="12MiB")
        assert variable("whole").value > 100 and variable("partial").value == 0
    """
    run(code, preloading(source, tmp_path))


@pytest.fixture(scope="module")
def counted_reads(tmp_path_factory):
    source = """
        long refused_call = -1, most_at_once, refusals, asynchronous, plain;
        long io_setup_call = SYS_io_setup, io_submit_call = SYS_io_submit, io_getevents_call = SYS_io_getevents;
        long on_syscall(long number, long *a) {
            if (number == refused_call) return __sync_add_and_fetch(&refusals, 1), errno = ENOSYS, -1;
            if (number == SYS_io_submit && most_at_once && a[1] > most_at_once)
                a[1] = most_at_once, __sync_add_and_fetch(&refusals, 1);
            long result = real_syscall(number, a);
            if (number == SYS_io_getevents && result > 0) __sync_add_and_fetch(&asynchronous, result);
            return result;
        }
        ssize_t pread64(int file, void *to, size_t count, off64_t at) {
            if (on_thread("sf-read")) __sync_add_and_fetch(&plain, 1);
            return REAL(pread64)(file, to, count, at);
        }
        int has_asynchronous_io(void) {
            unsigned long context = 0;
            return syscall(SYS_io_setup, 1L, &context) == 0 && syscall(SYS_io_destroy, context) == 0;
        }
    """
    return preloading(source, tmp_path_factory.mktemp("counted"))


@pytest.fixture
def asynchronous_io(counted_reads):
    if not ctypes.CDLL(counted_reads["LD_PRELOAD"]).has_asynchronous_io():
        pytest.skip("this system refuses asynchronous I/O")


SMALL_READS = 'read_all(dataset.subset(slice(0, None, 20)), io="direct", shuffle=True)'


def test_small_direct_reads_are_asynchronous(run, counted_reads, asynchronous_io):
    code = f"""
        {SMALL_READS}
        assert variable("asynchronous").value > max(900, 5 * variable("plain").value)
    """
    run(code, counted_reads)


def test_without_asynchronous_io_reads_are_plain(run, counted_reads):
    code = f"""
        variable("refused_call").value = variable("io_setup_call").value
        {SMALL_READS}
        assert variable("refusals").value and variable("plain").value >= 1000 and not variable("asynchronous").value
    """
    run(code, counted_reads)


@pytest.mark.parametrize(
    "fault",
    [
        'variable("refused_call").value = variable("io_submit_call").value',
        'variable("refused_call").value = variable("io_getevents_call").value',
        'variable("most_at_once").value = 3',
    ],
    ids=["none starts", "none ends", "some start"],
)
def test_what_asynchronous_io_leaves_undone_is_read_plainly(run, counted_reads, asynchronous_io, fault):
    code = f"""
        {fault}
        {SMALL_READS}
        assert variable("refusals").value and variable("plain").value > 500
    """
    run(code, counted_reads)


# Each gives one thread an answer that no kernel would, at which Rust panics.
IMPOSSIBLE = {
    "sf-read": """
        long on_syscall(long number, long *a) {
            if (!broken) return real_syscall(number, a);
            if (number == SYS_io_setup) return 0;
            if (number == SYS_io_submit) return 1;
            if (number == SYS_io_getevents) return *(uint64_t *)a[3] = 999, 1; /* a read that was never started */
            return real_syscall(number, a);
        }
    """,
    "sf-fetch": """
        ssize_t getrandom(void *to, size_t count, unsigned flags) {
            return broken && on_thread("sf-fetch") ? (errno = EIO, -1) : syscall(SYS_getrandom, to, count, flags);
        }
    """,
    "sf-gather": """
        int clock_gettime(clockid_t clock, struct timespec *time) {
            return broken && on_thread("sf-gather") ? (errno = EIO, -1) : syscall(SYS_clock_gettime, clock, time);
        }
    """,
}


@pytest.mark.parametrize(("thread", "io"), [("sf-read", "direct"), ("sf-fetch", "mmap"), ("sf-gather", "pread")])
def test_a_panic_in_a_thread_is_raised_and_the_loader_can_go_on(run, tmp_path, thread, io):
    code = """
        loader = sf.Loader(dataset, 50, shuffle=True, io=sys.argv[2], to="numpy", output=("x", "y"))
        with pytest.raises(sf.Error, match="shardfeed has a bug; please report it"):
            for epoch in range(200):
                batches, seen = iter(loader), []
                for x, y in batches:
                    seen += y.tolist()
        variable("broken").value = 0
        assert sorted(seen + [value for x, y in batches for value in y.tolist()]) == list(range(len(dataset)))
    """
    done = run(code, preloading("long broken = 1;" + IMPOSSIBLE[thread], tmp_path), io)
    assert f"thread '{thread}'" in done.stderr
