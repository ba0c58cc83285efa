"""The life and death of a loader's worker processes."""

import gc
import linecache
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import psutil
import pytest
import shardfeed as sf
from support import loader, order, path_of, python


def workers_of(pid=None):
    return [child for child in psutil.Process(pid).children() if "_mapping.worker" in " ".join(child.cmdline())]


def shared_files():
    """That this process has open or mapped."""
    links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    return [line for line in [*links, *Path("/proc/self/maps").read_text().splitlines()] if "memfd:shardfeed" in line]


@pytest.fixture(autouse=True)
def _nothing_is_left():
    yield
    gc.collect()
    assert workers_of() == [] and shared_files() == []


@pytest.fixture(scope="module")
def wide(make):
    return make({"x": np.arange(64, dtype="f4")[:, None] * np.ones(100_000, "f4")})


def test_a_loader_without_functions_starts_no_process(dataset):
    before = psutil.Process().children()
    with loader(dataset, 100, workers=4) as feeder:
        assert len(order(feeder)) == 1003 and psutil.Process().children() == before


def test_workers_last_through_epochs_and_see_a_changed_function_in_the_next_pass(dataset):
    settings = {"add": 0}
    with loader(dataset, 100, shuffle=True, map=lambda s: {"y": s["y"] + settings["add"]}, workers=2) as feeder:
        list(feeder)
        started = workers_of()
        for change in (list, lambda: feeder.set_epoch(9), lambda: feeder.set_weights(np.ones(1003))):
            for add in (settings["add"], settings["add"] + 1):
                change()
                settings["add"] = add
                assert all((batch["y"] == batch["_index"] + add).all() for batch in feeder)
        assert len(started) == 2 and workers_of() == started


@pytest.mark.parametrize("end", ["break", "close", "drop", "error"])
def test_the_end_of_a_pass_or_of_the_loader_leaves_nothing(wide, end):
    feeder = loader(wide, 8, map_batch=lambda batch: batch, workers=2)
    gc.disable()
    try:
        try:
            for batch in feeder:
                assert len(workers_of()) == 2 and shared_files() and len(batch["x"]) == 8
                if end == "break":
                    break
                assert end != "error" or not 1 / 0
        except ZeroDivisionError:
            pass
        if end == "close":
            feeder.close()
        if end == "drop":
            del feeder
        for thread in threading.enumerate():
            if thread.name == "sf-copy":
                thread.join()
        assert workers_of() == [] and shared_files() == []
    finally:
        gc.enable()
    assert (batch["x"] == batch["_index"][:, None]).all()


TRAINER = """
    import signal, sys, shardfeed as sf
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts out ignoring it
    def stuck(sample):
        return {"n": sum(range(10**15 if sample["y"] > 50 else 1))}  # and it holds the GIL
    batches = iter(sf.Loader(sf.Dataset(sys.argv[1]), 10, map=stuck, workers=2, to="numpy"))
    next(batches), next(batches)
    print(flush=True)
    if sys.stdin.readline() == "wait\\n":
        list(batches)
"""


