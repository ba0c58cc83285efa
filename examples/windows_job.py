"""A dense network learns the grid B from windows of the periodic grid A. No window is ever cut out ahead of time."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import shardfeed as sf
import torch

with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    for number in range(20):
        with h5py.File(Path(folder, f"pair_{number}.h5"), "w") as file:
            file["A"] = grid = rng.normal(size=(64, 64)).astype("f4")
            file["B"] = np.roll(grid, 2, axis=0) - np.roll(grid, -4, axis=1)

    grids = sf.convert(f"{folder}/*.h5", Path(folder, "grids.sf"), per_file=True)
    # Split first: windows of one grid overlap.
    train, test = (part.windows({"A": (11, 11), "B": ()}, boundary="wrap") for part in grids.split([0.9, 0.1]))

    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(121, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    loader = sf.Loader(train, 256, shuffle=True, output=("A", "B"))
    for _ in range(2):
        for window, target in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(window)[:, 0], target).backward()
            optimizer.step()

    # Put each prediction back where it belongs.
    predicted = np.full((len(grids), 64, 64), np.nan, "f4")
    with torch.no_grad():
        for batch in sf.Loader(test, 1024, with_index=True):
            rows, centres = test.locate(batch["_index"])
            predicted[rows, centres[:, 0], centres[:, 1]] = model(batch["A"])[:, 0].numpy()
    truth = grids[:]["B"]
    print(f"unexplained variance {np.nanmean((predicted - truth) ** 2) / truth.var():.4f}")
