"""The transforms for images, against torchvision's."""

import itertools
import os
import pickle

import numpy as np
import pytest
import shardfeed as sf
import torch
from PIL import Image
from scipy import stats
from sources import encoded, photo, upright_rgb
from support import ROOT, hdf5, joined, loader, python, same
from torchvision import transforms as tv
from torchvision.transforms import functional

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SIZES = [(375, 500), (500, 333), (100, 131), (256, 259), (257, 256), (224, 224), (1200, 1601), (31, 400)]
FILES = [encoded(photo(*size, seed), "JPEG", quality=90) for seed, size in enumerate(SIZES)]
PHOTOS = [Image.fromarray(upright_rgb(data)) for data in FILES]
SMALL = np.stack([photo(24, 32, seed) for seed in range(6)])


@pytest.fixture(scope="module")
def photos(make):
    return make({"x": FILES}, fields={"x": sf.Field("uint8", (None, None, 3), encoding="image")})


def each(dataset, *steps):
    return [batch["x"][0] for batch in loader(dataset, 1, transforms={"x": steps})]


def many(dataset, count, transforms, **options):
    """Of the first sample, under so many draws."""
    return next(iter(loader(dataset.subset([0] * count), count, transforms=transforms, **options)))


def check_close(found, expected, most, mean=np.inf):
    assert found.shape == np.shape(expected)
    differences = np.abs(found.astype("f8") - np.asarray(expected, "f8"))
    assert differences.max() <= most and differences.mean() <= mean


@pytest.mark.parametrize(("size", "crop"), [(256, 224), (64, None), ((50, 70), None), ((51, 70), (20, 67))])
def test_resize_is_torchvisions(photos, simd, size, crop):
    """Filtering the height first would be off by 0.15 on average, and by up to 9 where bicubic overshoots."""
    for kind in ("bilinear", "bicubic"):
        theirs = tv.Compose([tv.Resize(size, tv.InterpolationMode(kind)), *[tv.CenterCrop(crop or 1)] * bool(crop)])
        for found, image in zip(each(photos, sf.Resize(size, crop, interpolation=kind)), PHOTOS, strict=True):
            check_close(found, theirs(image), 2, 0.03)


@pytest.mark.parametrize("height", [1, 31, 32, 33, 70])
def test_resizing_to_the_same_size_changes_nothing(make, simd, height):
    """The image is turned twice, in blocks whose edges fall around these sizes."""
    for width in (1, 15, 16, 17, 50):
        values = np.random.default_rng(width).integers(0, 256, (1, height, width), "uint8")
        same(each(make({"x": values}), sf.Resize((height, width)))[0], values[0])


def test_nearest_takes_the_pixel_under_each_centre(make):
    values = np.arange(37 * 53 * 5).reshape(1, 37, 53, 5)
    for size in [(16, 64), (74, 8)]:
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip((37, 53), size, strict=True))
        same(each(make({"x": values}), sf.Resize(size, interpolation="nearest"))[0], values[0][rows][:, columns])


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 1.01), ("uint16", 1.01), ("float32", 1e-3), ("float16", 0.2)])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((20, 30), (0, 1)),
        *[((20, 30, channels), (0, 1)) for channels in (1, 2, 3, 4, 13)],
        ((3, 20, 30), (-2, -1)),
        ((2, 20, 30, 3), (1, 2)),
        ((30, 2, 20), (2, 0)),
    ],
)
def test_arrays_are_resized_on_any_axes(make, dtype, most, shape, axes):
    values = (np.random.default_rng(0).random((2, *shape)) * (60000 if dtype == "uint16" else 255)).astype(dtype)
    found = each(make({"x": values}), sf.Resize((9, 41), axes=axes))[1]
    planes = torch.tensor(np.moveaxis(values[1], axes, (-2, -1)).astype("f8")).contiguous()
    expected = np.moveaxis(
        functional.resize(planes.view(-1, 20, 30), [9, 41]).view(*planes.shape[:-2], 9, 41).numpy(), (-2, -1), axes
    )
    assert found.dtype == dtype
    check_close(found, expected, most)


