"""Statistics that take several reductions, and reductions that skip NaN."""

from __future__ import annotations

import math
from typing import Any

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
from ._reductions import count_nonzero, mask_for, mean, sum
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
    where: Operand = True,
) -> Array:
    """The sum of squared deviations along `axis`, over their number less `correction` or `ddof`."""
    x = asarray(x)
    lost = _correction(correction, ddof)
    result, mask = _spread_dtype(x, dtype, "var"), mask_for(x, where)
    return _spread(x, axes_of(x, axis), keepdims, result, lost, False, mask)


def std(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
) -> Array:
    """The square root of `var`."""
    x = asarray(x)
    lost = _correction(correction, ddof)
    result, mask = _spread_dtype(x, dtype, "std"), mask_for(x, where)
    return _spread(x, axes_of(x, axis), keepdims, result, lost, True, mask)


def _spread_dtype(x: Array, dtype: DTypeLike | None, what: str) -> DType:
    chosen = chosen_float(x, dtype, what)
    return real_dtype(chosen) if dtype is None else chosen


@jit
def _spread(
    x: Array,
    axes: tuple[int, ...],
    keepdims: bool,
    dtype: DType,
    lost: float,
    root: bool,
    mask: Array | None,
) -> Array:
    working = complex_dtype(dtype) if x.dtype.kind == "c" else working_dtype(dtype)
    # Two passes, since the mean square less the squared mean cancels.
    centre = mean(x, axes, working, keepdims=True, where=True if mask is None else mask)
    deviation = x.astype(working, copy=False) - centre
    freedom: Any = max(math.prod(x.shape[axis] for axis in axes) - lost, 0)
    if mask is not None:
        deviation = _core.where(mask, deviation, 0)
        count = count_nonzero(mask, axes, keepdims=keepdims).astype(real_dtype(working))
        freedom = _core.maximum(count - lost, 0)
    squares = _core.square(deviation.real)
    squares = squares + _core.square(deviation.imag) if working.kind == "c" else squares
    variance = sum(squares, axes, keepdims=keepdims) / freedom
    return (_core.sqrt(variance) if root else variance).astype(dtype, copy=False)


def median(x: Operand, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle value along `axis`, the mean of the middle two, or NaN where there is one."""
    x = asarray(x)
    axes = axes_of(x, axis)
    rows = sort(as_rows(x, axes))
    length = rows.shape[-1]
    result = mean(rows[..., (length - 1) // 2 : length // 2 + 1], -1)
    if length and is_inexact(x.dtype):
        result = _core.where(_core.isnan(rows[..., -1]), rows[..., -1], result)
    return expand_dims(result, axes) if keepdims else result[()]


def as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with these axes merged into one, which comes last."""
    moved = moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[a] for a in axes))


@jit
def without_nan(x: Array, one: bool) -> Array:
    """`x` with zero or one for each NaN."""
    return _core.where(_core.isnan(x), one, x)


def nansum(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """`sum`, with NaN counted as zero."""
    x = asarray(x)
    if initial is not None or where is not True:
        kept = without_nan(x, False)
        return sum(kept, axis, dtype, keepdims=keepdims, initial=initial, where=where)
    return _nansum(x, axes_of(x, axis), keepdims, dtype)


@jit
def _nansum(x: Array, axes: tuple[int, ...], keepdims: bool, dtype: DTypeLike | None) -> Array:
    return sum(without_nan(x, False), axes, dtype, keepdims=keepdims)


def nanmean(
    x: Operand,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: Operand = True,
) -> Array:
    """The `mean` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    if where is not True:
        return mean(x, axis, dtype, keepdims=keepdims, where=~_core.isnan(x) & where)
    return _nanmean(x, axes_of(x, axis), keepdims, chosen_float(x, dtype, "nanmean"))


@jit
def _nanmean(x: Array, axes: tuple[int, ...], keepdims: bool, dtype: DType) -> Array:
    total = nansum(x, axes, working_dtype(dtype), keepdims=keepdims)
    count = count_nonzero(~_core.isnan(x), axes, keepdims=keepdims)
    return (total / count.astype(total.dtype)).astype(dtype, copy=False)


def nanmax(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The `max` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    if initial is not None or where is not True:
        kept = ~_core.isnan(x) & where
        return _reductions.max(x, axis, keepdims=keepdims, initial=initial, where=kept)
    return _nanextreme(x, axes_of(x, axis), keepdims, True)


def nanmin(
    x: Operand,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """The `min` of the values that are not NaN, or NaN if there are none."""
    x = asarray(x)
    if initial is not None or where is not True:
        kept = ~_core.isnan(x) & where
        return _reductions.min(x, axis, keepdims=keepdims, initial=initial, where=kept)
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
