"""Carries out a plan: has its parts written, and commits them as a dataset."""

import json
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed._convert.faults import is_lasting
from shardfeed._convert.plan.link import link_pieces
from shardfeed._convert.plan.partition import Parts, cost, mixed_bounds, rows_per_part, sorted_run_bytes, suits_threads
from shardfeed._convert.plan.plan import Plan
from shardfeed._convert.sources.records.files import FileTable
from shardfeed._errors import DiskError, InvalidError
from shardfeed._fields import ORIGIN, Field, is_string, to_json
from shardfeed._storage.agreement import check_appendable
from shardfeed._storage.manifest import as_json
from shardfeed._storage.meaning import BY_FIELD, UNKNOWN, merged, restated, stored_meanings
from shardfeed._storage.static_arrays import IN_SHARDS
from shardfeed._storage.store import HIDDEN, JOURNAL, Store
from shardfeed._storage.transaction import NewRows, Transaction
from shardfeed._util.progress import say
from shardfeed._util.text import count_of, format_bytes, quote

from . import runner, shuffle, static
from .copy import CopyTask
from .fingerprint import Fingerprint
from .journal import PartResult
from .options import RunOptions

# Less work than this is done before a worker process has started.
HEAVY = 256 << 20
# So many skipped samples are printed. The metadata lists all, as far as they fit in a quarter of the manifest.
SHOWN_FAULTS = 20
STORED_FAULT_BYTES = 4 << 20


@dataclass
class Conversion:
    plan: Plan
    fingerprint: Fingerprint
    transaction: Transaction
    options: RunOptions

    def run(self, fingerprint_now: Callable[[], Fingerprint]) -> Store:
        if self.plan.linked and not isinstance(self.transaction.path, Path):
            raise InvalidError(f"--link refers to local files, which {self.transaction.name} could not. Leave it out.")
        self._check_fields()
        self.transaction.check_fits(self.plan.fields, as_json(self._metadata([])))
        if text := "\n".join(self.plan.warnings()) if self.options.quiet else str(self.plan):
            say(text)
        rows, results = self._copy()
        if self.plan.linked:
            self._link(rows)

        skipped = self.plan.remarks.skipped + [fault for written in results for _, fault in written.skipped]
        if not rows.count:
            raise InvalidError(f"no sample could be read. The first fault: {skipped[0]}.")
        static.compare_arrays(self.plan, self.options.workers)
        rows.pieces += [(piece, []) for piece in static.write_arrays(self.plan, self.transaction.path)]
        self._check_unchanged(fingerprint_now())
        store = self._commit(rows, skipped)
        shuffle.remove(self.transaction.path / shuffle.FOLDER)

        if skipped:
            _say_skipped(skipped)
        _say_losses(results)
        if not self.options.quiet:
            self._say_written(store, rows.count, results)
        return store

    def _check_fields(self) -> None:
        by_folders = isinstance(self.plan.sides[0][0], FileTable) and any(
            each.classes for each in self.plan.meanings.values()
        )
        check_appendable(
            self.transaction.base, self.transaction.name, self.plan.fields, self.plan.meanings, named_classes=by_folders
        )

    def _commit(self, rows: NewRows, skipped: list[str]) -> Store:
        note = self.fingerprint.entry | {BY_FIELD: True, IN_SHARDS: True}
        return self.transaction.commit(rows, self._metadata(skipped), note)

    def _metadata(self, skipped: list[str]) -> dict[str, Any]:
        """Under an append, the first sources go on speaking for all, as they do within one conversion."""
        metadata = self.plan.metadata
        meanings = self.plan.meanings
        if base := self.transaction.base:
            before = stored_meanings(base)
            meanings = merged([meanings, before])
            metadata = restated(metadata | base.metadata, before, meanings)
        if self.plan.options.categorical and "label" in self.plan.fields and not meanings.get("label", UNKNOWN).classes:
            metadata.pop("classes", None)  # programs take those for the label's
        if skipped:
            metadata["skipped"] = _with_skipped(metadata.get("skipped"), skipped)
        return metadata

    def _check_unchanged(self, now: Fingerprint) -> None:
        if not now.matches(self.fingerprint.entry):
            raise InvalidError(
                f"{self.transaction.name} was not finished: while it was being written, "
                f"{now.difference(self.fingerprint.entry)}. Run it again."
            )

    def _copy(self) -> tuple[NewRows, list[PartResult]]:
        """Writes the fields that are not linked. Returns them, and the results of reading the sources."""
        parts = Parts(self.plan, rows_per_part(self.plan, self.options.shard_size))
        copied = parts[0].fields if len(parts) else {}
        if self.plan.options.shuffle is None:
            results = stored = self._write(
                self.transaction, "converting", lambda number: CopyTask(parts[number]), parts.bounds
            )
        else:
            copied[ORIGIN] = HIDDEN[ORIGIN]
            store, results = self._sort(parts, copied, self.plan.options.shuffle)
            stored = self._merge(store, results, self.plan.options.shuffle)
        return _rows(self.plan.fields | copied, list(copied), results, stored), results

    def _link(self, rows: NewRows) -> None:
        plan = self.plan
        assert isinstance(self.transaction.path, Path)
        rows.count = plan.rows
        rows.origins = [origin for table in plan.sides[0] for origin in table.origins(0, table.rows)]
        pieces = link_pieces(plan.sides, [plan.columns[name] for name in plan.linked], self.transaction.path)
        rows.pieces += [(piece, plan.linked) for piece in pieces]

    def _write(
        self,
        transaction: Transaction,
        title: str,
        tasks: Callable[[int], runner.Task],
        bounds: list[int],
        copies: int = 1,
    ) -> list[PartResult]:
        def check_space(rows: int) -> None:
            if not isinstance(transaction.path, Path) or (self.options.compress and copies == 1):
                return  # a bucket has room, and what compressed data takes is not known
            needed = (1 if self.options.compress else copies) * self.plan.size() * rows // self.plan.rows
            free = shutil.disk_usage(transaction.path).free
            if needed > free:
                raise DiskError(
                    f"{self.transaction.name} needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free. "
                    "Make room, choose another disk, or use --cast, --compress or --link."
                )

        if not (transaction.path / JOURNAL).exists():
            check_space(bounds[-1])  # before a journal is begun, so that a refusal leaves nothing behind
        return runner.run(
            transaction,
            self._work(transaction),
            tasks,
            np.diff(bounds).tolist(),
            self.options,
            heavy=cost(self.plan) > HEAVY,
            on_threads=suits_threads(self.plan),
            title=title,
            check=check_space,
            explain=self._difference,
        )

    def _work(self, transaction: Transaction) -> dict[str, Any]:
        """What a journal's parts must have been written for. Another version may have interpreted a source otherwise."""
        work = self.fingerprint.entry | {"base": transaction.base and transaction.base.id}
        if any(table.interpreted or table.adjustments for tables in self.plan.sides for table in tables):
            work["fields"] = to_json(self.plan.fields)
        return work

    def _difference(self, work: Any) -> str:
        if self.fingerprint.matches(work) and work.get("fields") != self._work(self.transaction).get("fields"):
            return "another version of shardfeed read its sources in another way"
        return self.fingerprint.difference(work)

    def _sort(self, parts: Parts, fields: dict[str, Field], seed: int) -> tuple[Store, list[PartResult]]:
        """The first pass of a shuffle, into a dataset of its own."""

        run_bytes = sorted_run_bytes(self.plan)

        def task(number: int) -> shuffle.Sorting:
            return shuffle.Sorting(parts[number], self.plan.rows, seed, run_bytes)

        folder = self.transaction.path / shuffle.FOLDER
        (self.transaction.path / JOURNAL).touch()  # marks the folder as an unfinished dataset's
        try:
            with runner.writing(replace(self.options, output=folder, append=False, overwrite=True)) as transaction:
                results = self._write(transaction, "sorting", task, parts.bounds, copies=2)
                store = transaction.commit(_rows(fields, list(fields), results, results), {}, {}, resumable=True)
        except InvalidError as error:
            if is_lasting(error):
                shuffle.remove(folder)
            raise
        return store, results

    def _merge(self, store: Store, sorted_parts: list[PartResult], seed: int) -> list[PartResult]:
        """The second pass, from that dataset into the output."""
        skipped = np.array([row for written in sorted_parts for row, _ in written.skipped], np.int64)
        base = self.transaction.base.rows if self.transaction.base else 0
        size = sum(map(store.native.logical_bytes, range(len(store.columns))))
        bounds = mixed_bounds(self.plan, size)
        cuts = shuffle.cut_runs(store, bounds, self.plan.rows, seed)

        def task(number: int) -> shuffle.Merging:
            return shuffle.Merging(store, cuts[number], cuts[number + 1], self.plan.rows, seed, skipped, base)

        return self._write(self.transaction, "mixing", task, bounds)

    def _say_written(self, store: Store, rows: int, results: list[PartResult]) -> None:
        missing: Counter[str] = Counter()
        for written in results:
            missing.update(written.missing)
        for name, count in missing.items():
            became = "empty" if is_string(self.plan.columns[name].field) else "NaN"
            say(f"{count_of(count, 'missing value')} of {quote(name)} became {became}")
        say(self._summary(store, rows))

    def _summary(self, store: Store, rows: int) -> str:
        total = "" if rows == store.rows else f", which now has {store.rows:,}"
        return f"wrote {count_of(rows, 'sample')} to {self.transaction.name}{total}"


