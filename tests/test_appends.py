"""Many appends: the history stays small, and still knows all that was done."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
from shardfeed._storage import history
from support import calls_in, forge


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def manifest_size():
    return os.path.getsize("d/manifest.json")


def append(sources, **options):
    return sf.convert(sources, "d", append=True, quiet=True, workers=1, **options)


def day(number, files=10):
    """The paths of some files that hold the day's number."""
    paths = [f"day{number}_{'long_name_' * 8}{file}.npy" for file in range(files)]
    for path in paths:
        if not os.path.exists(path):
            np.save(path, [number])
    return paths


def test_all_that_was_appended_is_still_known(monkeypatch):
    monkeypatch.setattr(history, "MOST_BYTES", 10_000)
    pickles = []
    for number in range(40):
        pickles.append(pickle.dumps(append(day(number), cast={"data": "int64"} if number % 2 else None)))
    assert manifest_size() < 25_000  # whole steps would take 2,500 bytes each
    for number in (0, 2, 20, 38):
        assert append(day(number))[:]["data"].tolist() == np.repeat(range(40), 10).tolist()
        assert pickle.loads(pickles[number])[:]["data"].tolist() == np.repeat(range(number + 1), 10).tolist()
    with pytest.warns(UserWarning, match="has the samples of .day4_.* already"):
        assert len(append(day(4)[:1])) == 401
    for path in (paths := day(6)):
        os.remove(path)
    with pytest.warns(UserWarning, match="sources are gone"):
        assert len(append(paths)) == 401


def test_a_folded_step_keeps_its_options_and_other_keys():
    for number in range(3):
        append(day(number, 1), cast={"data": "int8"})
    forge(Path("d"), lambda manifest: manifest["history"][1].update(note=[1]))
    for _ in range(40):
        with sf.Writer("d", append=True) as writer:
            writer.add({"data": 0})
    history = json.loads(Path("d/manifest.json").read_text())["history"]
    assert "folded" in history[1] and history[1]["note"] == [1] and sum(step["rows"] for step in history) == 43
    assert [step.get("options") for step in history[:4]] == [{"--cast": {"data": "int8"}}] * 3 + [None]


def test_a_manifest_that_an_earlier_release_filled_takes_more():
    def fill(manifest):
        for step in manifest["history"]:
            del step["contents"], step["referred"]
        files = [[f"{'x' * 900}{file}", 1, 2, 3] for file in range(200)]
        steps = [manifest["history"][1] | {"digest": f"{number:032}", "files": files} for number in range(90)]
        manifest["history"][2:2] = steps
        manifest["metadata"]["padding"] = ""
        manifest["metadata"]["padding"] = "x" * ((16 << 20) - len(json.dumps(manifest)) - 100)

    for number in range(3):
        append(day(number))
    forge(Path("d"), fill)
    assert manifest_size() > (16 << 20) - 100
    for number in (3, 1, 2, 3):
        assert append(day(number))[:]["data"].tolist() == np.repeat(range(4), 10).tolist()
    assert manifest_size() < 1 << 20


def test_the_history_makes_room_for_metadata():
    with sf.Writer("d", metadata={"note": "x" * ((16 << 20) - 6000)}) as writer:
        writer.add({"data": -1})
    for number in (0, 1, 0):
        assert append(day(number, 40))[:]["data"].tolist()[:41] == [-1] + [0] * 40
    assert len(sf.Dataset("d")) == 81


def test_the_marks_of_the_oldest_files_are_dropped_first(monkeypatch):
    monkeypatch.setattr(history, "FILE_MARK_BYTES", 2 * history.SHORT)
    stamps = [[f"file{number}", 1, 2, 3] for number in range(40)]
    steps = history.shortened([{"digest": str(stamp), "files": [stamp]} for stamp in stamps], 1 << 20)
    assert history.added_already(steps, stamps) == [stamps[0], *stamps[-3:]]


def test_a_build_that_was_appended_long_ago_adds_nothing_again():
    for number in (*range(40), 1, 20):
        dataset = sf.build("d", [(number,)], names=["y"], version=1, append=True, workers=1, quiet=True)
    assert dataset[:]["y"].tolist() == list(range(40))


def test_a_build_cannot_append_a_field_more():
    add("d", 1)
    with pytest.raises(ValueError, match='cannot append: field "extra"'):
        sf.build("d", [{"c0": 1, "extra": 2}], append=True, workers=1, quiet=True)


def add(path, columns):
    with sf.Writer(path, append=True) as writer:
        writer.add({f"c{number}": 1 for number in range(columns)})


def test_the_work_of_an_append_does_not_grow_with_those_before():
    counts = [calls_in(lambda: add("d", 2)) for _ in range(160)]
    assert sum(counts[120:]) < 1.2 * sum(counts[10:50]) and len(sf.Dataset("d")) == 160


def test_the_work_of_an_append_grows_as_its_columns_do():
    add("narrow", 100), add("wide", 1000)
    assert calls_in(lambda: add("wide", 1000)) < 11 * calls_in(lambda: add("narrow", 100))
    assert sf.Dataset("wide")[:]["c999"].tolist() == [1, 1]
