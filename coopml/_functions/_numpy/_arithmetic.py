"""Elementwise formulas, and functions of bits."""

from __future__ import annotations

import math
import operator
from typing import Literal

import numpy as np

from ... import _core
from ..._array._dtypes import default_float, finfo, promoted, working_dtype
from ..._core import Array
from ..._transforms._jit import jit
from ..._transforms._primitives import constant
from .._complex import imag, real
from .._creation import Operand, as_array, as_arrays, asarray
from .._elementwise import clip
from .._padding import pad
from .._views import moveaxis, one_axis, row_major
from ._common import alike, floats, inexact, is_exact

__all__ = [
    "bitwise_count", "deg2rad", "degrees", "divmod", "fabs", "fix", "float_power", "frexp",
    "gcd", "heaviside", "i0", "iscomplex", "iscomplexobj", "isneginf", "isposinf", "isreal",
    "isrealobj", "lcm", "ldexp", "logaddexp2", "modf", "packbits", "rad2deg", "radians",
    "real_if_close", "sinc", "unpackbits",
]  # fmt: skip

BitOrder = Literal["big", "little"]


def deg2rad(x: Operand, /) -> Array:
    """Degrees as radians."""
    _core.refuse_complex("deg2rad", x)
    return floats(x)[0] * (math.pi / 180)


def rad2deg(x: Operand, /) -> Array:
    """Radians as degrees."""
    _core.refuse_complex("rad2deg", x)
    return floats(x)[0] * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


def fabs(x: Operand, /) -> Array:
    """`abs`, as a float."""
    _core.refuse_complex("fabs", x)
    return abs(floats(x)[0])


def fix(x: Operand) -> Array:
    """`x` rounded towards zero."""
    return _core.trunc(x)


