"""Tells how many samples a file holds, when its arrays differ in length."""

import math
from dataclasses import dataclass, field

from shardfeed._convert.options import Request
from shardfeed._convert.remedies import Advice, RemediableError, Remedy
from shardfeed._convert.sources.splits import split_in
from shardfeed._errors import InvalidError
from shardfeed._fields import Field
from shardfeed._util.text import listing

from .contents import SourceArray


@dataclass
class Candidate:
    """The arrays that have the same length along the sample axis."""

    rows: int
    keys: list[str] = field(default_factory=list)
    # How many values they hold together.
    size: int = 0
    # The shapes of their samples, other than single values.
    shapes: set[tuple[int | None, ...]] = field(default_factory=set)

    def add(self, key: str, array: SourceArray, sample: Field) -> None:
        self.keys.append(key)
        self.size += math.prod(array.shape)
        if sample.shape:
            self.shapes.add(sample.shape)

    def rivals(self, largest: "Candidate") -> bool:
        """Class names, coordinates and tables are smaller or flatter than the data, and shaped unlike it."""
        as_many = len(self.keys) >= len(largest.keys)
        share = self.size / largest.size
        if not largest.shapes:
            return as_many and (share >= 1 / 4 or len(self.keys) > 1 or bool(self.shapes))
        if not self.shapes:
            return as_many and share >= 1 / 4
        if as_many:
            return share >= 1 / 4 or not self.shapes.isdisjoint(largest.shapes)
        return share >= 1 / 2


def _remedy(largest: Candidate, keys: list[str], request: Request) -> Remedy | None:
    if request.several and not any(map(split_in, keys)):
        return Remedy({"per_file": True}, "if each file is one sample, or choose arrays with --field")
    if request.side or request.options.fields:
        return None  # more fields would also decide about other sources, or add to those that disagree
    fields = {key: key for key in largest.keys}
    return Remedy({"fields": fields}, "or choose other arrays, or pass --per-file if the file is one sample")


def sample_count(name: str, candidates: list[Candidate], request: Request, likelier: Advice | None) -> int:
    """That of the candidate with the most values, unless another is plausible too, or was asked for."""
    if not candidates:
        return 0
    keys = [key for candidate in candidates for key in candidate.keys]
    all_wanted = request.chosen(keys) is not None
    largest, *others = sorted(candidates, key=lambda candidate: candidate.size, reverse=True)
    rivals = [other for other in others if all_wanted or other.rivals(largest)]
    if not rivals:
        return largest.rows
    found = "; ".join(f"{each.rows:,} for {listing(each.keys, 4)}" for each in [largest, *rivals[:5]])
    cause = f"{name}: its arrays disagree on the number of samples ({found})"
    if remedy := likelier.remedy if likelier else _remedy(largest, keys, request):
        raise RemediableError(cause, remedy)
    raise InvalidError(f"{cause}. Choose arrays with --field, or pass --per-file if the file is one sample.")
