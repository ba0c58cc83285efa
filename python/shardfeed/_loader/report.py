"""How fast a loader has been, and what would make it faster."""

from dataclasses import dataclass

from shardfeed import _native
from shardfeed._batch.buffers import Batch
from shardfeed._batch.reader import BatchReader
from shardfeed._fields import is_ragged, unit_bytes
from shardfeed._mapping.work import Costs, Functions
from shardfeed._native import Budget
from shardfeed._util.text import format_bytes

from .ranks import log

# Random reads smaller than this get a fraction of a disk's rate.
SMALL_SAMPLE = 64 << 10
LONG_WAIT = 0.001
BLOCK_ADVICE = 'Small random reads from the disk are the limit: shuffle="block" would help.'
REMOTE_BLOCK_ADVICE = (
    'A request for each small sample is the limit: shuffle="block", or a cache= that holds the data, would help.'
)
SWEEP_ADVICE = (
    "The loader sweeps the data to keep the shuffle exact, and read {times:.1f} bytes for each that it used: "
    'more memory, or shuffle="block", would help.'
)
REMOTE_SWEEP_WARNING = (
    "To keep the shuffle exact, the loader now sweeps the data, which may download it several times an epoch. "
    'shuffle="block" or a cache= would download less, and io="pread" never sweeps.'
)
REMOTE_ADVICE = "The network, the cache's disk or decoding is the limit: a cache= that holds the data, or a smaller dataset (--compress, --max-side), would help."


@dataclass(frozen=True)
class Report:
    """Totals and rates over the time from each pass's first request to its latest batch.

    Attributes:
        samples: The samples handed out on this rank.
        seconds: That time.
        samples_per_second: The rate in samples.
        bytes_per_second: The rate in bytes of batches.
        wait_share: The share of the time that the trainer spent waiting for a batch.
        disk_bytes: The bytes that came from the disk, or from a server or its cache, and not from memory.
        io: "mmap", "pread" or "direct"; or, if a part is resident, two of them joined by "+"; or "remote"; or
            "sweep", if most of those bytes came that way.
        advice: A sentence on what the limit is.
    """

    samples: int
    seconds: float
    samples_per_second: float
    bytes_per_second: float
    wait_share: float
    disk_bytes: int
    io: str
    advice: str

    def __str__(self) -> str:
        return (
            f"{self.samples:,} samples in {self.seconds:.2f} s: {self.samples_per_second:,.0f} samples/s, "
            f"{format_bytes(self.bytes_per_second)}/s\n"
            f"waited {self.wait_share:.0%} of the time; {format_bytes(self.disk_bytes)} from disk; io={self.io}\n"
            f"{self.advice}"
        )