def divmod(x1: Operand, x2: Operand, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return _core.floor_divide(x1, x2), _core.remainder(x1, x2)


def modf(x: Operand, /) -> tuple[Array, Array]:
    """The fraction and the whole part, each with the sign of `x`."""
    return _modf(*floats(x))


@jit
def _modf(x: Array) -> tuple[Array, Array]:
    whole = _core.trunc(x)
    return _core.copysign(_core.where(_core.isinf(x), 0, x - whole), x), whole


def float_power(x1: Operand, x2: Operand, /) -> Array:
    """`pow`, in float64 where the device has it."""
    a, b = as_arrays(x1, x2)
    return a.astype(promoted((a, b, default_float(a.device)), a.device), copy=False) ** b


def heaviside(x1: Operand, x2: Operand, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    _core.refuse_complex("heaviside", x1, x2)
    return _heaviside(*floats(x1, x2))


@jit
def _heaviside(x: Array, at_zero: Array) -> Array:
    return _core.where(x == 0, at_zero, _core.maximum(_core.sign(x), 0))[()]


def logaddexp2(x1: Operand, x2: Operand, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    _core.refuse_complex("logaddexp2", x1, x2)
    return _logaddexp2(*floats(x1, x2))


@jit
def _logaddexp2(a: Array, b: Array) -> Array:
    gap = _core.where(a == b, 0, abs(a - b))  # Equal infinities have no difference.
    return _core.maximum(a, b) + _core.log1p(_core.exp2(-gap)) / math.log(2)


def ldexp(x1: Operand, x2: Operand, /) -> Array:
    """`x1 * 2**x2`, for integers `x2`."""
    _core.refuse_complex("ldexp", x1, x2)
    x, exponent = as_arrays(x1, x2)
    if not is_exact(exponent.dtype) or exponent.dtype == np.uint64:
        raise TypeError(f"ldexp: the exponents must fit int64, and are {exponent.dtype}")
    return _ldexp(floats(x)[0], exponent)


@jit
def _ldexp(x: Array, exponent: Array) -> Array:
    working = working_dtype(x.dtype)
    # In three factors, since the power itself may be out of range.
    limit = 3 * (np.finfo(working).maxexp - 4)
    whole = clip(exponent.astype(working), -limit, limit)
    third = _core.trunc(whole / 3)
    factor = _core.exp2(third)
    return (x * factor * factor * _core.exp2(whole - 2 * third)).astype(x.dtype, copy=False)


def frexp(x: Operand, /) -> tuple[Array, Array]:
    """A mantissa from 0.5 up to 1 in size, and the int32 power of 2 that scales it to `x`."""
    _core.refuse_complex("frexp", x)
    (x,) = floats(x)
    exponent = _exponent(constant(x))
    return _ldexp(x, -exponent), exponent


@jit
def _exponent(x: Array) -> Array:
    size = _core.where(_core.isfinite(x) & (x != 0), abs(x), 0.5).astype(working_dtype(x.dtype))
    # The logarithm may round across a whole number.
    nearest = _core.rint(_core.log2(size)).astype(np.int32)
    return nearest + (_ldexp(size, -nearest) >= 1)


def sinc(x: Operand) -> Array:
    """`sin(pi * x) / (pi * x)`, and 1 at zero."""
    return _sinc(inexact(x))


@jit
def _sinc(x: Array) -> Array:
    y = _core.where(x == 0, 1, x) * math.pi
    return _core.where(x == 0, 1 - x * x * (math.pi**2 / 6), _core.sin(y) / y)[()]


def i0(x: Operand) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    x = inexact(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 takes no complex numbers")
    return _i0(x)


@jit
def _i0(x: Array) -> Array:
    # The mean of exp(x cos t) over half a turn. The midpoint rule is exact to the last bits with
    # so many points, for any x whose result is finite.
    working = working_dtype(x.dtype)
    points, size = 128 if working.itemsize == 8 else 32, abs(x.astype(working, copy=False))
    halves = _core.sin((_core.iota(points, working, x.device) + 0.5) * (math.pi / 2 / points))
    scaled = _core.exp(size[..., None] * (-2 * halves * halves)).mean(-1)
    return (_core.exp(size) * scaled).astype(x.dtype, copy=False)


def gcd(x1: Operand, x2: Operand, /) -> Array:
    """The greatest common divisor of integers."""
    a, b = alike(x1, x2)
    if a.dtype.kind not in "iu":
        raise TypeError(f"gcd and lcm take integers, not {a.dtype}")
    # Euclid's algorithm takes fewer than 1.5 divisions for each bit.
    for done in range(12 * a.itemsize):
        a, b = _euclid(a, b)
        if done % 8 == 7 and not _core.is_tracing() and not b.any():
            break
    return abs(a)


@jit
def _euclid(a: Array, b: Array) -> tuple[Array, Array]:
    return _core.where(b == 0, a, b), _core.where(b == 0, b, _core.fmod(a, b))


def lcm(x1: Operand, x2: Operand, /) -> Array:
    """The least common multiple of integers."""
    a, b = alike(x1, x2)
    common = gcd(a, b)
    return abs(a) // (common + (common == 0)) * abs(b)


def isposinf(x: Operand) -> Array:
    """Whether each value is positive infinity."""
    _core.refuse_complex("isposinf", x)
    return as_array(x) == math.inf


def isneginf(x: Operand) -> Array:
    """Whether each value is negative infinity."""
    _core.refuse_complex("isneginf", x)
    return as_array(x) == -math.inf


def iscomplex(x: Operand) -> Array:
    """Whether each imaginary part is not zero."""
    return imag(x) != 0


def isreal(x: Operand) -> Array:
    """Whether each imaginary part is zero."""
    return imag(x) == 0


def iscomplexobj(x: Operand) -> bool:
    """Whether the dtype is complex."""
    return x.dtype.kind == "c" if isinstance(x, Array) else np.iscomplexobj(x)


def isrealobj(x: Operand) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def real_if_close(a: Operand, tol: float = 100) -> Array:
    """The real part, if all imaginary parts are below `tol` epsilons. This waits for the device."""
    a = asarray(a)
    if a.dtype.kind != "c":
        return a
    return real(a) if (abs(imag(a)) < (finfo(real(a)).eps * tol if tol > 1 else tol)).all() else a


def bitwise_count(x: Operand, /) -> Array:
    """How many bits of `abs(x)` are set, as uint8."""
    x = asarray(x)
    if not is_exact(x.dtype):
        raise TypeError(f"bitwise_count takes integers, not {x.dtype}")
    return _bitwise_count(x)


@jit
def _bitwise_count(x: Array) -> Array:
    bits, ones = abs(x).astype(f"u{x.itemsize}"), (1 << 8 * x.itemsize) - 1
    # Counts for pairs of bits, for nibbles and for bytes. The product adds up those of the bytes.
    bits = bits - (bits >> 1 & ones // 3)
    bits = (bits & ones // 5) + (bits >> 2 & ones // 5)
    bits = bits + (bits >> 4) & ones // 17
    return (bits * (ones // 255) >> 8 * (x.itemsize - 1)).astype(np.uint8)


def packbits(a: Operand, /, axis: int | None = None, bitorder: BitOrder = "big") -> Array:
    """Each eight values along `axis` as the bits of a uint8."""
    a, axis = one_axis(a, axis)
    if not is_exact(a.dtype):
        raise TypeError(f"packbits takes integers or bool, not {a.dtype}")
    bits = pad(moveaxis(a, axis, -1) != 0, {-1: (0, -a.shape[axis] % 8)})
    bits = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8)
    return row_major(moveaxis((bits << _shifts(a, bitorder)).sum(-1, np.uint8), -1, axis))


def unpackbits(
    a: Operand, /, axis: int | None = None, count: int | None = None, bitorder: BitOrder = "big"
) -> Array:
    """The bits of uint8 values along `axis`: all, the first `count`, or all but `-count`."""
    a, axis = one_axis(a, axis)
    if a.dtype != np.uint8:
        raise TypeError(f"unpackbits takes uint8, not {a.dtype}")
    length = 8 * a.shape[axis]
    count = length if count is None else operator.index(count)
    if count < -length:
        raise ValueError(f"unpackbits: cannot leave out {-count} of {length} bits")
    bits = moveaxis(a, axis, -1)[..., None] >> _shifts(a, bitorder) & 1
    bits = bits.reshape(*bits.shape[:-2], length)[..., :count]
    return pad(moveaxis(bits, -1, axis), {axis: (0, max(count - length, 0))})


def _shifts(beside: Array, order: BitOrder) -> Array:
    if order not in ("big", "little"):
        raise ValueError(f"bitorder must be 'big' or 'little', not {order!r}")
    return _core.iota(8, np.uint8, beside.device)[:: -1 if order == "big" else 1]
