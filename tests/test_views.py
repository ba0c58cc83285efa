"""Windows, sequences and transforms against plain NumPy."""

import itertools

import numpy as np
import pytest
import shardfeed as sf
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import joined, loader, same

IO = st.sampled_from(["mmap", "pread", "direct", "sweep"])
MODES = ["valid", "wrap", "reflect", "edge", "constant"]


def epoch(view, **options):
    """All samples through a shuffling loader, put back in order."""
    with loader(view, 11, shuffle=True, **options) as feeder:
        found = joined(feeder)
        assert feeder._engine.meter.counters.late_reads == 0
    back = np.argsort(found.pop("_index"))
    return {name: values[back] for name, values in found.items()}


def numpy_windows(values, size, axes, strides, modes):
    """The windows, the values at their centres, and those centres."""
    padded, centres = values, []
    for axis, n, stride, mode in zip(axes, size, strides, modes, strict=True):
        widths = [(n, n) if each == axis + 1 else (0, 0) for each in range(values.ndim)]
        padded, length = np.pad(padded, widths, mode.replace("valid", "constant")), values.shape[axis + 1]
        centres.append([c for c in range(length) if mode != "valid" or 0 <= c - n // 2 <= length - n][::stride])
    cut, middle, located = [], [], []
    for row, *centre in itertools.product(range(len(values)), *centres):
        around, at = [slice(None)] * (values.ndim - 1), [slice(None)] * (values.ndim - 1)
        for axis, n, c in zip(axes, size, centre, strict=True):
            around[axis], at[axis] = slice(n + c - n // 2, 2 * n + c - n // 2), c
        cut.append(padded[row][tuple(around)])
        middle.append(values[row][tuple(at)])
        located.append([row, *centre])
    return np.stack(cut), np.stack(middle), np.array(located)


def draw_windows(data, shape):
    axes = data.draw(st.lists(st.integers(0, len(shape) - 1), min_size=1, max_size=3, unique=True))
    modes = [data.draw(st.sampled_from(MODES)) for _ in axes]
    size = [
        data.draw(st.integers(1, shape[axis] if mode == "valid" else 2 * shape[axis] + 2))
        for axis, mode in zip(axes, modes, strict=True)
    ]
    return size, axes, [data.draw(st.integers(1, 3)) for _ in axes], modes


def draw_values(data, rows):
    shape = data.draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    dtype = data.draw(st.sampled_from(["u1", "i2", "f4", "f8"]))
    return np.random.default_rng(0).integers(1, 250, (rows, *shape)).astype(dtype)


def draw_transforms(data, expected):
    """Transforms whose outcome is certain, and `expected` after them."""
    chain = []
    for kind in data.draw(
        st.lists(st.sampled_from(["scale", "scale", "cast", "permute", "crop", "pad", "flip"]), max_size=5)
    ):
        shape = expected.shape[1:]
        axis = data.draw(st.integers(0, len(shape) - 1))
        if kind == "scale":
            over = [n if data.draw(st.booleans()) else 1 for n in shape][data.draw(st.integers(0, len(shape))) :]
            mean = np.arange(np.prod(over, dtype=int)).reshape(over) % 13
            std = 2.0 ** (mean % 3 - 1)
            chain.append(sf.Standardize(mean, std))
            expected = ((expected.astype("f8") - mean) / std).astype(
                expected.dtype if expected.dtype.kind == "f" else "f4"
            )
        elif kind == "cast":
            chain.append(sf.Cast(dtype := data.draw(st.sampled_from(["float16", "float64", "int32"]))))
            expected = expected.astype(dtype)
        elif kind == "permute":
            chain.append(sf.Permute(axes := data.draw(st.permutations(range(len(shape))))))
            expected = expected.transpose(0, *(each + 1 for each in axes))
        elif kind == "crop":
            chain.append(sf.CenterCrop(size := data.draw(st.integers(1, shape[axis])), axis - len(shape)))
            expected = expected.take(np.arange(size) + (shape[axis] - size) // 2, axis + 1)
        elif kind == "pad":
            chain.append(sf.RandomCrop(shape[axis] + 2, axis, pad=1))
            expected = np.pad(expected, [(1, 1) if each == axis + 1 else (0, 0) for each in range(expected.ndim)])
        else:
            chain.append(sf.RandomFlip(axis, p=1))
            expected = np.flip(expected, axis + 1)
    return chain, expected


@settings(max_examples=250)
@given(st.data(), IO, st.booleans())
def test_windows_then_transforms(make, data, io, verify):
    values = draw_values(data, 3)
    size, axes, strides, modes = spec = draw_windows(data, values.shape[1:])
    dataset = make({"x": values, "y": np.arange(3)}, shard_size=2 * values[0].nbytes + 16)
    view = dataset.windows({"x": tuple(size), "c": sf.From("x", ())}, strides, modes, axes)
    cut, middle, located = numpy_windows(values, *spec)
    same(view[:], {"x": cut, "y": located[:, 0], "c": middle})
    same(np.column_stack(view.locate(slice(None))), located)
    chain, expected = draw_transforms(data, cut)
    same(epoch(view, io=io, verify=verify, transforms={"x": chain}), {"x": expected, "y": located[:, 0], "c": middle})


@settings(max_examples=200)
@given(st.data(), IO, st.integers(1, 3), st.sampled_from([None, "episode"]))
def test_sequences_then_windows_then_transforms(make, data, io, stride, within):
    values, episode = draw_values(data, 40), np.arange(40) // 15
    offsets = data.draw(
        st.one_of(
            st.lists(st.integers(-4, 4), min_size=1, max_size=5),
            st.builds(range, st.integers(-4, 0), st.integers(1, 5), st.integers(1, 2)),
        )
    )
    target = data.draw(st.integers(-3, 5))
    dataset = make({"x": values, "episode": episode}, shard_size=3 * values[0].nbytes + 24)
    view = sf.concat([dataset.subset(slice(22)), dataset.subset(slice(22, None))])
    view = view.sequences({"x": offsets, "t": sf.From("x", target)}, stride, within)
    stretch = (np.arange(40) >= 22) + (episode if within else 0)
    fits = [
        row
        for row in range(40)
        if all(0 <= row + n < 40 and stretch[row + n] == stretch[row] for n in [*offsets, target])
    ]
    rows = np.array([row for _, group in itertools.groupby(fits, stretch.__getitem__) for row in list(group)[::stride]])
    expected = {"x": values[rows[:, None] + list(offsets)], "episode": episode[rows], "t": values[rows + target]}
    if data.draw(st.booleans()):
        size, axes, strides, modes = spec = draw_windows(data, expected["x"].shape[1:])
        view, (cut, _, located) = (
            view.windows({"x": tuple(size)}, strides, modes, axes),
            numpy_windows(expected["x"], *spec),
        )
        expected = {name: each[located[:, 0]] for name, each in expected.items()} | {"x": cut}
    chain, expected["x"] = draw_transforms(data, expected["x"])
    same(epoch(view, io=io, transforms={"x": chain}), expected)


@given(st.data())
def test_windows_of_windows_of_a_concatenation(make, data):
    values = np.arange(48, dtype="i2").reshape(4, 3, 4)
    view = sf.concat([make({"x": values[:1]}), make({"x": values[1:]})])
    for _ in range(2):
        size, axes, strides, modes = spec = draw_windows(data, values.shape[1:])
        view, values = view.windows({"x": tuple(size)}, strides, modes, axes), numpy_windows(values, *spec)[0]
    same(view[:]["x"], values)


def test_casts_round_as_torch_does(make, simd):
    rng = np.random.default_rng(0)
    bits = np.concatenate(
        [rng.integers(0, 2**32, 100_000), np.arange(2**16) << 16 | 0x8000, np.arange(2**19) << 13 | 0x1000]
    )
    halves = np.arange(2**16).astype("u2")
    sources = [
        bits.astype("u4").view("f4"),
        rng.normal(size=99_999) * 10.0 ** rng.integers(-9, 9, 99_999),
        rng.integers(-(2**40), 2**40, 9999),
        halves.view("f2"),
        halves.view("i2"),
    ]
    for values in sources:
        dataset = make({"x": values[None]})
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool):
            found = next(iter(sf.Loader(dataset, 1, transforms={"x": sf.Cast(dtype)})))["x"][0]
            torch.testing.assert_close(found, torch.from_numpy(values).to(dtype), rtol=0, atol=0, equal_nan=True)


def test_min_max_stays_in_range_and_inverts(make, simd):
    values = (np.random.default_rng(0).normal(size=(50, 200, 9)) * np.arange(200)[:, None]).astype(
        "f4"
    )  # one is constant
    values[0, 5, 0] = np.nan
    dataset = make({"x": values})
    stats = dataset.stats("x", channel_axis=0)
    scale = sf.MinMax(stats.min, stats.max, to=(-1, 1), nan=0.25)
    found = next(iter(sf.Loader(dataset, 50, transforms={"x": scale})))["x"]
    assert (
        found[0, 5, 0] == 0.25 and found.min() == -1 and found.max() == 1 and (found.amax((0, 2))[1:] > 0.999999).all()
    )
    for each in (found[1:], found[1:].numpy()):
        np.testing.assert_allclose(scale.invert(each), values[1:], atol=2e-4)


def test_random_transforms_repeat_and_can_be_shared(make):
    grid = np.tile(np.arange(36).reshape(6, 6), (900, 1, 1))
    dataset = make({"image": np.stack([grid] * 3, -1), "mask": grid, "other": grid})
    chain = [sf.RandomCrop(4, (0, 1)), sf.RandomFlip((0, 1))]

    def epochs(**options):
        feeder = loader(
            dataset,
            **{"batch_size": 100} | options,
            shuffle=True,
            transforms={("image", "mask"): chain, "other": chain},
        )
        return joined(feeder), joined(feeder)

    first, second = epochs(threads=1)
    same(epochs(threads=4, batch_size=33)[1], second)
    same(epochs(batch_size=450, rank=1, world_size=2)[0]["mask"], first["mask"][450:])
    same(first["image"][..., 2], first["mask"])
    crops = {
        grid[0, y : y + 4, x : x + 4][::down, ::across].tobytes()
        for y in range(3)
        for x in range(3)
        for down in (1, -1)
        for across in (1, -1)
    }
    assert {crop.tobytes() for crop in first["mask"]} == crops
    for other in (first["other"], second["mask"], epochs(seed=1)[0]["mask"]):
        assert (other == first["mask"]).all((1, 2)).mean() < 0.08


def test_transforms_of_ragged_fields(make):
    rows = [np.arange(3 * h * w, dtype="u1").reshape(h, w, 3) for h, w in [(2, 5), (4, 2), (3, 3)]]
    dataset = make({"x": rows}, fields={"x": sf.Field("uint8", (None, None, 3))})
    batch = next(
        iter(loader(dataset, 3, pad_value=-9, transforms={"x": [sf.Standardize([0, 1, 2], 1), sf.Permute(2, 1, 0)]}))
    )
    same(batch["x_lengths"], np.array([[5, 2], [2, 4], [3, 3]]))
    same(
        batch["x"],
        np.stack(
            [
                np.pad(
                    (row - np.arange(3, dtype="f4")).T,
                    [(0, 0), (0, 5 - row.shape[1]), (0, 4 - len(row))],
                    constant_values=-9,
                )
                for row in rows
            ]
        ),
    )
    cropped = next(iter(loader(dataset, 3, transforms={"x": sf.CenterCrop(2, (0, 1))}, with_index=False)))
    same(cropped, {"x": np.stack([rows[0][:, 1:3], rows[1][1:3], rows[2][:2, :2]])})
    with pytest.raises(ValueError, match=r"sample 1: it is 2 long .* cropped to 3"):
        list(loader(dataset, 3, transforms={"x": sf.RandomCrop(3, 1)}))


def test_sequences_of_whole_episodes_split_at_random(make):
    dataset = make({"episode": np.arange(100) // 10, "t": np.arange(100)})
    train, val = (part.sequences({"t": range(8)}, within="episode") for part in dataset.split([0.7, 0.3], by="episode"))
    assert (len(train), len(val)) == (21, 9) and (np.diff(train[:]["t"]) == 1).all()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda d: d.windows({"x": (6, 3)}), r'window of 6 does not fit on an axis of 5.*boundary="wrap"'),
        (lambda d: d.windows({"z": (3,)}), 'no field "z". There are "x", "y"'),
        (lambda d: d.windows({"x": (3, 3), "y": ()}), "leave the field out"),
        (lambda d: d.windows({"x": (3, 3)}, boundary="mirror"), "'reflect'"),
        (lambda d: d.windows({"x": (3, 3)}).split([0.5, 0.5]), "leak.*Split first"),
        (lambda d: d.sequences({"x": range(3)}).subset(slice(50)).split([0.5, 0.5]), "leak.*Split first"),
        (lambda d: d.split([0.5, 0.5])[0].sequences({"x": range(3)}), "consecutive.*shuffle=False"),
        (lambda d: d.sequences({"x": 2000}), "longest stretch has 1003"),
        (
            lambda d: loader(d, 1, transforms={"x": sf.MinMax(np.zeros(5), 1)}),
            r"\(5,\) do not broadcast against .*\(5, 7\).*channel_axis",
        ),
        (lambda d: loader(d, 1, transforms={"x": sf.CenterCrop(6, 0)}), "does not fit"),
        (lambda d: loader(d, 1, transforms={"x": sf.Permute(0, 0)}), "not different axes"),
        (lambda d: sf.Standardize(np.nan, 1), "finite"),
    ],
)
def test_impossible_views_fail_when_made(dataset, attempt, message):
    with pytest.raises(sf.Error, match=message):
        attempt(dataset)
