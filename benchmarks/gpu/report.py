"""Runs the jobs in turn, and prints their rows as Markdown."""

import time
from typing import NamedTuple

import jobs


class Table(NamedTuple):
    title: str
    columns: tuple[str, ...]
    jobs: list[jobs.Job]
    # Whether the later tables are pointless if this one fails.
    needed: bool = False


def _row(cells: tuple[str, ...], width: int) -> None:
    padded = [cell.replace("|", r"\|") for cell in cells] + [""] * (width - len(cells))
    print("| " + " | ".join(padded) + " |", flush=True)


def show(tables: list[Table], start: float, label: str = "") -> int:
    """Returns the number of failures. A job has its own seconds, and those that the jobs before it left over."""
    deadline, failed, skipped = start, 0, 0
    for table in tables:
        print(f"### {table.title}{label}\n")
        width = len(table.columns)
        _row(table.columns, width)
        _row(("---",) * width, width)
        for job in table.jobs:
            deadline += job.seconds
            for row in jobs.run(job, deadline):
                if isinstance(row, jobs.Stopped):
                    failed, skipped = failed + row.failed, skipped + (not row.failed)
                    row = (f"{'**FAILED**' if row.failed else 'skipped'}: {row.reason}",)
                _row((job.name, *row), width)
        print()
        if table.needed and failed:
            break
    print(f"{failed} failed and {skipped} skipped, in {time.monotonic() - start:.0f} s{label}.")
    return failed
