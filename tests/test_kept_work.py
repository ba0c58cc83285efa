"""Finished work outlasts every failure that is not its own, and wrong arguments are refused before any is done."""

import concurrent.futures
import errno
import os
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
from journals import finished_shards, shards_in
from shardfeed._convert.plan import partition
from shardfeed._convert.run import shuffle
from support import cli, python

HUGE = {"note": "x" * (16 << 20)}
CIRCLE = {}
CIRCLE["self"] = CIRCLE


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Job:
    """A build of six items that notes its calls, and can fail once at the fifth."""

    def __init__(self, error=None):
        self.calls, self.error = [], error

    def function(self, item):
        if item == 4 and (error := self.error):
            self.error = None
            raise error
        self.calls.append(item)
        return {"y": item}

    def run(self, path="d", **options):
        self.calls.clear()
        defaults = {"items": range(6), "function": self.function, "version": 1, "workers": 1, "quiet": True}
        return sf.build(path, **defaults | options)[:]["y"].tolist()


def fail_for(monkeypatch, owner, function, ending):
    """Makes a function give EIO for the paths with this ending."""
    original = getattr(owner, function)

    def failing(path, *arguments, **options):
        if str(path).endswith(ending):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return original(path, *arguments, **options)

    monkeypatch.setattr(owner, function, failing)


@pytest.mark.parametrize("error", [OSError(errno.EIO, "I/O"), OSError(errno.ENOSPC, "full"), MemoryError()], ids=repr)
def test_a_passing_failure_of_an_item(error):
    job = Job(error)
    with pytest.raises(sf.Error, match=type(error).__name__):
        job.run()
    assert job.run() == list(range(6)) and job.calls == [4, 5]


@pytest.mark.parametrize(
    "failing", [(Path, "read_bytes", ".unfinished"), (os, "stat", ".shard"), (os, "stat", "manifest.json")], ids=str
)
def test_a_file_that_cannot_be_read_just_now_is_not_taken_as_gone(monkeypatch, failing):
    job = Job(OSError())
    job.run(items=[9])
    with pytest.raises(sf.Error):
        job.run(append=True)
    with monkeypatch.context() as patch, pytest.raises(sf.Error, match="Input/output error") as caught:
        fail_for(patch, *failing)
        job.run(append=True)
    assert caught.value.errno == errno.EIO
    assert job.run(append=True) == [9, *range(6)] and job.calls == [4, 5]


def test_a_failing_writer_keeps_a_dataset_whose_manifest_cannot_be_seen(monkeypatch):
    Job().run()
    writer = sf.Writer("d", append=True)
    with monkeypatch.context() as patch:
        for function in ("stat", "lstat"):
            fail_for(patch, os, function, "manifest.json")
        writer.__exit__(KeyError)
    assert sf.Dataset("d")[:]["y"].tolist() == list(range(6))


def test_parts_that_end_together_with_a_failing_one_are_kept():
    class Immediate:
        def submit(self, function, task):
            future = concurrent.futures.Future()
            try:
                future.set_result(function(task))
            except sf.Error as error:
                future.set_exception(error)
            return future

    job = Job(OSError())
    with pytest.raises(sf.Error):
        job.run(executor=Immediate())
    assert job.run() == list(range(6)) and job.calls == [4]


def test_a_commit_that_is_refused_keeps_the_parts(monkeypatch):
    job = Job()
    with monkeypatch.context() as patch, pytest.raises(sf.Error, match="16 MiB"):
        patch.setattr("shardfeed._storage.transaction.Transaction.check_fits", lambda *arguments: None)
        job.run(metadata=HUGE)
    assert len(job.calls) == 6
    assert job.run() == list(range(6)) and job.calls == []


@pytest.mark.parametrize("stage", [shuffle.Sorting, shuffle.Merging])
def test_either_pass_of_a_shuffle_resumes(monkeypatch, stage):
    monkeypatch.setattr(partition, "SMALLEST", 1), monkeypatch.setattr(partition, "COLUMN_WORK", 1)
    np.save("a.npy", np.arange(64))
    expected = sf.convert("a.npy", "whole", shuffle=1, quiet=True)[:]["data"].tolist()
    written, write = [], stage.write

    def counted(task, *arguments):
        written.append(task)
        if len(written) == 4:
            raise MemoryError
        return write(task, *arguments)

    monkeypatch.setattr(stage, "write", counted)
    with pytest.raises(MemoryError):
        sf.convert("a.npy", "d", shuffle=1, workers=1, quiet=True)
    finished = finished_shards("d")
    assert sf.convert("a.npy", "d", shuffle=1, workers=1, quiet=True)[:]["data"].tolist() == expected
    starts = [task.part.start if stage is shuffle.Sorting else task.starts.sum() for task in written]
    assert len(starts) == len(set(starts)) + 1 > 4 and finished <= shards_in("d")


