"""Other data is never taken for the data of a state, a pickle, a conversion or a build; the same data always is."""

import dataclasses
import os
import pickle
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import shardfeed as sf
import torch
from support import forge, loader, order, python, same

VALUES = np.arange(12, dtype="i4")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, field, rows, **options):
    with sf.Writer(path, {"x": field}, **{"overwrite": not options.get("append")} | options) as writer:
        writer.add_batch({"x": rows})
    return sf.Dataset(path)


def shards(path):
    return set(Path(path).glob("*.shard"))


def shaped(field, *shapes):
    ends = np.cumsum([np.prod(shape) for shape in shapes])[:-1]
    return field, [row.reshape(shape) for row, shape in zip(np.split(VALUES, ends), shapes, strict=True)]


ONE, TWO = sf.Field("int32", (None,)), sf.Field("int32", (None, None))
SAME_BYTES = {
    "rows": (shaped(ONE, (4,), (8,)), shaped(ONE, (5,), (7,))),
    "strings": ((sf.Field("str"), ["ab", "c"]), (sf.Field("str"), ["a", "bc"])),
    "empty rows": ((sf.Field("bytes"), [b"", b"a"]), (sf.Field("bytes"), [b"a", b""])),
    "varying axes": (shaped(TWO, (2, 3), (1, 6)), shaped(TWO, (3, 2), (1, 6))),
    "types": ((sf.Field("int32"), VALUES), (sf.Field("float32"), VALUES.view("f4"))),
    "text and bytes": ((sf.Field("str"), ["a", "b"]), (sf.Field("bytes"), [b"a", b"b"])),
    "shapes": (shaped(sf.Field("int32", (2, 3)), (2, 3), (2, 3)), shaped(sf.Field("int32", (3, 2)), (3, 2), (3, 2))),
}


@pytest.mark.parametrize(("first", "second"), SAME_BYTES.values(), ids=SAME_BYTES)
def test_the_same_bytes_as_other_samples(first, second):
    dataset = write("d", *first)
    state, pickled = loader(dataset, 1).state_dict(), pickle.dumps(dataset)
    sf.convert(dataset.subset([1, 0]), "copy", quiet=True)

    other = write("d", *second)
    with pytest.raises(sf.Error, match="other data"):
        loader(other, 1).load_state_dict(state)
    with pytest.raises(sf.Error, match="overwritten"):
        pickle.loads(pickled)
    with pytest.raises(FileExistsError, match="sources differ"):
        sf.convert(other.subset([1, 0]), "copy")
    same(sf.convert(other.subset([1, 0]), "copy", overwrite=True, quiet=True)[1], other[0])


def test_shard_size_place_and_appends_make_no_difference():
    rows = [np.full((n % 3, n % 5), n, "i4") for n in range(60)]
    dataset = write("d", TWO, rows)
    feeder = loader(dataset, 10, shuffle=True)
    batches = iter(feeder)
    next(batches)
    state, pickled, rest = feeder.state_dict(), pickle.dumps(dataset), order(batches)
    sf.convert(dataset, "copy", quiet=True)
    before = shards("copy")

    write("d", TWO, rows[:25], shard_size=100)
    write("d", TWO, rows[25:], append=True, shard_size=300)
    shutil.copytree("d", "unsummed")
    forge(Path("unsummed"), lambda manifest: manifest.pop("lengths"))
    for again in (sf.Dataset("d"), sf.Dataset("unsummed"), pickle.loads(pickled)):
        resumed = loader(again, 10, shuffle=True)
        resumed.load_state_dict(state)
        assert order(resumed) == rest
        sf.convert(again, "copy", quiet=True)
        assert shards("copy") == before


def test_the_digest_of_new_data_reads_no_shard():
    expected = write("d", sf.Field("str"), ["a", "bc"])._view.layout_digest()
    for shard in shards("d"):
        shard.unlink()
    assert pickle.loads(pickle.dumps(sf.Dataset("d")))._view.layout_digest() == expected


def test_a_pickle_and_its_state_outlast_appends_that_add_a_hidden_field():
    dataset = write("d", sf.Field("str"), ["a", "bc"])
    state, pickled = loader(dataset, 1).state_dict(), pickle.dumps(dataset)
    for number in range(2):
        sf.convert(write("more", sf.Field("str"), ["d" * number]), "d", append=True, shuffle=number, quiet=True)
        again = pickle.loads(pickled)
        loader(again, 1).load_state_dict(state)
        assert again[:]["x"] == ["a", "bc"] and len(sf.Dataset("d")) == 3 + number
        pickled = pickle.dumps(again)


def test_two_arrays_of_one_linked_file():
    np.savez("both.npz", a=np.zeros(5), b=np.ones(5))
    first, second = (sf.convert("both.npz", key, fields={"x": key}, link=True, quiet=True) for key in "ab")
    with pytest.raises(sf.Error, match="other data"):
        loader(second, 1).load_state_dict(loader(first, 1).state_dict())


