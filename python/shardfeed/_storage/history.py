"""A manifest's history: a step for each commit, by which repeated work is recognised.

So that appends neither fill the manifest nor slow down, older steps that are alike are folded into one. It keeps what
they share, such as a conversion's options, and a short mark for each thing in which they differ.
"""

import base64
import hashlib
import json
from collections.abc import Iterable
from typing import Any

from shardfeed._util.digests import compact

FOLDED = "folded"
# The step of `sf.add_fields` has the fields' names under the one key, and what a conversion's has under the other.
ADDED, FROM = "added", "from"
# Steps are folded once there are more than so many whole ones, or they take more than so many bytes.
MOST_STEPS = 32
MOST_BYTES = 512 << 10
# The marks of source files serve only a warning, so the oldest are dropped beyond so many bytes: 500,000 files.
FILE_MARK_BYTES = 4_000_000
# The characters in the mark of a file, and in any other mark.
SHORT, LONG = 8, 20
# The keys in which steps may differ and still be folded together.
_OWN_KEYS = ("rows", "id", "digest", "contents", "referred", "files", "newest", "sources", "build", "used", FOLDED)

Step = dict[str, Any]


def mark(value: Any, length: int = LONG) -> str:
    return base64.b64encode(hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()).decode()[:length]


def _cut(text: Any, length: int) -> list[str]:
    return [text[at : at + length] for at in range(0, len(text), length)] if isinstance(text, str) else []


def _folded(step: Step, key: str) -> str:
    marks = step[FOLDED].get(key) if isinstance(step.get(FOLDED), dict) else None
    return marks if isinstance(marks, str) else ""


def _work_of(step: Step) -> list[Any] | None:
    """What a conversion or a build went by. A step that an earlier release wrote lacks the later entries."""
    if "build" in step:
        return [step["build"], step.get("contents")]
    if "digest" not in step:
        return None
    referred = step.get("referred")
    return [step["digest"], step.get("contents"), referred.get("digest") if isinstance(referred, dict) else None]


def has_work(step: Step, work: list[Any]) -> bool:
    """Whether this step, or one that was folded into it, did this work."""
    return _work_of(step) == work or (FOLDED in step and mark(work) in _folded(step, "work"))


def folded_with_references(step: Step, digest: str) -> bool:
    """Whether a step with this digest, whose sources referred to other files, was folded into this one."""
    return mark(digest) in _folded(step, "referring")


def options_of(history: list[Any]) -> list[dict[str, Any]]:
    """Of each conversion, and each addition of fields."""
    steps = [each for step in history if isinstance(step, dict) for each in (step, step.get(FROM))]
    return [step["options"] for step in steps if isinstance(step, dict) and isinstance(step.get("options"), dict)]


def has_sources(step: Step, sources: Any) -> bool:
    return step.get("sources") == sources or (FOLDED in step and mark(sources) in _folded(step, "sources"))


def file_mark(stamp: Any) -> str:
    return mark(stamp, SHORT)


def _file_marks(step: Step) -> str:
    files = step.get("files")
    return "".join(map(file_mark, files)) if isinstance(files, list) else _folded(step, "files")


def added_already(history: list[Any], stamps: list[list[Any]]) -> list[list[Any]]:
    """Those of these files' stamps that some step has too."""
    steps = [step for step in history if isinstance(step, dict)]
    listed = (step["files"] for step in steps if isinstance(step.get("files"), list))
    whole = {tuple(map(str, stamp)) for files in listed for stamp in files if isinstance(stamp, list)}
    marks = {each for step in steps for each in _cut(_folded(step, "files"), SHORT)}
    return [stamp for stamp in stamps if tuple(map(str, stamp)) in whole or (marks and file_mark(stamp) in marks)]


def _fold_alike(steps: list[Step]) -> Step:
    marks: dict[str, list[str]] = {"work": [], "referring": [], "sources": [], "files": []}
    for step in steps:
        work = _work_of(step)
        marks["work"].append(mark(work) if work else _folded(step, "work"))
        marks["referring"].append(mark(step.get("digest")) if step.get("referred") else _folded(step, "referring"))
        marks["sources"] += [mark(step["sources"])] if "sources" in step else _cut(_folded(step, "sources"), LONG)
        marks["files"].append(_file_marks(step))
    marks["sources"] = list(dict.fromkeys(marks["sources"]))
    rows = sum(step["rows"] for step in steps if isinstance(step.get("rows"), int))
    return _shared(steps[0]) | {"rows": rows, FOLDED: {key: "".join(some) for key, some in marks.items() if any(some)}}


def _shared(step: Step) -> Step:
    return {key: value for key, value in step.items() if key not in _OWN_KEYS}


def _fold(steps: Iterable[Any], file_bytes: int) -> list[Step]:
    """In the order in which each kind of step first came."""
    kinds: dict[str, list[Step]] = {}
    for step in steps:
        if isinstance(step, dict):
            kinds.setdefault(json.dumps(_shared(step), sort_keys=True), []).append(step)
    folded = [_fold_alike(alike) for alike in kinds.values()]
    for step in reversed(folded):
        if files := step[FOLDED].pop("files", ""):
            step[FOLDED]["files"] = files[max(0, len(files) - file_bytes) :]
            file_bytes -= len(step[FOLDED]["files"])
    return folded


def _without_lists(step: Any) -> Any:
    """The lists of files only say which has changed, and save a look into them."""
    if isinstance(step, dict) and isinstance(step.get("files"), list):
        step = step | {"files": len(step["files"])}
    if isinstance(step, dict) and isinstance(step.get("referred"), dict):
        step = step | {"referred": {"digest": step["referred"].get("digest")}}
    return step


def smallest_history(history: list[Any]) -> list[Any]:
    """With only what is needed to tell whether some work was done before."""
    return [*map(_without_lists, history[:1]), *_fold(history[1:], 0)]


def shortened(history: list[Any], room: int) -> list[Any]:
    """Unless it would take more than `room` bytes, the first step and the last stay whole."""
    whole = [step for step in history[1:] if not (isinstance(step, dict) and FOLDED in step)]
    if len(whole) > MOST_STEPS or (len(whole) > 1 and len(compact(whole)) > MOST_BYTES):
        history = [history[0], *_fold(history[1:-1], FILE_MARK_BYTES), history[-1]]
    return history if len(compact(history)) <= room else smallest_history(history)