@pytest.mark.parametrize("end", ["exit", "Ctrl-C", "SIGKILL"])
def test_the_end_of_the_trainer_ends_even_stuck_workers(dataset, end):
    before, pipes = os.listdir("/dev/shm"), dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    words = [sys.executable, "-c", textwrap.dedent(TRAINER), path_of(dataset)]
    with subprocess.Popen(words, text=True, process_group=0, **pipes) as trainer:
        trainer.stdout.readline()
        workers = workers_of(trainer.pid)
        print("exit" if end == "exit" else "wait", file=trainer.stdin, flush=True)
        if end != "exit":
            time.sleep(0.2)
            os.killpg(trainer.pid, signal.SIGINT if end == "Ctrl-C" else signal.SIGKILL)
        try:
            errors = trainer.communicate(timeout=30)[1]  # the workers have these pipes too
        finally:
            trainer.kill()
    assert len(workers) == 2 and errors.count("Traceback") == (end == "Ctrl-C") and os.listdir("/dev/shm") == before
    assert all(each.status() in ("zombie", "dead") for each in psutil.wait_procs(workers, 1)[1])


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_comes_with_its_traceback_and_source_after_the_batches_before_it(dataset, workers):
    limit = [425]

    def picky(sample):
        if sample["y"] == limit[0]:
            raise KeyError("no such class")
        return sample

    feeder, seen = loader(dataset, 100, map=picky, workers=workers), []
    batches = iter(feeder)
    with pytest.raises(KeyError, match="no such class") as raised:
        seen.extend(batches)
    text = "".join(traceback.format_exception(raised.value))
    assert f"map=picky for sample 425, from {dataset.source_of(425)}." in text
    assert f'File "{__file__}"' in text and 'raise KeyError("no such class")' in text
    assert len(seen) == 4 and feeder.state_dict()["taken"] == [[1, 400]] and workers_of() == []
    limit[0] = -1
    assert order([*seen, *batches]) == [*range(1003)]


def test_an_exception_that_cannot_be_pickled_keeps_its_words(dataset):
    class OddError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(batch):
        raise OddError(1, 2)

    with pytest.raises(sf.Error, match=r"OddError: 1 and 2\n.*map_batch=fail for the batch of 3 samples \[0, 1, 2\]"):
        list(loader(dataset, 3, map_batch=fail, workers=1))


def test_damage_that_a_worker_meets_is_the_usual_error(make):
    dataset = make({"y": np.arange(100)}, shard_size=80)
    dataset._view.stores[0].native.files()[7].path.unlink()
    seen = []
    with pytest.raises(sf.CorruptError):
        seen.extend(loader(sf.Dataset(path_of(dataset)), 10, map=lambda s: s, workers=2))
    assert len(seen) == 7


def test_a_killed_worker_is_an_error_even_while_another_is_waited_for(dataset, tmp_path):
    (slow := tmp_path / "slow").touch()

    def function(sample):
        while sample["y"] == 200 and slow.exists():
            time.sleep(0.01)
        return sample

    feeder = loader(dataset, 100, map=function, workers=2)
    batches = iter(feeder)
    seen = [next(batches), next(batches)]
    (victim := max(workers_of(), key=lambda worker: worker.pid)).kill()
    with pytest.raises(sf.Error, match=f"worker process {victim.pid} was killed, perhaps for lack of memory"):
        next(batches)
    assert feeder.state_dict()["taken"] == [[1, 200]] and workers_of() == []
    slow.unlink()
    assert order([*seen, *batches]) == [*range(1003)]


def test_closing_from_another_thread_ends_the_wait(dataset):
    feeder = loader(dataset, 100, map=lambda sample: time.sleep(600), workers=1)
    (closer := threading.Timer(0.5, feeder.close)).start()
    with pytest.raises(sf.Error, match="the loader is closed"):
        list(feeder)
    closer.join()


def test_a_function_that_exits_is_an_error(dataset):
    with pytest.raises(sf.Error, match=r"ended with the status 3\. .*workers=0"):
        list(loader(dataset, 100, map=lambda sample: sys.exit(3), workers=1))


def test_a_function_that_cannot_be_sent_is_refused_when_the_loader_is_made(dataset):
    lock = threading.Lock()
    with pytest.raises(sf.Error, match=r"cannot send map=<lambda> to worker processes .*lock.*workers=0"):
        loader(dataset, 4, map=lambda sample: lock and sample)
    assert len(order(loader(dataset, 500, map=lambda sample: lock and sample, workers=0))) == 1003


SCRIPT = """
    import functools, multiprocessing, os, sys, shardfeed as sf
    @functools.cache
    def factor():
        return FACTOR
    class Double:
        def __call__(self, sample):
            return {"y": sample["y"] * factor()}
    FACTOR = 2
    def train():
        loader = sf.Loader(sf.Dataset(os.environ["DATA"]), 600, map=Double(), workers=1, to="numpy")
        print(sum(int(batch["y"].sum()) for batch in loader))
"""


