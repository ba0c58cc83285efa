"""Several ranks, and resuming."""

import itertools
import json
import logging

import numpy as np
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import joined, loader, order, path_of, python, same

SHUFFLES = [False, True, "block"]
# Blocks of 4 samples, in windows of 12.
BLOCKS = {"shuffle_window": 12 << 16}


@pytest.fixture(scope="module")
def wide(make):
    return make({"x": np.tile(np.arange(1 << 16).astype("u1"), (120, 1))})


def ranks(dataset, batch, count, **options):
    small = {"transforms": {"x": sf.RandomCrop(2, 0)}, "threads": 1}
    return [loader(dataset, batch, rank=rank, world_size=count, **BLOCKS | small | options) for rank in range(count)]


@settings(max_examples=200)
@given(
    st.integers(1, 120),
    st.integers(1, 9),
    st.integers(1, 9),
    st.sampled_from(SHUFFLES),
    st.sampled_from([None, "drop_last", "pad_last"]),
)
def test_the_ranks_together_see_each_sample_once(wide, size, batch, count, shuffle, tail):
    loaders = ranks(wide.subset(range(size)), batch, count, shuffle=shuffle, **{tail: True} if tail else {})
    epochs = [list(each) for each in loaders]
    sizes = [[len(each["x"]) for each in batches] for batches in epochs]
    assert all(each == sizes[0] for each in sizes) and {len(each) for each in loaders} == {len(sizes[0])}
    seen = order(itertools.chain(*epochs))
    if tail == "drop_last":
        assert len(set(seen)) == len(seen) == size - size % (batch * count)
    elif tail == "pad_last":
        assert set(sizes[0]) == {batch}
        assert sorted(np.array(seen)[joined(itertools.chain(*epochs))["_valid"]]) == list(range(size))
    else:
        assert set(seen) == set(range(size)) and len(seen) < size + count


