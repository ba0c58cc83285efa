"""What golden/arrays.sf holds. Running this in an empty folder wrote it."""

import numpy as np
import shardfeed as sf

FIRST = {
    "height": np.array([[1.5, np.nan, -3], [4, 5, 6]], "f4"),
    "land": np.array([True, False, True]),
    "count": np.array(2**64 - 1, "u8"),
    "names": np.array(["sea", "Ålesund", ""]),
    "codes": np.array([b"\xff", b"ab"]),
}
APPENDED = {"waves": np.array([1 + 2j], "c8")}


def write():
    np.savez("a.npz", x=np.zeros((20, 4), "u1"), **FIRST)
    np.savez("b.npz", x=np.ones((20, 4), "u1"), **FIRST, **APPENDED)
    sf.convert("a.npz", "arrays.sf", quiet=True)
    return sf.convert("b.npz", "arrays.sf", append=True, quiet=True)


if __name__ == "__main__":
    write()
