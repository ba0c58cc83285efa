"""Calls the user's functions on what a stream reads, and makes a batch of their results."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from shardfeed._batch.buffers import Allocate, Batch
from shardfeed._batch.reader import DRAW, BatchReader
from shardfeed._batch.rows import sources_of, unpadded
from shardfeed._batch.stream import Stream
from shardfeed._batch.tensors import to_tensor
from shardfeed._errors import Error, InvalidError
from shardfeed._fields import INDEX, VALID, Array
from shardfeed._util.arguments import require_fields
from shardfeed._util.text import brief, count_of, listing, printable, quote

from .arrays import BadResultError, Packed, pack
from .collate import Collation, Collator
from .generators import Generators
from .work import Costs, Functions, Work

# A batch's draw is its first sample's with these bits flipped.
BATCH_DRAW = 0x5BD1_E995_9E37_79B9


class Mapper:
    """Its `generators` must have been entered while it makes a batch."""

    def __init__(self, work: Work, reader: BatchReader, functions: Functions, generators: Generators) -> None:
        self._work, self._reader, self.functions, self._generators = work, reader, functions, generators
        self._collation = Collation(reader.fields, reader.channels_last, work.pad_value, work.wanted)
        # The indices of the batch's samples, piece by piece, and what it has cost.
        self._indices: list[Array] = []
        self.costs = Costs()

    def make(self, stream: Stream, allocate: Allocate, put: Callable[[Array], Any]) -> Packed:
        """The stream's next batch. `allocate` is for stacking samples, and `put` for packing."""
        start, self._indices, self.costs = perf_counter(), [], Costs()
        argument = "map"
        try:
            batch, draw = self._map_samples(stream, allocate) if self.functions.map is not None else self._whole(stream)
            if self.functions.map_batch is not None:
                argument = "map_batch"
                batch = self._map_batch(self.functions.map_batch, batch, draw ^ BATCH_DRAW)
            if wanted := self._work.wanted:
                require_fields(wanted, batch, f"output, after {self._name(argument)}")
                batch = {name: batch[name] for name in wanted}
            packed = pack(batch, put)
        except BadResultError as error:
            raise InvalidError(
                f"for {self._place(error.row)}, {self._name(argument)} returned {error.fault}."
            ) from None
        self.costs.samples, self.costs.functions = (
            sum(map(len, self._indices)),
            perf_counter() - start - self.costs.reading,
        )
        return packed

    def _read(self, stream: Stream) -> tuple[Batch, Array]:
        start, piece = perf_counter(), stream.take()
        self.costs.reading += perf_counter() - start
        self._indices.append(piece[INDEX].copy() if self._work.with_index else piece.pop(INDEX))
        return piece, piece.pop(DRAW)

    def _whole(self, stream: Stream) -> tuple[Batch, int]:
        batch, draws = self._read(stream)
        return batch, int(draws[0])

    def _samples(self, piece: Batch) -> Iterator[dict[str, Any]]:
        columns = {name: unpadded(self._reader, piece, name) for name in self._reader.fields}
        for name, field in self._reader.fields.items():
            if None in field.shape[1:] and name not in self._reader.channels_last:
                columns[name] = map(np.ascontiguousarray, columns[name])  # as OpenCV and others need them
        if INDEX in piece:
            columns[INDEX] = piece[INDEX]
        return map(dict, map(zip, itertools.repeat(tuple(columns)), zip(*columns.values(), strict=True)))

    def _map_samples(self, stream: Stream, allocate: Allocate) -> tuple[Batch, int]:
        function: Any = self.functions.map
        piece, draws = self._read(stream)
        size, first_draw = stream.layout.samples + stream.layout.rest, int(draws[0])
        collator, seed, row, valid = Collator(self._collation, size, allocate), self._generators.seed, 0, []
        while True:
            for sample, draw in zip(self._samples(piece), draws.tolist(), strict=True):
                seed(draw)
                try:
                    result = function(sample)
                except Exception as error:
                    self._blame(error, "map", row)
                    raise
                collator.add(row, result)
                row += 1
            if self._work.pads:
                valid.append(piece[VALID])
            if row == size:
                break
            piece, draws = self._read(stream)

        batch = collator.finish()
        require_fields(self._work.padded_names(), batch, f"pad_value, after {self._name('map')}")
        if self._work.with_index:
            batch.setdefault(INDEX, np.concatenate(self._indices))
        if self._work.pads:
            if VALID in batch:
                raise BadResultError(f"{quote(VALID)}, which pad_last=True makes itself. Use another name")
            batch[VALID] = np.concatenate(valid)
        return batch, first_draw

    def _map_batch(self, function: Callable[[Any], Any], batch: Batch, draw: int) -> Batch:
        if self._work.tensors:
            batch = {name: value if isinstance(value, list) else to_tensor(value) for name, value in batch.items()}
        self._generators.seed(draw)
        try:
            result = function(batch)
        except Exception as error:
            self._blame(error, "map_batch", None)
            raise
        if not (isinstance(result, Mapping) and all(isinstance(name, str) for name in result)):
            raise BadResultError(f"{brief(result)}. Return a dict by name. For tuples use output=")
        return dict(result)

    def _name(self, argument: str) -> str:
        return next(name for name in self.functions.named() if name.startswith(f"{argument}="))

    def _place(self, row: int | None) -> str:
        indices = np.concatenate(self._indices)[slice(None) if row is None else [row]]
        sources = sources_of(self._work.view, indices)
        if row is None:
            return (
                f"the batch of {count_of(len(indices), 'sample')} {brief(indices.tolist())}, from {listing(sources, 6)}"
            )
        return f"sample {indices[0]}, from {printable(sources[0])}"

    def _blame(self, error: Exception, argument: str, row: int | None) -> None:
        note = f"It was raised by {self._name(argument)} for {self._place(row)}."
        if isinstance(error, StopIteration):  # which would end the epoch in silence
            raise Error(f"StopIteration. {note}") from error
        error.add_note(note)