def test_a_linked_array_at_an_odd_offset(here):
    values = np.random.default_rng(0).random((3, 9, 9), "f4")
    hdf5("a.h5", {"a": np.zeros(3, "u1"), "x": values})
    linked, copied = (sf.convert("a.h5", str(link), link=link) for link in (True, False))
    assert linked._view.stores[0].native.extents(1)[0].offset % 2
    same(*(np.stack(each(dataset, sf.Resize(4))) for dataset in (linked, copied)))


def boxes(make, height, width, count, **arguments):
    """As (top, left, height, width), read from the coordinates that each box holds."""
    grid = np.moveaxis(np.indices((height, width), "u1"), 0, -1)
    crop = sf.RandomResizedCrop(max(height, width), interpolation="nearest", **arguments)
    found = many(make({"x": grid[None]}), count, {"x": crop})["x"].astype(int)
    return np.hstack([found[:, 0, 0], found[:, -1, -1] - found[:, 0, 0] + 1])


@pytest.mark.parametrize(
    ("size", "arguments"),
    [
        ((60, 80), {}),
        ((90, 20), {}),
        ((50, 50), {"scale": (0.5, 2), "ratio": (0.3, 1.1)}),
        ((8, 90), {"scale": (0.9, 1)}),
    ],
)
def test_boxes_are_distributed_as_torchvisions(make, size, arguments):
    torch.manual_seed(0)
    theirs = tv.RandomResizedCrop(1, **arguments)
    expected = np.array([theirs.get_params(torch.empty(size), theirs.scale, theirs.ratio) for _ in range(10_000)])
    found = boxes(make, *size, 10_000, **arguments)

    def measures(all_boxes):
        top, left, height, width = all_boxes.T
        return top, left, height, width, height * width, width / height, top + height, left + width, top * left

    for ours, reference in zip(measures(found), measures(expected), strict=True):
        assert stats.ks_2samp(ours, reference).pvalue > 0.002


def test_a_box_is_cut_out_before_it_is_resized(make):
    found = many(make({"x": photo(60, 80)[None]}), 50, {"x": sf.RandomResizedCrop((32, 40))})["x"]
    for image, box in zip(found, boxes(make, 60, 80, 50).tolist(), strict=True):
        check_close(image, functional.resized_crop(Image.fromarray(photo(60, 80)), *box, [32, 40]), 2, 0.3)


ADJUST = {
    "brightness": functional.adjust_brightness,
    "contrast": functional.adjust_contrast,
    "saturation": functional.adjust_saturation,
    "hue": functional.adjust_hue,
}


def adjusted(images, factors):
    tensor = torch.tensor(images).movedim(-1, -3)
    for name, factor in factors:
        tensor = ADJUST[name](tensor, factor)
    return tensor.movedim(-3, -1).numpy()


@pytest.mark.parametrize(
    ("name", "factor"),
    [*itertools.product(list(ADJUST)[:3], [0, 0.6, 1.4]), *itertools.product(["hue"], [-0.5, -0.1, 0.03, 0.5])],
)
def test_jitter_is_torchvisions_for_a_given_factor(make, simd, name, factor):
    jitter = sf.ColorJitter(**{name: (factor, factor)})
    expected = adjusted(SMALL, [(name, factor)])
    check_close(np.stack(each(make({"x": SMALL}), jitter)), expected, 1, 0.15)
    check_close(each(make({"x": SMALL[None]}), jitter)[0], expected, 1, 0.15)
    check_close(np.stack(each(make({"x": SMALL.transpose(0, 3, 1, 2)}), jitter)), expected.transpose(0, 3, 1, 2), 1)
    check_close(
        np.stack(each(make({"x": SMALL[..., 0]}), jitter)), adjusted(SMALL[..., :1], [(name, factor)])[..., 0], 1
    )
    floats = (SMALL / 255).astype("f4")
    check_close(np.stack(each(make({"x": floats}), jitter)), adjusted(floats, [(name, factor)]), 1e-5)
    deep = np.stack(each(make({"x": SMALL.astype("u2") * 257}), jitter))
    check_close(deep / 65535, adjusted(floats, [(name, factor)]), 1e-4)


