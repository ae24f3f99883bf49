"""Reductions along axes."""

import operator
from typing import TypeAlias

from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._core import Array
from ._creation import asarray

Axes: TypeAlias = int | tuple[int, ...] | None


def sum(
    x: Array | ArrayLike,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Array:
    """The sum along `axis`. Integers are summed in 64 bits, and float16 in float32."""
    return _reduce("sum", x, axis, keepdims, dtype)


def max(x: Array | ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest value along `axis`, or NaN where there is one."""
    return _reduce("max", x, axis, keepdims)


def min(x: Array | ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The smallest value along `axis`, or NaN where there is one."""
    return _reduce("min", x, axis, keepdims)


def argmax(x: Array | ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first largest value along `axis`, or of the first NaN."""
    return _reduce("argmax", x, None if axis is None else operator.index(axis), keepdims)


def argmin(x: Array | ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first smallest value along `axis`, or of the first NaN."""
    return _reduce("argmin", x, None if axis is None else operator.index(axis), keepdims)


def _reduce(
    name: str, x: Array | ArrayLike, axis: Axes, keepdims: bool, dtype: DTypeLike | None = None
) -> Array:
    array = asarray(x)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim)
    return _core.reduce(name, array, axes, keepdims, dtype)
