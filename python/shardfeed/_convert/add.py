"""`sf.add_fields`: gives the samples of a dataset more fields, in shards of their own."""

import inspect
from typing import Any

from shardfeed._dataset.dataset import Dataset
from shardfeed._errors import WrongTypeError
from shardfeed._storage.history import ADDED, FROM
from shardfeed._storage.store import Store
from shardfeed._util.paths import PathLike
from shardfeed._util.progress import say
from shardfeed._util.text import listing
from shardfeed._view import View

from .convert import convert
from .options import parse_options
from .plan.plan import make_plan
from .run import runner
from .run.addition import Addition
from .run.fingerprint import Fingerprint
from .run.options import parse_run_options
from .sources.paths import find_sources
from .sources.sides import sides_of

# These would change which samples the dataset has, or their order.
_REFUSED = ("skip_bad", "shuffle", "append", "overwrite")


def _with_defaults(flags: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(convert).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind == each.KEYWORD_ONLY}
    if unknown := [name for name in flags if name not in defaults or name in _REFUSED]:
        raise WrongTypeError(
            f"sf.add_fields has no {unknown[0]}=. It takes the flags of sf.convert, except {', '.join(_REFUSED)}."
        )
    return defaults | flags


def _is_done(store: Store, fingerprint: Fingerprint, quiet: bool) -> bool:
    for step in store.history:
        if isinstance(step, dict) and ADDED in step and fingerprint.matches(step.get(FROM)):
            if not quiet:
                say(f"{store.path} already has {listing(step[ADDED])} from these sources.")
            return True
    return False


def add_fields(path: PathLike, sources: Any, **flags: Any) -> Dataset:
    """Adds fields to the samples of a dataset, and returns it. No shard is rewritten.

    All the fields appear at once or not at all, and datasets that are open stay as they were. Calling it again with
    the same sources resumes it, or adds nothing.

    Args:
        path: The dataset's folder or URL.
        sources: As for `sf.convert`, such as a dict of arrays. Arrays and tables have a row for each sample, in the
            dataset's order unless `on=` names an id. Files are paired with those that the samples came from.
        flags: Those of `sf.convert`, except `skip_bad`, `shuffle`, `append` and `overwrite`.

    Example:
        >>> sf.add_fields("data.sf", {"embedding": np.zeros((500, 16), "float32")}, quiet=True)
        <Dataset of 500 samples; x: float32 (8,), y: int64, embedding: float32 (16,)>
    """
    if isinstance(path, Dataset):
        raise WrongTypeError("add_fields takes the dataset's folder, not an sf.Dataset. Pass its path.")
    given = _with_defaults(flags) | {"output": path, "append": True}
    options, run = parse_options(given), parse_run_options(given)
    store = Store(run.output)
    found = find_sources(sides_of(sources, store.rows, flags.get("storage_options")), store.path)
    fingerprint = Fingerprint(found, options, True)
    # Looking before locking lets a finished dataset be read-only.
    if _is_done(store, fingerprint, run.quiet):
        return Dataset._of(View.of(store))
    with run.workers, runner.writing(run) as transaction, runner.scratch_folder(transaction) as scratch:
        store = transaction.base or Store(run.output)  # which says why it is gone
        if not _is_done(store, fingerprint, run.quiet):
            plan = make_plan(found, options, run.workers, store, scratch, adds=True)
            store = Addition(plan, fingerprint, transaction, run).run(lambda: Fingerprint(found, options, True))
        return Dataset._of(View.of(store))