def test_jitter_takes_every_order_and_uniform_factors(make):
    factors = {"brightness": 1.7, "contrast": 1.6, "saturation": 1.9, "hue": 0.2}
    image = (SMALL[0] / 255).astype("f4")
    results = np.stack([adjusted(image, order) for order in itertools.permutations(factors.items())])
    jitter = sf.ColorJitter(**{name: (factor, factor) for name, factor in factors.items()})
    distances = np.abs(many(make({"x": image[None]}), 600, {"x": jitter})["x"][:, None] - results).max((2, 3, 4))
    assert distances.min(1).max() < 1e-4 and distances.min(0).max() < 1e-4
    drawn = many(make({"x": np.full((1, 1, 1, 3), 0.5, "f4")}), 3000, {"x": sf.ColorJitter(0.4)})["x"][:, 0, 0, 0] * 2
    assert stats.kstest(drawn, stats.uniform(0.6, 0.8).cdf).pvalue > 0.01


def test_quarter_turns(make):
    square = SMALL[0, :, :24]
    found = many(make({"x": square[None]}), 2000, {"x": [sf.RandomRot90(), sf.Cast("int16")]})["x"]
    counts = [int((found == np.rot90(square, turns)).all((1, 2, 3)).sum()) for turns in range(4)]
    assert sum(counts) == 2000 and stats.chisquare(counts).pvalue > 0.01
    first = many(make({"x": square.transpose(2, 0, 1)[None]}), 2000, {"x": [sf.RandomRot90((1, 2)), sf.Cast("int16")]})
    same(first["x"].transpose(0, 2, 3, 1), found)


@pytest.mark.parametrize("channels_last", [False, True])
def test_to_tensor(make, photos, channels_last):
    def batch(images, *arguments, **options):
        step = sf.ToTensor(*arguments, channels_last=channels_last, **options)
        return next(iter(sf.Loader(make({"x": images}), 6, transforms={"x": step})))["x"]

    expected = torch.stack([functional.normalize(functional.to_tensor(image), MEAN, STD) for image in SMALL])
    found = batch(SMALL, MEAN, STD)
    torch.testing.assert_close(found, expected)
    assert found.is_contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)
    torch.testing.assert_close(batch(SMALL, MEAN, STD, dtype=torch.bfloat16), expected.bfloat16())
    torch.testing.assert_close(batch(SMALL.astype("u2") * 257, MEAN, STD), expected)
    torch.testing.assert_close(batch(SMALL / 255, MEAN, STD), expected)
    torch.testing.assert_close(batch(SMALL[..., 0]), torch.tensor(SMALL[:, None, ..., 0]) / 255)
    assert batch(np.full((1, 1, 1, 3), 255, "u1")).max() == 1

    steps = [sf.Resize(20), sf.ToTensor(channels_last=channels_last), sf.RandomFlip(-1, p=1)]
    ragged = next(iter(loader(photos, 2, transforms={"x": steps})))
    assert ragged["x"].shape == (2, 3, 30, 26) and ragged["x_lengths"].tolist() == [[20, 26], [30, 20]]
    check_close(ragged["x"][1, :, :, :20], each(photos, sf.Resize(20))[1].transpose(2, 0, 1)[..., ::-1] / 255, 1e-6)


def test_crops_pad_as_torchvisions(make):
    dataset = make({"x": SMALL[:1]})
    for size in [(29, 32), (27, 37), (10, 35)]:
        padded = each(dataset, sf.CenterCrop(size, axes=(0, 1), pad_if_needed=True))[0]
        same(padded[:, :, 0].any(0), np.asarray(tv.CenterCrop(size)(Image.fromarray(SMALL[0])))[:, :, 0].any(0))
        if size[0] > 24:
            same(padded, np.asarray(tv.CenterCrop(size)(Image.fromarray(SMALL[0]))))
    torch.manual_seed(0)
    theirs = tv.RandomCrop((28, 33), padding=1, pad_if_needed=True, fill=7)
    expected = {theirs(torch.tensor(SMALL[0]).movedim(-1, 0)).movedim(0, -1).numpy().tobytes() for _ in range(300)}
    found = many(dataset, 300, {"x": sf.RandomCrop((28, 33), (0, 1), pad=1, pad_if_needed=True, fill=7)})["x"]
    assert {image.tobytes() for image in found} == expected and len(expected) == 6


