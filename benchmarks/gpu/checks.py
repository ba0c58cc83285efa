"""What only a real GPU can show. Each check takes a path for its dataset. pytest runs them under the mark `cuda`."""

import subprocess
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import SkipTest

import numpy as np
import shardfeed as sf
import torch
from generated import written


def _numbered(count: int, width: int) -> np.ndarray:
    return np.repeat(np.arange(count, dtype="f4")[:, None], width, 1)


def _printed(code: str, path: Path) -> list[str]:
    """By a process that has not used CUDA yet."""
    command = [sys.executable, "-c", textwrap.dedent(code), path]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120)
    assert done.returncode == 0, f"a new process ended with status {done.returncode}"
    return done.stdout.split()


def busy_gpu(path: Path, device: str | None, own_stream: bool) -> None:
    dataset, results = written(path, x=_numbered(400, 1 << 18)), []
    torch.cuda.init()
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for step, x in enumerate(sf.Loader(dataset, 8, device=device, output="x")):
            assert x.is_cuda if device else x.is_pinned()
            if step % 10 > 4:
                torch.cuda._sleep(50_000_000)  # the copy, or the reading of it, falls far behind the loader
            results.append(torch.stack(torch.aminmax(x.to("cuda", non_blocking=True), dim=1)))
    torch.cuda.synchronize()
    assert torch.cat(results, 1).tolist() == [list(range(400))] * 2


def busy_gpu_with_workers(path: Path) -> None:
    dataset, results = written(path, y=np.arange(400)), []
    with sf.Loader(
        dataset, 8, device="cuda", map=lambda s: {"x": np.full(1 << 18, s["y"], "f4")}, output="x"
    ) as loader:
        for x in loader:
            torch.cuda._sleep(20_000_000)
            results.append(torch.stack(torch.aminmax(x, dim=1)))
    assert torch.cat(results, 1).tolist() == [list(range(400))] * 2


def loop_that_never_waits(path: Path) -> None:
    dataset = written(path, x=np.ones((256, 1 << 18), "f4"))
    total = torch.zeros((), device="cuda")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    for x in sf.Loader(dataset, 16, epoch_size=3200, device="cuda", output="x"):
        torch.cuda._sleep(20_000_000)
        total += x[:, 0].sum()
    grown = torch.cuda.memory_reserved() - before
    assert grown < 12 * (16 << 20), f"{grown >> 20} MiB were reserved for batches of 16"
    assert total.item() == 3200


def second_gpu(path: Path) -> None:
    if torch.cuda.device_count() < 2:
        raise SkipTest("needs two GPUs")
    written(path, y=np.arange(1003))
    code = """
        import sys, torch, shardfeed as sf
        total = sum(y.sum() for y in sf.Loader(sf.Dataset(sys.argv[1]), 100, device="cuda:1", output="y"))
        print(total.item(), torch._C._cuda_hasPrimaryContext(0), torch._C._cuda_hasPrimaryContext(1))
    """
    printed = _printed(code, path)
    assert printed == [str(sum(range(1003))), "False", "True"], printed


def fork_after_a_look(path: Path) -> None:
    written(path, y=np.arange(1003))
    code = """
        import os, sys, torch, shardfeed as sf
        loader = sf.Loader(sf.Dataset(sys.argv[1]), 100, output="y")
        next(iter(loader))
        if not (child := os.fork()):
            total = torch.zeros((), dtype=torch.int64, device="cuda")
            for y in loader:
                assert y.is_pinned()
                total += y.to("cuda", non_blocking=True).sum()
            print(total.item(), flush=True)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """
    assert _printed(code, path) == [str(sum(range(1003)))]


def bounded_pinned_blocks(path: Path) -> None:
    written(path, x=_numbered(24, (1 << 18) + 16))  # a little over 1 MiB each, which torch rounds up to 2
    code = """
        import sys, torch, shardfeed as sf
        loader = sf.Loader(sf.Dataset(sys.argv[1]), 1, device="cuda", output="x", memory="16MiB", threads=8, io="mmap")
        total = sum(x[0, 0] for x in loader)
        print(torch.cuda.host_memory_stats()["allocated_bytes.peak"], int(total))
    """
    peak, total = map(int, _printed(code, path))
    assert peak <= 16 << 20, f"{peak} bytes were pinned"
    assert total == sum(range(24))


CHECKS: dict[str, Callable[[Path], None]] = {
    **{
        f"a busy GPU gets right values: {copy}, {stream} stream": partial(
            busy_gpu, device=device, own_stream=stream == "own"
        )
        for copy, device in {"the loader's copy": "cuda", "own copy": None}.items()
        for stream in ("default", "own")
    },
    "a busy GPU gets right values from workers": busy_gpu_with_workers,
    "a loop that never waits does not fill the GPU": loop_that_never_waits,
    "a second GPU is the only one with a context": second_gpu,
    "a fork after a look at one batch can use the GPU": fork_after_a_look,
    "memory= bounds the pinned blocks": bounded_pinned_blocks,
}