def test_one_global_batch_gives_the_same_steps_on_any_number_of_ranks(wide):
    alone = joined(ranks(wide, 12, 1, shuffle=True)[0])
    for count in (2, 3, 12):
        same(joined(itertools.chain(*zip(*ranks(wide, 12 // count, count, shuffle=True), strict=True))), alone)


def test_under_a_block_shuffle_a_rank_reads_only_its_own_blocks(wide):
    blocks = [{index // 4 for index in order(each)} for each in ranks(wide, 5, 3, shuffle="block")]
    assert list(map(len, blocks)) == [10, 10, 10] and len(set.union(*blocks)) == 30


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("more", [{}, {"pad_last": True}, {"drop_last": True}, {"epoch_size": 31}])
def test_a_resume_from_every_step_yields_exactly_the_rest(wide, shuffle, more, io):
    def fresh():
        return ranks(wide.subset(range(43)), 4, 3, shuffle=shuffle, io=io, **more)[2]

    original, steps = fresh(), []
    for epoch in range(3):
        steps += [(epoch, batch, json.dumps(original.state_dict())) for batch in original]
    for at, (epoch, _, state) in enumerate(steps[: 2 * len(original)]):
        resumed = fresh()
        resumed.load_state_dict(json.loads(state))
        assert json.dumps(resumed.state_dict()) == state
        iter(resumed)
        resumed.set_epoch(epoch)
        rest = [(number, batch) for number in range(epoch, 3) for batch in resumed]
        assert [number for number, _ in rest] == [number for number, _, _ in steps[at + 1 :]]
        same(joined(batch for _, batch in rest), joined(batch for _, batch, _ in steps[at + 1 :]))


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("count", [1, 3])
def test_a_run_that_is_stopped_after_every_step(wide, shuffle, count):
    whole, steps, state = list(ranks(wide, 7, count, shuffle=shuffle)[-1]), [], None
    for _ in whole:
        resumed = ranks(wide, 7, count, shuffle=shuffle)[-1]
        if state:
            resumed.load_state_dict(state)
        steps.append(next(iter(resumed)))
        state = resumed.state_dict()
    same(joined(steps), joined(whole))
    assert len(state["taken"]) == 1


def test_a_state_saved_after_the_loop_starts_the_next_epoch(dataset):
    original, resumed = (loader(dataset, 100, shuffle=True) for _ in range(2))
    list(original)
    resumed.load_state_dict(original.state_dict())
    assert order(resumed) == order(original)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_four_ranks_then_three_then_five(wide, shuffle, io):
    state, seen = None, []
    for count, batch, steps in [(4, 3, 3), (3, 5, 2), (5, 2, None)]:
        loaders = ranks(wide, batch, count, shuffle=shuffle, pad_last=True, io=io)
        for each in loaders:
            if state:
                each.load_state_dict(state)
            seen += itertools.islice(each, steps)
            assert each._engine.meter.counters.late_reads == 0
        state = loaders[0].state_dict()
        assert all(each.state_dict() == state for each in loaders)
    found, alone = joined(seen), joined(ranks(wide, 7, 1, shuffle=shuffle)[0])
    by_index = np.argsort(found["_index"][found["_valid"]])
    same(found["_index"][found["_valid"]][by_index], np.arange(120))
    same(found["x"][found["_valid"]][by_index], alone["x"][np.argsort(alone["_index"])])


def test_a_state_from_other_data_or_sampling_is_refused(make, dataset, columns):
    state = loader(dataset, 8, shuffle=True, seed=3).state_dict()
    loader(make(columns), 5, shuffle=True, seed=3).load_state_dict(state)
    others = [
        (dataset, {"seed": 4}, "seed is 3 in the state, but 4 here"),
        (dataset, {"shuffle": "block"}, "shuffle is True in the state, but 'block' here"),
        (dataset, {"weights": np.ones(1003)}, "weights is None in the state"),
        (dataset.subset(range(9)), {}, "samples is 1003 in the state, but 9 here"),
        (dataset.subset(range(1002, -1, -1)), {}, "data is"),
        (make(columns | {"y": columns["y"] + 1}), {}, "data is"),
    ]
    for data, options, message in others:
        with pytest.raises(ValueError, match=message):
            loader(data, 8, **{"shuffle": True, "seed": 3} | options).load_state_dict(state)
    with pytest.raises(ValueError, match="not a state"):
        loader(dataset, 8).load_state_dict({"epoch": 1})


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("size", [24, 45, 360])
def test_short_epochs_still_cover_everything(wide, shuffle, size):
    loaders = ranks(wide, 4, 3, shuffle=shuffle, epoch_size=size)
    seen = [index for _ in range(360 // size) for each in loaders for index in order(each)]
    assert set(np.bincount(seen, minlength=120)) == {3}


def test_weights(dataset):
    weights = np.where(np.arange(1003) < 3, 1000.0, 3.0) * (np.arange(1003) != 1002)
    drawn = np.array(order(loader(dataset, 5000, shuffle=True, weights=weights, epoch_size=50_000)))
    assert abs((drawn < 3).mean() - 0.5) < 0.01 and set(drawn) == set(range(1002))
    mixed = sf.concat([dataset.subset(range(10)), dataset.subset([]), dataset])
    drawn = np.array(order(loader(mixed, 5000, shuffle=True, weights=[3, 0, 1], epoch_size=50_000)))
    assert abs((drawn < 10).mean() - 0.75) < 0.01 and drawn.max() == 1012


def test_the_rank_comes_from_the_environment_at_first_use(dataset, monkeypatch, caplog):
    feeders = [loader(dataset, 100), loader(dataset, 100), loader(dataset, 100, rank=0, world_size=1)]
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "17")
    with caplog.at_level(logging.INFO, "shardfeed"):
        assert [len(order(each)) for each in feeders] == [59, 59, 1003]
    assert ["17 ranks" in message for message in caplog.messages] == [True]


def test_each_pass_finds_its_rank_anew_and_keeps_it(dataset, monkeypatch):
    feeder = loader(dataset, 10)
    looked, share = iter(feeder), order(loader(dataset, 10, rank=2, world_size=17))
    first = next(looked)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "17")
    assert len(feeder) == 6 and order(feeder) == share
    assert order([first, *looked]) == list(range(1003))
    assert order(feeder) == share
    monkeypatch.delenv("RANK")
    assert len(feeder) == 101 and order(feeder) == list(range(1003))


def test_ten_billion_samples_on_a_thousand_ranks_need_no_more_memory(make):
    code = """
        import resource, sys, shardfeed as sf
        grid = sf.Dataset(sys.argv[1]).windows({"x": (1, 1)})
        for size, ranks in [(10**3, 1), (10**10, 1), (10**10, 1024)]:
            view = sf.concat([grid] * 10).windows({"x": (100, 100)}, boundary="wrap").windows({"x": (1, 1)}).subset(range(size))
            for shuffle in (True, "block"):
                with sf.Loader(view, 256, shuffle=shuffle, rank=ranks - 1, world_size=ranks, to="numpy", with_index=True) as loader:
                    assert next(iter(loader))["_index"].max() > size / 1000
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    small, *large = map(int, python(code, path_of(make({"x": np.zeros((1, 400, 250), "u1")}))).stdout.split())
    assert max(large) - small < 8000
