"""What `map=` and `map_batch=` get and return, and that neither workers nor resumes nor ranks change it."""

import functools
import json
import random
import warnings

import numpy as np
import pytest
import shardfeed as sf
import torch
from shardfeed._mapping import generators
from support import joined, loader, order, path_of, python, same


@pytest.fixture(scope="module")
def few(dataset):
    return dataset.subset(range(0, 1003, 17))


@pytest.fixture(scope="module")
def ragged(make):
    rng = np.random.default_rng(1)
    return make(
        {
            "tokens": [np.arange(n % 7, dtype="i4") + n for n in range(50)],
            "image": [rng.integers(0, 255, (2 + n % 3, 3 + n % 4, 3), "u1") for n in range(50)],
            "text": [f"é{n}" for n in range(50)],
            "y": np.arange(50),
        },
        fields={
            "tokens": sf.Field("int32", (None,)),
            "image": sf.Field("uint8", (None, None, 3)),
            "text": sf.Field("str"),
            "y": sf.Field("int64"),
        },
    )


def drawing(with_torch=False):
    """Functions that use every generator. An odd number of normal numbers leaves one in hand for the next call."""

    def draws():
        numbers = [random.random(), random.gauss(), np.random.rand(), np.random.randn(), sf.rng().random()]
        if with_torch:
            import torch

            numbers += [torch.rand(()).item(), torch.randn(()).item()]
        return np.array(numbers)

    return {
        "map": lambda sample: sample | {"drawn": draws(), "some": np.ones(random.randrange(4), "f4")},
        "map_batch": lambda batch: batch | {"shared": draws()[None]},
    }


def same_batches(found, expected):
    for one, other in zip(found, expected, strict=True):
        same(one, other)


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_batches_are_the_same_on_any_workers_and_after_a_resume_from_every_step(few, workers):
    options = {"shuffle": True, "transforms": {"x": sf.RandomCrop((3, 4), (0, 1))}, **drawing(with_torch=True)}
    model, expected, states = loader(few, 8, workers=0, **options), [], []
    for _ in range(2):
        for batch in model:
            expected.append(batch)
            states.append(json.dumps(model.state_dict()))
    drawn = joined({"drawn": batch["drawn"], "shared": batch["shared"]} for batch in expected)
    assert len(np.unique(np.concatenate([*drawn.values()]))) == 7 * (2 * 59 + 16)

    with loader(few, 8, workers=workers, **options) as feeder, warnings.catch_warnings(action="error"):
        same_batches([*feeder, *feeder], expected)
        for step, state in enumerate(states, 1):
            feeder.load_state_dict(json.loads(state))
            same_batches([batch for _ in range(2 if step <= 8 else 1) for batch in feeder], expected[step:])


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_a_sample_has_the_same_result_on_any_number_of_ranks(few, shuffle):
    def results(ranks, batch_size, workers):
        options = {"shuffle": shuffle, "shuffle_window": 3000, "pad_last": True, "world_size": ranks}
        feeders = (
            loader(few, batch_size, map=drawing()["map"], workers=workers, rank=n, **options) for n in range(ranks)
        )
        found = joined(
            {name: batch[name] for name in ("_index", "_valid", "drawn")} for each in feeders for batch in each
        )
        return sorted(
            zip(found["_index"][found["_valid"]].tolist(), found["drawn"][found["_valid"]].tolist(), strict=True)
        )

    assert results(1, 8, 0) == results(3, 4, 0) == results(2, 5, 2) and len(results(1, 8, 0)) == len(few)


def test_the_draws_of_a_seed_never_change(few):
    batch = next(iter(loader(few, 2, seed=5, workers=0, **drawing(with_torch=True))))
    assert np.round([batch["drawn"][1], batch["shared"][0]], 4).tolist() == [
        [0.4724, -0.6698, 0.5275, 0.1915, 0.608, 0.8331, -0.4609],
        [0.5384, -0.9652, 0.582, 0.9568, 0.4905, 0.6135, -0.5862],
    ]


def test_generators_whose_state_cannot_be_written_in_place_draw_the_same(few, monkeypatch):
    expected = list(loader(few, 8, workers=0, **drawing()))
    monkeypatch.setattr(generators, "_memory_at", lambda *arguments: None)
    same_batches(loader(few, 8, workers=0, **drawing()), expected)


