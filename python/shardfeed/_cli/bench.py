import dataclasses
import json
import time
from collections.abc import Iterator
from typing import Any

import click

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import InvalidError
from shardfeed._loader.loader import Loader

# The default batch has so many samples, or as many as fit in so many bytes.
BATCH_SIZE = 256
BATCH_BYTES = 64 << 20


def _default_batch_size(data: Dataset) -> int:
    sample_bytes = sum(map(data._view.sample_bytes, data.fields))
    return max(1, min(BATCH_SIZE, BATCH_BYTES // sample_bytes))


def _endless(loader: Loader) -> Iterator[Any]:
    while True:
        yield from loader


@click.command(short_help="Measure how fast this machine feeds a dataset.")
@click.argument("dataset")
@click.option("--batch-size", type=int, metavar="N", help="[default: 256, or fewer for large samples]")
@click.option(
    "--shuffle", type=click.Choice(["true", "block", "false"], case_sensitive=False), default="true", show_default=True
)
@click.option("--seconds", default=5.0, show_default=True, help="How long to run.")
@click.option("--step", default=0.0, metavar="MS", help="Wait this long after each batch, as a trainer would.")
@click.option(
    "--io", type=click.Choice(["auto", "mmap", "pread", "direct", "sweep"]), default="auto", show_default=True
)
@click.option("--threads", type=int, metavar="N", help="Threads that assemble batches.")
@click.option("--memory", metavar="SIZE", help="The most that the loader may use.")
@click.option("--cache", metavar="FOLDER", help="For a URL, keep what is downloaded here.")
@click.option("--cache-size", metavar="SIZE", help="The most that the cache holds.")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
def bench(
    dataset: str, batch_size: int | None, shuffle: str, seconds: float, step: float, wants_json: bool, **options: Any
) -> None:
    """Runs a loader for a few seconds, then prints its rates and what limits them.

    \b
    Example:
      shardfeed bench train.sf --shuffle block --step 20
    """
    data = Dataset(dataset, cache=options.pop("cache"), cache_size=options.pop("cache_size"))
    if not len(data):
        raise InvalidError(f"{dataset} has no samples to measure.")
    size = batch_size or _default_batch_size(data)
    mode: Any = {"true": True, "false": False}.get(shuffle, shuffle)
    with Loader(data, size, shuffle=mode, to="numpy", rank=0, world_size=1, **options) as loader:
        end = time.monotonic() + seconds
        for _ in _endless(loader):
            if time.monotonic() >= end:
                break
            if step > 0:
                time.sleep(step / 1000)
    report = loader.report()
    click.echo(json.dumps(dataclasses.asdict(report), indent=1) if wants_json else str(report))
