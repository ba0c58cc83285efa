"""Images that stay encoded: which bytes are stored, from every source, and that they read as Pillow reads them."""

import itertools
import json
import pickle
import re
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import plain_reader
import pyarrow
import pyarrow.feather
import pytest
import shardfeed as sf
from PIL import Image
from shardfeed._convert.decode.protobuf import message
from sources import (
    by_pypng,
    convert,
    encoded,
    palette,
    parquet,
    photo,
    stored_files,
    tar,
    tiff,
    turned,
    upright_rgb,
    write,
)
from support import cli, database, forge, hdf5, joined, loader, path_of, python, same

pytestmark = pytest.mark.usefixtures("here")

RGB = sf.Field("uint8", (None, None, 3), encoding="image")
FILES = [encoded(photo(30 + 3 * n, 60 - 5 * n, n), "PNG" if n == 2 else "JPEG") for n in range(6)]
PIXELS = list(map(upright_rgb, FILES))


def folder(files=FILES, name="photos"):
    write({f"{name}/a/{number}.jpg": data for number, data in enumerate(files)})
    return name


def check(dataset, name="image", files=FILES):
    assert dataset.fields[name].encoding == "image" and dataset.fields[name] == RGB
    assert stored_files(dataset, name) == files
    for sample, data in zip(dataset, files, strict=True):
        same(sample[name], upright_rgb(data))


def test_a_folder_of_mixed_sizes_needs_no_flag():
    assert "uint8 (None, None, 3) encoded" in cli("convert", folder(), "-o", "d").stderr
    check(sf.Dataset("d"))
    same(sf.Dataset("d")[:], convert("photos", ragged=["image"])[:])
    assert json.loads(cli("info", "d", "--json").stdout)["fields"][0]["encoding"] == "image"
    same(plain_reader.read(Path("d"))[0]["image"][2], PIXELS[2])


def test_one_other_size_among_many_is_found_before_writing():
    files = [FILES[0]] * 700
    files[333] = FILES[1]
    assert stored_files(convert(folder(files))) == files


def test_what_uses_no_encoding_is_stored_as_before():
    for dataset in (convert(folder([FILES[0]] * 2, "alike")), sf.convert(folder(), "d", ragged=["image"])):
        assert {extent["encoding"] for extent in plain_reader.read_index(path_of(dataset))[2]} == {0}


