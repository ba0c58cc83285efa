"""Stopping, forking, threads and leaks."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import joined, loader, path_of, python, same

START = """
import gc, os, sys, time, shardfeed as sf
dataset, io = sf.Dataset(sys.argv[1]), sys.argv[2]
def make(**options):
    return sf.Loader(dataset, 10, **{"shuffle": True, "io": io, "to": "numpy", "output": "y"} | options)
def total(batches):
    return sum(int(y.sum()) for y in batches)
def count(kind):
    return len(os.listdir(f"/proc/self/{kind}"))
WHOLE = sum(range(len(dataset)))
"""


def run(code, dataset, io):
    done = python(START + textwrap.dedent(code), path_of(dataset), io)
    assert "Traceback" not in done.stderr and "panic" not in done.stderr, done.stderr
    return done


def test_break_an_exception_and_close_end_the_threads(dataset, io):
    code = """
        def settles():
            for _ in range(500):
                if count("task") == before:
                    return True
                time.sleep(0.01)
        before, loader = count("task"), make()
        for y in loader:
            assert count("task") > before
            break
        assert settles()
        try:
            for y in loader:
                1 / 0
        except ZeroDivisionError:
            assert settles()
        with loader:
            assert total(loader) == WHOLE
        assert settles()
    """
    run(code, dataset, io)


@pytest.mark.parametrize(
    "how",
    [
        "",
        "sys.exit()",
        "import threading; threading.Thread(target=lambda: [total(loader) for _ in iter(int, 1)], daemon=True).start(); time.sleep(0.2)",
    ],
)
def test_exit_with_a_pass_half_done(dataset, io, how):
    assert (
        run(f"loader = make(); batches = iter(loader); kept = next(batches); print('ok')\n{how}", dataset, io).stdout
        == "ok\n"
    )


def test_ctrl_c_ends_a_wait_for_a_read_that_hangs(dataset, tmp_path):
    shim = """
        #define _GNU_SOURCE
        #include <string.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        ssize_t pread64(int file, void *to, size_t n, off64_t at) {
            char name[16];
            prctl(PR_GET_NAME, name);
            if (!strcmp(name, "sf-read")) for (write(1, "hung\\n", 5);;) sleep(100);
            return syscall(SYS_pread64, file, to, n, at);
        }
    """
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-w", "-xc", "-", "-o", tmp_path / "hang.so"], input=shim.encode(), check=True
    )
    arguments, environment = (
        [sys.executable, "-c", START + "total(make())", path_of(dataset), "pread"],
        os.environ | {"LD_PRELOAD": str(tmp_path / "hang.so")},
    )
    with subprocess.Popen(
        arguments,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == b"hung\n"
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]


def test_fork_before_during_and_after_a_pass(dataset, io):
    code = """
        def in_child(check):
            if not (child := os.fork()):
                sys.exit(0 if check() else 1)
            assert os.waitpid(child, 0)[1] == 0
        loader = make()
        in_child(lambda: total(loader) == WHOLE)
        batches, seen = iter(loader), 0
        for _ in range(10):
            seen += total([next(batches)])
            in_child(lambda: seen + total(batches) == WHOLE == total(loader))
        assert seen + total(batches) == WHOLE
        in_child(lambda: total(loader) == WHOLE and dataset[7]["y"] == 7)
        assert total(loader) == WHOLE
    """
    run(code, dataset, io)


def test_threads_share_a_dataset(dataset, columns, io):
    def work(seed):
        found = joined(loader(dataset, 13, shuffle=True, seed=seed, io=io))
        same(dataset[found["y"]]["x"], columns["x"][found["y"]])
        same(found["x"], columns["x"][found["y"]])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


def test_a_thousand_loaders_leak_nothing(dataset, io):
    code = """
        def state():
            time.sleep(0.3)
            return count("task"), count("fd"), int(open("/proc/self/statm").read().split()[1]) * 4096
        gc.disable()
        for number in range(1000):
            dataset = sf.Dataset(sys.argv[1])
            total(make()) if number % 10 == 0 else next(iter(make()))
            if number == 100:
                before = state()
        after = state()
        assert after[:2] == before[:2] and after[2] < before[2] + 20e6, (before, after)
    """
    run(code, dataset, io)


def test_idle_threads_never_wake(dataset, io):
    code = """
        def switches():
            tasks = [f"/proc/self/task/{task}" for task in os.listdir("/proc/self/task")]
            return [[line for line in open(task + "/status") if "ctxt" in line] for task in tasks if open(task + "/comm").read().startswith("sf-")]
        batches = iter(make())
        next(batches)
        for _ in range(20):
            before = switches()
            time.sleep(0.5)
            if before and switches() == before:
                break
        else:
            sys.exit("the threads keep waking")
    """
    run(code, dataset, io)


def test_another_user_reads_a_read_only_dataset(dataset, io):
    code = """
        if os.getuid() == 0:
            total(make()), dataset.stats("x", 0)  # imports what the new user could not
            os.setgid(65534), os.setuid(65534)
        dataset = sf.Dataset(sys.argv[1])
        assert total(make()) == total(make(shuffle="block", verify=True)) == WHOLE and dataset.stats("x", 0).count.sum() == 35 * 1003
    """
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(path_of(dataset), Path(folder, "d"))
        for path in [*copy.iterdir(), copy, Path(folder)]:
            path.chmod(0o555)
        python(START + textwrap.dedent(code), copy, io)


def test_a_process_forked_to_be_a_rank_finds_its_own(dataset):
    code = """
        loader = make()
        next(iter(loader))
        if not os.fork():
            os.environ.update(RANK="1", WORLD_SIZE="17")
            print(sum(map(len, loader)))
        else:
            os.wait()
    """
    assert run(code, dataset, "auto").stdout == "59\n"
