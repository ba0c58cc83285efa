"""Transfer rate and step time on a GPU: shardfeed beside DataLoader(pin_memory=True)."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import measure
import shardfeed as sf
import torch
from cached import Samples
from workloads import WORKLOADS


def seconds_per_batch(batches: Iterator[Any], step: Callable[[list[torch.Tensor]], object], seconds: float) -> float:
    def advance() -> None:
        batch = next(batches)
        tensors = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, list) else [batch]
        step([tensor.to("cuda", non_blocking=True) for tensor in tensors])

    for _ in range(10):
        advance()
    torch.cuda.synchronize()
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        advance()
        count += 1
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def main() -> None:
    given = measure.arguments(__doc__, ["records", "clips", "windows", "fields"], scale=1.0, seconds=3.0)
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    print(torch.cuda.get_device_name(), "with", measure.CORES, "cores and torch", torch.__version__)
    weights = torch.randn(4096, 4096, device="cuda")

    def train(tensors: list[torch.Tensor]) -> float:
        """Reads the batch, multiplies, and waits for the result as logging a loss would."""
        return (weights @ weights * tensors[0].sum()).sum().item()

    measure.header("workload", "loader", "GB/s to the GPU", "step, ms", "step with the batch already there, ms")
    for name in given.names:
        workload = WORKLOADS[name](given.data, given.scale)
        measure.warm(workload.files)
        ours = functools.partial(
            sf.Loader, workload.dataset, workload.batch, shuffle=True, drop_last=True, transforms=workload.transforms
        )
        usual = {
            "shuffle": True,
            "drop_last": True,
            "pin_memory": True,
            "num_workers": measure.CORES,
            "persistent_workers": True,
        }
        loaders = {
            'shardfeed, device="cuda"': ours(device="cuda"),
            "shardfeed, own copy": ours(),
            "DataLoader": torch.utils.data.DataLoader(Samples(workload), workload.batch, **usual),
        }
        ready = next(iter(ours(device="cuda")))
        least = seconds_per_batch(measure.forever([ready]), train, 1)
        for title, loader in loaders.items():
            transfer, step = (seconds_per_batch(measure.forever(loader), work, given.seconds) for work in (len, train))
            measure.row(
                name,
                title,
                f"{measure.size_of(ready) / transfer / measure.GB:.1f}",
                f"{1000 * step:.2f}",
                f"{1000 * least:.2f}",
            )


if __name__ == "__main__":
    main()
