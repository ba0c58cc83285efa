"""`bucket_by=`, and what else there is for samples of varying length: masks, `lengths`, and crops to a maximum."""

import itertools
import json
import pickle
from collections import Counter

import numpy as np
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import joined, loader, order, same


@pytest.fixture(scope="module")
def write(make):
    """Sample i holds i + 1, as often as it is long."""

    def write(lengths, inner=()):
        rows = [np.full((n, *inner), index + 1, "u2") for index, n in enumerate(lengths)]
        return make({"x": rows}, fields={"x": sf.Field("uint16", (None, *inner))})

    return write


def lognormal(count):
    return np.random.default_rng(0).lognormal(np.log(60), 0.9, count).astype(int)


@pytest.fixture(scope="module")
def large(write):
    return write(lognormal(30_000))


@pytest.fixture(scope="module")
def small(write):
    return write(lognormal(300))


def on_ranks(dataset, ranks, batch=None, state=None, **options):
    options = {"bucket_by": "x", "shuffle": True, "world_size": ranks} | options
    loaders = [loader(dataset, batch, rank=rank, **options) for rank in range(ranks)]
    for each in loaders if state else []:
        each.load_state_dict(json.loads(json.dumps(state)))
    return loaders


def lists(batches):
    return [batch["_index"].tolist() for batch in batches]


@pytest.mark.parametrize("ranks", range(1, 10))
@pytest.mark.parametrize("options", [{"batch": 32}, {"batch": 512, "max_elements": 6000}], ids=["samples", "elements"])
def test_buckets_waste_little_and_keep_the_ranks_in_step(large, ranks, options):
    loaders = on_ranks(large, ranks, **options)
    steps = list(zip(*loaders, strict=True))
    batches = list(itertools.chain(*steps))
    assert {len(each) for each in loaders} == {len(steps)}
    assert set(order(batches)) == set(range(30_000)) and len(order(batches)) < 30_000 + ranks
    assert lognormal(30_000).sum() >= 0.92 * sum(batch["x"].size for batch in batches)
    assert all(len({len(batch["x"]) for batch in step}) == 1 for step in steps)
    widths = np.array([[batch["x"].shape[1] for batch in step] for step in steps])
    assert np.quantile(widths.max(axis=1) / widths.min(axis=1).clip(1), 0.8) < 1.09
    assert abs(np.corrcoef(widths[:, 0].argsort(), np.arange(len(steps)))[0, 1]) < 0.3
    if "max_elements" in options:
        sizes = [batch["x"].size for batch in batches]
        assert (
            max(sizes) <= 6000 and np.quantile(sizes, 0.7) > 5700 and max(len(batch["x"]) for batch in batches) <= 512
        )


@given(
    st.lists(st.integers(0, 60), max_size=70),
    st.integers(1, 9),
    st.none() | st.integers(120, 600),
    st.integers(1, 4),
    st.sampled_from(["even", "drop_last", "pad_last"]),
    st.booleans(),
)
def test_each_sample_comes_once_within_the_limits(write, lengths, batch, most, ranks, tail, shuffle):
    options = {"max_elements": most, "shuffle": shuffle} | ({} if tail == "even" else {tail: True})
    loaders = on_ranks(write(lengths, (2,)), ranks, batch, output=None, **options)
    for _ in range(2):
        steps = list(zip(*loaders, strict=True))
        assert {len(each) for each in loaders} == {len(steps)}
        seen = Counter()
        for each in itertools.chain(*steps):
            assert len(each["x"]) <= batch and each["x"].size <= (most or np.inf)
            assert len(each["x"]) == batch or most or tail == "even"
            same(each["x_lengths"], np.array(lengths)[each["_index"]])
            same(each["x"].sum(axis=(1, 2), dtype="i8"), 2 * each["x_lengths"] * (each["_index"] + 1))
            seen.update(each["_index"][each.get("_valid", slice(None))].tolist())
        assert len(lengths) - len(seen) < (batch * ranks if tail == "drop_last" else 1)
        assert seen.total() - len(seen) < (ranks if tail == "even" else 1)


def test_drop_last_does_not_always_drop_the_same_samples(write):
    (feeder,) = on_ranks(write(range(1, 31)), 1, 8, drop_last=True)
    epochs = [order(feeder) for _ in range(30)]
    assert {len(each) for each in epochs} == {24} and set(itertools.chain(*epochs)) == set(range(30))