def test_usual_jpegs_are_kept_and_decode_exactly_as_in_pillow(simd):
    """A conversion trusts these kinds without comparing."""
    rng = np.random.default_rng(0)
    files = []
    for number, (sampling, quality) in enumerate(itertools.product([0, 1, 2, "grey"], [1, 30, 75, 96, 100] * 12)):
        height, width = rng.integers(16, 70, 2)
        noise = rng.integers(0, 256, (height, width, 3), "u1")
        pixels = [photo(height, width, number), noise, noise // 128 * 255][number % 3]
        options = {"quality": quality, "optimize": number % 2, "restart_marker_blocks": number % 7}
        grey = sampling == "grey"
        files.append(
            encoded(pixels[..., 0] if grey else pixels, "JPEG", subsampling=0 if grey else sampling, **options)
        )
    check(convert(folder(files)), files=files)


def with_xmp_orientation(pixels):
    return encoded(pixels, "JPEG", xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')


SOME = photo(37, 45)
KEPT = {
    "progressive": encoded(SOME, "JPEG", progressive=True),
    "cmyk": encoded(Image.fromarray(SOME).convert("CMYK"), "JPEG"),
    "rgb jpeg": encoded(SOME, "JPEG", keep_rgb=True),
    "junk between headers": FILES[0][:20] + b"\1\2\3\4\5" + FILES[0][20:],
    "junk after the end": FILES[0] + b"junk" * 9,
    "one pixel": encoded(SOME[:1, :1], "JPEG"),
    "grey png": encoded(SOME[..., 0]),
    "opaque alpha": encoded(Image.fromarray(SOME).convert("RGBA")),
    "grey and alpha": encoded(Image.fromarray(SOME).convert("LA")),
    "palette": encoded(Image.fromarray(SOME).quantize(11)),
    "one bit": encoded(Image.fromarray(SOME).convert("1")),
    "interlaced": by_pypng(SOME, greyscale=False, interlace=True),
    **{f"{kind} turned {n}": encoded(SOME, kind, exif=turned(n)) for n in range(1, 9) for kind in ("JPEG", "PNG")},
}
OTHERS = {
    "webp": encoded(SOME, "WEBP"),
    "bmp": encoded(SOME, "BMP"),
    "xmp": with_xmp_orientation(SOME),
    "16 bits": by_pypng(SOME.astype("u2") * 257, greyscale=False, bitdepth=16),
    **{f"narrow {n}": encoded(SOME[:, :n], "JPEG") for n in range(1, 6)},
}


def test_every_kind_of_file_gives_what_ragged_stores():
    files = [*KEPT.values(), *OTHERS.values()]
    dataset, decoded = convert(folder(files)), sf.convert("photos", "decoded", ragged=["image"])
    same(dataset[:], decoded[:])
    assert [name for (name, data), kept in zip(KEPT.items(), stored_files(dataset), strict=False) if data != kept] == []
    # Only some rows are decoded for each of these.
    for steps in (
        sf.RandomResizedCrop(9),
        sf.Resize(12, crop=5, interpolation="bicubic"),
        sf.RandomCrop(7, axes=(0, 1), pad=40),
        [sf.RandomFlip(0), sf.CenterCrop(5, axes=0, pad_if_needed=True), sf.Permute(1, 2, 0)],
    ):
        for seed in range(3):
            options = {"transforms": {"image": steps}, "seed": seed}
            same(next(iter(loader(dataset, 99, **options))), next(iter(loader(decoded, 99, **options))))


def lsun():
    return database("db", {f"{n:040x}": data for n, data in enumerate(FILES)})


def caffe():
    records = (message("Datum")(data=data, encoded=True, label=n) for n, data in enumerate(FILES))
    return database("db", {f"{n:08}": record.SerializeToString() for n, record in enumerate(records)})


def webdataset():
    return [tar(f"{part}.tar", {f"{n}.jpg": FILES[n] for n in range(6)[part * 3 :][:3]}) for part in range(2)]


def tar_of_one_size_each():
    return [tar(f"{n}.tar", {f"{n}.jpg": data}) for n, data in enumerate(FILES)]


def feather():
    pyarrow.feather.write_feather(pyarrow.table({"jpg": FILES}), "a.arrow")
    return "a.arrow"


def hdf5_vectors():
    with h5py.File("a.h5", "w") as file:
        vectors = file.create_dataset("jpg", (6,), h5py.vlen_dtype("u1"))
        for number, data in enumerate(FILES):
            vectors[number] = np.frombuffer(data, "u1")
    return "a.h5"


def hdf5_groups(wrap):
    return hdf5("a.h5", {f"{n}/jpg": wrap(data) for n, data in enumerate(FILES)})


def dataset_of_bytes():
    return sf.build("bytes.sf", [{"jpg": data} for data in FILES])


@pytest.mark.parametrize(
    ("source", "name", "options"),
    [
        (lsun, "data", {}),
        (caffe, "image", {}),
        (webdataset, "jpg", {}),
        (tar_of_one_size_each, "jpg", {}),
        (webdataset, "image", {"fields": {"image": "jpg"}}),
        (lambda: {"x": lsun(), "y": database("labels", {f"{n:040x}": b"[1]" for n in range(6)})}, "x", {}),
    ],
)
def test_records_stay_encoded_if_asked_or_if_their_sizes_are_mixed(source, name, options):
    made = source()
    check(convert(made, encoded=[name], **options), name)
    check(convert(made, **options), name)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (lambda: parquet("a.parquet", {"jpg": FILES, "y": range(6)}), {}),
        (feather, {}),
        (hdf5_vectors, {}),
        (lambda: hdf5_groups(lambda data: np.frombuffer(data, "u1")), {"per_group": True}),
        (lambda: hdf5_groups(np.void), {"per_group": True}),
        (lambda: hdf5("a.h5", {"jpg": np.array(FILES)}), {}),
        (dataset_of_bytes, {}),
    ],
)
def test_bytes_become_images_if_asked(source, options):
    made = source()
    check(convert(made, encoded=["jpg"], **options), "jpg")
    assert max(convert(made, encoded=["jpg"], max_side=20, **options)[:]["jpg"].shape[1:3]) == 20


