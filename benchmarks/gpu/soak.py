"""Compares every value of many batches on the device, while the copy stream and the compute stream fall behind."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator

import numpy as np
import shardfeed as sf
import torch
from generated import written
from jobs import Row
from setting import Setting

BATCHES, BATCH, WIDTH = 100_000, 16, 1024
# Batches in a pass. It is a prime, so a buffer that comes round again does not hold the right values by chance.
PASS = 1009
# Each stream is held up before about one batch in 100, for up to about 10 ms.
DELAY_CHANCE, MOST_CYCLES = 0.01, 20_000_000


class Tally:
    """Counts wrong batches on the device. What is right follows from the step alone, so a stale batch is wrong too."""

    def __init__(self, values: np.ndarray, device: torch.device) -> None:
        self.expected = torch.from_numpy(values).view(-1, BATCH, WIDTH).to(device)
        self.wrong = torch.zeros((), dtype=torch.int64, device=device)

    def add(self, step: int, batch: torch.Tensor) -> None:
        self.wrong += (batch != self.expected[step % len(self.expected)]).any()


def numbered(batches: int) -> np.ndarray:
    """No two values are equal."""
    return np.arange(batches * BATCH * WIDTH, dtype="i4").reshape(-1, WIDTH)


def feed(dataset: sf.Dataset, tally: Tally, count: int, device: torch.device, own_copy: bool) -> Counter[str]:
    """Gives `count` batches to `tally` and never waits for the device. Returns the number of batches and of delays."""
    on_gpu, rng, done = device.type == "cuda", random.Random(0), Counter[str]()
    own_stream = torch.Stream(device) if on_gpu and own_copy else None
    with sf.Loader(dataset, BATCH, output="x", device=None if own_copy else device.type, pin_memory=on_gpu) as loader:
        passes = itertools.chain.from_iterable(itertools.repeat(loader))
        for step, batch in enumerate(itertools.islice(passes, count)):
            if on_gpu:
                compute = torch.accelerator.current_stream(device)
                copy = own_stream if own_copy else loader._engine._streams._tensors._device.side
                for name, stream in (("copy", copy), ("compute", compute)):
                    if rng.random() < DELAY_CHANCE:
                        with stream:
                            torch.cuda._sleep(rng.randrange(MOST_CYCLES))
                        done[name] += 1
                if own_copy:
                    with copy:
                        batch = batch.to(device, non_blocking=True)
                    compute.wait_event(copy.record_event())
                    batch.record_stream(compute)
            tally.add(step, batch)
            done["batches"] += 1
    return done


def run(setting: Setting, own_copy: bool) -> Iterator[Row]:
    values = numbered(setting.count(PASS))
    dataset, tally = written(setting.new_path(), x=values), Tally(values, setting.device)
    done = feed(dataset, tally, setting.count(BATCHES), setting.device, own_copy)
    wrong = int(tally.wrong)
    yield tuple(f"{number:,}" for number in (done["batches"], wrong, done["copy"], done["compute"]))
    assert not wrong, f"{wrong:,} batches had wrong values"

    spoiled = tally.expected[0].clone()
    spoiled[-1, -1] += 1
    tally.add(0, spoiled)
    assert int(tally.wrong) == 1, "a value that was changed on purpose went unnoticed"
