"""`replacement=False` and `set_weights`. In every dataset here, y // 10,000 is the part and y is unique."""

import itertools
import json
import pickle

import numpy as np
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import joined, loader, order

SHUFFLES = [True, "block", False]


@pytest.fixture(scope="module")
def parts(make):
    """Views of several kinds. Their samples are so large that blocks and windows hold only some."""

    def stored(part, count):
        return make({"y": 10_000 * part + np.arange(count), "x": np.zeros((count, 30_000), "u1")})

    return [
        stored(0, 301),
        stored(1, 200).split([0.6, 0.4])[0],
        sf.concat([(both := stored(2, 90)).subset(range(80, 40, -2)), both.subset([3, 1, 4, 15, 9])]),
        stored(3, 7),
        stored(4, 63).sequences({"y": 2}),
    ]


def mix(parts, weights, batch_size=10, **options):
    defaults = {"shuffle": True, "shuffle_window": "8MB", "output": "y", "epoch_size": 500}
    return loader(sf.concat(parts), batch_size, weights=weights, replacement=False, **defaults | options)


def flat(batches):
    return [y for batch in batches for y in batch.tolist()]


def check_cycles(seen, parts):
    """No part gives a sample again before it has given all."""
    for part in parts:
        own = part.select("y")[:]["y"]
        found = [y for y in seen if y // 10_000 == own[0] // 10_000]
        for start in range(0, len(found), len(own)):
            cycle = found[start : start + len(own)]
            assert len(set(cycle)) == len(cycle) and set(cycle) <= set(own)


def check_shares(seen, numbers, weights, within):
    for number, weight in zip(numbers, weights, strict=True):
        counts = np.cumsum([0, *(np.array(seen) // 10_000 == number)])
        assert abs(counts[1000:] - counts[:-1000] - 1000 * weight / sum(weights)).max() < within


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_every_run_has_the_weights_and_parts_go_through_whole_cycles(parts, shuffle):
    weights = [0.5, 0.2, 0.19, 0.003, 0.107]
    feeder = mix(parts, weights, 16, shuffle=shuffle)
    seen = flat(batch for _ in range(8) for batch in feeder)
    check_shares(seen, range(5), weights, within=2.5)
    check_cycles(seen, parts)
    first = [y for y in seen if y < 10_000]
    assert len(seen) == 4000 and (first[:301] == first[301:602] == [*range(301)]) == (not shuffle)
    assert (first[:301] != first[301:602]) == bool(shuffle)


def test_many_parts_keep_their_shares(make):
    numbers = make({"y": 10_000 * np.arange(300)})
    weights = np.random.default_rng(0).pareto(1, 300)
    feeder = mix([numbers.subset([n]) for n in range(300)], weights, 1000, epoch_size=5000)
    check_shares(flat(feeder), range(300), weights, within=5)


def test_a_block_shuffle_reads_few_blocks_at_a_time(parts):
    """A block is 8 samples, and a window 31."""
    first = np.array([y for y in flat(mix(parts, [9, 1, 1, 1, 1], shuffle="block")) if y < 10_000])
    assert len(set(first[:31] // 8)) <= 5 and (abs(np.diff(first[:31])) > 1).mean() > 0.7


STAGES = st.tuples(
    st.lists(st.integers(0, 4), min_size=1, max_size=4, unique=True).map(lambda numbers: [0, *filter(None, numbers)]),
    st.randoms(use_true_random=True),
    st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(40, 150), st.integers(0, 45)),
    st.sampled_from([{}, {"drop_last": True}, {"pad_last": True}]),
)


@settings(max_examples=60)
@given(st.sampled_from(SHUFFLES), st.lists(STAGES, min_size=2, max_size=5))
def test_each_part_goes_on_through_other_weights_parts_ranks_and_sizes(parts, shuffle, stages):
    state, seen = None, []
    for numbers, rng, (ranks, batch_size, epoch_size, steps), tail in stages:
        rng.shuffle(numbers)
        weights = [rng.choice([0, 1, 2.5, 7]) if number else 3 for number in numbers]
        options = {"shuffle": shuffle, "epoch_size": epoch_size, "world_size": ranks, **tail}
        options["output"] = ("y", "_valid" if "pad_last" in tail else "y")
        feeders = [mix([parts[n] for n in numbers], weights, batch_size, rank=n, **options) for n in range(ranks)]
        for feeder in feeders if state else ():
            feeder.load_state_dict(json.loads(state))
        passes = [itertools.chain.from_iterable(itertools.repeat(feeder)) for feeder in feeders]
        for step in itertools.islice(zip(*passes, strict=True), steps):
            seen += flat(y[valid] if "pad_last" in tail else y for y, valid in step)
        (state,) = {json.dumps(feeder.state_dict()) for feeder in feeders}
    check_cycles(seen, parts)
    assert sum(json.loads(state)["parts"].values()) == len(seen)
    alone = flat(mix(parts[:1], [1], 100, shuffle=shuffle, epoch_size=len(seen) + 1))
    assert (first := [y for y in seen if y < 10_000]) == alone[: len(first)]


@pytest.mark.parametrize("shuffle", [True, "block"])
@pytest.mark.parametrize("tail", [{}, {"drop_last": True}, {"pad_last": True}])
def test_a_resume_from_every_step_and_set_epoch_are_exact(parts, shuffle, tail):
    def made():
        return mix(parts, [5, 4, 3, 2, 1], 4, shuffle=shuffle, epoch_size=50, rank=2, world_size=3, **tail)

    feeder, epochs, states = made(), [], []
    for _ in range(3):
        epochs.append([])
        for batch in feeder:
            epochs[-1].append(batch.tolist())
            states.append(feeder.state_dict())
    expected = [batch for epoch in epochs for batch in epoch]
    for step, state in enumerate(states, 1):
        (resumed := made()).load_state_dict(state)
        resumed = pickle.loads(pickle.dumps(resumed))
        assert [batch.tolist() for _ in range(state["epoch"], 3) for batch in resumed] == expected[step:]
    for each, epoch in itertools.product((feeder, made()), (2, 0, 1, 1)):
        each.set_epoch(epoch)
        assert [batch.tolist() for batch in each] == epochs[epoch]


@pytest.mark.parametrize("options", [{}, {"shuffle": "block", "io": "direct"}, {"map": dict, "workers": 2}])
def test_new_weights_hold_from_the_next_pass_and_nothing_is_skipped(parts, options):
    feeder, seen = mix(parts[:3], [1, 1, 2], epoch_size=1200, **options), []
    for batch in feeder:
        seen += batch.tolist()
        feeder.set_weights([7, 0, 1])
    check_shares(seen, range(3), [1, 1, 2], within=2)
    check_shares(second := flat(feeder), range(3), [7, 0, 1], within=2)
    seen += second + flat(itertools.islice(feeder, 7))
    feeder.set_weights([1, 3, 1])
    feeder.set_epoch(3)
    check_shares(last := flat(feeder), range(3), [1, 3, 1], within=2)
    check_cycles(seen + last, parts)
    assert sum(feeder.state_dict()["parts"].values()) == 3670 and feeder._engine.meter.counters.late_reads == 0
    feeder.close()


def test_a_new_run_that_counts_its_epochs_from_0_does_not_rewind_a_loaded_mix(parts):
    first, second = mix(parts, [1] * 5, epoch_size=40), mix(parts, [9, 1, 1, 1, 1], epoch_size=40)
    seen = flat([*first, *first, *itertools.islice(first, 3)])
    second.load_state_dict(first.state_dict())
    for epoch in range(2):
        second.set_epoch(epoch)
        seen += flat(second)
    check_cycles(seen, parts)
    assert sum(second.state_dict()["parts"].values()) == len(seen) == 190


def test_counting_epochs_from_0_after_set_weights_does_not_rewind(parts):
    feeder, seen = mix(parts[:2], [1, 1], epoch_size=40), []
    for weights, epoch in itertools.product(([1, 1], [1, 3]), range(3)):
        feeder.set_weights(weights)
        feeder.set_epoch(epoch)
        seen += flat(feeder)
    check_cycles(seen, parts)
    assert list(feeder.state_dict()["parts"].values()) == [90, 150]


def test_a_samples_result_does_not_depend_on_where_ranks_cut_the_epochs(parts):
    def results(ranks):
        options = {"map": lambda s: {"y": s["y"] + np.random.rand()}, "workers": 0, "epoch_size": 25}
        feeders = [mix(parts, [1] * 5, 3, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
        return flat(batch for _ in range(3) for step in zip(*feeders, strict=True) for batch in step)

    assert results(1) == results(4)[:75]


def test_a_part_that_is_there_twice_has_two_positions(parts):
    list(feeder := mix([parts[0], parts[0]], [3, 1], epoch_size=100))
    assert [*feeder.state_dict()["parts"].values()] == [75, 25]


def test_the_order_of_a_mix_never_changes(parts):
    found = [flat(mix(parts[:3], [3, 2, 1], shuffle=shuffle, seed=4, epoch_size=8)) for shuffle in (True, "block")]
    assert found == [[293, 10042, 55, 20003, 230, 10011, 235, 10083], [44, 10110, 40, 20074, 24, 10180, 119, 10156]]
    assert [*mix(parts[:3], [3, 2, 1]).state_dict()["parts"]] == [
        "7bb6d3c20e2cf425",
        "d051ddafceb9d32d",
        "0391036bd0b04b94",
    ]


def test_states_of_other_kinds_or_data_are_refused_and_a_replaced_part_is_logged(parts, caplog):
    state, plain = mix(parts[:2], [1, 1]).state_dict(), loader(sf.concat(parts[:2]), 4, shuffle=True)
    for feeder, given_state, message in [
        (plain, state, "made with replacement=False"),
        (mix(parts[:2], [1, 1]), plain.state_dict(), "made without replacement=False"),
        (mix(parts[:2], [1, 1], seed=1), state, "seed is 0 in the state"),
        (mix(parts[2:4], [1, 1]), state, "knows none of the parts"),
        (mix(parts[:2], [1, 1]), state | {"parts": [1]}, "not a state"),
    ]:
        with pytest.raises(sf.Error, match=message):
            feeder.load_state_dict(given_state)
    mix(parts[1:3], [1, 1]).load_state_dict(state)
    assert "does not know the parts [1]" in caplog.text


def test_bad_mixes_are_refused_when_the_loader_is_made(parts):
    both = sf.concat(parts[:2])
    for dataset, weights, message in [
        (parts[0], [1], "concat them last"),
        (both.subset(range(9)), [1, 1], "concat them last"),
        (both, None, "needs weights=, with one for each of the 2 parts"),
        (both, np.ones(len(both)), "one for each of the 2 parts"),
        (both, [1, -1], "negative"),
        (both, [0, 0], "sum above 0"),
        (sf.concat([parts[0], parts[1].subset([])]), [1, 1], "without samples must have the weight 0"),
    ]:
        with pytest.raises(sf.Error, match=message):
            loader(dataset, 4, shuffle=True, weights=weights, replacement=False)
    assert len(flat(mix([parts[0], parts[1].subset([])], [1, 0], shuffle="block"))) == 500


def test_set_weights_with_replacement_leaves_the_running_pass_and_its_state_alone(dataset):
    def made(weights):
        return loader(dataset, 100, shuffle=True, weights=weights)

    old, new = np.arange(1003) < 500, np.arange(1003) >= 500
    batches = iter(feeder := made(old))
    first = next(batches)
    feeder.set_weights(new)
    with pytest.raises(sf.Error, match="weights has shape"):
        feeder.set_weights([1, 2])
    (resumed := made(old)).load_state_dict(feeder.state_dict())
    assert order([first, *batches]) == order([first, *resumed]) == order(made(old))

    with pytest.raises(sf.Error, match="with the weights that set_weights had given it"):
        resumed.load_state_dict(feeder.state_dict())
    (fresh := made(new)).load_state_dict(feeder.state_dict())
    assert (found := joined(feeder)["y"]).min() >= 500 and found.tolist() == order(fresh)