def test_a_source_dataset_with_other_class_names():
    for classes in (["cat", "dog"], ["dog", "cat"]):
        source = write("d", sf.Field("int64"), [0, 1], metadata={"classes": classes})
        assert sf.convert(source, "copy", overwrite=True, quiet=True).metadata["classes"] == classes


@dataclasses.dataclass
class Job:
    number: int


class Opaque:
    """Its repr holds its address, and it cannot be pickled."""

    def __init__(self, number):
        self.number, self.lock, self.me = number, threading.Lock(), self


class Counting(torch.utils.data.Dataset):
    def __init__(self, number):
        self.values, self.reads, self.noise = torch.full((2,), number), 0, np.random.default_rng()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.reads += 1
        return self.values[index]


def middle(number):
    values = np.zeros(5000)
    values[2500] = number
    return values


ITEMS = {
    "NumPy scalars": lambda n: list(np.array([n, 5])),
    "an array": lambda n: np.array([n, 5]),
    "the middle of an array": lambda n: [middle(n)],
    "types of arrays": lambda n: [np.zeros(2, ["i4", "f4"][n])],
    "shapes of arrays": lambda n: [np.zeros((2 + n, 3 - n))],
    "arrays of objects": lambda n: np.array([Opaque(n), None]),
    "records": lambda n: np.array([(1, n)], np.dtype("u1,i8", align=True)),
    "tensors": lambda n: torch.full((2, 2), n, dtype=torch.bfloat16),
    "tuples": lambda n: [("a", n)],
    "nesting": lambda n: [[(1, 2), (3,)], [(1,), (2, 3)]][n],
    "dicts": lambda n: [{"a": {"b": n}}],
    "sets": lambda n: [{"a", "b", n}],
    "bytes": lambda n: [bytes([n])],
    "a number and its text": lambda n: [[1, "1"][n]],
    "None": lambda n: [[None, 1], [1, None]][n],
    "separators": lambda n: [["a\0b", "c"], ["a", "b\0c"]][n],
    "dataclasses": lambda n: [Job(n)],
    "objects": lambda n: [Opaque(n)],
    "closures": lambda n: [lambda: n],
    "a generator": lambda n: ((n, each) for each in range(2)),
    "a Dataset": lambda n: write("source", sf.Field("int64"), [n, 5]),
    "a view": lambda n: write("source", sf.Field("int64"), [4, 5]).subset([n]),
    "a torch dataset": Counting,
}


@pytest.mark.parametrize("items", ITEMS.values(), ids=ITEMS)
def test_build_is_reused_for_equal_items_and_no_others(items):
    def build(items, mark, **options):
        return sf.build("d", items, lambda item: {"y": mark}, version=1, workers=1, quiet=True, **options)[0]["y"]

    first = items(0)
    assert build(first, 1) == build(items(0), 2) == 1
    if isinstance(first, Counting):
        assert first.reads == 2 and build(first, 2) == 1
    with pytest.raises(FileExistsError, match="overwrite=True"):
        build(items(1), 3)
    assert build(items(1), 3, overwrite=True) == 3


def test_build_does_not_resume_or_skip_an_append_with_other_items():
    def build(items, **options):
        return sf.build("d", np.array(items), lambda n: {"y": 12 // int(n)}, version=1, workers=1, **options)

    with pytest.raises(sf.Error, match="ZeroDivisionError"):
        build([1, 0])
    with pytest.warns(UserWarning, match="Starting afresh"):
        build([2, 3])
    for items in ([4], [6], [4]):
        dataset = build(items, append=True)
    assert dataset[:]["y"].tolist() == [6, 4, 3, 2]


def test_build_is_reused_by_another_process():
    code = """
        import sys, shardfeed as sf
        class Item:
            def __init__(self):
                self.tags, self.key, self.file = {"a", "b", "c", "d"}, lambda: 1, open(sys.executable, "rb")
        print(sf.build("d", [Item(), object()], lambda _: {"y": int(sys.argv[1])}, version=1, workers=1)[0]["y"])
    """
    assert [python(code, seed, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"] == ["1\n"] * 2


def test_a_large_mapped_array_goes_by_its_file_and_its_place_there(monkeypatch):
    def build(items):
        return sf.build("d", items, lambda n: {"y": n}, version=1, workers=1, overwrite=True, quiet=True)[0]["y"]

    monkeypatch.setattr("shardfeed._convert.run.item_digest.LARGEST_MAPPED", 0)
    for first in (10, 20):
        np.save("a.npy", np.arange(first, first + 4))
        os.utime("a.npy", (first, first))
        assert [build(np.load("a.npy", "r")[start:][:2]) for start in (1, 0, 1)] == [first + 1, first, first + 1]
