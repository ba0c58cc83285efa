"""Credentials that the user has passed. They are left out of pickles, which get saved, and yet must reach workers."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# All that this process has been given, by the token that stands for them in a pickle.
_known: dict[str, dict[str, str]] = {}
_is_for_worker = ContextVar("is_for_worker", default=False)


class Secrets:
    """Unpickled where its token is not known, it has none."""

    def __init__(self, token: str, values: dict[str, str] | None = None) -> None:
        from multiprocessing.reduction import ForkingPickler

        self._token = token
        if values:
            _known[token] = values
        # That is how a torch DataLoader sends a dataset to its workers, and it writes no file.
        ForkingPickler.register(Secrets, Secrets._with_values)

    @staticmethod
    def of(values: Mapping[str, str]) -> "Secrets":
        token = next((token for token, known in list(_known.items()) if known == values), uuid.uuid4().hex)
        return Secrets(token, dict(values))

    @property
    def values(self) -> dict[str, str]:
        return _known.get(self._token, {})

    def _with_values(self) -> tuple[Any, ...]:
        return Secrets, (self._token, self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._with_values() if _is_for_worker.get() else (Secrets, (self._token,))


def has_secrets() -> bool:
    return bool(_known)


@contextmanager
def for_worker() -> Iterator[None]:
    """What is pickled meanwhile keeps its secrets."""
    before = _is_for_worker.set(True)
    try:
        yield
    finally:
        _is_for_worker.reset(before)
