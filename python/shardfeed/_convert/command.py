"""`sf.convert`: decides whether there is anything to do, and sees it through."""

import contextlib
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._dataset import Dataset
from .._errors import CorruptError, DiskError, Error, ExistsError, InvalidError, NotFoundError
from .._fields import ORIGIN, Field
from .._output import Output, Rows
from .._progress import say
from .._store import HIDDEN, JOURNAL, LOCK, MANIFEST, PathLike, Store
from .._text import count_of, format_bytes, listing, parse_bytes, quote
from .._view import View
from . import mixing, runner
from .identity import Identity, had_sources
from .linking import link_pieces
from .options import Options, parse_options
from .parts import LARGEST, Parts, Written, cost
from .paths import Side, Sources, check_apart, find_sources, sides_of
from .plan import Plan, make_plan
from .workers import Workers

# Less work than this is done before a worker process has started.
HEAVY = 256 << 20


def existing(path: PathLike) -> Store | None:
    with contextlib.suppress(Error):
        return Store(path)
    return None


def is_complete(store: Store) -> bool:
    return all(path.is_file() and path.stat().st_size == size for path, size, _ in store.native.files())


def convert(
    sources: Any,
    output: PathLike,
    *,
    fields: Iterable[str] | Mapping[str, str] | None = None,
    per_file: bool = False,
    per_group: bool = False,
    sample_axis: int = 0,
    raw: Mapping[str, Any] | None = None,
    cast: Mapping[str, Any] | None = None,
    stack: Mapping[str, str] | None = None,
    ragged: Iterable[str] | None = None,
    resize: tuple[int, int] | None = None,
    mask: Iterable[str] | None = None,
    classes_from: PathLike | Dataset | None = None,
    skip_bad: bool = False,
    link: bool = False,
    shuffle: int | None = None,
    allow_pickle: bool = False,
    append: bool = False,
    overwrite: bool = False,
    shard_size: int | str = "256MiB",
    workers: int | None = None,
    executor: Any = None,
    quiet: bool = False,
) -> Dataset:
    """Converts a path, a glob or a list of them, or joins a dict of those, and returns the dataset.

    Calling it again resumes it, or returns at once if it is complete and the sources are unchanged. Several processes
    may call it at once. docs/converting.md describes the arguments, which are the flags of `shardfeed convert`.
    """
    options = parse_options(locals(), classes_of(classes_from))
    sides, folder = sides_of(sources), Path(os.path.realpath(output))
    try:
        found = find_sources(sides, folder)
    except NotFoundError as error:
        if (store := existing(output)) and had_sources(store.history, sides, options):
            warnings.warn(f"using {output} as it is, because its sources are gone: {error}", stacklevel=2)
            return Dataset._of(View.of(store))
        raise
    check_apart(found, folder)
    identity = Identity(found, options, append)

    def is_done(store: Store | None) -> bool:
        if store is None or not store.history:
            return False
        if append:
            same = any(identity.matches(entry) and entry.get("append") for entry in store.history)
        else:
            same = identity.matches(store.history[0]) and (not overwrite or len(store.history) == 1)
        if not same or is_complete(store):
            return same
        if not overwrite:
            raise CorruptError(
                f"some files of {output} are missing, moved or cut short. Pass --overwrite to convert it again."
            )
        return False

    # Looking before locking lets a finished dataset be read-only.
    if not is_done(store := existing(output)):
        size = parse_bytes(shard_size, "shard_size")
        with (
            Workers(workers, executor) as pool,
            runner.writing(output, pool, append=append, overwrite=overwrite, quiet=quiet) as out,
        ):
            if not is_done(store := out.old):
                if store and not (append or overwrite):
                    why = identity.difference(next(iter(store.history), None))
                    raise ExistsError(
                        f"{output} holds a different dataset: {why}. Pass --overwrite to replace it, or --append to add to it."
                    )
                if out.base and (repeated := identity.repeated(out.base.history)):
                    warnings.warn(
                        f"{output} has the samples of {listing(repeated)} already, and will have them twice.",
                        stacklevel=2,
                    )
                conversion = _Conversion(_plan(found, options, pool, out), identity, out, pool, size, quiet)
                return Dataset._of(View.of(conversion.run(lambda: Identity(found, options, append))))
    assert store
    if not quiet:
        say(f"{output} is up to date, with {count_of(store.rows, 'sample')}. To convert it anew, remove it first.")
    return Dataset._of(View.of(store))


def classes_of(source: PathLike | Dataset | None) -> list[str]:
    if source is None:
        return []
    if not (classes := (source if isinstance(source, Dataset) else Dataset(source)).metadata.get("classes")):
        raise InvalidError(
            f"--classes-from: {source} has no class names. Name a dataset that was made from a folder of classes."
        )
    return list(classes)


def _plan(found: list[tuple[Side, Sources]], options: Options, pool: Workers, out: Output) -> Plan:
    plan = make_plan(found, options, pool)
    out.check_appendable(plan.fields)
    if out.base and out.base.metadata.get("classes") != plan.metadata.get("classes", out.base.metadata.get("classes")):
        raise InvalidError(
            f"cannot append: the classes differ from those of {out.name}. Pass --classes-from {out.name}."
        )
    return plan


