"""What all transforms share. A transform only describes itself to the compiler; Rust does the work."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from shardfeed._util.text import literal

from .compiler import Compiler


def for_field(argument: Any, name: str, default: Any) -> Any:
    """Of an argument that may be a dict by field."""
    return argument.get(name, default) if isinstance(argument, dict) else argument


class Transform(ABC):
    # Whether fields that share its draws stay aligned only if they are equally long on the drawn axes.
    _needs_equal_lengths: ClassVar[bool] = False

    @abstractmethod
    def _apply(self, compiler: Compiler, key: int) -> None:
        """`key` names this transform's random draws."""

    def _drawn_axes(self) -> tuple[int, ...]:
        """The axes that random draws act on. They must match between fields that share the draws."""
        return ()

    def _named_fields(self) -> Iterable[str]:
        """The keys of its arguments that are dicts by field."""
        return ()

    def _arguments(self) -> dict[str, Any]:
        """Those that would make it again."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        shown = (f"{name}={literal(value)}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({', '.join(shown)})"
