"""Reads a dataset as docs/format.md describes it, with other libraries alone, checking every checksum."""

import io
import json
import math
import zlib

import numpy as np
from PIL import Image, ImageOps

FILE = np.dtype([("kind", "<u4"), ("crc", "<u4"), ("size", "<u8"), ("id", "V16"), ("name", "<u8"), ("name_len", "<u8")])
EXTENT = np.dtype(
    [(name, "<u4") for name in ("field", "encoding", "file", "stride", "values_crc", "table_crc")]
    + [(name, "<u8") for name in ("offset", "bytes", "rows", "count")]
    + [(name, "<f8") for name in ("mean", "m2", "min", "max")]
)
ORIGIN = np.dtype([("rows", "<u8"), ("start", "<u8"), ("name", "<u8"), ("name_len", "<u4"), ("kind", "<u4")])
BLOCKS = np.dtype(
    [("logical", "<u8"), ("table", "<u8")] + [(name, "<u4") for name in ("crc", "block", "codec", "element")]
)
ENTRY = np.dtype([("offset", "<u8"), ("bytes", "<u4"), ("filters", "<u4")])

TABLE = np.arange(256)
for _ in range(8):
    TABLE = TABLE >> 1 ^ (TABLE & 1) * 0x82F63B78
TABLE = TABLE.tolist()


def crc(data):
    value = 0xFFFFFFFF
    for byte in data:
        value = value >> 8 ^ TABLE[value & 255 ^ byte]
    return value ^ 0xFFFFFFFF


def read_index(folder):
    """The manifest; the files, extents and origins; and the heap."""
    text = (folder / "manifest.json").read_bytes()
    manifest = json.loads(text)
    assert text[:22] == b'{"crc32c": "%08x",' % crc(text[22:]) and manifest["version"] == 1
    index = (folder / f"{manifest['index']['id']}.index").read_bytes()
    assert index[:8] == b"SFINDEX1" and (len(index), crc(index)) == (
        manifest["index"]["bytes"],
        manifest["index"]["crc32c"],
    )
    at, tables = 40, []
    for record, count in zip((FILE, EXTENT, ORIGIN), np.frombuffer(index, "<u8", 3, 8).tolist(), strict=True):
        tables.append(
            [dict(zip(record.names, row, strict=True)) for row in np.frombuffer(index, record, count, at).tolist()]
        )
        at += count * record.itemsize
    end = at + int.from_bytes(index[32:40], "little")
    in_blocks = [extent for extent in tables[1] if extent["encoding"] in (2, 3)]
    for extent, record in zip(in_blocks, np.frombuffer(index[end:], BLOCKS).tolist(), strict=True):
        extent |= zip(BLOCKS.names, record, strict=True)
    assert manifest["requires"] == ["blocks"] * bool(in_blocks)
    return manifest, *tables, index[at:end]


def read_file(folder, entry, heap):
    if entry["kind"] == 1:
        data = (folder / heap[entry["name"] :][: entry["name_len"]].decode()).read_bytes()
        assert crc(data[:4096] + data[-4096:]) == entry["crc"]
    else:
        data = (folder / f"{entry['id'].hex()}.shard").read_bytes()
        assert crc(data) == entry["crc"] and data[-24:] == entry["id"] + b"SFSHARD1"
    assert len(data) == entry["size"]
    return data


def read_image(data, field):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    is_rgb = (field["dtype"], field["shape"][2:]) == ("uint8", [3])
    return np.asarray(image.convert("RGB") if is_rgb else image).astype(field["dtype"])