@dataclass
class _Conversion:
    plan: Plan
    identity: Identity
    output: Output
    workers: Workers
    shard_size: int
    quiet: bool

    def run(self, identity_now: Callable[[], Identity]) -> Store:
        plan, parts = self.plan, Parts(self.plan, self.shard_size)
        if not self.quiet:
            say(str(plan))
        names = list(parts[0].fields) if len(parts) else []
        fields = plan.fields | {name: HIDDEN[name] for name in names if name in HIDDEN}
        if plan.options.shuffle is None:
            results = stored = self._write(self.output, "converting", parts.__getitem__, parts.bounds)
        else:
            fields[ORIGIN], names = HIDDEN[ORIGIN], [*names, ORIGIN]
            results, stored = self._mix(parts, fields, plan.options.shuffle)
        rows = _rows(fields, names, results, stored)
        if plan.linked:
            rows.count, rows.origins = (
                plan.rows,
                [origin for table in plan.sides[0] for origin in table.origins(0, table.rows)],
            )
            rows.pieces += [
                (piece, plan.linked)
                for piece in link_pieces(plan.sides, [plan.columns[name] for name in plan.linked], self.output.path)
            ]
        skipped = plan.skipped + [fault for written in results for _, fault in written.skipped]
        if not rows.count:
            raise InvalidError(f"no sample could be read. The first fault: {skipped[0]}.")
        if not (now := identity_now()).matches(self.identity.entry):
            raise InvalidError(
                f"{self.output.name} was not finished: while it was being written, {now.difference(self.identity.entry)}. Run it again."
            )
        metadata = plan.metadata | ({"skipped": {"count": len(skipped), "first": skipped[:1000]}} if skipped else {})
        store = self.output.commit(rows, metadata, self.identity.entry)
        _remove_mixing(self.output.path / mixing.FOLDER)
        self._summarise(store, rows.count, skipped, sum((Counter(written.missing) for written in results), Counter()))
        return store

    def _write(
        self, output: Output, title: str, tasks: Callable[[int], runner.Task], bounds: list[int], copies: int = 1
    ) -> list[Written]:
        def check_space(rows: int) -> None:
            needed, free = copies * self.plan.size() * rows // self.plan.rows, shutil.disk_usage(output.path).free
            if needed > free:
                raise DiskError(
                    f"{self.output.name} needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free. Make room, choose another disk, or use --cast or --link."
                )

        check_space(0 if (output.path / JOURNAL).exists() else bounds[-1])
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

    def _mix(self, parts: Parts, fields: dict[str, Field], seed: int) -> tuple[list[Written], list[Written]]:
        """The results of both passes."""
        planned, folder = self.plan.rows, self.output.path / mixing.FOLDER
        (self.output.path / JOURNAL).touch()  # marks the folder as an unfinished dataset's
        try:
            with runner.writing(folder, self.workers, append=False, overwrite=True, quiet=self.quiet) as out:
                first = self._write(out, "sorting", lambda n: mixing.Sorting(parts[n], planned, seed), parts.bounds, 2)
                store = out.commit(_rows(fields, list(fields), first, first), {}, {}, resumable=True)
        except InvalidError:
            _remove_mixing(folder)
            raise
        bounds = np.cumsum([0, *(written.rows for written in first)])
        skipped = np.array([row for written in first for row, _ in written.skipped], np.int64)
        size = sum(map(store.native.field_bytes, range(len(fields))))
        cuts = [*range(0, planned, max(1, planned * min(LARGEST, max(size // 8, 16 << 20)) // max(1, size))), planned]
        base = self.output.base.rows if self.output.base else 0
        return first, self._write(
            self.output,
            "mixing",
            lambda n: mixing.Merging(store, bounds, cuts[n], cuts[n + 1], planned, seed, skipped, base),
            cuts,
        )

    def _summarise(self, store: Store, rows: int, skipped: list[str], missing: Counter[str]) -> None:
        if skipped:
            more = f'\n  and {len(skipped) - 20:,} more: see metadata["skipped"]' * (len(skipped) > 20)
            say(f"skipped {len(skipped):,}:" + "".join(f"\n  {fault}" for fault in skipped[:20]) + more)
        if not self.quiet:
            for name, count in missing.items():
                say(f"{count_of(count, 'missing value')} of {quote(name)} became NaN")
            say(
                f"wrote {count_of(rows, 'sample')} to {self.output.name}"
                + f", which now has {store.rows:,}" * (rows != store.rows)
            )


def _rows(fields: dict[str, Field], names: list[str], results: list[Written], stored: list[Written]) -> Rows:
    pieces = [(piece, names) for written in stored for piece in written.pieces]
    origins = [origin for written in results for origin in written.origins]
    return Rows(fields, sum(written.rows for written in stored), pieces, origins)


def _remove_mixing(folder: Path) -> None:
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if _native.is_own_name(path.name) or path.name in (MANIFEST, JOURNAL, LOCK):
                path.unlink()
        folder.rmdir()