@pytest.mark.skipif(not find_spec("tensorflow"), reason="TensorFlow writes the file")
def test_images_in_a_tfrecord():
    folder()
    code = """
        import tensorflow as tf
        with tf.io.TFRecordWriter("a.tfrecord") as writer:
            for n in range(6):
                image = tf.train.Feature(bytes_list={"value": [open(f"photos/a/{n}.jpg", "rb").read()]})
                writer.write(tf.train.Example(features={"feature": {"image/encoded": image}}).SerializeToString())
    """
    python(code)
    check(convert("a.tfrecord", encoded=["image/encoded"]), "image/encoded")


def test_images_of_hugging_face():
    datasets = pytest.importorskip("datasets")
    images = [{"bytes": data, "path": f"{number}.jpg"} for number, data in enumerate(FILES)]
    made = datasets.Dataset.from_dict({"image": images}, datasets.Features({"image": datasets.Image()}))
    made.to_parquet("a.parquet"), made.save_to_disk("saved")
    for source in ("a.parquet", "saved"):
        check(convert(source, fields={"image": "image/bytes"}, encoded=["image"]))
        check(convert(source, encoded=["image/bytes"]), "image/bytes")
        with pytest.raises(sf.Error, match="Pass --encoded image/bytes"):
            convert(source, encoded=["image"])


def test_writer_and_build_take_files_and_arrays():
    with sf.Writer("d", {"image": RGB}) as writer:
        writer.add({"image": FILES[0]})
        writer.add_batch({"image": [bytearray(FILES[1]), PIXELS[2], Image.fromarray(PIXELS[3])]})
        for bad, fault in [(FILES[0][:700], "cut short"), (b"text", "not an image"), (SOME[..., 0], "has shape")]:
            with pytest.raises(sf.Error, match=f'sample 4: "image".*{fault}'):
                writer.add({"image": bad})
        for bad, fault in [(SOME / 255, "does not fit uint8"), (SOME[:0], "0 by 45")]:
            with pytest.raises(sf.Error, match=fault):
                writer.add({"image": bad})
    with sf.Writer("d", append=True) as writer:
        writer.add({"image": FILES[4]})
    dataset = sf.Dataset("d")
    assert [data in FILES for data in stored_files(dataset)] == [True, True, False, False, True]
    for number in range(5):
        same(dataset[number]["image"], PIXELS[number])
    check(sf.build("built", range(6), lambda n: {"image": FILES[n]}, fields={"image": RGB}, workers=2))


def test_the_writer_says_what_rgb_drops():
    with sf.Writer("d", {"image": RGB}) as writer, pytest.warns(UserWarning, match="alpha band"):
        writer.add({"image": encoded(np.dstack([SOME, SOME[..., 0]]))})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint16"])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
def test_arrays_are_encoded_without_loss(make, dtype, channels):
    top = 2 if dtype == "bool" else np.iinfo(dtype).max + 1
    arrays = [np.random.default_rng(n).integers(0, top, (n, 9 - n, *channels)).astype(dtype) for n in range(1, 9)]
    dataset = make({"x": arrays}, fields={"x": sf.Field(dtype, (None, None, *channels), encoding="image")})
    for sample, array in zip(pickle.loads(pickle.dumps(dataset)), arrays, strict=True):
        same(sample["x"], array)


@pytest.mark.parametrize("arguments", [("float32", (None, None)), ("uint8", (8, 8, 3)), ("uint8", (None, None, 5))])
def test_other_fields_cannot_be_images(arguments):
    with pytest.raises(sf.Error, match="is for images of uint8"):
        sf.Field(*arguments, encoding="image")


