"""Reductions and running totals along axes."""

import operator
from typing import Any

from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import default_integer
from .._core import Array
from .._transforms._jit import jit
from ._creation import Operand, asarray
from ._views import Axes, axes_of, diagonal, one_axis


def sum(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The sum along `axis`. Integers are summed in 64 bits, and float16 in float32."""
    return _reduce("sum", x, axis, keepdims, dtype)


def prod(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The product along `axis`. Integers are multiplied in 64 bits, and float16 in float32."""
    return _reduce("prod", x, axis, keepdims, dtype)


def mean(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The mean along `axis`. float16 is summed and divided in float32."""
    return _reduce("mean", x, axis, keepdims, dtype)


def max(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest value along `axis`, or NaN where there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest value along `axis`, or NaN where there is one."""
    return _reduce("min", x, axis, keepdims)


def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest value along `axis`, or of the first NaN."""
    return _reduce("argmax", x, None if axis is None else operator.index(axis), keepdims)


def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest value along `axis`, or of the first NaN."""
    return _reduce("argmin", x, None if axis is None else operator.index(axis), keepdims)


def any(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether any value along `axis` is not zero."""
    return _reduce("any", x, axis, keepdims)


def all(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether no value along `axis` is zero."""
    return _reduce("all", x, axis, keepdims)


def count_nonzero(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many values along `axis` are not zero."""
    x = asarray(x)
    return _count_nonzero(x, axes_of(x, axis), keepdims)


@jit
def _count_nonzero(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    return sum(x.astype(bool, copy=False), axes, default_integer(x.device), keepdims=keepdims)


def trace(
    x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Array:
    """The sum of a `diagonal`."""
    return sum(diagonal(x, offset, axis1, axis2), -1, dtype)


def cumulative_sum(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Array:
    """The running sum along `axis`, which only a vector may omit. It may start with 0."""
    return _core.scan("sum", *_required_axis(x, axis), dtype, include_initial)


def cumulative_prod(
    x: Operand,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    *,
    include_initial: bool = False,
) -> Array:
    """The running product along `axis`, which only a vector may omit. It may start with 1."""
    return _core.scan("prod", *_required_axis(x, axis), dtype, include_initial)


def cumsum(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running sum along `axis`: by default, of the flattened array."""
    return _core.scan("sum", *one_axis(x, axis), dtype, False)


def cumprod(x: Operand, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """The running product along `axis`: by default, of the flattened array."""
    return _core.scan("prod", *one_axis(x, axis), dtype, False)


def _required_axis(x: Operand, axis: int | None) -> tuple[Array, int]:
    x = asarray(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"an axis is required for an array of shape {x.shape}")
    return one_axis(x if x.ndim else x[None], axis)


def _reduce(
    name: Any, x: Operand, axis: Axes, keepdims: bool, dtype: DTypeLike | None = None
) -> Array:
    x = asarray(x)
    return _core.reduce(name, x, axes_of(x, axis), keepdims, dtype)
