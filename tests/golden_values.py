"""What the datasets in golden/ hold. They were written once, and every release must read them as they are."""

import numpy as np
import shardfeed as sf

NUMBERS = ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
RAGGED = {"one": sf.Field("float32", (None, 2)), "two": sf.Field("int16", (None, 2, None))}


def every_type():
    columns = {name: (np.arange(30).reshape(5, 2, 3) * 7 % 11).astype(sf.Field(name).dtype) for name in NUMBERS}
    return columns | {
        "str": ["", "é", "a\0", "日本", "z"],
        "bytes": [bytes(range(n)) for n in range(5)],
        "one": [np.arange(2 * n, dtype="f4").reshape(n, 2) for n in range(5)],
        "two": [np.arange(2 * n * (4 - n), dtype="i2").reshape(n, 2, 4 - n) for n in range(5)],
    }


def orders(dataset):
    """Something of everything that decides which sample comes when."""
    large = dataset.select("int64").windows({"int64": (900, 900)}, boundary="wrap").windows({"int64": (1, 1)})
    crops = {"transforms": {"int64": [sf.RandomCrop(2, 1), sf.RandomFlip(0)]}, "output": "int64"}
    cases = {
        "table": (dataset, {}),
        "network": (large.subset(range(5000)), {}),
        "large network": (large, {"rank": 2, "world_size": 3}),
        "blocks": (large, {"shuffle": "block", "shuffle_window": "1MiB", "rank": 1, "world_size": 2}),
        "short epochs": (large.subset(range(30)), {"epoch_size": 7}),
        "weights": (dataset, {"weights": [1, 2, 3, 4, 5], "epoch_size": 9}),
        "split": (sf.concat([dataset] * 100).split([0.9, 0.1], seed=4)[1], {}),
        "transforms": (dataset, crops),
    }
    found = {}
    for name, (view, options) in cases.items():
        loader = sf.Loader(
            view, 9, **{"shuffle": True, "seed": 11, "to": "numpy", "with_index": True, "output": "_index"} | options
        )
        loader.set_epoch(3)
        batch = next(iter(loader))
        found[name] = (view.locate(batch).row if name == "split" else batch).ravel().tolist()
    return found


def resumable(dataset):
    view = dataset.select("int64").windows({"int64": (100, 100)}, boundary="edge")
    return sf.Loader(
        view, 4, shuffle="block", shuffle_window=800_000, seed=2, to="numpy", with_index=True, rank=1, world_size=2
    )
