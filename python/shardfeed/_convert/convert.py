"""`sf.convert`: decides whether there is anything to do, and sees it through."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import CorruptError, ExistsError, NotFoundError
from shardfeed._remote.options import StorageOptions
from shardfeed._remote.url import resolve
from shardfeed._storage.compression import Compress
from shardfeed._storage.store import Store
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.paths import PathLike
from shardfeed._util.progress import say
from shardfeed._util.text import count_of, listing
from shardfeed._util.warn import warn
from shardfeed._view import View

from .options import parse_options
from .plan.plan import make_plan
from .run import runner
from .run.conversion import Conversion
from .run.fingerprint import Fingerprint, existing, had_sources, is_complete
from .run.options import INSTEAD, RunOptions, parse_run_options
from .sources.paths import check_apart, find_sources
from .sources.sides import sides_of


@explain_keywords(INSTEAD)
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
    stack: Mapping[str, str | Iterable[str]] | None = None,
    categorical: Iterable[str] | None = None,
    on: str | None = None,
    ragged: Iterable[str] | None = None,
    resize: tuple[int, int] | None = None,
    mask: Iterable[str] | None = None,
    encoded: Iterable[str] | None = None,
    max_side: int | None = None,
    quality: int | None = None,
    classes_from: PathLike | Dataset | None = None,
    skip_bad: bool = False,
    link: bool = False,
    shuffle: int | None = None,
    allow_pickle: bool = False,
    compress: Compress = None,
    append: bool = False,
    overwrite: bool = False,
    shard_size: int | str = "256MiB",
    workers: int | None = None,
    executor: Any = None,
    storage_options: StorageOptions = None,
    quiet: bool = False,
) -> Dataset:
    """Converts files or data in memory into a dataset, and returns it. The arguments are the flags of `shardfeed convert`.

    Calling it again resumes it, or returns at once if it is complete and the sources are unchanged. Several processes
    may call it at once. `shardfeed info SOURCE` tells which arguments a source needs.

    Args:
        sources: A path, a glob, an `sf.Dataset`, a DataFrame, an Arrow table, a Hugging Face dataset, or a list of
            them to concatenate. A dict of those, or of arrays and tensors, is joined side by side, under its keys.
        output: The folder or URL to write.
        fields: The keys to keep, or a dict from each field's name to its key.
        per_file: Each file is one sample.
        per_group: Each top-level group of a file is one sample.
        sample_axis: The axis that counts the samples.
        raw: By field, how to read bare little-endian bytes, as in {"x": ("float64", (150, 6))}.
        cast: By field, the type to store. Floats are rounded; any other value that does not fit is an error.
        stack: By field, the columns or variables to stack into it: a list of names, or a pattern such as "feat_*".
        categorical: The columns to store as int64 codes, whose names are kept in the metadata.
        on: The column of a table that names each row's file, in a join of the two.
        ragged: The fields whose shape varies.
        resize: The (height, width) that images are scaled to cover, and cropped to.
        mask: The fields whose images are labels, and keep their stored values.
        encoded: The fields whose images stay JPEG or PNG files. Photos and masks of mixed sizes do without being named.
        max_side: Images with a longer side are scaled down to this, and all images are stored encoded.
        quality: The JPEG quality of photos that are encoded again; 90 by default. Without `max_side`, all photos are.
        classes_from: A dataset whose numbering of classes is used.
        skip_bad: Leave out unreadable samples, and list them in `metadata["skipped"]`.
        link: Refer to flat arrays and HDF5's chunks in the sources instead of copying them.
        shuffle: A seed, to store the samples in random order.
        allow_pickle: Run pickles that need more than containers and arrays. Only for sources that you trust.
        compress: "zstd" or "lz4" for all fields but images and labels, or a dict with one for each of some fields.
        append: Add the samples to the dataset at `output`.
        overwrite: Replace a different dataset at `output`.
        shard_size: The most bytes that a shard holds, as a number or as text such as "256MiB".
        workers: The processes to use; by default one for each usable core.
        executor: Run on a Dask client, a Dask scheduler's address or a `concurrent.futures` executor instead.
        storage_options: For a URL, settings and credentials that come before those of the environment.
        quiet: Print warnings alone.

    Example:
        >>> sf.convert("data.h5", "half.sf", fields=["x"], cast={"x": "float16"}, quiet=True)
        <Dataset of 500 samples; x: float16 (8,)>
    """
    options, run = parse_options(locals()), parse_run_options(locals())
    sides, folder = sides_of(sources, storage_options=storage_options), resolve(run.output)
    try:
        found = find_sources(sides, folder)
    except NotFoundError as error:
        store = existing(folder)
        if store is None or not had_sources(store.history, sides, options):
            raise
        warn(f"using {output} as it is, because its sources are gone: {error}")
        return Dataset._of(View.of(store))
    check_apart(found, folder)
    fingerprint = Fingerprint(found, options, run.append)

    # Looking before locking lets a finished dataset be read-only.
    store = existing(folder)
    if store and _is_done(store, fingerprint, run):
        return _up_to_date(store, run)

    with run.workers, runner.writing(run) as transaction:
        # Another process may have finished it while this one waited.
        if transaction.old and _is_done(transaction.old, fingerprint, run):
            return _up_to_date(transaction.old, run)
        if transaction.old and not (run.append or run.overwrite):
            why = fingerprint.difference(next(iter(transaction.old.history), None))
            raise ExistsError(
                f"{output} holds a different dataset: {why}. Pass --overwrite to replace it, or --append to add to it."
            )
        if transaction.base and (repeated := fingerprint.repeated(transaction.base.history)):
            warn(f"{output} has the samples of {listing(repeated)} already, and will have them twice.")
        with runner.scratch_folder(transaction) as scratch:
            plan = make_plan(found, options, run.workers, transaction.base, scratch)
            if workers is not None and executor is not None:
                plan.remarks.warnings.append("--workers has no effect with --scheduler: the cluster has its own")
            conversion = Conversion(plan, fingerprint, transaction, run)
            return Dataset._of(View.of(conversion.run(lambda: Fingerprint(found, options, run.append))))


def _is_done(store: Store, fingerprint: Fingerprint, run: RunOptions) -> bool:
    output, overwrite = run.output, run.overwrite
    if not store.history:
        return False
    if run.append:
        same = any(fingerprint.matches(entry) and entry.get("append") for entry in store.history)
    else:
        # Overwriting also drops what has been appended since.
        same = fingerprint.matches(store.history[0]) and (not overwrite or len(store.history) == 1)
    if not same:
        return False
    if is_complete(store):
        doubt = fingerprint.doubt(store, thorough=overwrite)
        if doubt and not overwrite:
            warn(f"using {output} as it is, but {doubt}. To convert it anew, pass --overwrite.")
        return not (doubt and overwrite)
    if overwrite:
        return False
    raise CorruptError(f"some files of {output} are missing, moved or cut short. Pass --overwrite to convert it again.")


def _up_to_date(store: Store, run: RunOptions) -> Dataset:
    if not run.quiet:
        say(f"{run.output} is up to date, with {count_of(store.rows, 'sample')}. To convert it anew, remove it first.")
    return Dataset._of(View.of(store))
