"""One HDF5 file per sample. The target is scaled to [-1, 1], in validation too, with the training set's statistics."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import shardfeed as sf
import torch

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    for part, count in [("train", 160), ("val", 32)]:
        for number in range(count):
            with h5py.File(Path(folder, f"{part}_{number}.h5"), "w") as file:
                file["epsilon"] = epsilon = rng.uniform(-1, 1, (1, 32, 32)).astype("f4")
                file["field"] = np.concatenate([500 + 90 * epsilon, 2 - epsilon])

    train, val = (
        sf.convert(f"{folder}/{part}_*.h5", f"{folder}/{part}.sf", per_file=True) for part in ("train", "val")
    )
    stats = train.stats("field", channel_axis=0)
    scale = sf.MinMax(stats.min, stats.max, to=(-1, 1))
    options = {"transforms": {"field": scale}, "output": ("epsilon", "field")}

    model = torch.nn.Conv2d(1, 2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.4)
    loader = sf.Loader(train, 16, shuffle=True, **options)
    for _ in range(8):
        for epsilon, field in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(epsilon), field).backward()
            optimizer.step()

    with torch.no_grad():
        predicted = torch.cat([scale.invert(model(epsilon)) for epsilon, _ in sf.Loader(val, 16, **options)])
    print(f"largest error in the field's own units {np.abs(predicted.numpy() - val[:]['field']).max():.4f}")
