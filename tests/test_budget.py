"""What a loader counts towards its memory."""

import numpy as np
import pytest
import shardfeed as sf
from shardfeed._batch import footprint
from support import loader, order, python

MIB = 1 << 20


@pytest.fixture(scope="module")
def skewed(make):
    """One long sample pads each batch of 128 to 16 MiB, though all the data takes 5 MiB."""
    rows = [np.full(1 << 15 if n % 128 == 5 else 8, n, "i4") for n in range(128 * 40)]
    return make({"x": rows}, fields={"x": sf.Field("int32", (None,))})


@pytest.mark.parametrize(("memory", "most"), [("12MiB", 16), ("64MiB", 64 + 16), (None, 256 + 32)])
def test_batches_made_ahead_are_counted_at_their_real_size(skewed, memory, most):
    batches, sizes = iter(loader(skewed, 128, memory=memory, threads=16, output="x")), []
    for step in range(39):
        x = next(batches)
        assert x[:, 0].tolist() == [*range(128 * step, 128 * step + 128)] and x[5, -1] == x[5, 0]
        sizes.append(x.nbytes + sum(batch["x"].nbytes for batch, _ in batches._batches.source._pending))
    assert most * MIB / 2 < max(sizes) <= most * MIB


def test_memory_counts_a_batch_that_is_larger_than_the_dataset(dataset):
    with pytest.raises(sf.Error, match="smaller batch_size"):
        loader(dataset, 100_000, epoch_size=10**6, memory="10MiB")


def test_the_page_size_is_the_systems_and_changes_no_order(dataset, monkeypatch):
    code = "import mmap; mmap.PAGESIZE = 65536; from shardfeed._batch import footprint; print(footprint.PAGE)"
    assert python(code).stdout == "65536\n"

    def orders():
        part = dataset.split([0.5, 0.5])[0]
        return [order(loader(part, 9, shuffle=how, shuffle_window=9000, memory="20MiB")) for how in (True, "block")]

    expected = orders()
    monkeypatch.setattr(footprint, "PAGE", 65536)
    assert orders() == expected