def test_the_trainers_generators_are_left_alone(few):
    def after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        random.gauss(), np.random.randn()
        work()
        return (
            random.gauss(),
            random.random(),
            np.random.randn(),
            np.random.rand(),
            torch.rand(()),
            torch.get_num_threads(),
        )

    def failing():
        with pytest.raises(ZeroDivisionError):
            list(loader(few, 8, workers=0, map=lambda sample: random.random() / 0))

    sampler = torch.utils.data.BatchSampler(torch.utils.data.RandomSampler(few), 8, False)
    feeder = loader(few, None, batch_sampler=sampler, workers=0, **drawing(with_torch=True))
    assert after(list) == after(lambda: list(feeder)) == after(failing)


def test_the_generator_of_a_call_goes_on_and_can_spawn(few):
    def draw(sample):
        return {"drawn": [sf.rng().random(), sf.rng().random(), *(child.random() for child in sf.rng().spawn(2))]}

    first, second = (joined(loader(few, 8, map=draw, workers=0))["drawn"] for _ in range(2))
    assert (first == second).all() and len(np.unique(first)) == first.size
    assert sf.rng().random() != sf.rng().random()


@pytest.mark.parametrize("workers", [0, 2])
def test_functions_that_change_nothing_give_the_plain_batches(ragged, workers):
    options = {"shuffle": True, "pad_value": {"tokens": -1}, "transforms": {"image": sf.RandomFlip(1)}}
    for batch_size, more in [(7, {"map": lambda s: s}), (8, {"map_batch": lambda b: b, "pad_last": True})]:
        plain = loader(ragged, batch_size, **options, pad_last="pad_last" in more)
        with loader(ragged, batch_size, workers=workers, **options, **more) as feeder:
            same_batches([*feeder, *feeder], [*plain, *plain])


def test_samples_come_unpadded_contiguous_and_writable(ragged):
    seen = []
    list(loader(ragged, 16, map=lambda sample: seen.append(sample) or {"y": 0}, workers=0))
    for index, sample in enumerate(seen):
        same(sample, ragged[index] | {"_index": np.int64(index)})
        assert sample["image"].flags.c_contiguous and sample["image"].flags.writeable
    assert len(seen) == 50


@pytest.mark.parametrize("workers", [0, 2])
def test_large_samples_are_read_in_pieces_and_batches_stay_the_users(make, workers):
    x = np.random.default_rng(0).random((45, 300, 300), "f4")
    options = {"shuffle": True, "workers": workers, "pad_last": True}
    for functions in ({"map": lambda s: s}, {"map_batch": lambda b: b | {"x": b["x"][:, ::-1][:, ::-1]}}):
        with loader(make({"x": x}), 8, **options, **functions) as feeder:
            kept = joined([*feeder, *feeder])
        assert (kept["x"] == x[kept["_index"]]).all() and sorted(kept["_index"][kept["_valid"]]) == sorted(
            [*range(45)] * 2
        )


def test_results_of_every_kind_are_stacked_or_padded(few):
    scratch = np.zeros(2, "i2")

    def results(sample):
        n = int(sample["y"]) // 17
        scratch[:] = n
        return {
            "reused": scratch,
            "number": n / 2 if n % 2 else n // 2,
            "flag": n > 1,
            "half": torch.full((2,), n, dtype=torch.bfloat16, requires_grad=True),
            "scalar": torch.tensor(n),
            "swapped": np.array([n], ">i4"),
            "text": np.str_(n),
            "words": ["a"] * n,
            "boxes": np.full((n, 4), n, "f4") if n else [],
            "points": np.ones((1, 2), "u1") if n else np.zeros((0, 4)),
            "mel": np.ones((2, 3 - n), "u1"),
            "listed": [n, n],
        }

    batch = next(iter(sf.Loader(few, 3, map=results, workers=0, pad_value={"boxes": -1})))
    assert {
        name: (value.tolist(), value.dtype) if torch.is_tensor(value) else value for name, value in batch.items()
    } == {
        "reused": ([[0, 0], [1, 1], [2, 2]], torch.int16),
        "number": ([0, 0.5, 1], torch.float64),
        "flag": ([False, False, True], torch.bool),
        "half": ([[0, 0], [1, 1], [2, 2]], torch.bfloat16),
        "scalar": ([0, 1, 2], torch.int64),
        "swapped": ([[0], [1], [2]], torch.int32),
        "text": ["0", "1", "2"],
        "words": [[], ["a"], ["a", "a"]],
        "boxes": ([[[-1] * 4] * 2, [[1] * 4, [-1] * 4], [[2] * 4] * 2], torch.float32),
        "boxes_lengths": ([0, 1, 2], torch.int64),
        "points": ([[[0, 0]], [[1, 1]], [[1, 1]]], torch.uint8),
        "points_lengths": ([0, 1, 1], torch.int64),
        "mel": ([[[1, 1, 1]] * 2, [[1, 1, 0]] * 2, [[1, 0, 0]] * 2], torch.uint8),
        "mel_lengths": ([3, 2, 1], torch.int64),
        "listed": ([[0, 0], [1, 1], [2, 2]], torch.int64),
    }


