"""Writes a small HDF5 file, converts it, trains on it, and compares the feed rate with a DataLoader's."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import shardfeed as sf
import torch

SAMPLES, FEATURES, CLASSES, BATCH = 40_000, 256, 10, 256


class Hdf5Samples(torch.utils.data.Dataset):
    """The usual way: one read per sample."""

    def __init__(self, file: h5py.File) -> None:
        self.x, self.y = file["x"], file["y"]

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.int64]:
        return self.x[index], self.y[index]


def samples_per_second(loader: sf.Loader | torch.utils.data.DataLoader) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < 1:
        count += sum(len(x) for x, _ in loader)
    return count / (time.perf_counter() - start)


with tempfile.TemporaryDirectory() as folder:
    source, rng = Path(folder, "blobs.h5"), np.random.default_rng(0)
    with h5py.File(source, "w") as file:
        file["y"] = labels = rng.integers(0, CLASSES, SAMPLES)
        file["x"] = (rng.normal(0, 0.2, (CLASSES, FEATURES))[labels] + rng.normal(size=(SAMPLES, FEATURES))).astype(
            "f4"
        )

    dataset = sf.convert(source, Path(folder, "blobs.sf"))
    loader = sf.Loader(dataset, BATCH, shuffle=True, output=("x", "y"))

    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, 64), torch.nn.ReLU(), torch.nn.Linear(64, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03)
    for epoch in range(4):
        total = 0.0
        for x, y in loader:
            loss = torch.nn.functional.cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

    ours = samples_per_second(loader)
    with h5py.File(source) as file:
        usual = samples_per_second(torch.utils.data.DataLoader(Hdf5Samples(file), BATCH, shuffle=True))
    print(
        f"shardfeed:  {ours:12,.0f} samples/s\nDataLoader: {usual:12,.0f} samples/s ({ours / usual:.0f} times slower)"
    )
