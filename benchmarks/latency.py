"""How long a trainer waits: for the first batch, for each later one, and in all under a fixed step."""

import functools
import resource
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import data
import measure
import numpy as np
import shardfeed as sf
import torch
from cached import Samples
from workloads import WORKLOADS


def milliseconds(work: Callable[[], Any], repeats: int = 7) -> str:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        kept = work()
        times.append(1000 * (time.perf_counter() - start))
        del kept
    return f"{statistics.median(times):.1f} ms"


def first_batch(dataset: sf.Dataset, batch: int, **options: Any) -> Any:
    batches = iter(sf.Loader(dataset, batch, **{"shuffle": True} | options))
    return next(batches), batches


def opened(path: Path, windows: bool, batch: int, options: dict[str, Any]) -> Any:
    dataset = sf.Dataset(path)
    return first_batch(
        dataset.windows({"A": (161, 161), "B": ()}, boundary="wrap") if windows else dataset, batch, **options
    )


def waits(loader: Any, step: float, steps: int) -> tuple[list[float], list[float], float]:
    """For a trainer that sleeps as if on a GPU: the times of `next` within epochs, those from one epoch to the next,
    and the share of its time spent outside the step, freeing batches included. The first five steps are left out.
    """
    within, between, outside = [], [], []
    start, times, held = time.perf_counter(), [], [None]
    while len(outside) < 5 + steps:
        for batch in loader:
            times.append(time.perf_counter() - start)
            held[0] = batch
            outside.append(time.perf_counter() - start)
            time.sleep(step)
            if len(outside) == 5 + steps:
                break
            start, times = time.perf_counter(), within
        times = between
    lost = statistics.mean(outside[5:])
    return within[4:], between, lost / (lost + step)


def many_linked(folder: Path, count: int) -> Path:
    def make(path: Path) -> None:
        path.mkdir()
        for number in range(count):
            np.save(path / f"{number}.npy", np.full(64, number, "f4"))

    sf.convert(
        data.once(folder / f"small-{count}", make), folder / f"small-{count}.sf", per_file=True, link=True, quiet=True
    )
    return folder / f"small-{count}.sf"


def main() -> None:
    given = measure.arguments(
        __doc__, ["records", "clips", "rows", "windows", "fields"], scale=1.0, step=0.02, files=100_000
    )
    measure.header(
        "workload",
        "open to first batch",
        "median next()",
        "between epochs",
        "waits",
        "waits with a DataLoader",
        "idle CPU",
    )
    for name in given.names:
        workload = WORKLOADS[name](given.data, given.scale)
        measure.warm(workload.files)
        path, batch, options = (
            workload.dataset._view.stores[0].path,
            workload.batch,
            {"transforms": workload.transforms},
        )
        first = milliseconds(functools.partial(opened, path, name == "windows", batch, options))
        with sf.Loader(workload.dataset, batch, shuffle=True, epoch_size=20 * batch, **options) as loader:
            within, between, share = waits(loader, given.step, 150)
            time.sleep(0.3)
            cpu = time.process_time()
            time.sleep(1)
            idle = time.process_time() - cpu
        picks = np.random.default_rng().integers(0, len(workload.dataset), 60 * batch).tolist()
        usual = torch.utils.data.DataLoader(Samples(workload), batch, sampler=picks, num_workers=measure.CORES)
        shares = [f"{each:.1%}" for each in (share, waits(usual, given.step, 30)[2])]
        measure.row(
            name,
            first,
            *(f"{statistics.median(each) * 1e6:.0f} µs" for each in (within, between)),
            *shares,
            f"{idle:.2%}",
        )

    measure.header("samples", "ranks", "shuffle", "first batch", "own memory")
    grids = data.converted("small-grids", {"x": data.flat(given.data, "small-grids", 100, (100, 100))})
    huge = grids.windows({"x": (100, 100)}, boundary="wrap").windows({"x": (3, 3)}, boundary="wrap")
    for shuffle in (True, "block"):
        for size, ranks in [(10**3, 1), (10**10, 1), (10**10, 1024)]:
            options = {"shuffle": shuffle, "rank": ranks - 1, "world_size": ranks}
            before, kept = measure.own_memory(), first_batch(huge.subset(range(size)), 256, **options)
            grown = measure.own_memory() - before
            del kept
            measure.row(
                f"{size:.0e}",
                ranks,
                shuffle,
                milliseconds(functools.partial(first_batch, huge.subset(range(size)), 256, **options)),
                f"{grown / 1e6:.1f} MB",
            )

    if given.files:
        path = many_linked(given.data, given.files)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        start, seen = (
            time.perf_counter(),
            torch.cat([x[:, 0] for x in sf.Loader(sf.Dataset(path), 256, shuffle=True, output="data")]),
        )
        assert seen.sort().values.tolist() == list(range(given.files))
        epoch = time.perf_counter() - start
        print(
            f"\n{given.files:,} linked files open in {milliseconds(lambda: sf.Dataset(path))}; an epoch with 256 descriptors takes {epoch:.1f} s"
        )


if __name__ == "__main__":
    main()
