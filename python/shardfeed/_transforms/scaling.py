"""Transforms that change each value: scalings and casts."""

import math
import sys
from typing import Any

import numpy as np

from shardfeed._errors import InvalidError, WrongTypeError
from shardfeed._fields import Array, as_dtype, is_float
from shardfeed._storage.encoding import BadValueError, as_array
from shardfeed._util.arguments import is_longer
from shardfeed._util.text import brief

from .base import Transform
from .compiler import Compiler

MOST_PARAMETERS = 1 << 24


def finite(value: Any, what: str) -> Array:
    if isinstance(value, range) and is_longer(value, MOST_PARAMETERS):
        raise InvalidError(f"{what} is {value!r}, which is too long. Give a number, or one per channel.")
    try:
        array = np.array(value.tolist() if hasattr(value, "tolist") else value, np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        array = np.array(np.nan)
    if not array.size or not np.isfinite(array).all():
        raise InvalidError(
            f"{what} must be finite numbers, not {brief(value)}. A channel without finite values has no statistics."
        )
    return array


class _Scaling(Transform):
    """Computes `(x - offset) * (width / spread) + base`. A constant channel has the spread 0, and is divided by 1."""

    def __init__(self, offset: Array, spread: Array, base: float, width: float, nan: float | None) -> None:
        self._offset, self._spread, self._base, self._width = offset, np.where(spread == 0, 1.0, spread), base, width
        if nan is not None and finite(nan, "nan=").size > 1:
            raise InvalidError(f"nan= must be one number, not {brief(nan)}.")
        self._nan = None if nan is None else float(finite(nan, "nan=").item())

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | ({} if self._nan is None else {"nan": self._nan})

    def _factor(self, work: np.dtype[Any]) -> Array:
        return np.asarray(self._width / self._spread)

    def _apply(self, compiler: Compiler, key: int) -> None:
        if compiler.dtype.kind == "c":
            raise InvalidError("complex values cannot be scaled. Store their parts as real numbers")
        result = compiler.dtype if is_float(compiler.dtype) else np.dtype(np.float32)
        with np.errstate(over="ignore"):
            extreme = max(np.abs(self._offset).max(), np.abs(self._width / self._spread).max())
        if not np.isfinite(extreme):
            raise InvalidError("its range is too narrow to divide by. Use a wider one")
        exact = np.can_cast(compiler.dtype, np.float32) and extreme < 1e38
        work = np.dtype(np.float32 if exact else np.float64)
        compiler.cast(work)
        compiler.scale(self._offset, self._factor(work), np.array(self._base), self._nan)
        compiler.cast(result)

    def invert(self, values: Any) -> Any:
        """Returns `values` with the scaling undone: an array, or a tensor on any device, such as a model's predictions.

        Example:
            >>> sf.Standardize(10, 2).invert(np.array([0.0, 1.0]))
            array([10., 12.])
        """
        factor, offset = self._spread / self._width, self._offset
        if (torch := sys.modules.get("torch")) and isinstance(values, torch.Tensor):
            _pair("the values and the parameters", tuple(values.shape), factor.shape, offset.shape)
            values = values if values.dtype == torch.float64 else values.float()
            return (values - self._base) * values.new_tensor(factor) + values.new_tensor(offset)
        try:
            if isinstance(values, range) and is_longer(values, MOST_PARAMETERS):
                raise BadValueError(0, "is too long")
            values = as_array(np.asarray(values) if isinstance(values, np.ndarray) else values)
        except BadValueError as error:
            raise WrongTypeError(f"the argument of invert {error}. Pass an array or a tensor.") from None
        _pair("the values and the parameters", values.shape, factor.shape, offset.shape)
        return ((values.astype(np.float64) - self._base) * factor + offset).astype(
            np.result_type(values.dtype, np.float32)
        )


def _pair(what: str, *shapes: tuple[int, ...]) -> None:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidError(
            f"{what} have the shapes {' and '.join(map(str, shapes))}, which do not broadcast."
        ) from None


class MinMax(_Scaling):
    """Scales linearly, so that `min` and `max` become the ends of `to`. Integers become float32.

    Args:
        min: A number, or an array that broadcasts against one sample, as `Dataset.stats` gives.
        max: The same for the upper end. Where it equals `min`, the result is `to[0]`.
        to: The range of the result.
        nan: If given, it replaces NaN in the result.

    Example:
        >>> stats = sf.Dataset("grids.sf").stats("grid")
        >>> transforms = {"grid": sf.MinMax(stats.min, stats.max, to=(-1, 1))}
        >>> next(iter(sf.Loader(sf.Dataset("grids.sf"), 6, transforms=transforms)))["grid"].min()
        tensor(-1.)
    """

    def __init__(self, min: Any, max: Any, to: tuple[float, float] = (0, 1), *, nan: float | None = None) -> None:
        self.min, self.max, ends = finite(min, "min"), finite(max, "max"), finite(to, "to=")
        _pair("min and max", self.min.shape, self.max.shape)
        if ends.shape != (2,) or ends[0] == ends[1] or (self.max < self.min).any():
            raise InvalidError(f"MinMax needs min <= max and two different ends, not {min!r}, {max!r} and to={to!r}.")
        self.to = (float(ends[0]), float(ends[1]))
        super().__init__(self.min, self.max - self.min, self.to[0], self.to[1] - self.to[0], nan)

    def _factor(self, work: np.dtype[Any]) -> Array:
        """Rounded towards 0 where the maximum would otherwise land just outside the range."""
        factor, (base, end) = super()._factor(work).astype(work), np.array(self.to, work)
        with np.errstate(over="ignore"):
            span = self.max.astype(work) - self.min.astype(work)
            for _ in range(4):
                over = (span * factor + base - end) * math.copysign(1, self._width) > 0
                factor = np.where(over, np.nextafter(factor, work.type(0)), factor)
        return factor.astype(np.float64)


class Standardize(_Scaling):
    """Computes `(x - mean) / std`. Integers become float32.

    Args:
        mean: A number, or an array that broadcasts against one sample, as `Dataset.stats` gives.
        std: The same for the standard deviation. 0 counts as 1.
        nan: If given, it replaces NaN in the result.

    Example:
        >>> stats = sf.Dataset("grids.sf").stats("grid", channel_axis=0)
        >>> transforms = {"grid": sf.Standardize(stats.mean, stats.std)}
        >>> next(iter(sf.Loader(sf.Dataset("grids.sf"), 6, transforms=transforms)))["grid"].std().round(decimals=2)
        tensor(1.)
    """

    def __init__(self, mean: Any, std: Any, *, nan: float | None = None) -> None:
        self.mean, self.std = finite(mean, "mean"), finite(std, "std")
        _pair("mean and std", self.mean.shape, self.std.shape)
        if (self.std < 0).any():
            raise InvalidError(f"std cannot be negative, and is {std!r}.")
        super().__init__(self.mean, self.std, 0.0, 1.0, nan)


class Cast(Transform):
    """Changes the type, rounding as `torch.Tensor.to` does. Integers wrap, and floats beyond an integer type saturate.

    Args:
        dtype: A name, a NumPy type or a torch type.

    Example:
        >>> transforms = {"grid": sf.Cast("bfloat16")}
        >>> batch = next(iter(sf.Loader(sf.Dataset("grids.sf"), 2, transforms=transforms)))
        >>> batch["grid"].dtype
        torch.bfloat16
    """

    def __init__(self, dtype: Any) -> None:
        self.dtype = as_dtype(dtype)

    def _apply(self, compiler: Compiler, key: int) -> None:
        if self.dtype.kind in "US" or (self.dtype.kind == "c") != (compiler.dtype.kind == "c"):
            raise InvalidError(
                f"{compiler.dtype.name} cannot become {self.dtype.name}. Cast real to real, or complex to complex"
            )
        compiler.cast(self.dtype)