def test_the_seed_and_the_epoch_decide_the_batches(large):
    (feeder,), (other,) = (on_ranks(large, 1, 32, seed=seed) for seed in (0, 1))
    first, second = lists(feeder), lists(feeder)
    for changed in (second, lists(other)):
        assert len(set(map(frozenset, first)) & set(map(frozenset, changed))) < len(first) / 30
    feeder.set_epoch(1)
    assert lists(pickle.loads(pickle.dumps(feeder))) == second
    # Saved states stand in the middle of these.
    assert [each[:2] for each in second[:3]] == [[7563, 21186], [1692, 27046], [15560, 4430]]


def test_without_a_shuffle_the_longest_come_first(write):
    (feeder,) = on_ranks(write([5, 90, 5, 20, 5, 91]), 1, max_elements=200, shuffle=False)
    assert lists(feeder) == lists(feeder) == [[1, 5], [3], [0, 2, 4]]
    assert feeder.batch_size is None and "bucket_by='x', max_elements=200" in repr(feeder)


@pytest.mark.parametrize("ranks", range(1, 10))
def test_a_resume_from_every_step_is_exact(small, ranks):
    options = {"max_elements": 1500, "transforms": {"x": sf.RandomFlip(0)}}
    whole = [lists(each) + lists(each) for each in on_ranks(small, ranks, 16, **options)]
    first = on_ranks(small, ranks, 16, **options)[-1]
    for step, _ in enumerate(first, 1):
        resumed = on_ranks(small, ranks, 16, first.state_dict(), **options)
        assert [lists(each) + lists(each) for each in resumed] == [each[step:] for each in whole]


@given(
    st.lists(
        st.tuples(
            st.integers(1, 4),
            st.sampled_from([3, 8]),
            st.sampled_from([None, 1000, 2000]),
            st.booleans(),
            st.integers(0, 5),
        ),
        min_size=1,
        max_size=4,
    )
)
@settings(max_examples=60)
def test_a_resume_with_other_ranks_and_batches_gives_the_rest_once(small, stages):
    seen, state = [], None
    for ranks, batch, most, drops, steps in [*stages, (2, 8, None, False, None)]:
        tail = {"drop_last" if drops else "pad_last": True}
        loaders = on_ranks(small, ranks, batch, state, max_elements=most, **tail)
        for each in itertools.chain(*(list(itertools.islice(iter(feeder), steps)) for feeder in loaders)):
            assert each["x"].size <= (most or np.inf)
            seen += each["_index"][each.get("_valid", slice(None))].tolist()
        state = loaders[0].state_dict()
        assert state == loaders[-1].state_dict()
        if state["epoch"]:
            break
    assert len(set(seen)) == len(seen) and 300 - len(seen) < (ranks * batch if drops else 1)


def test_a_state_of_other_buckets_is_refused(small):
    state = on_ranks(small, 1, 8)[0].state_dict()
    for other in (
        loader(small, 8, shuffle=True),
        *on_ranks(small, 1, 8, transforms={"x": sf.CenterCrop(99, 0, keep_short=True)}),
    ):
        with pytest.raises(sf.Error, match="other data or other sampling"):
            other.load_state_dict(state)
    with pytest.raises(sf.Error, match="not a state"):
        on_ranks(small, 1, 8, state | {"taken": [[1, 2]], "batchings": ["8"]})


def test_functions_get_the_same_batches_in_workers(small):
    options = {"max_elements": 1500, "pad_last": True, "output": ("_index", "_valid", "x", "x_mask")}
    expected = list(on_ranks(small, 2, 16, **options)[1])
    for functions in ({"map": dict, "workers": 2}, {"map_batch": dict, "workers": 0}):
        for found, batch in zip(on_ranks(small, 2, 16, **options, **functions)[1], expected, strict=True):
            same(dict(enumerate(found)), dict(enumerate(batch)))


