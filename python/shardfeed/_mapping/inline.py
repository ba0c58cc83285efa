"""`workers=0`: the functions run on the caller's thread, when it asks for a batch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from shardfeed._batch.buffers import Allocate, Batch, pooled_arrays
from shardfeed._batch.stream import Stream

from .arrays import bytes_of, unpack
from .generators import Generators
from .mapper import Mapper
from .work import Costs


@contextmanager
def _one_thread() -> Iterator[None]:
    """As in a worker, since the last bits of torch's sums depend on its number of threads."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class InlineStream:
    def __init__(
        self, stream: Stream, mapper: Mapper, generators: Generators, allocate: Allocate, costs: Costs
    ) -> None:
        self._stream, self._mapper, self._generators = stream, mapper, generators
        self._allocate, self._stack, self._costs = allocate, pooled_arrays(None), costs

    def poll(self) -> None:
        """Nothing is made ahead."""

    def take(self) -> Batch:
        with self._generators, _one_thread():
            made = self._mapper.make(self._stream, self._stack, bytes_of)
        batch, copies = unpack(made, self._allocate)
        for data, buffer in copies:
            buffer[:] = data
            self._mapper.costs.bytes += len(buffer)
        self._costs.add(self._mapper.costs)
        return batch

    def close(self) -> None:
        self._stream.close()
