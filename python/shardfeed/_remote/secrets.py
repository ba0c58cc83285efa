"""Credentials that the user has passed. They are left out of pickles, which get saved, and yet must reach workers."""

import uuid
import weakref
from collections.abc import Mapping
from typing import Any

# All that this process has been given, by the token that stands for them in a pickle.
_known: dict[str, dict[str, str]] = {}
_in_use: "weakref.WeakSet[Secrets]" = weakref.WeakSet()


class Secrets:
    """Unpickled where its token is not known, it has none."""

    def __init__(self, token: str) -> None:
        from multiprocessing.reduction import ForkingPickler

        self.token = token
        _in_use.add(self)
        # That is how a torch DataLoader sends a dataset to its workers, and it writes no file.
        ForkingPickler.register(Secrets, lambda own: (_receive, (own.token, _known.get(own.token))))

    @staticmethod
    def of(values: Mapping[str, str]) -> "Secrets":
        token = next((token for token, known in list(_known.items()) if known == values), uuid.uuid4().hex)
        return _receive(token, dict(values))

    @property
    def values(self) -> dict[str, str]:
        return _known.get(self.token, {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Secrets, (self.token,)


def _receive(token: str, values: dict[str, str] | None) -> Secrets:
    if values:
        _known[token] = values
    return Secrets(token)


class Keyring:
    """The secrets that are in use, which its pickle does have. Send it to a worker ahead of whatever needs them."""

    def __init__(self, secrets: dict[str, dict[str, str]] | None = None) -> None:
        self._secrets = secrets or {each.token: each.values for each in list(_in_use) if each.values}
        _known.update(self._secrets)

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keyring, (self._secrets,)