@pytest.mark.parametrize(
    ("end", "words"),
    [
        ("train()", ["job.py"]),
        ("train()", ["-c", "import job"]),
        ("", ["-c", "import sys, job; sys.path.remove(''); job.train()"]),
        ("__name__ == '__main__' and multiprocessing.get_context('spawn').Process(target=train).start()", ["job.py"]),
    ],
    ids=["no guard", "while it is imported", "off the path", "in a spawned rank"],
)
def test_a_script_is_never_run_again(dataset, tmp_path, end, words):
    (tmp_path / "job.py").write_text(textwrap.dedent(SCRIPT) + end)
    environment = os.environ | {"DATA": str(path_of(dataset))}
    done = subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{1003 * 1002}\n", "")


def test_a_traceback_shows_the_lines_of_a_notebook_cell(dataset):
    cell, names = "def from_cell(sample):\n    return sample['missing']\n", {"__name__": "__main__"}
    linecache.cache["<cell 1>"] = len(cell), None, cell.splitlines(True), "<cell 1>"
    exec(compile(cell, "<cell 1>", "exec"), names)
    with pytest.raises(KeyError) as raised:
        list(loader(dataset, 4, map=names["from_cell"], workers=1))
    assert "return sample['missing']" in str(raised.value.__cause__)


def test_workers_use_one_thread_each_and_share_the_cores(dataset):
    def threads(batch):
        import torch

        names = [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]
        return {"threads": (torch.get_num_threads(), names.count("sf-gather"), os.environ["CUDA_VISIBLE_DEVICES"])}

    with loader(dataset, 10, map_batch=threads, output="threads") as feeder:
        assert set(feeder) == {(1, 0, "")} and 0 < len(workers_of()) <= len(os.sched_getaffinity(0))
    with loader(dataset, 600, map=lambda sample: sample, workers=8) as feeder:
        assert len(list(feeder)) == len(workers_of()) == 2


def test_shared_memory_does_not_grow_from_epoch_to_epoch(wide):
    def sizes():
        paths = [path for path in Path("/proc/self/fd").iterdir() if "memfd:shardfeed" in os.path.realpath(path)]
        return max(path.stat().st_size for path in paths)

    with loader(wide, 4, map=lambda s: {"x": s["x"][: np.random.randint(70_000, 100_000)]}, workers=1) as feeder:
        for _ in range(20):
            assert all((batch["x"][:, 0] == batch["_index"]).all() for batch in feeder)
        assert sizes() <= 7 * (2 << 20)


def test_it_works_with_a_tiny_dev_shm(wide):
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a /dev/shm of its own")
    code = "import sys, shardfeed as sf; print(len(list(sf.Loader(sf.Dataset(sys.argv[1]), 32, map=dict, to='numpy'))))"
    assert subprocess.check_output([*mount, sys.executable, "-c", code, path_of(wide)], text=True) == "2\n"


def test_a_pass_goes_on_in_a_forked_child_which_leaves_the_parents_workers_alone(dataset):
    code = """
        import os, sys, shardfeed as sf
        loader = sf.Loader(sf.Dataset(sys.argv[1]), 100, map=dict, workers=1, to="numpy", output="y")
        batches = iter(loader)
        next(batches)
        if os.fork():
            os.wait()
        print([int(y[0]) for y in batches], flush=True)
        loader.close()
    """
    assert python(code, path_of(dataset)).stdout == f"{[*range(100, 1003, 100)]}\n" * 2


def test_two_passes_at_once_each_get_their_own_epoch(dataset):
    plain = loader(dataset, 100, shuffle=True)
    with loader(dataset, 100, shuffle=True, map=dict, workers=1) as feeder:
        first, second = zip(*zip(feeder, feeder, strict=True), strict=True)
    assert (order(first), order(second)) == (order(plain), order(plain))
