"""`Writer`: makes a dataset from samples in Python."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Self

from shardfeed._errors import ExistsError, InvalidError, WrongTypeError
from shardfeed._fields import Field, check_names, describe
from shardfeed._remote.options import StorageOptions
from shardfeed._remote.url import Url, locate
from shardfeed._util.arguments import parse_bytes
from shardfeed._util.frames import columns_of, is_frame, values_of
from shardfeed._util.keywords import explain_keywords
from shardfeed._util.paths import PathLike
from shardfeed._util.text import brief, listing, quote

from .compression import Compress, parse_compress
from .manifest import check_metadata
from .origins import UNKNOWN, Origin
from .samples import EncodedSamples, MisfitError, OtherNamesError, encode_samples, mismatch
from .shard_writer import ShardWriter, check_storable
from .transaction import NewRows, Transaction


def check_declared(path: PathLike | Url, fields: Mapping[str, Field] | None) -> dict[str, Field]:
    if fields is not None and not (isinstance(fields, Mapping) and all(isinstance(f, Field) for f in fields.values())):
        raise WrongTypeError('fields must be a dict such as {"x": sf.Field("float32", (None, 6))}.')
    if fields:
        check_names(fields)
        check_storable(path, fields)
    return dict(fields or {})


class Writer:
    """Writes samples to a folder. They become a dataset at `close`, or at the end of a `with` that raised nothing.

    Args:
        path: The folder or URL to write.
        fields: By name, an `sf.Field`. Other fields take the type and shape of their first value, and later values
            must fit that exactly.
        metadata: A dict to keep with the dataset, as JSON.
        compress: "zstd" or "lz4" for all fields but images and labels, or a dict with one for each of some fields.
        shard_size: The most bytes that a shard holds, as a number or as text such as "256MiB".
        append: Add the samples to the dataset at `path`.
        overwrite: Replace the dataset at `path`.
        storage_options: For a URL, settings and credentials that come before those of the environment.

    Example:
        >>> with sf.Writer("made.sf") as writer:
        ...     writer.add({"x": np.zeros(3, "float32"), "name": "first"})
        >>> sf.Dataset("made.sf")
        <Dataset of 1 sample; x: float32 (3,), name: str>
    """

    @explain_keywords({})
    def __init__(
        self,
        path: PathLike,
        fields: Mapping[str, Field] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        compress: Compress = None,
        shard_size: int | str = "256MiB",
        append: bool = False,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        place = locate(path, storage_options)
        self._declared, self._compress = check_declared(place, fields), parse_compress(compress)
        self._metadata, self._shard_size = check_metadata(metadata), parse_bytes(shard_size, "shard_size")
        self._fields: dict[str, Field] = {}
        self._shards: ShardWriter | None = None
        self._failed = False
        self._transaction = Transaction(place, append=append, overwrite=overwrite)
        self._abandon = weakref.finalize(self, _abandon, self._transaction)
        try:
            if self._transaction.old and not (append or overwrite):
                raise ExistsError(f"{path} already holds a dataset. Pass append=True or overwrite=True.")
            if base := self._transaction.base:
                self._declared = base.fields | self._declared
                self._transaction.check_appendable(self._declared, self._metadata)
            self._transaction.check_fits(self._declared, self._metadata)
        except BaseException:
            self._end(sweep=False)
            raise

    def add(self, sample: Mapping[str, Any]) -> None:
        """Adds one `sample`: a dict with an array, a tensor, a number or a string for each field.

        If it is refused, the writer is as it was.

        Example:
            >>> with sf.Writer("tokens.sf", {"ids": sf.Field("int32", (None,))}) as writer:
            ...     writer.add({"ids": [5, 6, 7]})
            ...     writer.add({"ids": [8]})
        """
        self.add_batch({name: [value] for name, value in _checked(sample).items()})

    def add_batch(self, samples: Any) -> None:
        """Adds `samples`: a DataFrame, or a dict with an array or a list for each field. If any is refused, none is.

        Example:
            >>> with sf.Writer("pairs.sf") as writer:
            ...     writer.add_batch({"x": np.ones((2, 3)), "name": ["first", "second"]})
        """
        if not self._abandon.alive:
            raise InvalidError(f"the writer of {self._transaction.name} is closed.")
        if self._transaction.is_inherited:
            raise InvalidError(
                f"the writer of {self._transaction.name} belongs to the process that this one was forked from. "
                "Add the samples there, or use sf.build, which runs a function in several processes."
            )
        if is_frame(samples):
            samples = _columns(samples)
        counts = {name: _count(name, rows) for name, rows in _checked(samples).items()}
        if len(set(counts.values())) > 1:
            raise InvalidError(f"the fields have different numbers of samples: {counts}.")
        if not (count := next(iter(counts.values()))):
            return
        fields, columns = self._encode(samples)
        if self._shards is None:
            if fields != self._declared:  # those were checked at the start
                check_names(fields)
                self._transaction.check_appendable(fields, self._metadata)
                self._transaction.check_fits(fields, self._metadata)
            self._fields, self._shards = (
                fields,
                ShardWriter(self._transaction.path, fields, self._shard_size, self._compress),
            )
        try:
            self._shards.write(columns, count)
        except BaseException:
            self._failed = True
            self._end(sweep=True)  # some fields may have the rows, and others not
            raise

    def _encode(self, samples: Mapping[str, Any]) -> EncodedSamples:
        done = self._shards.rows if self._shards else 0
        try:
            return encode_samples(samples, self._fields, self._declared)
        except OtherNamesError as error:
            raise InvalidError(
                f"sample {done} has the fields {listing(samples)}, and should have {listing(error.expected)}."
            ) from None
        except MisfitError as error:
            known = f". The field is {describe(error.field)}" if error.field else ""
            raise mismatch(f"sample {done + error.row}", error.name, error.fault + known, error.field) from None

    def close(self) -> None:
        """Commits the dataset. Once this returns, it is on disk. In a forked child it does nothing.

        Example:
            >>> writer = sf.Writer("one.sf")
            >>> writer.add({"y": 1})
            >>> writer.close()
        """
        if self._transaction.is_inherited:
            return
        if self._failed:
            raise InvalidError(f"a write to {self._transaction.name} failed earlier, so nothing was stored.")
        if not self._abandon.alive:
            return
        try:
            if not (fields := self._fields or self._declared):
                raise InvalidError(
                    f"no sample was added to {self._transaction.name}. To write an empty dataset, pass fields=."
                )
            count, pieces = (self._shards.rows, self._shards.finish()) if self._shards else (0, [])
            rows = NewRows(fields, count, [(piece, list(fields)) for piece in pieces], [Origin(UNKNOWN, "", 0, count)])
            self._transaction.commit_without_opening(rows, self._metadata, {})
        except BaseException:
            self._failed = True
            self._end(sweep=True)
            raise
        self._end(sweep=False)

    def _end(self, *, sweep: bool) -> None:
        self._shards = None
        if self._abandon.detach():
            if sweep:
                self._transaction.sweep()
            self._transaction.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        else:
            self._end(sweep=True)


def _checked(sample: Any) -> Mapping[str, Any]:
    if not isinstance(sample, Mapping) or not sample:
        raise WrongTypeError(f"a sample is a dict with a value for each field, not {brief(sample)}.")
    return sample


def _columns(frame: Any) -> dict[str, Any]:
    columns = {}
    for name, column in columns_of(frame).items():
        values = values_of(column)
        if values.dtype.kind in "Mm":
            raise WrongTypeError(
                f"{quote(name)} holds times, whose unit add_batch could not keep. Make them integers, or use sf.convert."
            )
        columns[name] = values.tolist() if values.dtype == object else values
    return columns


def _count(name: str, rows: Any) -> int:
    if isinstance(rows, str | bytes | Mapping) or not hasattr(rows, "__len__") or not getattr(rows, "ndim", 1):
        raise WrongTypeError(
            f"add_batch takes an array or a list of samples for {quote(name)}. For one sample, use add."
        )
    return len(rows)


def _abandon(transaction: Transaction) -> None:
    if not transaction.is_inherited:
        transaction.sweep()
        transaction.release()
        warnings.warn(
            f"the writer of {transaction.name} was never closed, so its samples were not stored.", stacklevel=1
        )
