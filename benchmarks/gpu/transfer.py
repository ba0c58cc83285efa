"""The rate at which shuffled batches reach the device, beside that of copying one pinned batch again and again."""

import itertools
from collections.abc import Iterable, Iterator

import generated
import shardfeed as sf
from jobs import Row
from setting import Setting
from timing import Batch, shuffled, step_seconds

SECONDS = 2


def _records(setting: Setting) -> sf.Dataset:
    return generated.written(setting.new_path(), x=generated.noise(setting.count(100_000), 150, 6))


def _clips(setting: Setting) -> sf.Dataset:
    return generated.written(setting.new_path(), x=generated.noise(setting.count(48), 40, 512, 100))


def _windows(setting: Setting) -> sf.Dataset:
    return generated.windows(setting.new_path(), generated.grids(setting.count(32)))


# Each with its batch size.
WORKLOADS = {"records": (_records, 256), "clips": (_clips, 8), "windows": (_windows, 256)}


def run(setting: Setting, name: str) -> Iterator[Row]:
    make, batch = WORKLOADS[name]
    dataset = make(setting)

    def loader(own_copy: bool) -> sf.Loader:
        return shuffled(setting, dataset, setting.count(batch), own_copy=own_copy, output=tuple(dataset.fields))

    with loader(own_copy=True) as batches:
        pinned = next(iter(batches))
    assert not setting.on_gpu or all(tensor.is_pinned() for tensor in pinned)
    size = sum(tensor.nbytes for tensor in pinned)

    def rate(batches: Iterable[Batch]) -> str:
        return f"{size / step_seconds(setting, batches, lambda *tensors: None, SECONDS) / 1e9:.1f}"

    rates = [rate(itertools.repeat(pinned))]
    for own_copy in (False, True):
        with loader(own_copy) as batches:
            rates.append(rate(batches))
    yield f"{size / 1e6:.1f}", *rates
