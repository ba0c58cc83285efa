import gc
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shardfeed as sf
import torch
from support import joined, loader, order, path_of, same


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_kept_batches_hold_each_sample_once(dataset, columns, io, shuffle):
    feeder = loader(dataset, 64, shuffle=shuffle, shuffle_window=30_000, io=io, to="torch")
    for batches in [list(feeder) for _ in range(3)]:
        assert [len(batch["y"]) for batch in batches] == [64] * 15 + [43] and len(feeder) == 16
        found = joined(batches)
        same(found, {"x": columns["x"][found["y"]], "y": found["_index"], "_index": found["y"]})
        assert sorted(found["y"]) == list(range(1003)) and (np.diff(found["y"]) == 1).all() == (not shuffle)
    assert feeder._engine.meter.counters.late_reads == 0 and feeder.report().io == io


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_the_order_hangs_on_seed_and_epoch_alone(make, shuffle):
    columns = {"x": np.zeros((9000, 128), "f8")}
    one, many = make(columns), make(columns, shard_size=100_000)

    def epochs(data=one, batch=100, **options):
        feeder = loader(data, batch, shuffle=shuffle, shuffle_window="2MB", **options)
        return [order(feeder), order(feeder)]

    expected = epochs()
    for options in [
        {"data": many},
        {"threads": 1},
        {"threads": 5, "prefetch": 1},
        {"batch": 4000},
        {"io": "direct"},
        {"memory": "12MiB"},
    ]:
        assert epochs(**options) == expected
    assert len({tuple(each) for each in expected + epochs(seed=1)}) == 4


@pytest.mark.parametrize("count", [3, 10, 1000])
def test_the_order_is_uniform(dataset, count):
    feeder, bins = loader(dataset.select("y").subset(range(count)), count, shuffle=True), min(count, 10)
    table = np.zeros((bins, bins))
    for _ in range(3000):
        np.add.at(table, (np.arange(count) * bins // count, np.array(order(feeder)) * bins // count), 1)
    statistic, freedom = ((table - table.mean()) ** 2 / table.mean()).sum() * (bins - 1) / bins, (bins - 1) ** 2
    assert statistic < freedom + 5 * (2 * freedom) ** 0.5


def test_each_pass_that_gives_a_batch_is_an_epoch(dataset):
    reference = loader(dataset, 100, shuffle=True)
    epochs, feeder = [order(reference) for _ in range(6)], loader(dataset, 100, shuffle=True)
    iter(feeder)
    assert order(itertools.islice(feeder, 1)) == epochs[0][:100]
    assert order(itertools.islice(feeder, len(feeder))) == epochs[1]
    pairs = list(zip(feeder, feeder, strict=True))
    assert [order(each) for each in zip(*pairs, strict=True)] == epochs[2:4]
    feeder.sampler.set_epoch(1)
    assert [order(feeder), order(feeder)] == epochs[1:3]


def test_a_view_of_a_batch_keeps_it_and_batches_are_writable(dataset, columns):
    feeder = sf.Loader(dataset, 50)
    kept = [batch["x"][3:].mul_(2).numpy()[1] for batch in itertools.islice(feeder, 20)]
    for _ in itertools.chain(feeder, feeder):
        gc.collect(0)
    feeder.close()
    same(np.stack(kept), 2 * columns["x"][4:1000:50])
    same(dataset[:]["x"], columns["x"])
    with pytest.raises(sf.Error, match="closed"):
        next(iter(feeder))


def test_buffers_are_used_again(dataset):
    assert len({batch["x"].data_ptr() for batch in sf.Loader(dataset, 10, prefetch=2)}) < 8


def test_output_and_tails(dataset):
    (x, valid), y = list(sf.Loader(dataset, 500, pad_last=True, output=(("x", "_valid"), "y")))[-1]
    assert x.shape == (500, 5, 7) and valid.dtype == torch.bool and y[valid].tolist() == [1000, 1001, 1002]
    assert [len(y) for y in sf.Loader(dataset, 500, drop_last=True, output="y")] == [500, 500]
    assert list(sf.Loader(dataset, 2000, drop_last=True)) == []


def test_an_error_in_a_thread_is_raised_at_its_batch(make, io):
    dataset = make({"y": np.arange(100)}, shard_size=80)
    shard = dataset._view.stores[0].native.files()[7].path
    moved = shard.rename(shard.with_suffix(".away"))
    feeder, seen = loader(sf.Dataset(path_of(dataset)), 5, io=io), []
    with pytest.raises(sf.CorruptError, match=shard.name):
        seen.extend(feeder)
    assert order(seen) == list(range(70))
    moved.rename(shard)
    feeder.load_state_dict(feeder.state_dict())
    assert order(feeder) == list(range(70, 100))


def test_an_error_in_a_first_batch_leaves_the_state_at_its_epoch(make):
    dataset = make({"y": np.arange(100)})
    feeder = loader(dataset, 5, io="pread")
    next(iter(feeder))
    next(path_of(dataset).glob("*.shard")).unlink()
    with pytest.raises(sf.CorruptError):
        next(iter(feeder))
    assert (feeder.state_dict()["epoch"], feeder.state_dict()["taken"]) == (1, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "at least 1"),
        ({"shuffle": "blocks"}, "'block'"),
        ({"drop_last": True, "pad_last": True}, "one of them"),
        ({"output": ("x", "z")}, 'no field "z"'),
        ({"rank": 1}, "both"),
        ({"rank": 2, "world_size": 2}, "at most 1"),
        ({"io": "fast"}, "'direct'"),
        ({"memory": "lots"}, "not a size"),
        ({"memory": 100}, "smaller batch_size"),
        ({"device": "cuda", "to": "numpy"}, "for tensors"),
        ({"device": "gpu"}, "not a torch device"),
        ({"weights": [1, 2], "shuffle": True}, "each of the 1,003 samples"),
        ({"weights": np.ones(1003)}, "shuffle=True"),
        ({"weights": -np.ones(1003), "shuffle": True}, "negative"),
        ({"transforms": {"x": abs}}, "map="),
    ],
)
def test_bad_arguments_fail_at_once(dataset, options, message):
    with pytest.raises(sf.Error, match=message):
        sf.Loader(dataset, **{"batch_size": 4} | options)


