"""Reductions and powers of integers that lose no bits on the way.

Integer arithmetic is exact but wraps, and that of floats is close but rounds. Together they give
the result. A reduction whose result does not fit the dtype saturates, as in onnxruntime.
"""

import math
from collections.abc import Callable

import numpy as np

from .._values import INT64, Value, cast, precise, saturated

Axes = tuple[int, ...]


def total(x: Value, axes: Axes) -> Value:
    return np.sum(x, axes, x.dtype, keepdims=True)


def _unwrapped(exact: Value, estimate: Value) -> Value:
    info, number = np.iinfo(exact.dtype), exact.dtype.type
    wrapped = abs(estimate - precise(exact)) > 2.0 ** (info.bits - 1)
    return np.where(wrapped, np.where(estimate > 0, number(info.max), number(info.min)), exact)


def saturating(formula: Callable[[Value, Axes], Value]) -> Callable[[Value, Axes], Value]:
    """Makes a reduction of sums and products saturate, where integers would wrap."""
    return lambda x, axes: _unwrapped(formula(x, axes), formula(precise(x), axes))


def mean(x: Value, axes: Axes) -> Value:
    """The mean, rounded towards zero. What the estimate misses is small, even if its terms wrap."""
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    estimate = saturated(total(precise(x), axes) / count, x.dtype)
    missing = total(cast(x, INT64) - cast(estimate, INT64), axes)
    floor = estimate + cast(missing // count, x.dtype)
    return floor + ((floor < 0) & (missing % count != 0))


def norm(x: Value, axes: Axes) -> Value:
    """The L2 norm, rounded down by a step of Newton's method.

    Beyond 2**54, it is as exact as float64.
    """
    wide, floats = cast(x, INT64), precise(x)
    squares, estimate = total(wide * wide, axes), np.sqrt(total(floats * floats, axes))
    root, largest = saturated(estimate, wide.dtype), np.iinfo(wide.dtype).max
    root = root + (squares - root * root) // np.maximum(2 * root, 1)
    root = root - (squares - root * root < 0)
    root = cast(np.minimum(root, min(largest, np.iinfo(x.dtype).max)), x.dtype)
    close = estimate < math.sqrt(largest / 64 / np.finfo(floats.dtype).eps)
    return np.where(close, root, saturated(estimate, x.dtype))


def log_sum(x: Value, axes: Axes) -> Value:
    return saturated(np.log(total(precise(x), axes)), x.dtype)


def log_sum_exp(x: Value, axes: Axes) -> Value:
    if not x.size:
        return log_sum(x, axes)
    top = np.max(x, axes, keepdims=True)
    gaps = (top - x).astype(f"u{x.itemsize}")
    rest = np.log(total(np.exp(-precise(gaps)), axes))
    return _unwrapped(top + cast(rest, x.dtype), precise(top) + rest)


def power(x: Value, y: Value) -> Value:
    """`x ** y`, for a whole `y` of any dtype.

    A negative one gives the quotient, rounded towards zero.
    """
    # Only -1, 0 and 1 have higher powers than 64 that fit, and for them the parity decides.
    exponent = np.where((y < 0) | (y > 64), 64 + cast(y % 2, x.dtype), cast(y, x.dtype))
    return np.where((y < 0) & (abs(x) != 1), x.dtype.type(0), np.power(x, exponent))
