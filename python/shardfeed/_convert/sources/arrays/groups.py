"""Finds the groups of a file that are each one sample, for --per-group."""

import re
from collections import defaultdict

from .contents import Arrays, SourceArray

# More numbered groups than this are samples, not cameras or channels. So are fewer, with a name such as these.
MOST_FIELDS = 8
_SAMPLE_NAME = re.compile(
    r"(demo|ep|episode|traj\w*|rollout|sample|item|sim\w*|run|trial|case|subject|patient|scene|seq\w*)?[-_ ]?\d+",
    re.IGNORECASE,
)
# By a group's path, its arrays under their whole keys.
Groups = dict[str, Arrays]


def _has_number(name: str) -> bool:
    return any(char.isdigit() for char in name)


def _depth(arrays: Arrays) -> int:
    """How many parts of a key name its sample. Numbered samples are often all inside one group."""
    paths = [key.split("/") for key in arrays]
    depth = 1
    while len({tuple(path[:depth]) for path in paths}) == 1:
        below = {path[depth] if depth < len(path) else "" for path in paths}
        if len(below) == 1 or not all(map(_has_number, below)):
            break
        depth += 1
    return depth


def _members(group: str, arrays: Arrays) -> set[str]:
    return {key[len(group) + 1 :] for key in arrays}


def _are_alike(groups: Groups) -> bool:
    return bool(groups and set.intersection(*(_members(*group) for group in groups.items())))


def _numbered(arrays: Arrays) -> Groups:
    """The largest family of numbered groups that are alike, with the siblings that resemble them."""
    by_parent: dict[str, Groups] = defaultdict(lambda: defaultdict(dict))
    for key, array in arrays.items():
        path = key.split("/")
        for depth in range(1, len(path)):
            by_parent["/".join(path[: depth - 1])]["/".join(path[:depth])][key] = array
    families = []
    for siblings in by_parent.values():
        family = {group: own for group, own in siblings.items() if _has_number(group.rpartition("/")[2])}
        if len(family) > 1 and _are_alike(family):
            usual = _members(*next(iter(family.items())))
            families.append({group: own for group, own in siblings.items() if usual & _members(group, own)})
    return max(families, key=len, default={})


def sample_groups(arrays: Arrays) -> Groups:
    """Those at the top. If they are unlike each other, a numbered family may lie beside them or within one."""
    depth = _depth(arrays)
    has_groups = any(key.count("/") >= depth for key in arrays)
    groups: Groups = {}
    for key, array in arrays.items():
        if not has_groups or key.count("/") >= depth:
            groups.setdefault("/".join(key.split("/")[:depth]), {})[key] = array
    return groups if _are_alike(groups) else _numbered(arrays) or groups


def look_like_samples(arrays: Arrays) -> bool:
    """Whether the user probably means --per-group."""
    groups = sample_groups(arrays)
    names = [group.rpartition("/")[2] for group in groups]
    if len(groups) < 2 or not all(map(_has_number, names)) or not _are_alike(groups):
        return False
    if all(map(_SAMPLE_NAME.fullmatch, names)):
        return True
    if any(group in arrays for group in groups):
        return False  # numbered arrays are as often columns
    lengths = {
        frozenset(array.shape[:1] for array in own.values() if isinstance(array, SourceArray))
        for own in groups.values()
    }
    return len(groups) > MOST_FIELDS or len(lengths) > 1
