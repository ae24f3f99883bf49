"""Averages, covariances, and more reductions that skip NaN."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import DTypeLike

from ... import _core
from ..._array._device_checks import Check
from ..._array._dtypes import default_float, promoted, working_dtype
from ..._core import Array
from .. import _reductions
from .._complex import real
from .._creation import Operand, as_arrays, asarray, full_like
from .._elementwise import clip
from .._manipulation import concat
from .._statistics import nanmax, nanmin, std, var, without_nan
from .._views import Axes, axes_of, broadcast_to, diagonal, expand_dims, squeeze, with_axes
from ._common import is_exact, refuse

__all__ = [
    "average", "corrcoef", "cov", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanprod",
    "nanstd", "nanvar", "ptp",
]  # fmt: skip

_HAS_NUMBER = Check(lambda *_: ValueError("nanargmax and nanargmin: a slice has only NaN"))
_HAS_WEIGHT = Check(lambda *_: ZeroDivisionError("average: the weights add up to zero"))
_NOT_NEGATIVE = Check(lambda *_: ValueError("cov: weights must not be negative"))
_WHOLE = Check(lambda *_: TypeError("cov: fweights must be whole numbers"))


def ptp(a: Operand, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The largest value along `axis` less the smallest."""
    x = asarray(a)
    return _reductions.max(x, axis, keepdims=keepdims) - _reductions.min(x, axis, keepdims=keepdims)


def average(
    a: Operand,
    axis: Axes = None,
    weights: Operand | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean along `axis`, and if `returned`, the sum of the weights too."""
    if weights is None:
        x = asarray(a)
        mean = _reductions.mean(x, axis, keepdims=keepdims)
        count = math.prod(x.shape[each] for each in axes_of(x, axis))
        return (mean, full_like(mean, count)[()]) if returned else mean
    x, w = as_arrays(a, weights)
    axes = axes_of(x, axis)
    if w.shape != x.shape:
        if axis is None:
            raise TypeError(f"average: weights of shape {w.shape} for {x.shape} need an axis")
        if w.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"average: weights of shape {w.shape} for axis {axis} of {x.shape}")
        w = w.transpose(sorted(range(w.ndim), key=axes.__getitem__))
        w = expand_dims(w, [each for each in range(x.ndim) if each not in axes])
    dtype = promoted((x, w, default_float(x.device) if is_exact(x.dtype) else x), x.device)
    w = w.astype(working_dtype(dtype), copy=False)
    total = _reductions.sum(w, axes, keepdims=keepdims)
    refuse(_HAS_WEIGHT, total == 0)
    mean = (_reductions.sum(x * w, axes, keepdims=keepdims) / total).astype(dtype, copy=False)
    return (mean, broadcast_to(total, mean.shape).astype(dtype)[()]) if returned else mean


def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariances of the rows of `m` and `y`, or of their columns.

    As in NumPy, they are float64 unless `dtype` says otherwise.
    """
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be an integer, not {ddof}")
    parts = as_arrays(m) if y is None else as_arrays(m, y)
    if any(x.ndim > 2 for x in parts):
        raise ValueError("cov takes vectors and matrices")
    device = parts[0].device
    dtype = promoted((*parts, default_float(device)) if dtype is None else [dtype], device)
    rows = [with_axes(x, 2) if rowvar or x.ndim < 2 else x.T for x in parts]
    x = concat(rows, dtype=working_dtype(dtype), casting="unsafe")
    lost = (not bias) if ddof is None else ddof
    f, a = (_weights(each, x) for each in (fweights, aweights))
    if f is not None:
        refuse(_WHOLE, f != _core.rint(f))
    w = a if f is None else f if a is None else f * a
    x = x - average(x, 1, w, keepdims=True)
    freedom: Any = max(x.shape[1] - lost, 0)
    if w is not None:
        spent = lost if a is None else lost * (w * a).sum() / w.sum()
        freedom = _core.maximum(w.sum() - spent, 0)
    product = x @ (x if w is None else x * w).conj().T
    return squeeze((product / freedom).astype(dtype, copy=False))


def _weights(weights: Operand | None, x: Array) -> Array | None:
    if weights is None:
        return None
    w = asarray(weights, real(x).dtype, device=x.device)
    if w.shape != x.shape[1:]:
        raise RuntimeError(f"cov: weights of shape {w.shape} for {x.shape[1]} observations")
    refuse(_NOT_NEGATIVE, w < 0)
    return w


def corrcoef(
    x: Operand, y: Operand | None = None, rowvar: bool = True, *, dtype: DTypeLike | None = None
) -> Array:
    """Pearson's correlations of the rows of `x` and `y`, or of their columns."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = _core.sqrt(real(diagonal(c)))
    c = c / deviations[:, None] / deviations
    return c if c.dtype.kind == "c" else clip(c, -1, 1)


def nanprod(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: Operand | None = None,
    where: Operand = True,
) -> Array:
    """`prod`, with NaN counted as one."""
    x = without_nan(asarray(a), True)
    return _reductions.prod(x, axis, dtype, keepdims=keepdims, initial=initial, where=where)


def nancumsum(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """`cumsum`, with NaN counted as zero."""
    return _reductions.cumsum(without_nan(asarray(a), False), axis, dtype)


def nancumprod(a: Operand, axis: int | None = None, dtype: DTypeLike | None = None) -> Array:
    """`cumprod`, with NaN counted as one."""
    return _reductions.cumprod(without_nan(asarray(a), True), axis, dtype)


def nanvar(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    correction: float = 0,
) -> Array:
    """`var` of the values that are not NaN, or NaN if there are no more of them than `ddof`."""
    return _spread(var, asarray(a), axis, dtype, keepdims, where, ddof=ddof, correction=correction)


def nanstd(
    a: Operand,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Operand = True,
    correction: float = 0,
) -> Array:
    """The square root of `nanvar`."""
    return _spread(std, asarray(a), axis, dtype, keepdims, where, ddof=ddof, correction=correction)


def _spread(
    function: Any, x: Array, axis: Axes, dtype: Any, keepdims: bool, where: Operand, **lost: float
) -> Array:
    kept = ~_core.isnan(x) & where
    spread = function(x, axis, dtype, keepdims=keepdims, where=kept, **lost)
    enough = _reductions.count_nonzero(kept, axis, keepdims=keepdims) > sum(lost.values())
    return _core.where(enough | is_exact(x.dtype), spread, math.nan)[()]


def nanargmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmax` of the values that are not NaN. It waits, to check that there are some."""
    return _position(nanmax, asarray(a), axis, keepdims)


def nanargmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmin` of the values that are not NaN. It waits, to check that there are some."""
    return _position(nanmin, asarray(a), axis, keepdims)


def _position(function: Any, x: Array, axis: int | None, keepdims: bool) -> Array:
    extreme = function(x, axis, keepdims=True)
    refuse(_HAS_NUMBER, _core.isnan(extreme))
    return _reductions.argmax(x == extreme, axis, keepdims=keepdims)
