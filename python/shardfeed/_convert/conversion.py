"""Carries out a plan: has its parts written, and commits them as a dataset."""

import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._errors import DiskError, InvalidError
from .._fields import ORIGIN, Field
from .._output import Output, Rows
from .._progress import say
from .._store import HIDDEN, JOURNAL, Store
from .._text import count_of, format_bytes, quote
from . import mixing, runner
from .identity import Identity
from .journal import Written
from .linking import link_pieces
from .parts import Parts, cost, mixed_bounds
from .plan import Plan
from .workers import Workers

# Less work than this is done before a worker process has started.
HEAVY = 256 << 20
# So many skipped samples are printed, and so many are listed in the metadata.
SHOWN_FAULTS = 20
STORED_FAULTS = 1000


@dataclass
class Conversion:
    plan: Plan
    identity: Identity
    output: Output
    workers: Workers
    shard_size: int
    quiet: bool

    def run(self, identity_now: Callable[[], Identity]) -> Store:
        self._check_appendable()
        if not self.quiet:
            say(str(self.plan))
        rows, results = self._copy()
        if self.plan.linked:
            self._link(rows)

        skipped = self.plan.skipped + [fault for written in results for _, fault in written.skipped]
        if not rows.count:
            raise InvalidError(f"no sample could be read. The first fault: {skipped[0]}.")
        self._check_unchanged(identity_now())
        metadata = dict(self.plan.metadata)
        if skipped:
            metadata["skipped"] = {"count": len(skipped), "first": skipped[:STORED_FAULTS]}
        store = self.output.commit(rows, metadata, self.identity.entry)
        mixing.remove(self.output.path / mixing.FOLDER)

        if skipped:
            _say_skipped(skipped)
        if not self.quiet:
            self._say_written(store, rows.count, results)
        return store

    def _check_appendable(self) -> None:
        output = self.output
        output.check_appendable(self.plan.fields)
        if not output.base or "classes" not in self.plan.metadata:
            return
        if self.plan.metadata["classes"] != output.base.metadata.get("classes"):
            raise InvalidError(
                f"cannot append: the classes differ from those of {output.name}. Pass --classes-from {output.name}."
            )

    def _check_unchanged(self, now: Identity) -> None:
        if not now.matches(self.identity.entry):
            raise InvalidError(
                f"{self.output.name} was not finished: while it was being written, "
                f"{now.difference(self.identity.entry)}. Run it again."
            )

    def _copy(self) -> tuple[Rows, list[Written]]:
        """Writes the fields that are not linked. Returns them, and the results of reading the sources."""
        parts = Parts(self.plan, self.shard_size)
        copied = parts[0].fields if len(parts) else {}
        if self.plan.options.shuffle is None:
            results = stored = self._write(self.output, "converting", parts.__getitem__, parts.bounds)
        else:
            copied[ORIGIN] = HIDDEN[ORIGIN]
            store, results = self._sort(parts, copied, self.plan.options.shuffle)
            stored = self._merge(store, results, self.plan.options.shuffle)
        return _rows(self.plan.fields | copied, list(copied), results, stored), results

    def _link(self, rows: Rows) -> None:
        plan = self.plan
        rows.count = plan.rows
        rows.origins = [origin for table in plan.sides[0] for origin in table.origins(0, table.rows)]
        pieces = link_pieces(plan.sides, [plan.columns[name] for name in plan.linked], self.output.path)
        rows.pieces += [(piece, plan.linked) for piece in pieces]

    def _write(
        self, output: Output, title: str, tasks: Callable[[int], runner.Task], bounds: list[int], copies: int = 1
    ) -> list[Written]:
        def check_space(rows: int) -> None:
            needed = copies * self.plan.size() * rows // self.plan.rows
            free = shutil.disk_usage(output.path).free
            if needed > free:
                raise DiskError(
                    f"{self.output.name} needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free. "
                    "Make room, choose another disk, or use --cast or --link."
                )

        if not (output.path / JOURNAL).exists():
            check_space(bounds[-1])  # before a journal is begun, so that a refusal leaves nothing behind
        return runner.run(
            output,
            self.identity.entry | {"base": output.base and output.base.id},
            tasks,
            np.diff(bounds).tolist(),
            self.workers,
            shard_size=self.shard_size,
            heavy=cost(self.plan) > HEAVY,
            quiet=self.quiet,
            title=title,
            check=check_space,
            explain=self.identity.difference,
        )

    def _sort(self, parts: Parts, fields: dict[str, Field], seed: int) -> tuple[Store, list[Written]]:
        """The first pass of a shuffle, into a dataset of its own."""

        def task(number: int) -> mixing.Sorting:
            return mixing.Sorting(parts[number], self.plan.rows, seed)

        folder = self.output.path / mixing.FOLDER
        (self.output.path / JOURNAL).touch()  # marks the folder as an unfinished dataset's
        try:
            with runner.writing(folder, self.workers, append=False, overwrite=True, quiet=self.quiet) as out:
                results = self._write(out, "sorting", task, parts.bounds, copies=2)
                store = out.commit(_rows(fields, list(fields), results, results), {}, {}, resumable=True)
        except InvalidError:
            mixing.remove(folder)
            raise
        return store, results

    def _merge(self, store: Store, sorted_parts: list[Written], seed: int) -> list[Written]:
        """The second pass, from that dataset into the output."""
        starts = np.cumsum([0, *(written.rows for written in sorted_parts)])
        skipped = np.array([row for written in sorted_parts for row, _ in written.skipped], np.int64)
        base = self.output.base.rows if self.output.base else 0
        size = sum(map(store.native.field_bytes, range(len(store.columns))))
        bounds = mixed_bounds(self.plan.rows, size)

        def task(number: int) -> mixing.Merging:
            start, stop = bounds[number], bounds[number + 1]
            return mixing.Merging(store, starts, start, stop, self.plan.rows, seed, skipped, base)

        return self._write(self.output, "mixing", task, bounds)

    def _say_written(self, store: Store, rows: int, results: list[Written]) -> None:
        missing: Counter[str] = Counter()
        for written in results:
            missing.update(written.missing)
        for name, count in missing.items():
            say(f"{count_of(count, 'missing value')} of {quote(name)} became NaN")
        total = "" if rows == store.rows else f", which now has {store.rows:,}"
        say(f"wrote {count_of(rows, 'sample')} to {self.output.name}{total}")


def _say_skipped(skipped: list[str]) -> None:
    lines = [f"skipped {len(skipped):,}:", *skipped[:SHOWN_FAULTS]]
    if len(skipped) > SHOWN_FAULTS:
        lines.append(f'and {len(skipped) - SHOWN_FAULTS:,} more: see metadata["skipped"]')
    say("\n  ".join(lines))


def _rows(fields: dict[str, Field], names: list[str], results: list[Written], stored: list[Written]) -> Rows:
    """The origins come from the parts that read the sources, and the pieces, with the fields `names`, from `stored`."""
    pieces = [(piece, names) for written in stored for piece in written.pieces]
    origins = [origin for written in results for origin in written.origins]
    return Rows(fields, sum(written.rows for written in stored), pieces, origins)