def _with_skipped(earlier: Any, faults: list[str]) -> dict[str, Any]:
    """The metadata's entry, with those of earlier steps."""
    count = len(faults)
    if isinstance(earlier, dict) and isinstance(earlier.get("count"), int) and isinstance(earlier.get("first"), list):
        count, faults = earlier["count"] + count, earlier["first"] + faults
    sizes = accumulate(len(json.dumps(fault)) + 8 for fault in faults)
    return {"count": count, "first": faults[: sum(size <= STORED_FAULT_BYTES for size in sizes)]}


def _say_losses(results: list[PartResult]) -> None:
    losses: Counter[str] = Counter()
    for written in results:
        losses.update(written.losses)
    for loss, count in losses.items():
        say(f"warning: {count_of(count, 'image')} {loss}")


def _say_skipped(skipped: list[str]) -> None:
    lines = [f"skipped {len(skipped):,}:", *skipped[:SHOWN_FAULTS]]
    if len(skipped) > SHOWN_FAULTS:
        lines.append(f'and {len(skipped) - SHOWN_FAULTS:,} more: see metadata["skipped"]')
    say("\n  ".join(lines))


def _rows(fields: dict[str, Field], names: list[str], results: list[PartResult], stored: list[PartResult]) -> NewRows:
    """The origins come from the parts that read the sources, and the pieces, with the fields `names`, from `stored`."""
    pieces = [(piece, names) for written in stored for piece in written.pieces]
    origins = [origin for written in results for origin in written.origins]
    return NewRows(fields, sum(written.rows for written in stored), pieces, origins)
