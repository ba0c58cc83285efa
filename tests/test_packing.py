import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import joined, loader, order, path_of, same

EOS, PAD = 1, 7
# Token n of document d is FIRST * (d + 1) + n, so each says where it belongs.
FIRST = 1000
LENGTHS = st.lists(st.sampled_from([0, 0, 1, 8, 16]) | st.integers(0, 40), max_size=40)


def documents_of(lengths, first=0):
    return [np.arange(n, dtype="i4") + FIRST * (number + 1) for number, n in enumerate(lengths, first)]


@pytest.fixture(scope="module")
def write(make):
    fields = {"tokens": sf.Field("int32", (None,))}
    return lambda documents, **options: make({"tokens": documents}, **{"fields": fields, "shard_size": 200} | options)


@pytest.fixture(scope="module")
def corpus(write):
    return write(documents_of(np.random.default_rng(0).integers(0, 90, 600)), shard_size=9000)


def plain_rows(documents, length, eos):
    """End to end, and cut."""
    documents = [np.append(each, [EOS] * eos).astype("i4") for each in documents]
    tokens = np.concatenate([np.empty(0, "i4"), *documents])
    owners = np.repeat(np.arange(len(documents)), list(map(len, documents)))
    rows = {name: np.zeros((-(-len(tokens) // length), length), "i8") for name in ("position_ids", "segment_ids")}
    for row, start in enumerate(range(0, len(tokens), length)):
        _, firsts, segments = np.unique(owners[start : start + length], return_index=True, return_inverse=True)
        rows["segment_ids"][row, : len(segments)] = segments + 1
        rows["position_ids"][row, : len(segments)] = np.arange(len(segments)) - firsts[segments]
    return {"tokens": np.pad(tokens, (0, -len(tokens) % length), constant_values=PAD).reshape(-1, length), **rows}


def pieces_of(rows):
    """Checks the form of each row."""
    pieces = []
    for tokens, positions, segments in zip(rows["tokens"], rows["position_ids"], rows["segment_ids"], strict=True):
        sizes = np.bincount(segments)[1:]
        assert len(sizes) and sizes.all()
        padding = len(tokens) - sizes.sum()
        assert segments.tolist() == [*np.repeat(np.arange(len(sizes)) + 1, sizes), *[0] * padding]
        assert positions.tolist() == [*itertools.chain(*map(range, sizes)), *[0] * padding]
        assert (tokens[segments == 0] == PAD).all()
        pieces += [tuple(tokens[segments == number + 1]) for number in range(len(sizes))]
    return pieces


@given(LENGTHS, st.integers(1, 20), st.booleans())
def test_documents_lie_end_to_end(write, lengths, length, eos):
    documents = documents_of(lengths)
    packed = write(documents).pack("tokens", length, eos=EOS if eos else None, pad_value=PAD)
    same(packed[:], plain_rows(documents, length, eos))


@given(LENGTHS, st.integers(1, 20), st.integers(0, 2**64 - 1))
def test_a_seed_only_permutes_the_documents(write, lengths, length, seed):
    documents = documents_of([n + 1 for n in lengths])
    rows = write(documents).pack("tokens", length, eos=EOS, seed=seed, pad_value=PAD)[:]
    found = rows["tokens"][rows["tokens"] % FIRST == 0] // FIRST - 1
    assert sorted(found) == [*range(len(documents))]
    same(rows, plain_rows([documents[number] for number in found], length, True))


@given(LENGTHS, st.integers(1, 20), st.booleans(), st.none() | st.integers(0, 9))
def test_only_a_document_longer_than_a_row_is_split(write, lengths, length, eos, seed):
    documents = documents_of(lengths)
    rows = write(documents).pack("tokens", length, whole=True, eos=EOS if eos else None, seed=seed, pad_value=PAD)[:]
    ended = [[*each, *[EOS] * eos] for each in documents]
    expected = [tuple(each[at : at + length]) for each in ended for at in range(0, len(each), length)]
    assert Counter(pieces_of(rows)) == Counter(expected)


@pytest.mark.parametrize(("median", "sigma", "length"), [(400, 1.0, 2048), (150, 0.8, 512), (900, 1.3, 1024)])
def test_whole_documents_fill_the_rows(make, median, sigma, length):
    lengths = np.random.default_rng(0).lognormal(np.log(median), sigma, 40_000).astype(int)
    ones = np.ones(lengths.max(), bool)
    dataset = make({"tokens": [ones[:n] for n in lengths]}, fields={"tokens": sf.Field("bool", (None,))})
    packed = dataset.pack("tokens", length, whole=True, seed=1)
    assert sum(int(batch.sum()) for batch in sf.Loader(packed, 512, output="tokens")) == lengths.sum()
    assert lengths.sum() / (len(packed) * length) >= 0.99
    # Best fit takes the longest first, and the rows must not show that.
    early, late = (packed[part]["segment_ids"].max(axis=1).mean() for part in (slice(500), slice(-500, None)))
    assert early == pytest.approx(late, rel=0.2)


@pytest.mark.parametrize("whole", [False, True])
@given(st.data())
@settings(max_examples=40)
def test_a_view_of_documents_packs_as_a_copy_of_it(write, corpus, whole, data):
    other = write(documents_of(data.draw(LENGTHS), 600))
    picked = corpus.subset(data.draw(st.lists(st.integers(0, 599), max_size=30)))
    view = sf.concat([corpus.split([0.05, 0.95])[0], other, picked]).subset(
        slice(None, None, data.draw(st.integers(1, 2)))
    )
    options = {"whole": whole, "eos": EOS, "seed": data.draw(st.none() | st.integers(0, 9))}
    copy = write([sample["tokens"] for sample in view])
    same(view.pack("tokens", 32, **options)[:], copy.pack("tokens", 32, **options)[:])


@pytest.fixture(scope="module")
def mixed(corpus, write, make):
    """Rows that are packed in both ways, from several datasets, and rows that are stored; and all their values."""
    two = sf.concat([write(documents_of(range(50), 600)), corpus])
    parts = [corpus.pack("tokens", 64, eos=EOS), two.pack("tokens", 64, whole=True, seed=3, pad_value=PAD)]
    parts.insert(1, make(parts[0][:20]))
    return sf.concat(parts), joined(part[:] for part in parts)


@pytest.mark.parametrize("shuffle", [False, True, "block"])
@pytest.mark.parametrize("verify", [False, True])
def test_a_loader_gives_each_row_once_on_any_route(mixed, io, shuffle, verify):
    dataset, rows = mixed
    options = {
        "shuffle": shuffle,
        "io": io,
        "verify": verify,
        "shuffle_window": 20_000,
        "world_size": 3,
        "pad_last": True,
    }
    loaders = [loader(dataset, 50, rank=rank, **options) for rank in range(3)]
    found = joined(itertools.chain(*loaders))
    indices, valid = found.pop("_index"), found.pop("_valid")
    assert sorted(indices[valid]) == [*range(len(dataset))]
    same(found, {name: values[indices] for name, values in rows.items()})
    assert [each._engine.meter.counters.late_reads for each in loaders] == [0] * 3


def test_large_batches_are_the_same_however_they_are_written(corpus, simd):
    packed = sf.concat([corpus] * 40).pack("tokens", 1000, eos=EOS, pad_value=PAD)
    rows = plain_rows([sample["tokens"] for sample in corpus] * 40, 1000, True)
    feeder = sf.Loader(packed, 500, to="numpy")
    for _ in range(20):
        same(joined(feeder), rows)


def test_rows_can_be_split_picked_windowed_and_transformed(mixed):
    dataset, rows = mixed
    parts = dataset.split([0.7, 0.3])
    assert sorted(map(bytes, joined(part[:] for part in parts)["tokens"])) == sorted(map(bytes, rows["tokens"]))
    same(dataset.subset([700, 3, 3]).select("segment_ids")[:], {"segment_ids": rows["segment_ids"][[700, 3, 3]]})
    same(dataset.windows({"tokens": 32}, stride=32)[:]["tokens"], rows["tokens"].reshape(-1, 32))
    transforms = {"tokens": sf.Cast("int64"), ("tokens", "position_ids"): sf.CenterCrop(10, 0)}
    found = joined(loader(dataset, 100, transforms=transforms))
    same(found["tokens"], rows["tokens"][:, 27:37].astype("i8"))
    same(found["position_ids"], rows["position_ids"][:, 27:37])
    assert dataset.stats("position_ids").mean == pytest.approx(rows["position_ids"].mean())


def test_a_mix_of_packed_parts_resumes_in_workers(mixed):
    dataset, rows = mixed
    options = {"shuffle": True, "weights": [3, 0, 1], "replacement": False, "epoch_size": 400}
    expected, first = order(loader(dataset, 40, **options)), loader(dataset, 40, **options)
    taken = order(itertools.islice(first, 4))
    second = loader(pickle.loads(pickle.dumps(dataset)), 40, map=dict, workers=2, **options)
    second.load_state_dict(first.state_dict())
    rest = joined(second)
    assert taken + rest["_index"].tolist() == expected
    same(rest["tokens"], rows["tokens"][rest["_index"]])


@pytest.mark.parametrize("change", [{"seed": 1}, {"whole": True}, {"eos": EOS}, {"length": 65}])
def test_a_state_of_another_packing_is_refused(corpus, change):
    first, second = (corpus.pack("tokens", **{"length": 64} | each).subset(range(100)) for each in ({}, change))
    with pytest.raises(sf.Error, match="other data"):
        loader(second, 4).load_state_dict(loader(first, 4).state_dict())


@pytest.mark.parametrize(
    ("whole", "expected"),
    [(False, (26577, "acbcb2758c2cf4b2", 2128139695403)), (True, (26584, "5ff44e849e90f100", 2127073875581))],
)
def test_the_rows_of_a_seed_never_change(corpus, whole, expected):
    """Saved states stand in the middle of these."""
    packed = sf.concat([corpus] * 60).pack("tokens", 64, whole=whole, eos=EOS, seed=5)
    tokens = packed[::7]["tokens"][:, -9]
    assert (len(packed), packed._view.digest(), int(tokens @ np.arange(len(tokens)))) == expected


def test_several_fields_are_packed_alike(make):
    lengths = [3, 0, 9, 2]
    columns = {
        "ids": documents_of(lengths),
        "learn": [np.arange(n) % 2 == 0 for n in lengths],
        "frames": [np.repeat(each[:, None], 3, 1).astype("f4") for each in documents_of(lengths)],
        "name": list("abcd"),
    }
    fields = {"ids": ("i4", [None]), "learn": ("bool", [None]), "frames": ("f4", [None, 3]), "name": ("str",)}
    dataset = make(columns, fields={name: sf.Field(*field) for name, field in fields.items()})
    packed = dataset.pack(
        ["ids", "learn", "frames"], 4, eos={"ids": 1, "learn": True, "frames": 1}, pad_value={"frames": -1}
    )
    rows = packed[:]
    assert [*rows] == ["ids", "learn", "frames", "position_ids", "segment_ids"]
    same(rows["frames"], np.repeat(np.where(rows["segment_ids"], rows["ids"], -1)[..., None], 3, 2).astype("f4"))
    same(rows["learn"], (rows["segment_ids"] > 0) & ((rows["ids"] == 1) | (rows["ids"] % 2 == 0)))
    assert [source[-2:] for source in packed.source_of([0, 1, 2])] == [":0", ":1", ":2"]
    assert packed.locate([3, 4]).row.tolist() == [2, 3]


def test_documents_of_one_length_can_be_packed(make):
    dataset = make({"tokens": np.arange(12).reshape(4, 3)})
    assert dataset.pack("tokens", 7, eos=-1)[1]["tokens"].tolist() == [-1, 6, 7, 8, -1, 9, 10]


def test_packed_rows_can_be_converted(corpus, tmp_path):
    packed = corpus.pack("tokens", 64, whole=True, seed=0)
    same(sf.convert(packed, tmp_path / "rows.sf", quiet=True)[:], packed[:])


def test_damage_is_found_in_a_piece(write):
    dataset = write(documents_of([30] * 4), shard_size=1 << 20)
    (shard,) = (file.path for file in dataset._view.stores[0].native.files())
    data = bytearray(shard.read_bytes())
    data[data.index(np.int32(3 * FIRST + 5).tobytes())] ^= 1
    shard.write_bytes(data)
    with pytest.raises(sf.CorruptError, match="tokens"):
        list(loader(sf.Dataset(path_of(dataset)).pack("tokens", 16), 2, verify=True))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("ids", 0), {}, "length must be at least 1"),
        (("ids", 2**32), {}, "length must be at most"),
        (("ids", 8.0), {}, "length must be an integer"),
        (([], 8), {}, "a field's name or a list"),
        (("id", 8), {}, "Did you mean .ids."),
        (("text", 8), {}, "Tokenize it first"),
        (("y", 8), {}, r"use sequences\(\{.y."),
        (("grid", 8), {}, "Only the first axis may vary"),
        (("position_ids", 8), {}, "makes .position_ids. itself"),
        ((["ids", "labels"], 8), {}, r"in sample 2, from .*:2, they are 3 and 4 long.*ds\.subset"),
        (("ids", 8), {"eos": 70_000}, "eos for field .ids. holds 70000, which does not fit uint16"),
        (("ids", 8), {"pad_value": -100}, "pad_value for field .ids. holds -100"),
        (("ids", 8), {"pad_value": {"labels": 0}}, "among the packed fields"),
        ((["ids", "labels"], 8), {"eos": {"ids": 1}}, "eos has no value for field .labels."),
    ],
)
def test_what_cannot_be_packed_is_refused(make, arguments, options, message):
    ragged = {"ids": [[1], [1, 2], [1, 2, 3]], "labels": [[1], [1, 2], [1, 2, 3, 4]], "position_ids": [[0]] * 3}
    fields = dict.fromkeys(ragged, sf.Field("uint16", [None]))
    fields |= {"text": sf.Field("str"), "y": sf.Field("int64"), "grid": sf.Field("float64", [2, None])}
    dataset = make(ragged | {"text": ["a"] * 3, "y": [0] * 3, "grid": np.ones((3, 2, 2))}, fields=fields)
    with pytest.raises(sf.Error, match=message):
        dataset.pack(*arguments, **options)


def test_what_cannot_follow_packing_is_refused(corpus):
    packed = corpus.pack("tokens", 8)
    for mistake, message in [
        (lambda: packed.pack("tokens", 16), "Pack the dataset that they come from"),
        (lambda: packed.sequences({"tokens": range(2)}), "or packed"),
        (lambda: loader(packed, 2, pad_value=5), r"Pass pad_value= to ds\.pack"),
        (
            lambda: loader(sf.concat([corpus] * 10).pack("tokens", 2**32 - 1), 4096, epoch_size=4096),
            "smaller batch_size",
        ),
    ]:
        with pytest.raises(sf.Error, match=message):
            mistake()