def test_threads_that_share_a_pass_get_each_batch_once_between_them(make):
    dataset = make({"x": np.zeros((3000, 1000), "f4"), "y": np.arange(3000)})
    batches = iter(loader(dataset, 4, shuffle=True, prefetch=1, io="pread"))
    with ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(lambda _: [y for batch in batches for y in batch["y"].tolist()], range(4)))
    assert sorted(itertools.chain(*shares)) == list(range(3000))


def test_batches_made_ahead_during_evaluation_can_be_trained_on(dataset, columns):
    feeder, weight = sf.Loader(dataset, 100, output="x"), torch.ones((), requires_grad=True)
    with torch.inference_mode():
        assert sum(map(len, feeder)) == 1003
    sum((weight * x).sum() for x in feeder).backward()
    assert weight.grad.item() == pytest.approx(columns["x"].sum(), rel=1e-4)


def test_report(dataset):
    feeder = sf.Loader(dataset, 100)
    list(feeder)
    report = feeder.report()
    assert report.samples == 1003 and 0 < report.wait_share <= 1 and report.advice in str(report)
    assert report.bytes_per_second == pytest.approx(148 * report.samples_per_second)


def test_a_slow_trainer_gets_the_same_batches_with_few_made_ahead(dataset):
    expected, found, most = order(loader(dataset, 20, shuffle=True)), [], 0
    feeder = loader(dataset, 20, shuffle=True)
    for batch in (batches := iter(feeder)):
        found += batch["y"].tolist()
        most = max(most, len(batches._batches.source._pending) if batches._batches else 0)
        time.sleep(0.005)
    assert found == expected and most == feeder._engine.budget.supply.prefetch + 3
