"""JSON as manifests hold it, and digests of it. Datasets and pickles keep those, so they must never change."""

import hashlib
import json
from typing import Any


def compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
