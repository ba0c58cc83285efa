"""What all transforms share. A transform only describes itself to the compiler; Rust does the work."""

from abc import ABC, abstractmethod
from typing import Any

from shardfeed._util.text import literal

from .compiler import Compiler


class Transform(ABC):
    @abstractmethod
    def _apply(self, compiler: Compiler, key: int) -> None:
        """`key` names this transform's random draws."""

    def _drawn_axes(self) -> tuple[int, ...]:
        """The axes that random draws act on. They must match between fields that share the draws."""
        return ()

    def _arguments(self) -> dict[str, Any]:
        """Those that would make it again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        shown = (f"{name}={literal(value)}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({', '.join(shown)})"
