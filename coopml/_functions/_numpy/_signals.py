"""Functions of sampled signals: interpolation, differences, integrals, convolution and windows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ... import _core
from ..._array._dtypes import can_cast, default_float, device_of, is_number, promoted
from ..._array._indexing import take
from ..._core import Array
from ..._transforms._jit import jit
from .._creation import Operand, as_arrays, asarray, empty_like, ones
from .._grids import arange
from .._manipulation import concat, diff
from .._padding import pad
from .._reductions import cumsum
from .._sorting import argsort
from .._views import Axes, axes_of, moveaxis, one_axis, ravel, span, with_axes
from ._arithmetic import i0
from ._assembly import sliding_window_view
from ._common import alike, inexact, is_exact

__all__ = [
    "bartlett", "blackman", "convolve", "correlate", "ediff1d", "gradient", "hamming", "hanning",
    "interp", "kaiser", "trapezoid", "unwrap",
]  # fmt: skip

Extent = Literal["full", "same", "valid"]


def interp(
    x: Operand,
    xp: Operand,
    fp: Operand,
    left: Operand | None = None,
    right: Operand | None = None,
    period: float | None = None,
) -> Array:
    """The values at `x` of the straight lines through the points (xp, fp), where `xp` rises."""
    x, xp, fp = as_arrays(x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp needs points in two like vectors, not {xp.shape} and {fp.shape}")
    wide = default_float(x.device)
    x, xp = x.astype(wide, copy=False), xp.astype(wide, copy=False)
    fp = fp.astype(promoted((fp, wide), x.device), copy=False)
    if period is not None:
        if not (period := abs(period)):
            raise ValueError("interp: the period must not be zero")
        order = argsort(xp % period)
        x, xp, fp = x % period, take(xp % period, order, mode="clip"), take(fp, order, mode="clip")
        xp, fp = concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return _interp(x, xp, fp, *(asarray(end, fp.dtype, device=x.device) for end in ends))


@jit
def _interp(x: Array, xp: Array, fp: Array, left: Array, right: Array) -> Array:
    after = _core.search(xp, x, True)
    x0, x1, y0, y1 = (take(v, at, mode="clip") for v in (xp, fp) for at in (after - 1, after))
    slope = (y1 - y0) / _core.where(x1 == x0, 1, x1 - x0)
    y = y0 + slope * (x - x0)
    # Beside an infinite value, the other end or the point itself may still give a number.
    y = _core.where(_core.isnan(y), y1 + slope * (x - x1), y)
    y = _core.where(_core.isnan(y) & ((x == x0) | (y0 == y1)) & ~_core.isnan(x), y0, y)
    y = _core.where(~_core.isfinite(y) & (x == x0), y0, y)
    return _core.where(x < xp[0], left, _core.where(x > xp[-1], right, y))[()]


def gradient(f: Operand, *varargs: Operand, axis: Axes = None, edge_order: int = 1) -> Any:
    """The derivative along each axis, by central differences, and one-sided ones at the ends.

    The other arguments are one spacing, or for each axis a spacing or the coordinates.
    """
    y = inexact(asarray(f, device=device_of(f, *varargs)))
    axes = axes_of(y, axis)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    results = []
    for each, step in zip(axes, spacings, strict=True):
        if (length := y.shape[each]) <= edge_order:
            raise ValueError(f"gradient: axis {each} needs more than {edge_order} values")
        if not is_number(step):
            step = inexact(asarray(step, device=y.device))
            if step.shape not in ((), (length,)):
                raise ValueError(f"gradient: coordinates of shape {step.shape} for {length} values")
        results.append(_derivative(y, step, each, edge_order))
    return results[0] if len(results) == 1 else tuple(results)


@jit
def _derivative(y: Array, step: Any, axis: int, edge_order: int) -> Array:
    result = empty_like(y)
    out, y = moveaxis(result, axis, -1), moveaxis(y, axis, -1)
    if np.ndim(step):
        widths = diff(step)
        slopes, share = diff(y) / widths, widths[:-1] / (widths[:-1] + widths[1:])
        blended = slopes[..., :-1] * (1 - share) + slopes[..., 1:] * share
        # On even coordinates the middle value has no weight, even if it is not finite.
        central = (y[..., 2:] - y[..., :-2]) / (2 * widths[0])
        out[..., 1:-1] = _core.where((widths == widths[0]).all(), central, blended)
        first, last = slopes[..., 0], slopes[..., -1]
    else:
        out[..., 1:-1] = (y[..., 2:] - y[..., :-2]) / (2 * step)
        first, last = (y[..., 1] - y[..., 0]) / step, (y[..., -1] - y[..., -2]) / step
    # A chord of a parabola has the mean of the slopes at its ends.
    out[..., 0] = first if edge_order == 1 else 2 * first - out[..., 1]
    out[..., -1] = last if edge_order == 1 else 2 * last - out[..., -2]
    return result


def trapezoid(y: Operand, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    """The integral along `axis` by the trapezoidal rule, for coordinates `x` or a spacing `dx`."""
    y, along = one_axis(asarray(y, device=device_of(y, x)), axis)
    if x is not None:
        x = asarray(x, device=y.device)
        dx = diff(x, axis=axis) if x.ndim > 1 else diff(x)[(..., *[None] * (y.ndim - 1 - along))]
    return ((span(y, along, 1, None) + span(y, along, None, -1)) * dx / 2.0).sum(axis)


def ediff1d(ary: Operand, to_end: Operand | None = None, to_begin: Operand | None = None) -> Array:
    """The differences of neighbours in the flattened array, between any other values."""
    x = ravel(ary)
    parts = as_arrays(*(v for v in (to_begin, x[1:] - x[:-1], to_end) if v is not None))
    if not all(can_cast(part, x.dtype, "same_kind") for part in parts):
        raise TypeError(f"ediff1d: to_begin and to_end must fit {x.dtype}")
    return concat(parts, None, dtype=x.dtype)


def unwrap(
    p: Operand, discont: float | None = None, axis: int = -1, *, period: float = 2 * math.pi
) -> Array:
    """`p` plus the multiples of `period` that remove its jumps of more than `discont`."""
    x, axis = one_axis(p, axis)
    x = x.astype(promoted((x, period), x.device))
    steps, half = diff(x, axis=axis), period // 2 if is_exact(x.dtype) else period / 2
    wrapped = (steps + half) % period - half
    if 2 * half == period:
        wrapped = _core.where((wrapped == -half) & (steps > 0), half, wrapped)
    small = abs(steps) < (period / 2 if discont is None else discont)
    later = span(x, axis, 1, None)
    later += cumsum(_core.where(small, 0, wrapped - steps), axis, x.dtype)
    return x


def convolve(a: Operand, v: Operand, mode: Extent = "full") -> Array:
    """The convolution of two vectors, summed directly."""
    a, v = sorted(_vectors(a, v), key=len, reverse=True)
    return _slide(a, v[::-1], mode, len(v) // 2)


def correlate(a: Operand, v: Operand, mode: Extent = "valid") -> Array:
    """The dot products of `a` with each shift of `v`, which is conjugated."""
    a, v = _vectors(a, v)
    if len(a) >= len(v):
        return _slide(a, v.conj(), mode, len(v) // 2)
    return _slide(v.conj()[::-1], a[::-1], mode, (len(a) - 1) // 2)


def _vectors(a: Operand, v: Operand) -> list[Array]:
    vectors = [with_axes(x, 1) for x in alike(*as_arrays(a, v))]
    if any(x.ndim > 1 or not x.size for x in vectors):
        shapes = " and ".join(str(x.shape) for x in vectors)
        raise ValueError(f"convolve and correlate take vectors with values, not {shapes}")
    return vectors


def _slide(long: Array, short: Array, mode: Extent, centre: int) -> Array:
    reach = len(short) - 1
    margins = {"full": (reach, reach), "same": (centre, reach - centre), "valid": (0, 0)}
    if mode not in margins:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    return _window_sums(long, short, *margins[mode])


@jit
def _window_sums(long: Array, short: Array, before: int, after: int) -> Array:
    windows = sliding_window_view(pad(long, (before, after)), len(short))
    rows, columns = (_core.iota(n, np.int32, long.device) for n in windows.shape)
    at = rows[:, None] + columns
    # The padding must not meet an infinity, which would make NaN.
    terms = _core.where((at >= before) & (at < before + len(long)), windows * short, False)
    return terms.any(1) if long.dtype == bool else terms.sum(1, long.dtype)


def _window(M: int, shape: Callable[[Array], Array]) -> Array:
    """`shape` of M points from -1 to 1."""
    M = max(operator.index(M), 0)
    return shape(arange(1 - M, M, 2, default_float(None)) / (M - 1)) if M > 1 else ones(M)


def hanning(M: int) -> Array:
    """The Hann window of M points."""
    return _window(M, lambda t: 0.5 + 0.5 * _core.cos(math.pi * t))


def hamming(M: int) -> Array:
    """The Hamming window of M points."""
    return _window(M, lambda t: 0.54 + 0.46 * _core.cos(math.pi * t))


def blackman(M: int) -> Array:
    """The Blackman window of M points."""
    return _window(
        M, lambda t: 0.42 + 0.5 * _core.cos(math.pi * t) + 0.08 * _core.cos(2 * math.pi * t)
    )


def bartlett(M: int) -> Array:
    """The triangular window of M points."""
    return _window(M, lambda t: 1 - abs(t))


def kaiser(M: int, beta: float) -> Array:
    """The Kaiser window of M points."""
    return _window(M, lambda t: i0(beta * _core.sqrt(1 - t * t)) / i0(float(beta)))
