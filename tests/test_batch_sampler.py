"""`batch_sampler=`: the user's own batches, on several ranks and through resumes."""

import itertools
import json
import random

import numpy as np
import pytest
import shardfeed as sf
import torch
from support import loader, order, same
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler


class Varying:
    """11 batches of 1 to 6 samples, which follow from the epoch."""

    epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 11

    def __iter__(self):
        rng = random.Random(self.epoch)
        return (rng.sample(range(1003), rng.randint(1, 6)) for _ in range(11))


def lists_of(epoch):
    (sampler := Varying()).set_epoch(epoch)
    return list(sampler)


def listed(dataset, sampler, **options):
    return loader(dataset, None, batch_sampler=sampler, **options)


def indices(batches):
    return [batch["_index"].tolist() for batch in batches]


@pytest.mark.parametrize("functions", [{}, {"map": dict, "workers": 2}, {"map_batch": dict, "workers": 0}])
def test_it_gives_the_named_batches_and_reads_them_ahead(dataset, columns, io, functions):
    with listed(dataset, sampler := Varying(), io=io, **functions) as feeder:
        for epoch in (0, 1):
            batches = list(feeder)
            assert indices(batches) == lists_of(epoch) and len(feeder) == 11
            assert all((batch["x"] == columns["x"][batch["_index"]]).all() for batch in batches)
        feeder.set_epoch(7)
        assert sampler.epoch == 7 and indices(feeder) == lists_of(7)
        assert (feeder.batch_size, feeder.batch_sampler) == (None, sampler)
        assert feeder._engine.meter.counters.late_reads == 0


def test_batches_in_order_equal_the_plain_ones_with_their_random_transforms(make):
    ragged = make({"x": [np.arange(5 + n % 9) for n in range(700)]}, fields={"x": sf.Field("int64", (None,))})
    options = {"transforms": {"x": sf.RandomFlip(0)}, "seed": 3}
    feeder = listed(ragged, BatchSampler(SequentialSampler(ragged), 3, False), **options)
    plain = loader(ragged, 3, **options)
    for found, expected in zip([*feeder, *feeder], [*plain, *plain], strict=True):
        same(found, expected)


def test_lists_may_be_tensors_arrays_or_ranges_and_an_endless_sampler_is_drawn_lazily(dataset):
    drawn, kinds = itertools.count(), [torch.tensor([5, 5]), np.array([-1], "i2"), range(3), (7,)]
    feeder = listed(dataset, (kinds[next(drawn) % 4] for _ in itertools.count()), prefetch=2)
    assert indices(itertools.islice(feeder, 4)) == [[5, 5], [1002], [0, 1, 2], [7]] and next(drawn) <= 7
    with pytest.raises(TypeError, match="has no length"):
        len(feeder)
    with pytest.raises(sf.Error, match="gives its batches only once"):
        next(iter(feeder))


@pytest.mark.parametrize("ranks", [2, 4, 13])
@pytest.mark.parametrize("tail", ["even", "drop_last", "pad_last"])
def test_batches_are_dealt_out_and_every_rank_gets_as_many(dataset, ranks, tail):
    options = {"world_size": ranks} | ({} if tail == "even" else {tail: True})
    feeders = [listed(dataset, Varying(), rank=rank, **options) for rank in range(ranks)]
    dealt = [batch for step in zip(*feeders, strict=True) for batch in step]
    count = ranks * (11 // ranks if tail == "drop_last" else -(-11 // ranks))
    assert indices(dealt) == (lists_of(0) * 2)[:count] and len(feeders[0]) * ranks == count
    if tail == "pad_last":
        assert [set(batch["_valid"]) for batch in dealt] == [{n < 11} for n in range(count)]


@pytest.mark.parametrize("steps", range(1, 7))
def test_a_resume_on_other_ranks_goes_on_with_the_same_draws(dataset, steps):
    def made(rank, ranks):
        sampler = BatchSampler(RandomSampler(dataset, num_samples=48), 4, False)
        return listed(dataset, sampler, rank=rank, world_size=ranks, transforms={"x": sf.RandomCrop((2, 2), (0, 1))})

    expected, feeders = list(made(0, 1)), [made(0, 2), made(1, 2)]
    found = [batch for step in itertools.islice(zip(*feeders, strict=True), steps) for batch in step]
    (state,) = {json.dumps(feeder.state_dict()) for feeder in feeders}
    (resumed := made(0, 1)).load_state_dict(json.loads(state))
    for one, other in zip([*found, *resumed], expected, strict=True):
        same(one, other)
    assert order(resumed) != order(expected) and resumed.report().samples == 96 - 8 * steps


def test_a_resume_with_a_sampler_that_does_not_repeat_is_refused(dataset):
    def made(seed):
        return listed(
            dataset, BatchSampler(RandomSampler(dataset, generator=torch.manual_seed(seed).clone_state()), 4, False)
        )

    next(iter(first := made(0)))
    (second := made(1)).load_state_dict(first.state_dict())
    with pytest.raises(sf.Error, match="does not begin epoch 0 with the batches that it gave"):
        next(iter(second))


def test_set_epoch_reaches_an_inner_sampler_and_a_second_sharing_out_is_refused(dataset):
    inner = DistributedSampler(dataset, num_replicas=2, rank=1)
    feeder = listed(dataset, BatchSampler(inner, 100, False), rank=0, world_size=1)
    assert order(feeder) != order(feeder) == list(inner) and inner.epoch == 1
    with pytest.raises(sf.Error, match="share that out again"):
        list(listed(dataset, BatchSampler(inner, 100, False), rank=1, world_size=2))


@pytest.mark.parametrize(
    ("bad", "message"),
    [([1003], "index 1003 is out of range"), ([], "Leave out empty"), (5, "BatchSampler"), ([0.5], "not by")],
)
def test_a_bad_batch_is_an_error_at_its_turn(dataset, bad, message):
    feeder, seen = listed(dataset, [[0], [1], [2], bad, [4]]), []
    with pytest.raises(sf.Error, match=f"batch 3 of the batch_sampler.*{message}"):
        seen.extend(feeder)
    assert indices(seen) == [[0], [1], [2]] and feeder.state_dict()["taken"] == [[1, 3]]


def test_a_pass_that_is_interrupted_in_the_sampler_goes_on_exactly(dataset):
    class Interrupted:
        armed = True

        def __iter__(self):
            for n in range(200):
                if n == 100 and self.armed:
                    self.armed = False
                    raise KeyboardInterrupt
                yield [n]

    batches, seen = iter(listed(dataset, Interrupted())), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(batches)
    assert order([*seen, *batches]) == [*range(200)]


def test_arguments_that_contradict_it_are_refused(dataset):
    for options in ({"batch_size": 4}, {"shuffle": True}, {"epoch_size": 4}, {"weights": [1]}, {"replacement": False}):
        with pytest.raises(sf.Error, match=f"leave out {next(iter(options))}"):
            sf.Loader(dataset, batch_sampler=[[0]], **options)
    with pytest.raises(TypeError, match="needs a batch_size"):
        sf.Loader(dataset)
    with pytest.raises(sf.Error, match="has no weights"):
        listed(dataset, [[0]]).set_weights(np.ones(1003))
    assert list(listed(dataset, [])) == []
