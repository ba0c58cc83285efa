"""The objects that are pickled in golden/0.1.0/objects. Running this in that folder, with that release, wrote them."""

import contextlib
import json
import os
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import shardfeed as sf

CHECKPOINT = [sf.RandomFlip(0), sf.RandomCrop(3, 1, pad=1), sf.From("grid", 1)]


def write_dataset():
    fields = {"grid": sf.Field("int16", (2, 6, 7)), "tokens": sf.Field("uint16", (None,)), "run": sf.Field("int64")}
    with sf.Writer("grids.sf", fields) as writer:
        for n in range(16):
            writer.add(
                {"grid": np.arange(84).reshape(2, 6, 7) + 100 * n, "tokens": np.arange(2 + n % 5), "run": n // 4}
            )


def view(dataset):
    """Has every kind of node and of cut."""
    train, rest = dataset.split([0.75, 0.25], seed=3, shuffle=False)
    steps = train.sequences({"grid": [0, 2, 1], "later": sf.From("tokens", 1)}, within="run")
    windows = steps.windows({"grid": (4, 5), "centre": sf.From("grid", ())}, stride=3, boundary=("wrap", "reflect"))
    picked = sf.concat([rest, train.subset([7, 1, 2]), dataset.split([0.5, 0.5], seed=1)[0]])
    return windows, picked


def loaders(dataset):
    windows, picked = view(dataset)
    recipe = [
        sf.Standardize([[[1.0]], [[2.0]]], 4.0, nan=0),
        sf.RandomCrop((3, 4), (2, 3), pad=1),
        sf.RandomFlip((2, 3), p=0.4),
        sf.Permute(0, 2, 3, 1),
        sf.Cast("float16"),
    ]
    return {
        "weighted": sf.Loader(
            sf.concat([windows, windows.subset([5, 0, 9])]),
            4,
            shuffle=True,
            seed=11,
            weights=[2, 1],
            epoch_size=21,
            transforms={"grid": recipe, "centre": sf.MinMax(0, 2000, to=(-1, 1))},
            pad_value={"later": 9},
            pad_last=True,
            with_index=True,
            verify=True,
            to="numpy",
            rank=1,
            world_size=2,
            threads=2,
            prefetch=3,
            memory="64MiB",
            io="pread",
        ),
        "blocks": sf.Loader(
            picked,
            2,
            shuffle="block",
            shuffle_window=1000,
            drop_last=True,
            transforms={"grid": sf.CenterCrop(3, (1, 2)), "tokens": sf.RandomCrop(2, 0)},
            output={"x": "grid", "y": "tokens"},
        ),
    }


def plain(batches):
    return [{name: [str(values.dtype), values.tolist()] for name, values in batch.items()} for batch in batches]


def results(dataset):
    """What users may have kept beside a loader."""
    try:
        dataset.select("nothing")
    except sf.Error as error:
        kept = error
    return [dataset.stats("run"), dataset.locate(3), sf.From("grid", 1), dataset.fields["grid"], kept]


def shuffled():
    os.utime("rows.npy", (1_700_000_000, 1_700_000_000))
    return sf.convert("rows.npy", "shuffled.sf", shuffle=4, quiet=True)


def main():
    import torch

    torch.save(CHECKPOINT, "checkpoint.pt")
    write_dataset()
    dataset, objects, expected = sf.Dataset("grids.sf"), {}, {}
    made = loaders(dataset)
    for name, loader in made.items():
        loader.set_epoch(2)
        batches = iter(loader)
        next(batches)
        dataset._view.stores[0].path = Path("grids.sf")  # so that the pickles open wherever the folder is
        objects[name] = pickle.dumps([loader, loader.sampler, iter(loader)])
        expected[name] = {"state": loader.state_dict(), "rest": plain(batches), "next": plain(loader)}
    objects["results"] = pickle.dumps([*results(dataset), made["blocks"].report()])
    for name, pickled in objects.items():
        Path(f"{name}.pickle").write_bytes(pickled)

    np.save("rows.npy", np.arange(50))
    with contextlib.suppress(KeyboardInterrupt), mock.patch("shardfeed._convert.mixing.Merging.write") as merge:
        merge.side_effect = KeyboardInterrupt
        shuffled()
    expected["shuffled"] = sf.convert("rows.npy", "whole.sf", shuffle=4)[:]["data"].tolist()
    shutil.rmtree("whole.sf")
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
