"""Names the fields that the sources offer, and picks those that --field and --stack ask for."""

from collections import Counter
from collections.abc import Collection
from fnmatch import fnmatchcase

from shardfeed._convert.options import Options, Request, listed
from shardfeed._convert.sources.table import Table
from shardfeed._errors import InvalidError
from shardfeed._util.arguments import require_fields
from shardfeed._util.sorting import natural_key
from shardfeed._util.text import listing, quote

# A source of a join, opened.
Opened = tuple[Request, list[Table]]
# A field's source among those joined, and its key there, or the keys that are stacked.
Choice = tuple[int, tuple[str, ...]]


def _default_names(request: Request, tables: list[Table]) -> dict[str, str]:
    """By key."""
    keys = list(dict.fromkeys(key for table in tables for key in table.fields))
    # A folder of classes has given its images the source's name, and its labels need no other.
    has_classes = "classes" in tables[0].metadata and request.side in keys
    if request.side is None or has_classes:
        return {key: key for key in keys}
    if len(keys) == 1:
        return {keys[0]: request.side}
    return {key: f"{request.side}/{key}" for key in keys}


class _Offer:
    def __init__(self, sides: list[Opened]) -> None:
        self._where = sides[0][1][0].name
        # The side and key for each name.
        self.names: dict[str, tuple[int, str]] = {}
        # Why each other name is not offered.
        self._reasons: dict[str, str] = {}
        for side, (request, tables) in enumerate(sides):
            for key, name in _default_names(request, tables).items():
                if name in self.names:
                    raise InvalidError(f"two sources both give a field {quote(name)}. Give one of them another NAME.")
                self.names[name] = side, key
            for key, why in tables[0].left_out.items():
                self._reasons[f"{request.side}/{key}" if request.side else key] = why
        self._aliases = self._spellings([request for request, _ in sides])

    def _spellings(self, requests: list[Request]) -> dict[str, tuple[int, str]]:
        """--field may also say NAME/key, or the bare key if only one source has it."""
        places = self.names.values()
        counts = Counter(key for _, key in places)
        prefixed = {f"{requests[side].side}/{key}": (side, key) for side, key in places if requests[side].side}
        bare = {key: (side, key) for side, key in places if counts[key] == 1}
        return prefixed | bare | self.names

    def pick(self, name: str, wanted: str, stacks: Collection[str]) -> dict[str, Choice]:
        """What --field name=wanted stands for: one field, or the members of a group."""
        if wanted not in self._aliases:
            name = name.lstrip("/")
            wanted = wanted.lstrip("/")
        if why := self._reasons.get(wanted):
            raise InvalidError(f"{self._where}: {quote(wanted)} cannot be converted: {why}.")
        if wanted in self._aliases:
            places = {name: self._aliases[wanted]}
        else:
            members = [each for each in self.names if each.startswith(wanted + "/")]
            places = {name + each.removeprefix(wanted): self.names[each] for each in members}
        if not places and name not in stacks:
            unchosen = [each for each, why in self._reasons.items() if not why]
            require_fields([wanted], [*self.names, *unchosen], f"{self._where}: --field")
        return {member: (side, (key,)) for member, (side, key) in places.items()}

    def place(self, wanted: str, flag: str) -> tuple[int, str]:
        """The side and key of the one field that a flag names."""
        if wanted not in self._aliases:
            if why := self._reasons.get(wanted):
                raise InvalidError(f"{self._where}: {quote(wanted)} cannot be converted: {why}.")
            require_fields([wanted], self.names, f"{self._where}: {flag}")
        return self._aliases[wanted]

    def _matching(self, pattern: str) -> list[tuple[int, str]]:
        """By the fields' names, or else by the sources' own keys."""
        ordered = sorted(self.names, key=natural_key)
        found = [self.names[each] for each in ordered if fnmatchcase(each, pattern)]
        return found or [self.names[each] for each in ordered if fnmatchcase(self.names[each][1], pattern)]

    def stack(self, name: str, spec: str | tuple[str, ...]) -> Choice:
        found = self._matching(spec) if isinstance(spec, str) else []
        if not found and not (isinstance(spec, str) and "," not in spec):
            found = [self.place(each, f"--stack {name}") for each in listed(spec)]
        sides = {side for side, _ in found}
        if len(sides) != 1:
            shown = spec if isinstance(spec, str) else ",".join(spec)
            raise InvalidError(
                f"--stack {name}={shown} must match fields of one source. There are {listing(self.names)}."
                + (" Convert the join first, and stack while converting that dataset." if sides else "")
            )
        return sides.pop(), tuple(key for _, key in found)


def places(sides: list[Opened], names: Collection[str], flag: str) -> dict[str, tuple[int, str]]:
    """The side and key for each of the fields that a flag names."""
    offer = _Offer(sides)
    return {name: offer.place(sides[0][0].options.fields.get(name, name), flag) for name in names}


def choose(sides: list[Opened], options: Options) -> dict[str, Choice]:
    offer = _Offer(sides)
    chosen: dict[str, Choice] = {}
    for name, wanted in (options.fields or {name: name for name in offer.names}).items():
        chosen |= offer.pick(name, wanted, options.stack)
    categorical = set(places(sides, options.categorical, "--categorical").values()) if options.categorical else set()
    for name, spec in options.stack.items():
        side, keys = offer.stack(name, spec)
        for key in keys:
            if (side, key) in categorical and (side, (key,)) not in chosen.values():
                chosen[next(each for each, place in offer.names.items() if place == (side, key))] = side, (key,)
        if not options.fields:
            # What is stacked is not stored on its own too, unless --field says so or its classes need a field.
            stacked = {(side, key) for key in keys} - categorical
            chosen = {each: (at, own) for each, (at, own) in chosen.items() if (at, own[0]) not in stacked}
            if name in chosen:
                raise InvalidError(f"--stack {name}: there is a field {quote(name)} already. Choose another name.")
        chosen[name] = side, keys
    return chosen
