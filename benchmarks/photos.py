"""Photos: loading them beside other loaders, converting them, and loading four times as many as fit in memory."""

import math
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import data
import disk
import measure
import numpy as np
import shardfeed as sf
import torch
from measure import GIB
from photo_loaders import BATCH, LOADERS, SIZE, recipe
from PIL import Image

# By workload: how its folder is made, the number of photos, the loaders, and the batches that are timed.
PEERS = ["shardfeed", "FFCV", "DALI", "DataLoader", "TurboLoader", "SPDL"]
WORKLOADS = {
    "photos": (data.photos, 6000, [*PEERS, "shardfeed, stored decoded", "FFCV, stored decoded"], 40),
    "large": (data.large_photos, 256, [*PEERS, "shardfeed, --max-side 512"], 4),
}
MEMORY = 2 * GIB


def images_per_second(batches: Iterator[Any], count: int) -> float:
    """The first batches take whatever was prefetched. An even `count` gives two workers equal shares."""
    for _ in range(4):
        batch = np.asarray(next(batches))
        assert (batch.shape, batch.dtype) == ((BATCH, 3, SIZE, SIZE), np.float32)
        assert abs(batch.mean()) < 1.5 and 0.4 < batch.std() < 2, "it is not normalized"
    for _ in range(2):
        next(batches)
    done, start = 0, time.perf_counter()
    while done < count or done % 2 or time.perf_counter() - start < 3:
        next(batches)
        done += 1
    return done * BATCH / (time.perf_counter() - start)


def child(task: str, name: str, source: str, path: str, count: str, setting: str) -> Any:
    loader = LOADERS[name]
    if task == "write":
        return loader.write(Path(source), Path(path))
    measure.warm([Path(path).resolve()])
    return images_per_second(iter(loader.load(Path(path), task == "train", loader.settings[int(setting)])), int(count))


def spread(values: list[float], digits: int = 0) -> str:
    return f"{statistics.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def beside_peers(workload: str, given: Any) -> None:
    make, photos, names, count = WORKLOADS[workload]
    source, folder = make(given.data, max(BATCH, int(photos * given.scale))), given.data / "peers"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    paths = {name: folder / str(number) for number, name in enumerate(names) if name.split(",")[0] in given.peers}
    for name, path in paths.items():
        measure.in_child(__file__, "write", name, source, path, 0, 0)
    runs: dict[tuple[str, str, int], list[float]] = {}
    for _ in range(given.rounds):
        for task in ("train", "validate"):
            for name, path in paths.items():
                for setting in range(len(LOADERS[name].settings)):
                    rate = measure.in_child(__file__, task, name, source, path, count, setting)
                    runs.setdefault((name, task, setting), []).append(rate)

    def best(name: str, task: str) -> list[float]:
        return max((rates for key, rates in runs.items() if key[:2] == (name, task)), key=statistics.median)

    measure.header(f"{workload}, images a second", "training", "shardfeed is", "validation", "shardfeed is", "stored")
    for name, path in paths.items():
        cells = []
        for task in ("train", "validate"):
            ratio = statistics.median(best("shardfeed", task)) / statistics.median(best(name, task))
            cells += [spread(best(name, task)), "" if name.startswith("shardfeed") or "," in name else f"{ratio:.2f}x"]
        measure.row(name, *cells, f"{measure.size_on_disk(path.resolve()) / 1e6:,.0f} MB")
    shutil.rmtree(folder)


class Decoded(torch.utils.data.Dataset):
    """Decodes and does nothing else: it does not even hand over the pixels."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> int:
        with Image.open(self.files[index]) as image:
            return image.convert("RGB").width


def converting(given: Any) -> None:
    source, output = data.photos(given.data, int(6000 * given.scale)), given.data / "converted.sf"
    loader = torch.utils.data.DataLoader(Decoded(sorted(source.glob("*/*.jpg"))), BATCH, num_workers=measure.CORES)
    jobs = {
        "shardfeed convert": lambda: measure.run_command("convert", source, "-o", output, "--quiet"),
        "a DataLoader that only decodes": lambda: sum(map(len, loader)),
    }
    times: dict[str, list[float]] = {name: [] for name in jobs}
    measure.warm([source])
    for _ in range(given.rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
        ratio = measure.size_on_disk(output) / measure.size_on_disk(source)
        shutil.rmtree(output)
    measure.header("converting", "seconds")
    for name, seconds in times.items():
        measure.row(name, spread(seconds, 1))
    print(f"\nThe dataset is {ratio:.4f} times its files.")


def beyond_memory(given: Any) -> None:
    small = sf.convert(data.photos(given.data, 6000), given.data / "photos.sf", quiet=True)
    copies = math.ceil(4 * MEMORY * given.scale / measure.size_on_disk(given.data / "photos.sf"))
    large = sf.convert(sf.concat([small] * copies), path := given.data / "many-photos.sf", quiet=True, overwrite=True)

    def rate(dataset: sf.Dataset, **options: Any) -> float:
        transforms = {"image": recipe(train=True)}
        with sf.Loader(
            dataset, BATCH, shuffle=True, transforms=transforms, output="image", drop_last=True, **options
        ) as loader:
            return images_per_second(measure.forever(loader), 200)

    cached, streamed = [], []
    for _ in range(given.rounds):
        measure.warm([given.data / "photos.sf"])
        cached.append(rate(small))
        measure.evict(path)
        with disk.only_free(MEMORY * given.scale):
            streamed.append(rate(large))
    measure.header("beyond memory", "images a second", "of the cached rate")
    measure.row("cached", spread(cached), "")
    share = statistics.median(streamed) / statistics.median(cached)
    measure.row(
        f"{measure.size_on_disk(path) / GIB:.1f} GiB, with {MEMORY * given.scale / GIB:g} free",
        spread(streamed),
        f"{share:.0%}",
    )
    shutil.rmtree(path)

    photos = sf.convert(data.large_photos(given.data, 256), given.data / "large.sf", encoded=["image"], quiet=True)
    print("\nOwn memory of a loader of 12-megapixel photos, without the batch in hand:")
    for limit in (320 << 20, 512 << 20):
        used = measure.in_child(__file__, "memory", given.data / "large.sf", limit)
        print(f"  {used >> 20} MiB under memory={limit >> 20} MiB, over {len(photos)} photos")


def peak_memory(path: str, limit: str) -> int:
    before = measure.own_memory()
    transforms = {"image": recipe(train=True)}
    loader = sf.Loader(sf.Dataset(path), BATCH, shuffle=True, transforms=transforms, to="numpy", memory=int(limit))
    with measure.peak_of(measure.own_memory) as peak:
        held = max(batch["image"].nbytes for batch in loader)
    return peak[0] - before - held


def main() -> None:
    names = [*WORKLOADS, "converting", "memory"]
    given = measure.arguments(__doc__, names, scale=1.0, rounds=3, peers=" ".join(PEERS))
    for name in given.names:
        if name in WORKLOADS:
            beside_peers(name, given)
        else:
            {"converting": converting, "memory": beyond_memory}[name](given)


if __name__ == "__main__":
    measure.serve_child(lambda task, *rest: peak_memory(*rest) if task == "memory" else child(task, *rest))
    main()
