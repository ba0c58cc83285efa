"""`compress=`. test_any_storage.py has the views, and test_compatibility.py the bytes."""

import json
import struct
from pathlib import Path

import golden_values
import numpy as np
import plain_reader
import pytest
import shardfeed as sf
from hypothesis import given, settings
from hypothesis import strategies as st
from shardfeed._native import crc32c
from support import cli, forge, hdf5, joined, loader, order, path_of, same

pytestmark = pytest.mark.usefixtures("here")
CODECS = pytest.mark.parametrize("codec", ["zstd", "lz4"])


def smooth(*shape):
    return np.round(np.sin(np.arange(np.prod(shape)) / 300), 2).astype("f4").reshape(shape)


def layout(path):
    return {field["name"]: field for field in json.loads(cli("info", path, "--json").stdout)["fields"]}


def encodings(dataset):
    store = dataset._view.stores[0]
    return {name: {each.codec for each in store.native.extents(at)} for at, name in enumerate(store.columns)}


@CODECS
def test_every_type_has_the_same_values_digests_and_orders(make, codec, simd):
    columns = golden_values.every_type()
    plain = make(columns, fields=golden_values.RAGGED)
    packed = make(columns, fields=golden_values.RAGGED, compress=dict.fromkeys(columns, codec), shard_size=1500)
    same(packed[:], plain[:])
    assert (packed._view.digest(), packed._view.layout_digest()) == (plain._view.digest(), plain._view.layout_digest())


