"""The elementwise functions that are formulas of the core's."""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

from .. import _core
from .._array._dtypes import device_of, finfo, iinfo, is_float, promoted, working_dtype
from .._core import Array
from .._transforms._jit import jit
from . import _reductions
from ._creation import Operand, as_arrays, as_operands, asarray, full, zeros_like


def round(x: Operand, /, decimals: int = 0) -> Array:
    """`x` rounded to so many decimal places, with ties to even. -1 rounds to tens."""
    x, decimals = asarray(x), operator.index(decimals)
    if x.dtype.kind == "c":
        return _core.as_complex(round(_core.as_pairs(x), decimals))[()]
    if is_float(x.dtype) or x.dtype == bool:
        if decimals and x.dtype == bool:
            raise TypeError("round: bool has no decimal places")
        return _round_float(x, decimals) if decimals else _core.rint(x)
    if decimals >= 0:
        return x.copy()[()]
    unit = 10 ** min(-decimals, 20)  # No dtype holds more digits.
    return zeros_like(x)[()] if unit > iinfo(x).max else _round_integer(x, unit)


@jit
def _round_float(x: Array, decimals: int) -> Array:
    wide = x.astype(working_dtype(x.dtype), copy=False)
    scale = 10.0 ** abs(decimals) if abs(decimals) <= sys.float_info.max_10_exp else math.inf
    rounded = _core.rint(wide * scale) / scale if decimals > 0 else _core.rint(wide / scale) * scale
    return rounded.astype(x.dtype, copy=False)


@jit
def _round_integer(x: Array, unit: int) -> Array:
    units, rest = x // unit, x % unit
    # An odd count of units tips a tie upwards.
    return (units + (rest + (units & 1) > unit // 2)) * unit


def clip(
    x: Operand,
    /,
    min: Operand | None = None,
    max: Operand | None = None,
    out: Array | None = None,
    *,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
) -> Array:
    """`x` limited to a range. None leaves an end open, and NaN anywhere gives NaN."""
    if (min is not None and a_min is not None) or (max is not None and a_max is not None):
        raise ValueError("clip: a_min and a_max are other names of min and max: give one of each")
    x = x if isinstance(x, Array) else asarray(x, device=device_of(min, max, a_min, a_max, out))
    _, low, high = as_operands(x, a_min if min is None else min, a_max if max is None else max)
    if x.dtype.kind in "iu":
        # A Python integer that the dtype cannot hold is a bound that nothing reaches.
        low = None if type(low) is int and low < iinfo(x).min else low
        high = None if type(high) is int and high > iinfo(x).max else high
    if high is None:
        return _core.maximum(x, x if low is None else low, out=out)
    return _core.minimum(x, high, out=out) if low is None else _clip(x, low, high, out)


@jit
def _clip(x: Array, low: Operand, high: Operand, out: Array | None) -> Array:
    x = x.astype(promoted((x, low, high), x.device), copy=False)
    return _core.minimum(_core.maximum(x, low), high, out=out)


def nan_to_num(
    x: Operand,
    /,
    copy: bool = True,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Array:
    """`x` with NaN and infinities replaced: by default, by 0 and the ends of the dtype's range."""
    x = asarray(x)
    if x.dtype.kind == "c":
        pairs = nan_to_num(_core.as_pairs(x), copy, nan, posinf, neginf)
        return x if x.ndim and not copy else _core.as_complex(pairs)[()]
    if not is_float(x.dtype):
        return (x.copy() if copy else x)[()]
    largest = finfo(x).max
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    result = _replace(x, float(nan), float(high), float(low), None if copy else x)
    return result if x.ndim and not copy else result[()]


@jit
def _replace(x: Array, nan: float, high: float, low: float, out: Array | None) -> Array:
    bounded = _core.where(x == math.inf, high, _core.where(x == -math.inf, low, x))
    return _core.where(_core.isnan(x), nan, bounded, out=out)


def isclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, or both are the same infinity."""
    a, b, rtol, atol = as_operands(a, b, rtol, atol)
    return _isclose(a, b, rtol, atol, equal_nan)


@jit
def _isclose(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> Array:
    device = device_of(a, b)
    dtype = promoted((a, b, 1.0), device)
    a, b = (
        asarray(x if isinstance(x, Array) else full((), x, dtype, device=device), dtype)
        for x in (a, b)
    )
    close: Array = ((abs(a - b) <= abs(b) * rtol + atol) & _core.isfinite(b)) | (a == b)
    return close | (_core.isnan(a) & _core.isnan(b)) if equal_nan else close


def allclose(
    a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere. This waits for the device."""
    return bool(_reductions.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a: Operand, b: Operand, equal_nan: bool = False) -> bool:
    """Whether the shapes and all values are equal. This waits for the device."""
    a, b = as_arrays(a, b)
    if a.shape != b.shape:
        return False
    same = (a == b) | (_core.isnan(a) & _core.isnan(b)) if equal_nan else a == b
    return bool(_reductions.all(same))
