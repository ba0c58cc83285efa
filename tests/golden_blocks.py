"""What golden/compressed.sf and golden/chunks.sf hold, and how they were written."""

import h5py
import numpy as np
import shardfeed as sf

RAMP = np.arange(5 * 35_001).reshape(5, -1)
COMPRESSED = {
    "large": (RAMP // 999).astype("f4"),  # two blocks in each sample
    "small": (RAMP[:, :999] // 99).astype("i2"),  # four samples in a block
    "complex": (RAMP[:, :40] // 30 * (1 + 2j)).astype("c16"),
    "noise": (RAMP[:, :64] ** 3 * 2654435761 >> 13).astype("u1"),  # stored as it is
    "ragged": [np.arange(3 * length, dtype="i4").reshape(-1, 3) // 200 for length in (900, 0, 1500, 1, 20)],
    "text": ["", "naïve " * 3000, "a", "", "b" * 50],
}
CHUNKS = {
    name: (RAMP[:, :60] // 7).astype(dtype)
    for name, dtype in [("both", "f4"), ("gzip", "i2"), ("plain", "u1"), ("shuffle", "f8")]
}


def write():
    codecs = dict(zip(COMPRESSED, ["zstd", "lz4"] * 3, strict=True))
    with sf.Writer("compressed.sf", {"ragged": sf.Field("int32", (None, 3))}, compress=codecs) as writer:
        writer.add_batch(COMPRESSED)
    with h5py.File("chunks.h5", "w") as file:
        for name, values in CHUNKS.items():
            gzip = "gzip" if name in ("both", "gzip") else None
            file.create_dataset(
                name, data=values, chunks=(2, 60), compression=gzip, shuffle=name in ("both", "shuffle")
            )
    sf.convert("chunks.h5", "chunks.sf", link=True, quiet=True)