def test_each_crop_pads_with_its_own_fill(make):
    def crop(size, fill):
        return sf.CenterCrop(size, 0, pad_if_needed=True, fill=fill)

    dataset = make({"x": np.array([[5]], "u1")})
    steps = [crop(3, 9), crop(5, 0), crop(7, 1), sf.Cast("int16"), crop(9, -1), sf.Standardize(1, 1), crop(11, 0.5)]
    assert each(dataset, *steps)[0].tolist() == [0.5, -2, 0, -1, 8, 4, 8, -1, 0, -2, 0.5]
    windows = dataset.windows({"x": 3}, boundary="constant")
    assert each(windows, crop(5, 9))[0].tolist() == [9, 0, 5, 0, 9]


@pytest.fixture(scope="module")
def pairs(make):
    """The mask is a coarse function of the image's red."""
    masks = [
        np.random.default_rng(n).integers(0, 5, (3 + n, 9 - n), "u1").repeat(12, 0).repeat(12, 1) for n in range(6)
    ]
    fields = {"image": sf.Field("uint8", (None, None, 3)), "mask": sf.Field("uint8", (None, None), encoding="image")}
    images = [np.dstack([mask * 50] * 3) for mask in masks]
    return make({"image": images, "mask": [2 * mask for mask in masks]}, fields=fields, metadata={"masks": ["mask"]})


@pytest.mark.parametrize(
    "crop",
    [
        [sf.RandomResizedCrop(60, scale=(0.1, 0.5))],
        [sf.RandomResizedCrop(60, scale=(0.1, 0.5), interpolation="bicubic")],
        [sf.Resize(70), sf.RandomCrop(60, axes=(0, 1))],
        [sf.Resize(70, interpolation={"image": "bilinear", "mask": "nearest"}), sf.RandomCrop(60, axes=(0, 1))],
        [sf.RandomCrop(60, axes=(0, 1), pad_if_needed=True, fill={"image": 250, "mask": 10})],
    ],
)
def test_images_and_masks_share_their_draws(pairs, crop):
    transforms = {("image", "mask"): [*crop, sf.RandomFlip(1), sf.RandomRot90()]}
    feeder = loader(pairs, 6, transforms=transforms, shuffle=True, epoch_size=60)
    batch = joined(pickle.loads(pickle.dumps(feeder)))
    assert set(batch["mask"].flat) <= {0, 2, 4, 6, 8, 10} and len({mask.tobytes() for mask in batch["mask"]}) > 50
    assert (np.abs(batch["image"][..., 0] - batch["mask"] * 25.0) < 25).mean((1, 2)).min() > 0.85
    same(joined(loader(pairs, 4, transforms=transforms, shuffle=True, epoch_size=60, threads=3)), batch)


def test_a_mask_of_another_size_is_refused_until_both_are_resized(make):
    fields = {"image": sf.Field("uint8", (None, None, 3)), "mask": sf.Field("bool", (None, None))}
    dataset = make({"image": SMALL[:2], "mask": [SMALL[0, ..., 0] > 9, SMALL[1, ::2, ::2, 0] > 9]}, fields=fields)
    with pytest.raises(sf.Error, match=r"one RandomResizedCrop.*in sample 1 they are 24 and 12 long"):
        loader(dataset, 2, transforms={("image", "mask"): sf.RandomResizedCrop(8)})
    (batch,) = loader(dataset, 2, transforms={("image", "mask"): [sf.Resize(18), sf.RandomResizedCrop(8)]})
    assert batch["mask"].shape == (2, 8, 8)


@pytest.mark.parametrize("names", [("image", "mask"), ("mask", "image")])
def test_encoded_images_share_a_crop_with_masks_of_a_fixed_size(make, names):
    fields, transforms = (
        {"image": sf.Field("uint8", (None, None, 3), encoding="image")},
        {names: sf.RandomCrop(9, (0, 1))},
    )
    (batch,) = loader(make({"image": SMALL, "mask": SMALL[..., 0]}, fields=fields), 6, transforms=transforms)
    same(batch["image"][..., 0], batch["mask"])
    odd = make({"image": [SMALL[0], SMALL[1, :, :30]], "mask": SMALL[:2, ..., 0]}, fields=fields)
    with pytest.raises(sf.Error, match=r"in sample 1 they are 3[02] and 3[02] long"):
        loader(odd, 2, transforms=transforms)


