"""For tests of resuming, which must show that finished work was kept and not done again."""

import base64
import json
from pathlib import Path

from shardfeed._native import shards_of


def finished_shards(folder):
    """The names of the shards that a folder's journal lists. Names are never reused."""
    path = Path(folder, ".unfinished")
    lines = path.read_text().split("\n")[1:-1] if path.exists() else []
    pieces = [piece for line in lines if line for piece in json.loads(line.partition(" ")[2])["pieces"]]
    return {name for piece in pieces for name in shards_of(base64.b64decode(piece))}


def shards_in(folder):
    return {path.name for path in Path(folder).glob("*.shard")}