class Meter:
    def __init__(self, reader: BatchReader, functions: Functions | None, *, random: bool) -> None:
        sample_bytes = sum(map(reader.view.sample_bytes, reader.fields))
        # What functions return is counted in `costs`.
        entries = {} if functions else reader.entries
        self._ragged = [name for name, field in entries.items() if is_ragged(field)]
        self._fixed_bytes = sum(unit_bytes(field) for field in entries.values() if not is_ragged(field))
        self._functions, self.costs, self.has_spare_cores = functions, Costs(), False
        self.counters = _native.Counters()
        self.samples = self.bytes = 0
        self.seconds = self.waited = 0.0
        self._sample_bytes, self._small_random = sample_bytes, random and sample_bytes < SMALL_SAMPLE
        self._decodes = any(reader.view.fields[name].encoding for name in reader.fields)
        columns = [(leaf.store, leaf.selections[name].column) for leaf in reader.view.leaves for name in reader.fields]
        self._unpacks = any(
            store.native.logical_bytes(at) > store.native.stored_bytes(at) for store, at in set(columns)
        )
        self._is_remote = any(store.is_remote for store in reader.view.stores)
        self._warned, self._may_warn_of_sweep = False, self._is_remote

    def record(self, batch: Batch, samples: int, waited: float, seconds: float, budget: Budget) -> None:
        """The trainer `waited` for this batch, which came `seconds` after the one before."""
        self.samples += samples
        self.bytes += samples * self._fixed_bytes
        for name in self._ragged:
            self.bytes += sum(map(len, batch[name])) if isinstance(batch[name], list) else batch[name].nbytes
        self.waited += waited
        self.seconds += seconds
        if self._may_warn_of_sweep and self.counters.swept_bytes:
            self._may_warn_of_sweep = False
            log.warning(REMOTE_SWEEP_WARNING)
        if waited > LONG_WAIT:
            self.stalled(budget)

    def _is_disk_bound(self) -> bool:
        return self.counters.disk_bytes > 0.1 * self.samples * self._sample_bytes

    def _has_swept(self) -> bool:
        return self.counters.swept_bytes > self.counters.disk_bytes / 2

    def stalled(self, budget: Budget) -> None:
        """Called after a long wait. Data that fits in memory is slow for one epoch only, so that goes unremarked."""
        often = self.waited > max(5, self.seconds / 4)
        is_random = self._small_random and not self.counters.swept_bytes
        if often and not self._warned and is_random and budget.resident_share < 1 and self._is_disk_bound():
            self._warned = True
            advice = REMOTE_BLOCK_ADVICE if self._is_remote else BLOCK_ADVICE
            log.warning("the trainer has waited %.0f%% of the time. %s", 100 * self.waited / self.seconds, advice)

    def _function_advice(self, functions: Functions) -> str:
        costs, more = self.costs, "more workers" if self.has_spare_cores else "more cores"
        return (
            f"Your code ({', '.join(functions.named())}) is the limit: it takes {1e3 * costs.functions / costs.samples:.3g} "
            f"ms a sample, {costs.functions / (costs.functions + costs.reading):.0%} of the work. "
            f"Doing a part of it with transforms= or once in sf.build, or {more}, would help."
        )

    def report(self, budget: Budget) -> Report:
        seconds = self.seconds or float("inf")
        share = self.waited / seconds
        if not self.samples:
            advice = "No batch has been taken yet."
        elif share < 0.05:
            advice = "The loader keeps up: the trainer is the limit."
        elif self.costs.starting > self.waited / 2:
            advice = "Starting the workers was most of the wait. They last through whole epochs, but a break ends them."
        elif self._functions and self.costs.functions > self.costs.reading:
            advice = self._function_advice(self._functions)
        elif self._has_swept() and not self._decodes:
            advice = SWEEP_ADVICE.format(times=self.counters.disk_bytes / (self.samples * self._sample_bytes))
        elif self._is_remote and budget.resident_share < 1:
            advice = REMOTE_BLOCK_ADVICE if self._small_random else REMOTE_ADVICE
        elif self._decodes and not self._is_disk_bound():
            advice = (
                "Decoding the images is the limit: more threads, or converting with --max-side or --ragged, would help."
            )
        elif self._unpacks and not self._is_disk_bound():
            advice = "Unpacking is the limit: more threads, or converting with --compress lz4 or none, would help."
        elif not self._is_disk_bound():
            advice = "The data comes from memory, so copying is the limit: more threads, or a smaller stored type, would help."
        elif budget.resident_share >= 1:
            advice = "The data came from the disk, and fits in memory: later epochs will be faster."
        elif self._small_random:
            advice = BLOCK_ADVICE
        elif self._decodes:
            advice = "The disk or decoding the images is the limit: converting with --max-side would help with both."
        else:
            advice = "The disk is the limit: more memory, a smaller stored type (--cast) or a faster disk would help."
        rates = self.samples / seconds, (self.bytes + self.costs.bytes) / seconds
        io = "sweep" if self._has_swept() else budget.io
        return Report(self.samples, self.seconds, *rates, share, self.counters.disk_bytes, io, advice)
