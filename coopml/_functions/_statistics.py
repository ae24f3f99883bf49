"""Statistics that take several reductions, and reductions that skip NaN."""

import math

from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import (
    DType,
    chosen_float,
    complex_dtype,
    is_inexact,
    real_dtype,
    working_dtype,
)
from .._core import Array
from .._transforms._jit import jit
from . import _reductions
from ._creation import Operand, asarray
from ._reductions import count_nonzero, mean, sum
from ._sorting import sort
from ._views import Axes, axes_of, expand_dims, moveaxis


def var(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The sum of squared deviations along `axis`, over their number less `correction` or `ddof`."""
    x = asarray(x)
    lost = _correction(correction, ddof)
    return _spread(x, axes_of(x, axis), keepdims, _spread_dtype(x, dtype, "var"), lost, False)


def std(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The square root of `var`."""
    x = asarray(x)
    lost = _correction(correction, ddof)
    return _spread(x, axes_of(x, axis), keepdims, _spread_dtype(x, dtype, "std"), lost, True)


def _spread_dtype(x: Array, dtype: DTypeLike | None, what: str) -> DType:
    chosen = chosen_float(x, dtype, what)
    return real_dtype(chosen) if dtype is None else chosen


@jit
def _spread(
    x: Array, axes: tuple[int, ...], keepdims: bool, dtype: DType, lost: float, root: bool
) -> Array:
    working = complex_dtype(dtype) if x.dtype.kind == "c" else working_dtype(dtype)
    # Two passes, since the mean square less the squared mean cancels.
    deviation = x.astype(working, copy=False) - mean(x, axes, working, keepdims=True)
    freedom = max(math.prod(x.shape[axis] for axis in axes) - lost, 0)
    squares = _core.square(deviation.real)
    squares = squares + _core.square(deviation.imag) if working.kind == "c" else squares
    variance = sum(squares, axes, keepdims=keepdims) / freedom
    return (_core.sqrt(variance) if root else variance).astype(dtype, copy=False)


def median(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle value along `axis`, the mean of the middle two, or NaN where there is one."""
    x = asarray(x)
    axes = axes_of(x, axis)
    moved = moveaxis(x, axes, range(-len(axes), 0))
    length = math.prod(x.shape[each] for each in axes)
    rows = sort(moved.reshape(*moved.shape[: x.ndim - len(axes)], length))
    result = mean(rows[..., (length - 1) // 2 : length // 2 + 1], -1)
    if length and is_inexact(x.dtype):
        result = _core.where(_core.isnan(rows[..., -1]), rows[..., -1], result)
    return expand_dims(result, axes) if keepdims else result[()]


def nansum(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """`sum`, with NaN counted as zero."""
    x = asarray(x)
    return _nansum(x, axes_of(x, axis), keepdims, dtype)


@jit
def _nansum(x: Array, axes: tuple[int, ...], keepdims: bool, dtype: DTypeLike | None) -> Array:
    return sum(_core.where(_core.isnan(x), False, x), axes, dtype, keepdims=keepdims)


def nanmean(
    x: Operand, /, axis: Axes = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Array:
    """The `mean` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    return _nanmean(x, axes_of(x, axis), keepdims, chosen_float(x, dtype, "nanmean"))


@jit
def _nanmean(x: Array, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Array:
    total = nansum(x, axes, working_dtype(dtype), keepdims=keepdims)
    count = count_nonzero(~_core.isnan(x), axes, keepdims=keepdims)
    return (total / count.astype(total.dtype)).astype(dtype, copy=False)


def nanmax(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The `max` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    return _nanextreme(x, axes_of(x, axis), keepdims, True)


def nanmin(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The `min` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    return _nanextreme(x, axes_of(x, axis), keepdims, False)


@jit
def _nanextreme(x: Array, axes: tuple[int, ...], keepdims: bool, largest: bool) -> Array:
    worst: complex
    reduce, worst = (_reductions.max, -math.inf) if largest else (_reductions.min, math.inf)
    worst = complex(worst, worst) if x.dtype.kind == "c" else worst
    if not is_inexact(x.dtype):
        return reduce(x, axes, keepdims=keepdims)
    extreme = reduce(_core.where(_core.isnan(x), worst, x), axes, keepdims=keepdims)
    only_nan = _reductions.all(_core.isnan(x), axes, keepdims=keepdims)
    return _core.where(only_nan, math.nan, extreme)[()]


def _correction(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise ValueError("correction and ddof mean the same: give one of them")
    return float(correction or ddof)
