"""What every source in memory provides."""

from abc import ABC, abstractmethod

from shardfeed._convert.options import Request
from shardfeed._convert.sources.table import Table
from shardfeed._util.cached import cached_property


class InMemory(ABC):
    def __init__(self, name: str) -> None:
        """`name` is what messages and origins call it."""
        self._name = name

    def __str__(self) -> str:
        return self._name

    @cached_property
    def digest(self) -> str:
        """It has no size and time as a file has, so its values tell whether it was converted before."""
        return self._digest()

    @abstractmethod
    def _digest(self) -> str: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def open(self, request: Request) -> Table: ...