def test_lengths_can_be_had_from_a_batch_whose_samples_are_alike(few):
    def first(function, output):
        return next(iter(loader(few, 2, map=function, output=output, workers=0))).tolist()

    assert first(lambda s: {"ids": np.ones(3)}, "ids_lengths") == [3, 3]
    assert first(lambda s: {"mel": np.ones((2, 3)), "mel_lengths": 3}, "mel_lengths") == [3, 3]
    with pytest.raises(sf.Error, match='Return "mel_lengths" yourself'):
        first(lambda s: {"mel": np.ones((2, 3))}, "mel_lengths")


def test_lengths_follow_axes_that_have_been_moved(ragged):
    def lengths(batch_size):
        feeder = loader(
            ragged.subset([1, 2]), batch_size, map=lambda s: {"image": s["image"].transpose(2, 0, 1)}, workers=0
        )
        return next(iter(feeder)).get("image_lengths")

    assert lengths(2).tolist() == [[3, 4], [4, 5]] and lengths(1) is None


def test_names_from_the_generators_modules_cached_helpers_and_torchs_type_reach_the_workers(few):
    from random import choice

    from numpy.random import uniform

    @functools.cache
    def letters():
        return "abcdefgh"

    def draw(sample):
        return {"drawn": [uniform(), ord(choice(letters()))], "hash": hash(letters())}

    found, expected = (joined(loader(few, 8, map=draw, workers=workers)) for workers in (2, 0))
    assert (found["drawn"] == expected["drawn"]).all() and len(set(found["hash"])) == 1
    torch.set_default_dtype(torch.float64)
    try:
        assert next(iter(loader(few, 8, map=lambda s: {"x": torch.ones(1)}, workers=1)))["x"].dtype == "f8"
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_ragged_field_keeps_its_lengths_when_it_is_emptied(make):
    boxes = make({"boxes": np.ones((2, 3, 4), "f4")}, fields={"boxes": sf.Field("float32", (None, 4))})
    assert next(iter(loader(boxes, 2, map=lambda s: {"boxes": []}, workers=0)))["boxes_lengths"].tolist() == [0, 0]


def test_map_batch_gets_tensors_and_may_return_nested_values(make):
    photos = make({"image": np.arange(6 * 4 * 5 * 3, dtype="u1").reshape(6, 4, 5, 3), "y": np.arange(6)})

    def targets(batch):
        assert torch.is_tensor(batch["y"])
        nested = [{"label": y, "pair": (y.numpy() + 1, "a")} for y in batch["y"]]
        return {"image": batch["image"], "targets": nested, "lam": 0.5, "unwanted": object()}

    options = {"transforms": {"image": sf.ToTensor(channels_last=True)}}
    expected = next(iter(sf.Loader(photos, 3, **options)))["image"]
    for workers in (0, 1):
        functions = {
            "map": lambda s: s,
            "map_batch": targets,
            "output": ("image", "targets", "lam"),
            "workers": workers,
        }
        image, found, lam = next(iter(sf.Loader(photos, 3, **options, **functions)))
        assert image.equal(expected) and image.stride() == expected.stride() and lam == 0.5
        assert found == [{"label": torch.tensor(n), "pair": (n + 1, "a")} for n in range(3)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": lambda s: None}, r"sample 0, from .*:0, map=<lambda> returned None\. Return a dict.*subset"),
        ({"map": lambda s: (s["x"], s["y"])}, "For tuples use output="),
        ({"map": lambda s: {"a": 1} if s["y"] else {"b": 1}}, r'sample 1, from .*:17, .* "a", but "b" for another'),
        ({"map": lambda s: {"a": {"b": 1}}}, 'under "a". Return arrays'),
        ({"map": lambda s: {"a": np.ma.masked_equal([1, 2], 1)}}, 'under "a". Return arrays'),
        ({"map": lambda s: {"a": "1" if s["y"] else 1}}, "the same kind of value"),
        ({"map": lambda s: {"a": np.ones(2) if s["y"] else 1}}, "the same kind of value"),
        ({"map": lambda s: {"a": 1 if s["y"] else np.ones(2)}}, "the same kind of value"),
        ({"map": lambda s: {"a": -1 if s["y"] else 2**64 - 1}}, "no one type holds"),
        ({"map": lambda s: {"a": np.ones(2, "f4" if s["y"] else "u1")}}, r"float32 of shape \(2,\) .* but uint8"),
        ({"map": lambda s: {"a": np.ones(s["y"], "u1")}, "pad_value": -1}, "its pad_value"),
        ({"map": lambda s: s, "pad_value": {"z": 1}}, 'pad_value, after map=<lambda>: there is no field "z"'),
        (
            {"map": lambda s: {"a": 1}, "output": "x"},
            'output, after map=<lambda>: there is no field "x". There are "a"',
        ),
        ({"map": lambda s: {"_valid": True}, "pad_last": True}, "pad_last=True makes itself"),
        ({"map_batch": lambda b: [b["x"]]}, r"the batch of 4 samples \[0, 1, 2, 3\], from .*For tuples use output="),
        ({"map_batch": lambda b: {"a": [object()]}}, 'under "a". A batch holds'),
        ({"map": lambda s: next(iter([]))}, "StopIteration. It was raised by map=<lambda> for sample 0"),
        ({"map": [abs]}, "map must be one function"),
        ({"map": abs, "workers": -1}, "workers must be at least 0"),
    ],
)
def test_a_bad_result_or_argument_is_named_with_its_sample_and_remedy(few, options, message):
    with pytest.raises(sf.Error, match=message):
        list(loader(few, 4, **{"workers": 0} | options))