@pytest.mark.parametrize(
    "save",
    [
        lambda labels: encoded(palette(labels)),
        lambda labels: encoded(palette(labels), bits=2),
        lambda labels: encoded(palette(labels), exif=turned(3)),
        lambda labels: encoded(labels.astype("u2") * 999),
        lambda labels: encoded(labels > 1),
        lambda labels: encoded(np.dstack([labels] * 3)),
        lambda labels: encoded(labels, "JPEG"),
        lambda labels: by_pypng(labels, greyscale=True, bitdepth=4, interlace=True),
        tiff,
    ],
)
@pytest.mark.parametrize("max_side", [None, 33])
def test_masks_stay_lossless(save, max_side):
    write({f"masks/{n}.png": save(pixels[..., 0] // 64) for n, pixels in enumerate(PIXELS)})
    write({f"images/{n}.jpg": data for n, data in enumerate(FILES)})
    sources, options = {"image": "images", "mask": "masks"}, {"mask": ["mask"], "max_side": max_side}
    dataset, decoded = convert(sources, **options), sf.convert(sources, "d", ragged=["image", "mask"], **options)
    assert dataset.fields["mask"].encoding == "image" and dataset.metadata["masks"] == ["mask"]
    same(dataset.select("mask")[:], decoded.select("mask")[:])
    same(dataset[:]["mask_lengths"], dataset[:]["image_lengths"])
    if max_side:
        assert set(dataset[:]["mask"].flat) <= set(sf.convert(sources, "whole", mask=["mask"])[:]["mask"].flat)


def test_measurements_are_encoded_only_if_asked_and_if_a_png_can_hold_them():
    write({f"deep/{n}.png": encoded(pixels[..., 0].astype("u2") * 200) for n, pixels in enumerate(PIXELS)})
    with pytest.raises(sf.Error, match="--ragged image"):
        convert("deep")
    same(convert("deep", encoded=["image"])[1]["image"], PIXELS[1][..., 0].astype("u2") * 200)
    write({"float/0.tif": tiff(SOME[..., 0].astype("f4"))})
    with pytest.raises(sf.Error, match=r"0\.tif.*float32.*Pass --ragged image in place of --encoded"):
        convert("float", encoded=["image"])


def test_max_side_scales_only_larger_images_and_quality_sets_their_size():
    dataset = convert(folder(), max_side=45)
    assert dataset[:]["image_lengths"].tolist() == [[22, 45], [27, 45], [32, 45], [39, 45], [42, 40], [45, 35]]
    assert [data in FILES for data in stored_files(dataset)] == [False] * 3 + [True] * 3
    scaled = np.asarray(Image.fromarray(PIXELS[0]).resize((45, 22), Image.Resampling.BICUBIC))
    assert stored_files(dataset)[0] == encoded(scaled, "JPEG", quality=90)
    assert stored_files(convert("photos", max_side=45, quality=50))[::5] == [
        encoded(scaled, "JPEG", quality=50),
        FILES[5],
    ]
    assert stored_files(convert("photos", quality=20)) == [encoded(each, "JPEG", quality=20) for each in PIXELS]
    upright = convert(folder([KEPT["JPEG turned 6"]], "turned"), max_side=15)[0]["image"]
    assert upright.shape == (15, 12, 3)


def pairs_with(name, field):
    """A dataset of the photos, each with something else of its size."""
    others = [(pixels[..., 0] // 64 * 50).reshape(*pixels.shape[:2], *field.shape[2:]) for pixels in PIXELS]
    samples = [{"image": data, name: other} for data, other in zip(FILES, others, strict=True)]
    return sf.build("pairs", samples, fields={"image": RGB, name: field})


@pytest.mark.parametrize(
    ("encoding", "options"), [(None, {}), ("image", {"cast": {"seg": "int64"}}), ("image", {"ragged": ["image"]})]
)
def test_max_side_refuses_to_scale_only_one_of_a_pair(encoding, options):
    pairs = pairs_with("seg", sf.Field("uint8", (None, None), encoding=encoding))
    with pytest.raises(sf.Error, match=r"--max-side would scale .* but not .*Pass --encoded"):
        convert(pairs, max_side=30, mask=["seg"], **options)
    scaled = convert(pairs, max_side=30, mask=["seg"], encoded=["seg"])[:]
    same(scaled["image_lengths"], scaled["seg_lengths"])
    assert set(scaled["seg"].flat) <= {0, 50, 100, 150}


@pytest.mark.parametrize(
    ("field", "warning"),
    [
        (sf.Field("float32", (None, None)), 'coordinates in "other" keep their scale'),
        (sf.Field("uint16", (None, None), encoding="image"), 'blends the values of "other"'),
        (sf.Field("uint8", (None, None, 1), encoding="image"), 'blends the values of "other"'),
    ],
)
def test_max_side_warns_of_what_may_be_labels(field, warning, capsys):
    scaled = convert(pairs_with("other", field), max_side=30)
    assert warning in capsys.readouterr().err and scaled.fields["other"] == field


def test_bytes_that_look_like_masks_are_remarked_on(capsys):
    masks = [encoded(palette(pixels[..., 0] // 64)) for pixels in PIXELS]
    convert(sf.build("b", [{"seg": data} for data in masks]), encoded=["seg"])
    assert 'the images of "seg" look like masks' in capsys.readouterr().err


def test_an_append_does_not_encode_a_decoded_field():
    before = sf.convert(folder(), "d", ragged=["image"])[:]
    after = sf.convert(folder(name="more"), "d", append=True)
    assert after.fields["image"].encoding is None
    same(after[6:], before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoded": ["label"]}, "--encoded label.*is int64"),
        ({"encoded": ["imgae"]}, "--encoded.*imgae"),
        ({"encoded": ["image"], "cast": {"image": "float32"}}, "Pass one of them"),
        ({"max_side": 9, "resize": 9}, "Pass one of them"),
        ({"quality": 101}, "quality"),
    ],
)
def test_flags_that_make_no_sense(options, message):
    with pytest.raises(sf.Error, match=message):
        convert(folder(), **options)


def test_copies_shuffles_and_appends_keep_the_files():
    dataset = sf.convert(folder(), "d", shard_size=3000)
    check(convert(dataset))
    check(convert(sf.concat([dataset.subset([4, 1]), dataset.subset([0])])), files=[FILES[4], FILES[1], FILES[0]])
    for source in ("photos", "d"):
        mixed = convert(source, shuffle=3)
        places = [int(Path(name).stem) for name in mixed.source_of(slice(None))]
        assert places != sorted(places) == list(range(6))
        check(mixed, files=[FILES[n] for n in places])
    decoded = convert("d", ragged=["image"])
    assert decoded.fields["image"].encoding is None
    same(decoded[:], dataset[:])
    same(sf.convert(decoded, "again", encoded=["image"])[:], dataset[:])
    assert stored_files(convert("d", max_side=45)) == stored_files(sf.convert("photos", "small", max_side=45))
    check(sf.convert(folder([FILES[3]], "more"), "d", append=True), files=[*FILES, FILES[3]])


@pytest.mark.parametrize("verify", [False, True])
def test_storage_changes_no_value(io, verify):
    plain, kept = sf.convert(folder(), "plain", ragged=["image"]), sf.convert("photos", "kept", shard_size=3000)
    sf.convert("photos", "both", ragged=["image"])
    both = sf.convert(folder(name="again"), "both", append=True)
    options = {"transforms": {"image": sf.RandomResizedCrop(8)}, "shuffle": True, "io": io, "verify": verify}
    expected = joined(loader(sf.concat([plain, plain]), 5, **options))
    for dataset in (both, sf.concat([kept, plain]), convert(both)):
        same(joined(loader(dataset, 5, threads=3, **options)), expected)
    assert kept.stats("image").mean == pytest.approx(plain.stats("image").mean)
    same(kept.stats("image", channel_axis=2).std, plain.stats("image", channel_axis=2).std)
    channels = [each.windows({"image": 3}, boundary="wrap") for each in (kept, plain)]
    same(channels[0][:], channels[1][:])
    same(convert(sf.concat([kept, channels[0]]))[6:], channels[1][:])


def test_masks_of_an_earlier_conversion_are_known():
    write({"images/0.png": FILES[2], "masks/0.png": encoded(PIXELS[2][..., 0] // 128 * 200)})
    convert({"image": "images", "seg": "masks"}, mask=["seg"])
    forge(Path("out.sf"), lambda manifest: manifest["metadata"].pop("masks"))
    batch = next(iter(loader(sf.Dataset("out.sf"), 1, transforms={"seg": sf.Resize(99)})))
    assert set(batch["seg"].flat) == {0, 200}


def test_memory_covers_decoding(make):
    dataset = make({"image": [encoded(np.zeros((2000, 3000, 3), "u1"), "JPEG"), FILES[0]]}, fields={"image": RGB})
    options = {"transforms": {"image": sf.RandomResizedCrop(8)}, "threads": 4}
    with pytest.raises(sf.Error, match=r"decoding the largest image.*91.* MB.*--max-side"):
        loader(dataset, 2, memory="60MiB", **options)
    for memory, workers in [("100MiB", 1), ("400MiB", 2), (None, 4)]:
        feeder = loader(dataset, 2, memory=memory, **options)
        assert f"workers: {workers}," in repr(feeder._engine.budget) and len(list(feeder)) == 1


def test_the_report_blames_decoding(make):
    feeder = loader(make({"image": FILES}, fields={"image": RGB}), 2, transforms={"image": sf.Resize((8, 8))})
    list(feeder)
    assert re.match("Decoding the images is the limit.*--max-side", feeder.report().advice)