@settings(max_examples=40)
@given(
    st.sampled_from(["u1", "i2", "f4", "f8", "c8", "c16"]),
    st.sampled_from([1, 3, 1023, 1024, 2049, 16_384, 16_385, 50_001]),
    st.sampled_from(["zstd", "lz4"]),
    st.integers(1, 9),
)
def test_samples_of_any_size_in_batches_of_any_size(tmp_path_factory, dtype, width, codec, step):
    rng = np.random.default_rng(width)
    values = (np.arange(9 * width) // 50 % 100).astype(dtype).reshape(9, width)
    values.view("u1")[4] = rng.integers(0, 120, values[4].nbytes)
    paths = [tmp_path_factory.mktemp("sizes") / name for name in "ab"]
    for path, compress in zip(paths, [codec, None], strict=True):
        with sf.Writer(path, compress=compress) as writer:
            for start in range(0, 9, step):
                writer.add_batch({"x": values[start : start + step]})
    packed, plain = map(sf.Dataset, paths)
    same(packed[[8, 0, 4, 4, 3]]["x"], values[[8, 0, 4, 4, 3]])
    same(joined(loader(packed, 2, verify=True, io="pread"))["x"], values)
    if values.dtype.kind != "c":
        assert repr(packed.stats("x")) == repr(plain.stats("x")) and packed.stats("x").std == plain.stats("x").std


def test_a_state_and_a_mix_pass_between_plain_and_compressed(make):
    parts = [{"x": smooth(count, 300) + count} for count in (40, 70)]
    plain, packed = (
        loader(
            sf.concat([make(part, compress=codec) for part in parts]),
            8,
            shuffle="block",
            weights=[1, 2],
            replacement=False,
            shuffle_window=20_000,
        )
        for codec in (None, "zstd")
    )
    batches = iter(plain)
    next(batches)
    packed.load_state_dict(plain.state_dict())
    same(joined(packed), joined(batches))


@pytest.mark.parametrize("whole", [False, True])
def test_packing_and_buckets(make, io, whole):
    documents = {"ids": [np.arange(length * 97 % 9000, dtype="i4") % 500 for length in range(1, 60)]}
    plain, packed = (
        make(documents, fields={"ids": sf.Field("int32", (None,))}, compress=each) for each in (None, "lz4")
    )
    rows = [each.pack("ids", 512, whole=whole, eos=1, seed=2) for each in (plain, packed)]
    same(*(joined(loader(each, 5, shuffle=True, io=io, verify=True)) for each in rows))
    for one, other in zip(
        *(loader(each, 4, shuffle=True, bucket_by="ids", io=io) for each in (plain, packed)), strict=True
    ):
        same(one, other)


@pytest.mark.parametrize("shuffle", [False, True])
def test_windows_of_a_sample_with_many_blocks(make, io, shuffle):
    values = smooth(2, 700, 300)
    plain, packed = (make({"x": values}, compress=each) for each in (None, "zstd"))
    spec = {"x": (41, 9), "c": sf.From("x", ())}, (67, 140), "wrap"
    with loader(packed.windows(*spec), 7, shuffle=shuffle, io=io, verify=True) as feeder:
        same(joined(feeder), joined(loader(plain.windows(*spec), 7, shuffle=shuffle)))
        assert feeder._engine.meter.counters.late_reads == 0


@CODECS
def test_the_command_compresses_all_but_labels_and_info_has_both_sizes(codec):
    columns = {"x": smooth(200, 50, 50), "y": np.arange(200)}
    hdf5("a.h5", columns)
    assert "to compress" in cli("convert", "a.h5", "-o", "a.sf", "--compress", codec).stderr
    same(sf.Dataset("a.sf")[:], columns)
    x, y = layout("a.sf").values()
    assert x["logical_bytes"] == 2_000_000 > 2 * x["stored_bytes"] and y["logical_bytes"] == y["stored_bytes"] == 1600
    assert f"with {codec}, 2.0 MB unpacked" in cli("info", "a.sf").stdout
    assert "is intact" in cli("verify", "a.sf").stdout
    assert "--compress was" in cli("convert", "a.h5", "-o", "a.sf", check=False).stderr
    cli("convert", "a.sf", "-o", "b.sf", "--compress", "y=lz4", "--shuffle", "1")
    assert encodings(sf.Dataset("b.sf")) == {"x": {None}, "y": {"lz4"}, "sf:origin": {None}}


def test_noise_grows_by_its_tables_alone(make):
    noise = np.random.default_rng(0).integers(0, 256, (300, 5000), "u1")
    store = make({"x": noise}, compress="zstd")._view.stores[0]
    assert store.native.stored_bytes(0) == noise.nbytes > 0.99 * store.native.files()[0].size


def test_build_appends_and_added_fields_may_each_have_their_own_codec():
    values = smooth(30, 400)
    sf.build("a.sf", range(10), lambda at: {"x": values[at]}, compress="zstd", version=1, workers=1, quiet=True)
    with pytest.raises(FileExistsError):
        sf.build("a.sf", range(10), lambda at: {"x": values[at]}, version=1, workers=1, quiet=True)
    sf.convert({"x": values[10:20]}, "a.sf", append=True, quiet=True)
    with sf.Writer("a.sf", append=True, compress="lz4") as writer:
        writer.add_batch({"x": values[20:]})
    dataset = sf.add_fields("a.sf", {"z": -values}, compress="lz4", quiet=True)
    assert encodings(dataset) == {"x": {"zstd", None, "lz4"}, "z": {"lz4"}}
    found = joined(loader(dataset.sequences({"x": range(3), "z": 0}), 4, verify=True))
    same(found["x"], np.stack([values[at : at + 3] for at in range(28)]))
    same(found["z"], -values[:28])


def test_images_stay_files_beside_compressed_arrays():
    pictures = [np.full((5 + at, 7, 3), at, "u1") for at in range(4)]
    with sf.Writer("a.sf", {"image": sf.Field("uint8", (None, None, 3), encoding="image")}, compress="zstd") as writer:
        writer.add_batch({"image": pictures, "text": ["words " * 99] * 4})
    assert encodings(sf.Dataset("a.sf")) == {"image": {None}, "text": {"zstd"}}
    same(sf.Dataset("a.sf")[3]["image"], pictures[3])
    with pytest.raises(ValueError, match="compressed already"):
        sf.convert("a.sf", "b.sf", compress={"image": "lz4"})


@pytest.mark.parametrize(
    ("compress", "message"),
    [
        ("gzip", 'no compression "gzip". Use zstd'),
        (True, "compress takes"),
        ({"z": "lz4"}, 'no field "z" to compress'),
        ({"x": 3}, "compress takes"),
    ],
)
def test_mistakes(compress, message):
    def write():
        with sf.Writer("a.sf", compress=compress) as writer:
            writer.add({"x": 1})

    for attempt in (write, lambda: sf.convert({"x": np.arange(3)}, "a.sf", compress=compress)):
        with pytest.raises(sf.Error, match=message):
            attempt()
    assert not Path("a.sf").exists()


def edit_shard(dataset, change):
    [shard] = path_of(dataset).glob("*.shard")
    data = bytearray(shard.read_bytes())
    change(data, plain_reader.read_index(path_of(dataset))[2][0])
    shard.write_bytes(data)
    return data


def test_a_changed_byte_is_traced_to_its_samples(make):
    dataset = make({"x": np.random.default_rng(0).random((50, 4096), "f4")}, compress="zstd")

    def change(data, extent):
        data[int(np.frombuffer(data, plain_reader.ENTRY, 50, extent["table"])["offset"][20]) + 6000] ^= 1

    edit_shard(dataset, change)
    assert 'field "x" fails its checksum in sample 20' in cli("verify", path_of(dataset), check=False).stdout
    with pytest.raises(sf.CorruptError, match="sample 20"):
        order(loader(sf.Dataset(path_of(dataset)), 5, verify=True))


def test_a_damaged_block_table_is_found_without_verify(make):
    dataset = make({"x": smooth(50, 4096)}, compress="lz4")
    edit_shard(dataset, lambda data, extent: struct.pack_into("<Q", data, extent["table"] + 16, 0))
    with pytest.raises(sf.CorruptError, match="damaged block table"):
        sf.Dataset(path_of(dataset))[1]


@CODECS
@pytest.mark.parametrize("stated", [1024, 4096], ids=["more", "less"])
def test_a_block_that_unpacks_to_another_size_than_is_stated_is_refused(make, codec, stated):
    path = path_of(make({"x": np.zeros((1, 2048), "f4")}, compress=codec))

    def restate(index):
        struct.pack_into("<Q", index, len(index) - 32, 4 * stated)
        struct.pack_into("<I", index, len(index) - 12, 4 * stated)

    forge(path, lambda manifest: manifest["fields"][0].update(shape=[stated]), restate)
    with pytest.raises(sf.CorruptError, match="does not unpack to its stated size in sample 0"):
        sf.Dataset(path)[0]


def test_a_block_outside_its_extent_is_refused(make):
    dataset = make({"x": smooth(2, 4096)}, compress="zstd")
    start = plain_reader.read_index(path_of(dataset))[2][0]["table"]
    data = edit_shard(dataset, lambda data, extent: struct.pack_into("<Q", data, start, extent["bytes"]))
    mended = crc32c(bytes(data[start : start + 32]))
    forge(path_of(dataset), change_index=lambda index: struct.pack_into("<I", index, len(index) - 16, mended))
    with pytest.raises(sf.CorruptError, match="damaged block table"):
        sf.Dataset(path_of(dataset))[0]


def test_a_later_codec_spoils_only_its_field(make):
    path = path_of(make({"x": smooth(3, 999), "y": np.arange(3)}, compress="zstd"))
    forge(path, change_index=lambda index: struct.pack_into("<I", index, len(index) - 8, 77))
    same(sf.Dataset(path).select("y")[:], {"y": np.arange(3)})
    with pytest.raises(ValueError, match=r"codec 77.*Upgrade"):
        sf.Dataset(path)[0]
