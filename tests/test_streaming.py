"""Batches so large that they may be written around the processor's cache."""

import numpy as np
import pytest
import shardfeed as sf
from support import loader, same


def test_the_image_job_gives_the_same_through_the_cache_and_around_it(make, simd):
    # No image comes twice, so a buffer that is used again never holds the right values already.
    images = np.random.default_rng(0).integers(0, 256, (120, 200, 211, 3), "u1")
    mean, std = np.array([120, 110, 100], "f4"), np.array([64, 32, 16], "f4")
    chain = [sf.CenterCrop((197, 191), (0, 1)), sf.RandomFlip(1, p=1), sf.Standardize(mean, std), sf.Permute(2, 0, 1)]
    rows = [image[: 150 + number % 50] for number, image in enumerate(images)]
    dataset = make(
        {"x": images, "plain": images, "last": images, "ragged": rows},
        fields={"ragged": sf.Field("uint8", (None, 211, 3))},
    )
    # From 8 MiB up, the second and the fourth batch go around the cache: rust/core/src/pipeline/tuner.rs.
    batches = loader(dataset, 30, transforms={"x": chain, "last": chain[2]})
    for start, found in zip(range(0, 120, 30), batches, strict=True):
        some = images[start : start + 30]
        assert found["x"].nbytes >= 8 << 20
        same(found["x"], ((some[:, 1:198, 200:9:-1] - mean) / std).transpose(0, 3, 1, 2))
        same(found["last"], (some - mean) / std)
        same(found["plain"], some)
        for padded, row in zip(found["ragged"], rows[start:], strict=False):
            same(padded, np.pad(row, [(0, len(padded) - len(row)), (0, 0), (0, 0)]))


@pytest.mark.parametrize("boundary", ["wrap", "reflect", "constant"])
@pytest.mark.parametrize(("dtype", "width"), [("u1", 63), ("u1", 64), ("u1", 131), ("i2", 97), ("f4", 161)])
def test_windows_whose_lines_start_anywhere_in_a_cache_line(make, simd, boundary, dtype, width):
    grid = np.random.default_rng(0).integers(1, 127, (150, 170)).astype(dtype)
    padded = np.pad(grid, [(50, 50), (width // 2, width // 2)], boundary)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (101, width))
    view = make({"x": grid[None]}).windows({"x": (101, width)}, boundary=boundary)
    with loader(view, 1 + (8 << 20) // expected[0, 0].nbytes, shuffle=True) as batches:
        for _, found in zip(range(3), batches, strict=False):
            assert np.array_equal(found["x"], expected[np.divmod(found["_index"], 170)])


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("flip", [0, 1])
def test_channels_are_picked_from_lines_of_any_length(make, simd, channels, flip):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (3, width, channels), "u1") for width in [*range(1, 100), 2048, 2049]]
    dataset = make({"x": images}, fields={"x": sf.Field("uint8", (3, None, channels))})
    batches = loader(dataset, 1, transforms={"x": [sf.RandomFlip(1, p=flip), sf.Permute(2, 0, 1)]})
    for image, found in zip(images, batches, strict=True):
        same(found["x"][0], image[:, :: 1 - 2 * flip].transpose(2, 0, 1))
