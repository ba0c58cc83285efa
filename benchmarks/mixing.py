"""How well shuffle="block" mixes 300,000 records that are sorted by label, with a window of a tenth of them."""

import shutil
import statistics

import data
import measure
import numpy as np
import shardfeed as sf
import torch

LABELS, EACH = 100, 3000


def accuracy(loader: sf.Loader, x_test: torch.Tensor, y_test: torch.Tensor) -> float:
    """Of a linear classifier after one epoch, with a rate that falls to 0."""
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(900, LABELS))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(loader))
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        schedule.step()
    return (model(x_test).argmax(1) == y_test).float().mean().item()


def main() -> None:
    path, rng = measure.arguments(__doc__).data / "sorted.sf", np.random.default_rng(0)
    centres = 0.12 * rng.standard_normal((LABELS, *data.RECORD), "f4")
    with sf.Writer(path, overwrite=True) as writer:
        for label in range(LABELS):
            writer.add_batch(
                {"x": centres[label] + rng.standard_normal((EACH, *data.RECORD), "f4"), "y": np.full(EACH, label)}
            )
    labels = rng.integers(0, LABELS, 20_000)
    test = (
        torch.from_numpy(centres[labels] + rng.standard_normal((len(labels), *data.RECORD), "f4")),
        torch.from_numpy(labels),
    )
    measure.header("shuffle", "distinct labels in a batch of 256", "accuracy")
    for shuffle in (True, "block", False):
        options = {
            "shuffle": shuffle,
            "shuffle_window": LABELS * EACH * 3608 // 10,
            "output": ("x", "y"),
            "drop_last": True,
        }
        loaders = [sf.Loader(sf.Dataset(path), 256, seed=seed, **options) for seed in range(3 if shuffle else 1)]
        distinct = statistics.mean(len(y.unique()) for loader in loaders for _, y in loader)
        measure.row(shuffle, f"{distinct:.1f}", f"{statistics.mean(accuracy(loader, *test) for loader in loaders):.1%}")
    shutil.rmtree(path)


if __name__ == "__main__":
    main()
