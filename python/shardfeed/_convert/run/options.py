"""The arguments that `convert` and `build` share. They decide how the work is done, and not what a sample is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from shardfeed._convert.workers import Workers
from shardfeed._remote.url import Url, locate
from shardfeed._storage.compression import Compress, parse_compress
from shardfeed._storage.transaction import check_arguments
from shardfeed._util.arguments import flag, parse_bytes
from shardfeed._util.paths import PathLike

# What to use in place of the keywords that other libraries have for these.
INSTEAD = dict.fromkeys(("num_workers", "num_proc", "n_jobs"), "Use workers=.")


@dataclass(frozen=True)
class RunOptions:
    output: PathLike | Url
    compress: Compress
    append: bool
    overwrite: bool
    shard_size: int
    # From `workers` and `executor`. They start when there is work for them.
    workers: Workers
    quiet: bool


def parse_run_options(given: Mapping[str, Any]) -> RunOptions:
    """`given` has the arguments of `sf.convert` or `sf.build`."""
    output = locate(given["output"], given["storage_options"])
    check_arguments(output, append=given["append"], overwrite=given["overwrite"])
    return RunOptions(
        output,
        parse_compress(given["compress"]),
        shard_size=parse_bytes(given["shard_size"], "shard_size"),
        workers=Workers(given["workers"], given["executor"]),
        **{name: flag(given[name], name) for name in ("append", "overwrite", "quiet")},
    )