def block_sizes(extent, row_bytes):
    block, logical = extent["block"], extent["logical"]
    if extent["encoding"] == 3:
        return [block] * -(-logical // block)
    period = row_bytes if row_bytes > block else logical or 1
    return [min(block, period - start) for start in range(0, period, block)] * (logical // period)


def read_block(stored, filters, size, extent):
    element = extent["element"]
    if filters == 3 and extent["encoding"] == 2:
        import pyarrow

        codec, stream = pyarrow.Codec({1: "zstd", 2: "lz4_raw"}[extent["codec"]]), io.BytesIO(stored)
        planes = [stream.read(each) for each in np.frombuffer(stream.read(4 * element), "<u4")]
        whole = size // element
        stored = b"".join(
            each if len(each) == whole else codec.decompress(each, whole, asbytes=True) for each in planes
        )
    elif filters & 2:
        stored = zlib.decompress(stored)
    assert len(stored) == size
    return np.frombuffer(stored, "u1").reshape(element, -1).T.tobytes() if filters & 1 else stored


def read_blocks(stored, tables, extent, row_bytes):
    sizes = block_sizes(extent, row_bytes)
    table = np.frombuffer(tables, ENTRY, len(sizes), extent["table"])
    assert crc(table.tobytes()) == extent["crc"]
    blocks = zip(table.tolist(), sizes, strict=True)
    return b"".join(read_block(stored[at:][:length], how, size, extent) for (at, length, how), size in blocks)[
        : extent["logical"]
    ]


def read_extent(data, heap, extent, field):
    """Its rows. A bfloat16 is given as its 16 bits."""
    rows, stride, values = extent["rows"], extent["stride"], data[extent["offset"] :][: extent["bytes"]]
    string = field["dtype"] in ("str", "bytes")
    dtype, shape = (
        np.dtype("u1" if string else field["dtype"].replace("bfloat", "uint")),
        [None] if string else field["shape"],
    )
    at = -(-(extent["offset"] + extent["bytes"]) // 8) * 8
    if stride:
        sums = [crc(values[start : start + stride]) for start in range(0, len(values), stride)]
        assert extent["offset"] % 4096 == 0 and np.frombuffer(data, "<u4", len(sums), at).tolist() == sums
        at += -(-len(sums) // 2) * 8
    if extent["encoding"] in (2, 3):
        row_bytes = dtype.itemsize * math.prod(size or 0 for size in shape)
        values = read_blocks(values, data if stride else heap, extent, row_bytes)
    assert not stride or crc(values) == extent["values_crc"]
    if not (varying := shape.count(None)):
        return list(np.frombuffer(values, dtype).reshape(rows, *shape))
    table = np.frombuffer(data, "<u8", rows + 1 + rows * varying * (varying > 1), at)
    assert crc(table.tobytes()) == extent["table_crc"]
    pieces = [values[table[row] : table[row + 1]] for row in range(rows)]
    if string:
        return [piece.decode() if field["dtype"] == "str" else piece for piece in pieces]
    if extent["encoding"] == 1:
        images = [read_image(piece, field) for piece in pieces]
        assert [size for image in images for size in image.shape[:2]] == table[rows + 1 :].tolist()
        return images
    unit = dtype.itemsize * math.prod(filter(None, shape))
    lengths = iter(table[rows + 1 :].tolist() or [len(piece) // unit for piece in pieces])
    return [np.frombuffer(piece, dtype).reshape([size or next(lengths) for size in shape]) for piece in pieces]


def read_arrays(folder):
    """Those that are not per sample. Strings are given as a flat list of bytes, and a bfloat16 as its 16 bits."""
    _, files, extents, _, heap = read_index(folder)
    arrays = {}
    for number in sorted(set(range(len(files))) - {extent["file"] for extent in extents}):
        data = read_file(folder, files[number], heap)[:-24]
        length, checksum = np.frombuffer(data[-16:-8], "<u4").tolist()
        directory = data[-16 - length : -16]
        assert data[-8:] == b"SFARRAY1" and crc(directory) == checksum
        for entry in json.loads(directory):
            values = data[entry["offset"] :][: entry["bytes"]]
            assert entry["offset"] % 64 == 0 and crc(values) == entry["crc32c"]
            if entry["dtype"] in ("str", "bytes"):
                stream = io.BytesIO(values)
                lengths = np.frombuffer(stream.read(8 * math.prod(entry["shape"])), "<u8").tolist()
                array = list(map(stream.read, lengths))
            else:
                array = np.frombuffer(values, entry["dtype"].replace("bfloat", "uint")).reshape(entry["shape"])
            arrays.setdefault(entry["name"], array)
    return arrays


def lengths_crc(field, rows):
    if field["dtype"] in ("str", "bytes"):
        lengths = [len(row.encode() if isinstance(row, str) else row) for row in rows]
    elif None in field["shape"]:
        lengths = [row.shape[axis] for row in rows for axis, size in enumerate(field["shape"]) if size is None]
    else:
        return None
    return crc(np.array(lengths, "<u8").tobytes())


def read(folder):
    """Each field's rows, and each sample's source."""
    manifest, files, extents, origins, heap = read_index(folder)
    contents = [read_file(folder, entry, heap) for entry in files]
    columns = {field["name"]: [] for field in manifest["fields"]}
    for extent in extents:
        field = manifest["fields"][extent["field"]]
        columns[field["name"]] += read_extent(contents[extent["file"]], heap, extent, field)
    for field, expected in zip(manifest["fields"], manifest.get("lengths", []), strict=False):
        assert expected == lengths_crc(field, columns[field["name"]])
    numbered = [(origin, origin["start"] + n) for origin in origins for n in range(origin["rows"])]
    keys, sources = columns.pop("sf:key", None), []
    for row, number in enumerate(columns.pop("sf:origin", range(manifest["rows"]))):
        origin, start = numbered[number]
        name = heap[origin["name"] :][: origin["name_len"]].decode()
        sources.append([None, name, f"{name}:{start}", keys and keys[row]][origin["kind"]])
    return columns, sources