def test_a_child_that_an_item_forks_leaves_the_build_alone():
    code = """
        import os, sys, shardfeed as sf
        def function(item):
            if item == 2:
                os.waitpid(os.fork() or sys.exit(), 0)
            return {"y": item}
        print(sf.build("d", range(4), function, workers=1)[:]["y"])
    """
    assert python(code).stdout == "[0 1 2 3]\n"


@pytest.mark.parametrize("damaged", ["*.shard", "*.index", "manifest.json"])
def test_the_advice_of_verify_works(damaged):
    np.save("a.npy", np.arange(1, 9))
    sf.convert("a.npy", "d", quiet=True)
    with next(Path("d").glob(damaged)).open("r+b") as file:
        file.write(b"?")
    assert "first remove d or move it away" in cli("verify", "d", check=False).stderr
    os.rename("d", "away")
    assert sf.convert("a.npy", "d", quiet=True)[:]["data"].tolist() == list(range(1, 9))


@pytest.mark.parametrize("url", ["hdfs://host/d", Path("ftp://host/d"), "file:///d", "simplecache::az://bucket/d"])
def test_a_url_of_another_kind_is_refused_by_name(url):
    np.save("a.npy", np.arange(3))
    for use in (sf.Dataset, sf.Writer, Job().run, lambda path: sf.convert("a.npy", path)):
        with pytest.raises(ValueError, match=r"://\S*d is a URL"):
            use(url)
    assert os.listdir() == ["a.npy"]


def test_a_colon_does_not_make_a_url():
    os.mkdir("run:")
    for path in ("run:/d", "12:30/d", "./s3:/bucket/d"):
        assert Job().run(path) == list(range(6))


@pytest.mark.parametrize(
    "path", [None, 3, b"d", ["d"], "a\0b", "\ud800", "x" * 5000, "a.npy/d"], ids=lambda p: ascii(p)[:9]
)
def test_a_wrong_path(path):
    np.save("a.npy", np.arange(3))
    for use in (sf.Dataset, sf.Writer, Job().run):
        with pytest.raises(sf.Error):
            use(path)
    assert os.listdir() == ["a.npy"]


WRONG = [
    *(("metadata", value) for value in ("zz", 3, [1], {"a": object()}, CIRCLE, {"a": 10**5000}, HUGE)),
    *(("fields", value) for value in ("x", ["x"], {"x": "int8"}, {1: sf.Field("int8")}, {"_index": sf.Field("int8")})),
    ("fields", {"x": sf.Field("int8", (1,) * 33)}),
    *(("shard_size", value) for value in ("big", 0, None, [1])),
    ("append", "no"),
    ("overwrite", "no"),
    ("path", ""),
]
WRONG_FOR_BUILD = [
    *(("items", value) for value in (None, 3, len, np.array(1))),
    *(("names", value) for value in (3, [1], ["x", "x"], [])),
    *(("workers", value) for value in (0, "2", 1.5)),
    *(("executor", value) for value in (3, concurrent.futures.ThreadPoolExecutor)),
    ("function", "f"),
    ("version", object()),
]


@pytest.mark.parametrize("case", WRONG + WRONG_FOR_BUILD, ids=lambda case: case[0])
def test_a_wrong_argument_is_refused_before_any_work(case):
    job, arguments = Job(), {"path": "d"} | dict([case])
    for use in [job.run, sf.Writer] if any(case is each for each in WRONG) else [job.run]:
        with pytest.raises(sf.Error, match=case[0].removesuffix("s")):
            use(**arguments)
    assert not job.calls and not os.listdir()


@pytest.mark.parametrize("name", ["allow_pickle", "skip_bad", "per_file", "link", "append", "overwrite", "cast"])
@pytest.mark.parametrize("value", ["False", np.arange(2)], ids=str)
def test_a_wrong_argument_of_convert(name, value):
    np.save("a.npy", np.arange(3))
    with pytest.raises(sf.Error, match=name):
        sf.convert("a.npy", "d", **{name: value})
    assert os.listdir() == ["a.npy"]


def test_metadata_counts_together_with_that_of_the_dataset_appended_to():
    job, half = Job(), "x" * (9 << 20)
    job.run(metadata={"a": half})
    for use in (job.run, sf.Writer):
        with pytest.raises(sf.Error, match="metadata of d is too large"):
            use("d", metadata={"b": half}, append=True)
    assert not job.calls and len(job.run(metadata={"a": half + "y"}, append=True)) == 12
