"""`replacement=False`: the parts of a concatenation are interleaved, and each keeps a position of its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from shardfeed import _native
from shardfeed._batch.schedule import Order, Schedule, Shuffle
from shardfeed._errors import InvalidError
from shardfeed._fields import Array
from shardfeed._util.arguments import integer, parse_bytes
from shardfeed._util.cached import cached_property
from shardfeed._util.digests import digest_of
from shardfeed._util.text import count_of
from shardfeed._view import View

from .cursor import MixPoint, ResumePoint
from .ranks import log
from .sampling import FindRank, Sampling, blocks_of

# A part is mixed within this fraction of `shuffle_window`. Were it to follow the weights, a change of those would
# reorder a part in mid-cycle, and repeat samples.
PART_WINDOWS = 8
# Rust numbers the steps of the stream up to here, and then from 0 again.
STEPS = 2**62


def _names(parts: Sequence[View]) -> list[str]:
    """Each part's digest. One that is there several times is numbered."""
    seen: Counter[str] = Counter()
    names = []
    for part in parts:
        digest = digest_of([part.digest(), part.layout_digest()])[:16]
        names.append(f"{digest}-{seen[digest]}" if seen[digest] else digest)
        seen[digest] += 1
    return names


class Mixing(Sampling):
    """Its points have a `MixPoint` once they are settled."""

    _MADE_WITH = "replacement=False"

    def __init__(self, view: View, batch: int, shuffle: Any, seed: int, window: int | str, *others: Any) -> None:
        if view.node.kind != "concat":
            raise InvalidError(
                "replacement=False mixes the parts of an sf.concat, and this dataset is not one. "
                "Take subsets, splits, windows and sequences of each part first, and concat them last."
            )
        parts, self._window = view.parts(), parse_bytes(window, "shuffle_window")
        self._names = _names(parts)
        self._parts = [
            {
                "samples": len(part),
                "key": int(digest_of(name)[:16], 16),
                "shuffled": bool(shuffle),
                "blocks": blocks_of(part, self._window // PART_WINDOWS) if shuffle == "block" else None,
            }
            for part, name in zip(parts, self._names, strict=True)
        ]
        super().__init__(view, batch, shuffle, seed, window, *others)

    def _check_weights(self, weights: Any) -> tuple[Array, list[int]]:
        if weights is None or not (parsed := self._parse_weights(weights))[1]:
            raise InvalidError(
                f"replacement=False needs weights=, with one for each of the {count_of(len(self._parts), 'part')}. "
                "Without weights, every sample comes once in each epoch anyway."
            )
        self._shares: tuple[float, ...] = tuple(parsed[0].tolist())
        return parsed

    def _mixed(self, leads: Sequence[int]) -> Shuffle:
        rows = zip(self._parts, self._shares, leads, strict=True)
        parts = [part | {"weight": weight, "lead": lead} for part, weight, lead in rows]
        return Shuffle("mixed", (parts, self._blocks and self._blocks[1]))

    @cached_property
    def _shuffle(self) -> Shuffle:
        return self._mixed([0] * len(self._parts))

    def schedule(self, point: ResumePoint, order: Order) -> Schedule:
        assert point.mix
        return Schedule(order._replace(shuffle=self._mixed(point.mix.leads)), point.mix.step % STEPS, point.past)

    def _fresh(self) -> MixPoint:
        return MixPoint(0, 0, self._shares, (0,) * len(self._parts), most=self._epoch_size if self.pads else None)

    def _tied(self, point: ResumePoint, rank: int, ranks: int) -> tuple[ResumePoint, MixPoint]:
        """With the step at which its own epoch starts."""
        mix = point.mix or self._fresh()
        size = mix.most or self.order(rank, ranks).turns() * ranks
        mix = mix._replace(epoch=point.epoch, step=max(0, mix.step + (point.epoch - mix.epoch) * size))
        return point._replace(mix=mix), mix

    def _leads(self, positions: Sequence[int], step: int) -> tuple[int, ...]:
        """Those that bring the parts to these positions at this step, under the present weights."""
        counts = _native.mix_counts(self._shares, step % STEPS)
        return tuple(position - count for position, count in zip(positions, counts, strict=True))

    def settled(self, point: ResumePoint, rank: int, ranks: int) -> ResumePoint:
        point, mix = self._tied(point, rank, ranks)
        if mix.weights == self._shares:
            return point
        leads = self._leads(_positions(mix, point.step()), point.step())
        return point._replace(mix=mix._replace(weights=self._shares, leads=leads, since=point.epoch))

    def has_changed_since(self, point: ResumePoint) -> bool:
        return point.mix is not None and point.mix.weights != self._shares

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"replacement": False}

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """All that decides the order within a part."""
        return {
            "version": _native.ORDER_VERSION,
            "made_with": self._MADE_WITH,
            "shuffle": self.shuffle,
            "seed": self._seed,
            "shuffle_window": self._blocks and self._window,
        }

    def save(self, point: ResumePoint, find_rank: FindRank) -> dict[str, Any]:
        point, mix = self._tied(point, *find_rank())
        step = point.step()
        return {
            **self._settings,
            "epoch": point.epoch,
            "taken": [[1, step - mix.step]] if point.past else [],
            "step": step,
            "parts": dict(mix.absent) | dict(zip(self._names, _positions(mix, step), strict=True)),
        }

    def _point_of(self, state: Mapping[str, Any]) -> ResumePoint:
        point, step = super()._point_of(state), integer(state["step"], "step", 0, STEPS**2)
        saved = {name: integer(position, "position") for name, position in state["parts"].items()}
        leads = self._leads([saved.get(name, 0) for name in self._names], step)
        absent = tuple((name, position) for name, position in saved.items() if name not in self._names)
        mix = self._fresh()._replace(epoch=point.epoch, leads=leads, since=point.epoch, absent=absent)
        return point._replace(mix=mix._replace(step=step - point._replace(mix=mix).step()))

    def load(self, state: Mapping[str, Any]) -> ResumePoint:
        point = super().load(state)
        new = [number for number, name in enumerate(self._names) if name not in state["parts"]]
        if len(new) == len(self._names):
            raise InvalidError(
                "this state is from other data: it knows none of the parts. A part is another after an append, or with "
                "other fields or views. Make the parts as they were made then, or start afresh without the state."
            )
        if new and point.mix and point.mix.absent:
            log.warning(
                "the state does not know the parts %s, which start from their beginning, and has %s that this loader lacks. "
                "A part that was appended to counts as new.",
                new,
                len(point.mix.absent),
            )
        return point


def _positions(mix: MixPoint, step: int) -> list[int]:
    """How many samples each part has given before this step."""
    return [count + lead for count, lead in zip(_native.mix_counts(mix.weights, step % STEPS), mix.leads, strict=True)]
