"""Tells whether a conversion is one that was done before, from the options and the sources' sizes and times."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from .._dataset import Dataset
from .._output import as_json
from .._text import listing
from .options import Options
from .paths import Side, stamp
from .plan import Sources

# The manifest lists this many files at most. Beyond that, a digest stands for them.
LISTED = 2000


def _patterns(sides: list[Side]) -> list[Any]:
    """With only the innermost folder, so that sources and dataset can be moved."""
    names = [
        [side.name, ["/".join(Path(p).parts[-2:]) for p in side.patterns[:LISTED] if isinstance(p, str)]]
        for side in sides
    ]
    return list(as_json(names))


class Identity:
    def __init__(self, sources: list[tuple[Side, Sources]], options: Options, append: bool) -> None:
        self._stamps: list[list[Any]] = []
        for side, found in sources:
            for each in found:
                if isinstance(each, Dataset):
                    self._stamps.append([f"{side.name or ''}{each._view.digest()}", len(each), 0])
                    continue
                for file in each.files:
                    name, *rest = stamp(file)
                    name = os.path.relpath(file, each.folder) if each.folder else name  # its folder may be its class
                    self._stamps.append([as_json(f"{side.name}={name}" if side.name else name), *rest])
        self.entry: dict[str, Any] = {
            "options": as_json(options.summary()),
            "append": append,
            "sources": _patterns([side for side, _ in sources]),
            "digest": hashlib.sha256(json.dumps(self._stamps).encode()).hexdigest()[:32],
            "files": self._stamps if len(self._stamps) <= LISTED else len(self._stamps),
            "newest": max((each[2] for each in self._stamps), default=0),
        }

    def matches(self, entry: Any) -> bool:
        return isinstance(entry, dict) and all(entry.get(key) == self.entry[key] for key in ("options", "digest"))

    def repeated(self, history: list[Any]) -> list[str]:
        """The files that an earlier step has added already."""
        listed = (entry.get("files") for entry in history if isinstance(entry, dict))
        earlier = {json.dumps(each) for files in listed if isinstance(files, list) for each in files}
        return [each[0] for each in self._stamps if json.dumps(each) in earlier]

    def difference(self, entry: Any) -> str:
        if not isinstance(entry, dict) or not isinstance(entry.get("options"), dict):
            return "it was not made by convert"
        then, now = entry["options"], self.entry["options"]
        if flags := [flag for flag in {**then, **now} if then.get(flag) != now.get(flag)]:
            return "; ".join(
                f"{flag} was {then.get(flag, 'not given')}, and is now {now.get(flag, 'not given')}" for flag in flags
            )
        if isinstance(entry.get("files"), list):
            old, new = ({str(each[0]): each for each in files} for files in (entry["files"], self._stamps))
            kinds = {
                "changed": [name for name in new if name in old and old[name] != new[name]],
                "new": [name for name in new if name not in old],
                "gone": [name for name in old if name not in new],
            }
        else:
            kinds = {"changed or new": [each[0] for each in self._stamps if each[2] > entry.get("newest", 0)]}
        found = [f"{kind}: {listing(names, 3)}" for kind, names in kinds.items() if names]
        if entry.get("digest") == self.entry["digest"]:
            return "--shard-size has changed"
        return f"its sources differ ({'; '.join(found) or f'there are now {len(self._stamps):,} files, or their order or times have changed'})"


def had_sources(history: list[Any], sides: list[Side], options: Options) -> bool:
    """Whether a dataset was made from sources of these names, with these options."""
    wanted = _patterns(sides), as_json(options.summary())
    return any(isinstance(entry, dict) and (entry.get("sources"), entry.get("options")) == wanted for entry in history)