def test_text_is_bucketed_by_its_bytes(make):
    feeder = loader(make({"text": ["a", "é" * 20, "b", "c" * 41]}), None, bucket_by="text", max_elements=100)
    assert [batch["text"] for batch in feeder] == [["é" * 20, "c" * 41], ["a", "b"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"max_elements": 99},
            r"sample 1, from .*:1, has 100 elements in .x..*Raise that to 120.*RandomCrop\(49, 0, keep_short=True\).*<= 49",
        ),
        ({"max_elements": 1}, "sample 0"),
        ({"max_elements": 0}, "max_elements must be at least 1"),
        ({"bucket_by": None, "max_elements": 500}, "Name it with bucket_by"),
        ({"bucket_by": "y"}, "there is no field .y."),
        ({"transforms": {"x": sf.CenterCrop(3, 0)}}, "keep_short=True"),
        ({"shuffle": "block"}, "Use shuffle=True"),
        ({"weights": [1, 1, 1]}, r"sf\.concat"),
        ({"epoch_size": 2}, "state_dict"),
        ({"batch_sampler": [[0]]}, "leave out batch_size and bucket_by"),
    ],
)
def test_what_buckets_cannot_do_is_refused_at_once(write, options, message):
    with pytest.raises(sf.Error, match=message):
        loader(write([5, 50, 60], (2,)), 2, **{"bucket_by": "x"} | options)


@pytest.mark.parametrize("crop", [sf.CenterCrop, sf.RandomCrop])
def test_a_crop_can_be_a_maximum(make, crop):
    lengths = np.arange(0, 40)
    dataset = make({"x": [np.arange(n) + 1 for n in lengths]}, fields={"x": sf.Field("int64", [None])})
    starts = []
    for batch in loader(dataset, None, bucket_by="x", max_elements=30, transforms={"x": crop(10, 0, keep_short=True)}):
        assert batch["x"].size <= 30
        for index, values, length in zip(batch["_index"], batch["x"], batch["x_lengths"], strict=True):
            assert length == min(index, 10) and (np.diff(values[:length]) == 1).all() and not values[length:].any()
            starts += [(index, values[0] - 1)] if length else []
    assert all(0 <= start <= max(0, index - 10) for index, start in starts)
    assert all(start == max(0, index - 10) // 2 for index, start in starts) == (crop is sf.CenterCrop)


def test_a_maximum_leaves_a_short_fixed_axis(make):
    dataset = make({"x": np.arange(24).reshape(2, 3, 4)})
    (batch,) = loader(dataset, 2, transforms={"x": sf.CenterCrop((5, 2), (0, 1), keep_short=True)})
    same(batch["x"], dataset[:]["x"][:, :, 1:3])
    with pytest.raises(sf.Error, match="Pass one of them"):
        sf.RandomCrop(3, 0, keep_short=True, pad_if_needed=True)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=6), st.booleans())
def test_a_mask_has_the_varying_axes(make, shapes, permuted):
    columns = {"a": [np.ones((h, w, 3)) for h, w in shapes], "b": [np.ones((2, w)) for _, w in shapes]}
    dataset = make(columns, fields={"a": sf.Field("f8", (None, None, 3)), "b": sf.Field("f8", (2, None))})
    options = {"transforms": {"a": sf.Permute(2, 1, 0)} if permuted else None, "output": ("a_mask", "b_mask")}
    ((a, b),) = loader(dataset, 6, **options)
    heights, widths = np.array(shapes).T
    rows, columns = (np.arange(each.max()) < each[:, None] for each in (heights, widths))
    expected = rows[:, :, None] & columns[:, None]
    same(a, expected.swapaxes(1, 2) if permuted else expected)
    same(b, columns)
    same(dataset.lengths("a"), np.array(shapes))
    same(dataset.subset(slice(None, None, -1)).lengths("b"), widths[::-1])


def test_a_mask_comes_only_when_it_is_asked_for_and_no_field_has_its_name(make):
    fields = {"x": sf.Field("int64", [None]), "x_mask": sf.Field("int64"), "y": sf.Field("int64", [None])}
    dataset = make({"x": [[1], [1, 2]], "x_mask": [7, 8], "y": [[1, 2], []]}, fields=fields)
    assert [*joined(loader(dataset, 2))] == ["x", "x_lengths", "x_mask", "y", "y_lengths", "_index"]
    ((stored, made),) = sf.Loader(dataset, 2, output=("x_mask", "y_mask"))
    assert (stored.tolist(), made.tolist()) == ([7, 8], [[True, True], [False, False]])
    with pytest.raises(sf.Error, match="has no lengths"):
        dataset.lengths("x_mask")
    assert dataset.subset([]).lengths("x").shape == (0,)
