"""Writers on a file system where flock fails."""

import errno
import fcntl
import os
import threading
import time

import numpy as np
import pytest
import shardfeed as sf
from shardfeed._storage.marker import Marker
from support import python

pytestmark = pytest.mark.timeout(60)
KILLED_WRITER = """
    import errno, fcntl, os, sys, shardfeed as sf
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "no locks here")
    fcntl.flock = refuse
    sf.build(sys.argv[1], range(4), lambda n: {"y": n} if n < 2 else os.kill(os.getpid(), 9), version=1, workers=1)
"""


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def without_flock(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(request.param, "no locks here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(Marker, "TOUCH_INTERVAL", 0.02)
    monkeypatch.setattr(Marker, "ABANDONED_AFTER", 1000)


def build(path, function=lambda n: {"y": 10 + n}):
    return sf.build(path, range(4), function, version=1, workers=1, quiet=True)[:]["y"].tolist()


def leftovers(path):
    return [name for name in os.listdir(path) if name.startswith(".")]


def test_a_restart_takes_over_from_a_dead_process(without_flock, tmp_path):
    assert python(KILLED_WRITER, tmp_path, check=False).returncode == -9 and ".writer" in leftovers(tmp_path)
    assert build(tmp_path) == [0, 1, 12, 13] and not leftovers(tmp_path)


@pytest.mark.parametrize("owner", ["", "1\nanother machine/\n0"])
def test_a_marker_that_nobody_touches_is_taken_over(without_flock, tmp_path, monkeypatch, owner):
    monkeypatch.setattr(Marker, "ABANDONED_AFTER", 0.2)
    (tmp_path / ".writer").write_text(owner)
    with sf.Writer(tmp_path) as writer:
        writer.add({"y": 1})
    assert sf.Dataset(tmp_path)[0]["y"] == 1 and not leftovers(tmp_path)


@pytest.mark.parametrize("owner", ["", "1\nanother machine\n"])
def test_the_marker_that_an_earlier_release_left_holds_nobody_up(without_flock, tmp_path, owner):
    (tmp_path / ".lock").write_text(owner)
    assert build(tmp_path) == [10, 11, 12, 13] and not leftovers(tmp_path)


def test_a_living_writer_is_waited_for_however_long_it_takes(without_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(Marker, "ABANDONED_AFTER", 1)
    started, results = threading.Event(), []

    def slow(number):
        started.set()
        time.sleep(0.4)
        return {"y": number}

    first = threading.Thread(target=lambda: results.append(build(tmp_path, slow)))
    first.start()
    started.wait()
    with pytest.raises(FileExistsError, match="another writer"):
        sf.Writer(tmp_path)
    results.append(build(tmp_path))
    first.join()
    assert results == [[0, 1, 2, 3]] * 2


def test_a_forked_child_does_not_keep_its_dead_parents_lock(tmp_path):
    code = """
        import os, sys, shardfeed as sf
        writer = sf.Writer(sys.argv[1])
        ready, tell = os.pipe()
        if not os.fork():
            os.close(1), os.close(2), os.write(tell, b"1")
            os.read(int(sys.argv[2]), 1)
        else:
            os.read(ready, 1)
        os._exit(0)
    """
    held, release = os.pipe()
    with open(held), open(release, "w"):
        python(code, tmp_path, held, pass_fds=[held])
        with sf.Writer(tmp_path) as writer:
            writer.add({"y": np.int8(3)})
    assert sf.Dataset(tmp_path)[0]["y"] == 3
