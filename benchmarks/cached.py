"""Shuffled batches of torch tensors from data in the page cache: shardfeed, with its defaults, beside other ways."""

import functools
import itertools
import statistics
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import measure
import shardfeed as sf
import torch
from measure import CORES, Rate, forever, rate
from tensordict import TensorDict
from workloads import WORKLOADS, Take, Workload, random_batches


class Samples(torch.utils.data.Dataset):
    def __init__(self, workload: Workload) -> None:
        self.count, self.sample = len(workload.dataset), workload.usual

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.sample(index)


def contenders(workload: Workload, seconds: float, others: bool) -> dict[str, Callable[[], Rate]]:
    dataset, batch = workload.dataset, workload.batch
    orders = [random_batches(len(dataset), batch) for _ in range(CORES)]

    def ours(dataset: sf.Dataset, options: dict[str, Any]) -> Rate:
        with sf.Loader(dataset, batch, shuffle=True, transforms=workload.transforms, **options) as loader:
            return rate(forever(loader), seconds)

    def by_hand(take: Take, threads: int) -> Rate:
        starts = [itertools.chain([next(order)], order) for order in orders[:threads]]
        with ThreadPoolExecutor(threads) as pool:
            rates = list(pool.map(lambda order: rate(map(take, order), seconds), starts))
        return Rate(sum(each.bytes_per_second for each in rates))

    def usual(workers: int) -> Rate:
        sampler = (picks.tolist() for picks in orders[0])
        return rate(
            iter(torch.utils.data.DataLoader(Samples(workload), batch_sampler=sampler, num_workers=workers)), seconds
        )

    with sf.Loader(dataset, batch, transforms=workload.transforms) as loader:
        # Whole cache lines where the size is odd, so that the limit can write around the cache.
        sizes = [tensor[0].nbytes for tensor in next(iter(loader)).values()]
        size = sum(sizes) // 64 * 64 if not workload.arrays else sizes[0]
    found = {"shardfeed": functools.partial(ours, dataset, {})}
    gathers = [
        functools.partial(measure.gather_limit, workload.memory, size, batch, around) for around in (False, True)
    ]
    for number, limit in enumerate(workload.limits or gathers):
        found[f"limit: {number}"] = lambda limit=limit: Rate(limit())
    for name, take in workload.hand_tuned.items():
        found[f"hand-tuned: {name}"] = functools.partial(by_hand, take, 1 if name == "torch" else CORES)
    found |= {name: functools.partial(ours, *variant) for name, variant in workload.variants.items()}
    if others:
        found |= {f"usual: {workers}": functools.partial(usual, workers) for workers in (0, CORES)}
    if others and workload.arrays:
        table = TensorDict({name: torch.from_numpy(array) for name, array in workload.arrays.items()}, [len(dataset)])
        for threads in (1, CORES):
            found[f"TensorDict: {threads}"] = functools.partial(
                by_hand, lambda picks: list(table[torch.from_numpy(picks)].values()), threads
            )
    return found


def main() -> None:
    given = measure.arguments(__doc__, WORKLOADS, scale=1.0, rounds=5, seconds=0.6, others=1)
    warnings.simplefilter("ignore", DeprecationWarning)
    measure.header(
        "GB/s",
        "shardfeed",
        "limit",
        "hand-tuned",
        "TensorDict",
        "DataLoader",
        "of the limit",
        "times hand-tuned",
        "CPU s/GB",
    )
    variants = []
    for name in given.names:
        workload = WORKLOADS[name](given.data, given.scale)
        runs = contenders(workload, given.seconds, bool(given.others))
        measure.warm(workload.files)
        for contender in ["shardfeed", "limit: 0", *workload.variants]:  # fills the page tables
            runs[contender]()
        results = measure.interleave(runs, given.rounds)
        ours, limit, tuned = (measure.median(results[each]) for each in ("shardfeed", "limit", "hand-tuned"))
        rest = [
            f"{measure.median(results[each]) / measure.GB:.3g}" if each in results else ""
            for each in ("limit", "hand-tuned", "TensorDict", "usual")
        ]
        cpu = statistics.median(each.cpu_per_gb for each in results["shardfeed"])
        measure.row(
            name,
            measure.spread(results["shardfeed"]),
            *rest,
            f"{ours / limit:.0%}",
            f"{ours / tuned:.2f}",
            f"{cpu:.2f}",
        )
        variants += [
            (f"{name}, {each}", measure.spread(results[each]), f"{measure.median(results[each]) / ours:.0%}")
            for each in workload.variants
        ]
    measure.header("variant", "GB/s", "of the plain rate")
    for variant in variants:
        measure.row(*variant)


if __name__ == "__main__":
    main()