def test_labels_that_are_not_known_as_a_mask_get_a_warning(make):
    dataset = make({"mask": SMALL[..., 0] // 128 * 9})
    with pytest.warns(UserWarning, match='blends the values of "mask"'):
        loader(dataset, 2, transforms={"mask": sf.Resize(9)})
    (batch,) = loader(dataset, 6, transforms={"mask": sf.Resize(9, interpolation={"mask": "nearest"})})
    assert set(batch["mask"].flat) == {0, 9}


@pytest.mark.parametrize(
    ("name", "steps", "message"),
    [
        ("image", lambda: sf.Resize(8, crop=9), "does not fit"),
        ("image", lambda: sf.Resize((1, 2, 3)), "height, width"),
        ("image", lambda: sf.Resize(8, interpolation="lanczos"), "bilinear"),
        ("image", lambda: sf.Resize(8, interpolation={"msak": "nearest"}), "msak"),
        ("image", lambda: sf.RandomResizedCrop(8, scale=(1, 0.5)), "the smaller first"),
        ("image", lambda: sf.RandomResizedCrop(8, ratio=(0, 1)), "above 0"),
        ("image", lambda: sf.ColorJitter(hue=0.6), "0.5"),
        ("image", lambda: sf.ColorJitter(-1), "at least 0"),
        ("image", lambda: sf.RandomRot90(), "no square"),
        ("image", lambda: [sf.ToTensor(), sf.Resize(8)], r"axes=\(1, 2\)"),
        ("image", lambda: [sf.ToTensor(), sf.ColorJitter(0.1)], "before ToTensor"),
        ("image", lambda: [sf.Resize((8, 8)), sf.ToTensor(), sf.ToTensor()], "channels are first"),
        ("image", lambda: sf.ToTensor([124, 116, 104], 58), "Divide them by 255"),
        ("image", lambda: sf.ToTensor([0.5, 0.5]), "3 channels"),
        ("image", lambda: [sf.Cast("int32"), sf.Resize(8)], "not int32"),
        ("image", lambda: [sf.Cast("float32"), sf.ColorJitter(0.1)], "Cast after this"),
        ("mask", lambda: sf.ColorJitter(0.1), "it is a mask"),
        ("mask", lambda: sf.ToTensor(), "it is a mask"),
        ("mask", lambda: sf.RandomCrop(8, (0, 1), pad=1, fill=-1), "fill holds -1"),
        ("mask", lambda: sf.RandomCrop(8, (0, 1), fill=(1, 2, 3)), "one number"),
    ],
)
def test_what_cannot_work_is_refused_when_the_loader_is_made(pairs, name, steps, message):
    with pytest.raises(sf.Error, match=message):
        loader(pairs, 2, transforms={name: steps()})


@pytest.mark.trainers
def test_a_pretrained_model_sees_the_same_classes(tmp_path):
    code = """
        import sys, pathlib, timm, torch, torchvision, shardfeed as sf
        from torchvision import transforms as tv
        sys.path.append(sys.argv[1])
        import data

        try:
            model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        except OSError as error:
            sys.exit(print("no model:", error))
        folder, scaling = data.photos(pathlib.Path(), int(sys.argv[2])), (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        steps = tv.Compose([tv.Resize(256), tv.CenterCrop(224), tv.ToTensor(), tv.Normalize(*scaling)])
        images, dataset = torchvision.datasets.ImageFolder(folder, steps), sf.convert(folder, "d", quiet=True)
        places = {path: place for place, (path, _) in enumerate(images.samples)}
        in_order = torch.utils.data.Subset(images, [places[path] for path in dataset.source_of(slice(None))])
        ours = sf.Loader(dataset, 50, transforms={"image": [sf.Resize(256, crop=224), sf.ToTensor(*scaling)]})
        with torch.inference_mode():
            pairs = zip(ours, torch.utils.data.DataLoader(in_order, 50), strict=True)
            tops = torch.cat([torch.stack([model(a["image"]).argmax(1), model(b).argmax(1)], 1) for a, (b, _) in pairs])
        print((tops[:, 0] == tops[:, 1]).float().mean().item(), len(tops.unique()))
    """
    online = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
    count = os.environ.get("SHARDFEED_PHOTOS", 400)
    printed = python(code, ROOT / "benchmarks", count, cwd=tmp_path, env=online, timeout=550).stdout
    if printed.startswith("no model"):
        pytest.skip(printed)
    share, classes = map(float, printed.split())
    print(f"the same top class on {share:.2%} of {count} photos")
    assert share >= 0.99 and classes >= 8
