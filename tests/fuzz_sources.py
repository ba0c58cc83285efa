"""Edits one record of a small source and converts it. That must give a sound dataset or an `sf.Error`.

`make fuzz` runs this file under Atheris, and test_fuzz.py runs it on seeded edits.
"""

import gzip
import json
import pickle
import struct
import sys
import tempfile
import warnings
from io import BytesIO
from pathlib import Path

import msgpack
import numpy as np
import shardfeed as sf
from shardfeed._convert.decode.protobuf import message
from shardfeed._native import crc32c
from support import database

VALUES = np.arange(6, dtype="u1").reshape(1, 2, 3)


def example():
    record = message("Example")()
    record.features.named.add(key="y").value.integers.value.append(-3)
    record.features.named.add(key="v").value.floats.value.extend([0.5, 2])
    record.features.named.add(key="s").value.strings.value.append(b"text")
    steps = record.sequences.named.add(key="t").value.step
    for value in (1, 2):
        steps.add().floats.value.append(value)
    return record.SerializeToString()


def framed(record):
    def checked(data):
        crc = crc32c(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(record))) + checked(record)


def npy():
    np.save(file := BytesIO(), VALUES)
    return file.getvalue()


def as_file(path, records):
    path.write_bytes(b"".join(records))


def as_tfrecord(path, records):
    as_file(path, map(framed, records))


def as_lmdb(path, records):
    database(path, {str(number): record for number, record in enumerate(records)}, sync=False)


# A sound record, and how to make a source of such records.
TARGETS = [
    (framed(example()), as_file),
    (gzip.compress(framed(example()), mtime=0), as_file),
    (example(), as_tfrecord),
    (npy(), as_lmdb),
    (gzip.compress(npy(), mtime=0), as_lmdb),
    (json.dumps({"y": 1, "in": {"v": [1, 0.5], "s": "a"}}).encode(), as_lmdb),
    (msgpack.packb({"y": 1, "x": {b"nd": True, b"type": "u1", b"shape": [2, 3], b"data": bytes(6)}}), as_lmdb),
    (pickle.dumps({"y": 1, "x": [0.5, 2.0], "s": ("a", b"b")}, 2), as_lmdb),
    (message("Datum")(channels=1, height=2, width=3, data=VALUES.tobytes(), label=1).SerializeToString(), as_lmdb),
]
RECORDS = 3


def edited(record, edits):
    """Each three bytes of `edits` are a place, a kind of edit and a value."""
    record = bytearray(record)
    for place, kind, value in zip(edits[::3], edits[1::3], edits[2::3], strict=False):
        at = place % (len(record) + 1)
        removed, added = [(1, 1), (1, 1), (0, 1), (1, 0)][kind % 4]
        record[at : at + removed] = bytes([value] * added)
    return bytes(record)


def edit_and_convert(data):
    """The first byte picks the target, and the second the records to edit. Returns whether it was converted."""
    target, chosen = data[:2].ljust(2, b"\0")
    record, write = TARGETS[target % len(TARGETS)]
    records = [edited(record, data[2:]) if chosen >> number & 1 else record for number in range(RECORDS)]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        source, output = Path(folder, "source"), Path(folder, "output")
        write(source, records)
        try:
            dataset = sf.convert(source, output, quiet=True)
        except sf.Error:
            assert not (output / "manifest.json").exists()
            return False
        # Edits to a file's own framing can remove a whole record.
        assert len(dataset) == RECORDS or write is as_file
        assert len(list(sf.Loader(dataset, 1, to="numpy", verify=True))) == len(dataset)
        return True


if __name__ == "__main__":
    import atheris

    for target in range(len(TARGETS)):  # imports the modules that are to be instrumented
        edit_and_convert(bytes([target]))
    atheris.instrument_all()
    atheris.Setup(sys.argv, edit_and_convert)
    atheris.Fuzz()
