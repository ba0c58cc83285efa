"""Damaged images: named while converting, and an error that names the sample once they are in a shard."""

import struct
import zlib
from pathlib import Path

import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from shardfeed._images.encoder import EncodedImage
from shardfeed._native import crc32c
from sources import convert, encoded, parquet, photo, stored_files, tar, write
from support import cli, forge, loader, python

pytestmark = pytest.mark.usefixtures("here")

PIXELS = photo(200, 240)
JPEG, PNG = encoded(PIXELS, "JPEG", quality=95), encoded(PIXELS)
PROGRESSIVE = encoded(PIXELS, "JPEG", progressive=True)
RGB = {"image": sf.Field("uint8", (None, None, 3), encoding="image")}
DAMAGED = {
    "cut": JPEG[:9000],
    "cut in the header": JPEG[:100],
    "cut, with an end marker": JPEG[:9000] + JPEG[-2:],
    "a hole": JPEG[:9000] + JPEG[13000:],
    "zeros to the end": JPEG[:9000] + bytes(len(JPEG) - 9000),
    "zeros up to the end marker": JPEG[:-9000] + bytes(8998) + JPEG[-2:],
    "a block twice": JPEG[:13000] + JPEG[9000:],
    "cut progressive": PROGRESSIVE[:5000],
    "cut progressive, with an end marker": PROGRESSIVE[:5000] + JPEG[-2:],
    "cut png": PNG[:9000],
    "changed png": PNG[:-200] + bytes([PNG[-200] ^ 1]) + PNG[-199:],
    "empty": b"",
}


@pytest.mark.parametrize("max_side", [None, 100])
@pytest.mark.parametrize("bad", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_file_is_named_or_skipped(bad, max_side):
    write({"a/0.jpg": JPEG, "a/1.jpg": bad, "a/2.png": encoded(PIXELS[:50])})
    with pytest.raises(sf.Error, match=r"1\.jpg: the image cannot be read.*--skip-bad"):
        convert("a", max_side=max_side)
    dataset = convert("a", max_side=max_side, skip_bad=True)
    assert dataset.source_of([0, 1]) == ["a/0.jpg", "a/2.png"] and "1.jpg" in dataset.metadata["skipped"]["first"][0]


@pytest.mark.parametrize("end", [b"stray" + JPEG[-2:], bytes(5000) + JPEG[-2:], JPEG[-2:] + b"a film" * 999])
def test_padding_is_no_damage(end):
    write({"a/0.jpg": JPEG[:-2] + end})
    assert stored_files(convert("a", encoded=["image"])) == [JPEG[:-2] + end]


@pytest.mark.parametrize(
    ("source", "where"),
    [
        (lambda files: tar("a.tar", {f"{n}.jpg": data for n, data in enumerate(files)}), r"a\.tar.*1"),
        (lambda files: parquet("a.parquet", {"jpg": files}), r"a\.parquet:1"),
        (lambda files: sf.build("b", [{"jpg": data} for data in files]), "b:1"),
    ],
)
def test_so_is_a_damaged_record(source, where):
    made = source([JPEG, DAMAGED["a hole"], PNG])
    with pytest.raises(sf.Error, match=f"{where}.*damaged.*--skip-bad"):
        convert(made, encoded=["jpg"])
    assert stored_files(convert(made, encoded=["jpg"], skip_bad=True), "jpg") == [JPEG, PNG]


def test_a_changed_byte_in_a_shard_is_an_error_without_verify(io):
    with sf.Writer("d", RGB) as writer:
        writer.add_batch({"image": [JPEG] * 4})
    (shard,) = Path("d").glob("*.shard")
    data = bytearray(shard.read_bytes())
    data[int(2.5 * len(JPEG))] ^= 4
    shard.write_bytes(data)
    dataset, named = sf.Dataset("d"), '"image" fails its checksum in sample 2'
    batches = iter(loader(dataset, 1, io=io, transforms={"image": sf.CenterCrop(2, axes=(0, 1))}))
    next(batches), next(batches)
    for read in (lambda: next(batches), lambda: dataset[2], lambda: convert(dataset)):
        with pytest.raises(sf.CorruptError, match=named):
            read()
    assert named in "".join(map(str, vars(cli("verify", "d", check=False)).values()))


def jpeg_claiming(height, width, data=JPEG):
    at = data.index(b"\xff\xc2" if data is PROGRESSIVE else b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", height, width) + data[at + 4 :]


def png_claiming(height, width):
    chunk = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + PNG[33:]


def forged(data, size):
    """Its second sample is this file, with right checksums, and a row table that gives it this size."""
    with sf.Writer("d", RGB, overwrite=True) as writer:
        writer.add_batch({"image": [JPEG, EncodedImage(data, np.dtype("u1"), (*size, 3))]})
    return sf.Dataset("d")


@pytest.mark.parametrize(
    ("data", "size", "fault"),
    [
        (jpeg_claiming(100, 240), (200, 240), r"claims the size \(100, 240\)"),
        (jpeg_claiming(65000, 65000), (200, 240), r"claims the size \(65000, 65000\)"),
        (jpeg_claiming(400, 240), (400, 240), "cut short"),
        (png_claiming(2**30, 2**10), (200, 240), "claims the size"),
        (png_claiming(400, 240), (400, 240), ""),
        (DAMAGED["cut, with an end marker"], (200, 240), "cut short"),
        (encoded(PIXELS[..., 0].astype("u2")), (200, 240), "other channels or bits"),
        (b"no image at all", (200, 240), "neither a JPEG nor a PNG"),
    ],
    ids=range(8),
)
def test_a_forged_image_is_an_error_that_names_it(data, size, fault):
    dataset = forged(data, size)
    assert dataset[0]["image"].shape == PIXELS.shape
    for read in (lambda: dataset[1], lambda: list(loader(dataset, 2, transforms={"image": sf.Resize((8, 8))}))):
        with pytest.raises(sf.CorruptError, match=f"cannot be decoded .*{fault}.* in sample 1"):
            read()


@pytest.mark.parametrize(
    "data",
    [jpeg_claiming(6000, 9000), jpeg_claiming(6000, 9000, PROGRESSIVE), png_claiming(6000, 9000)],
    ids=["baseline", "progressive", "png"],
)
def test_a_huge_size_that_the_table_agrees_with_takes_no_memory(data):
    forged(data, (6000, 9000))
    code = """
        import psutil, re, shardfeed as sf
        dataset, before = sf.Dataset("d"), psutil.Process().memory_info().rss
        try:
            list(sf.Loader(dataset, 2, transforms={"image": sf.Resize((8, 8))}, to="numpy"))
        except sf.CorruptError:
            print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) - before)
    """
    assert int(python(code).stdout) < 40 << 20


@pytest.mark.parametrize("size", [(0, 240), (2**20, 2**20), (2**32, 2**32)])
def test_a_row_table_with_an_impossible_size_is_refused(size):
    forged(JPEG, (200, 240))
    (shard,) = Path("d").glob("*.shard")
    data = bytearray(shard.read_bytes())
    data[-40:-24] = struct.pack("<QQ", *size)
    shard.write_bytes(data)

    def mend(index):
        np.frombuffer(index, plain_reader.EXTENT, 1, 40 + 48)["table_crc"] = crc32c(bytes(data[-80:-24]))

    forge(Path("d"), change_index=mend)
    with pytest.raises(sf.CorruptError, match="damaged row table in samples 0 to 1"):
        sf.Dataset("d")[1]