def test_a_generator_of_the_functions_own_is_warned_of(few):
    own = np.random.default_rng(0)
    with pytest.warns(UserWarning, match=r"map=<lambda> gave two results for the same input.*sf\.rng"):
        list(loader(few, 8, map=lambda sample: {"a": own.random()}, workers=1))


def test_the_report_blames_a_slow_function_and_not_a_quick_one(few, make):
    def slow(sample):
        return {"y": np.int32(sum(range(20_000)))}

    list(feeder := loader(few, 8, map=slow, workers=0, with_index=False))
    report = feeder.report()
    assert "Your code (map=slow) is the limit" in report.advice and "more workers" in report.advice
    assert report.bytes_per_second == pytest.approx(4 * report.samples_per_second) and report.samples == 59

    feeder._engine.meter.costs.reading = 1e3
    assert "copying is the limit" in feeder.report().advice


@pytest.mark.parametrize("io", ["pread", "direct"])
@pytest.mark.parametrize("shuffle", [True, "block"])
def test_workers_read_ahead_exactly_their_own_samples(dataset, columns, io, shuffle):
    options = {"shuffle": shuffle, "shuffle_window": 30_000, "rank": 1, "world_size": 2}
    with loader(dataset, 16, io=io, map=lambda s: s, workers=3, **options) as feeder:
        found, plain = joined([*feeder, *feeder]), loader(dataset, 16, **options)
        assert found["_index"].tolist() == order([*plain, *plain]) and (found["x"] == columns["x"][found["y"]]).all()
        assert feeder._engine.meter.counters.late_reads == 0


def test_workers_share_streamed_blocks_through_the_page_cache_and_share_out_the_memory(make):
    large = make({"x": np.zeros((4000, 10_000), "u1")})
    options = {"shuffle": "block", "shuffle_window": "1MiB", "map": dict}
    assert loader(large, 8, workers=1, memory="30MiB", **options).report().io == "mmap+direct"
    assert loader(large, 8, workers=2, memory="30MiB", **options).report().io == "pread"
    assert loader(large, 8, workers=4, memory="60MiB", **options).report().io == "mmap"
    with pytest.raises(sf.Error, match="for each of 4 workers"):
        loader(large, 8, workers=4, memory="30MiB", **options)


def test_albumentations_repeats_once_it_is_seeded_from_the_call(make):
    code = """
        import sys, warnings
        import albumentations as A, shardfeed as sf
        warnings.simplefilter("error", UserWarning)
        pipeline = A.Compose([A.RandomCrop(8, 8), A.HorizontalFlip(), A.RandomBrightnessContrast()])
        def augment(sample):
            pipeline.set_random_seed(int(sf.rng().integers(2**32)))
            return pipeline(image=sample["image"])
        for workers in (0, 2):
            loader = sf.Loader(sf.Dataset(sys.argv[1]), 4, map=augment, workers=workers, to="numpy", output="image")
            images = [hash(image.tobytes()) for _ in range(2) for batch in loader for image in batch]
            print(len(set(images)), images)
    """
    image = np.random.default_rng(0).integers(0, 255, (99, 99, 3), "u1")
    first, second = python(code, path_of(make({"image": [image] * 12}))).stdout.splitlines()
    assert first == second and first.startswith("24 ")
