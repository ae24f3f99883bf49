"""The elementary functions of `x + y * 1j`, with C99's branch cuts and special values.

Each takes the two parts and gives two. The square roots in the inverse functions follow Kahan's
"Branch cuts for complex elementary functions" (1987).
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from .._core import (
    Array,
    asinh,
    atan2,
    copysign,
    cos,
    cosh,
    exp,
    exp2,
    expm1,
    hypot,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    maximum,
    minimum,
    sin,
    sinh,
    sqrt,
    tan,
    where,
)
from ._parts import join, parts

Parts: TypeAlias = tuple[Array, Array]
Function: TypeAlias = Callable[[Array, Array], Parts]

_LN2 = math.log(2)
# Beside the square of this, float64 loses a 1, and float32 has not overflowed.
_HUGE = 1e9
# From here on, exp(-x) is lost beside exp(x).
_ONE_SIDED = 20


def _either(condition: Array, a: float, b: float, like: Array) -> Array:
    kind = like.dtype.type
    return where(condition, kind(a), kind(b))


def _polar(root: Array, x: Array, y: Array) -> Parts:
    """`root**2 * exp(y * 1j)`, for a `root` that grows with `x`. The square alone may overflow."""
    has_no_angle = isinf(x) & ~isfinite(y)
    real = where(has_no_angle, root, root * cos(y) * root)
    return real, where(y == 0, y, where(has_no_angle & (x < 0), root, root * sin(y) * root))


def _exp(x: Array, y: Array) -> Parts:
    return _polar(exp(x * 0.5), x, y)


def _expm1(x: Array, y: Array) -> Parts:
    real, imag = _exp(x, y)
    half = sin(y * 0.5)
    return where(abs(x) < 1, expm1(x) * cos(y) - 2 * half * half, real - 1), imag


def _log_of_length(x: Array, y: Array) -> Array:
    large, small = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    scale = _either(large > _HUGE, 0.5, 1, x)
    length = hypot(x * scale, y * scale)
    near_one = log1p((large - 1) * (large + 1) + small * small) * 0.5
    return where(abs(length - 1) < 0.5, near_one, log(length) - log(scale))


def _log(x: Array, y: Array) -> Parts:
    return _log_of_length(x, y), atan2(y, x)


def _log_to(base: float) -> Function:
    return lambda x, y: (_log_of_length(x, y) / math.log(base), atan2(y, x) / math.log(base))


def _log1p(x: Array, y: Array) -> Parts:
    real, imag = _log(x + 1, y)
    return where(hypot(x, y) < 0.5, log1p(x * (x + 2) + y * y) * 0.5, real), imag


def _sqrt(x: Array, y: Array) -> Parts:
    # Powers of two keep the sum from overflowing, and its half from underflowing.
    is_small = abs(x) + abs(y) < 1
    scale = _either(is_small, 2, 0.125, x)
    large = sqrt(abs(x * scale) + hypot(x * scale, y * scale)) * _either(is_small, 0.5, 2, x)
    large = where(isinf(y), abs(y), large)
    small = where(isinf(y) | (large == 0), large, abs(y) / large * 0.5)
    return where(x < 0, small, large), copysign(where(x < 0, large, small), y)


def _hyperbolic(x: Array) -> tuple[Array, Array, Array]:
    """sinh and cosh, and a factor of both that keeps them from overflowing too soon."""
    is_large = abs(x) > _ONE_SIDED
    root = exp(abs(x) * 0.5)
    odd, even = (
        where(is_large, copysign(root * 0.5, x), sinh(x)),
        where(is_large, root * 0.5, cosh(x)),
    )
    return odd, even, where(is_large, root, 1)


def _times(growth: Array, wave: Array, factor: Array) -> Array:
    """The product, in which a zero outweighs an infinity or a NaN."""
    product = where((growth == 0) & isnan(wave), growth, growth * wave * factor)
    return where(wave == 0, where(growth < 0, -wave, wave), product)


def _sinh(x: Array, y: Array) -> Parts:
    odd, even, factor = _hyperbolic(x)
    return where(isinf(x) & ~isfinite(y), x, _times(odd, cos(y), factor)), _times(
        even, sin(y), factor
    )


def _cosh(x: Array, y: Array) -> Parts:
    odd, even, factor = _hyperbolic(x)
    real = where(isinf(x) & ~isfinite(y), even, even * cos(y) * factor)
    return real, _times(odd, sin(y), factor)


def _tanh(x: Array, y: Array) -> Parts:
    t, s = tan(y), sinh(x)
    secant = t * t + 1  # squared
    divisor = secant * s * s + 1
    is_large = (abs(x) > _ONE_SIDED) & (isinf(x) | isfinite(y))
    real = where(is_large, copysign(1, x), secant * cosh(x) * s / divisor)
    imag = where(is_large, t / secant * 4 * exp(abs(x) * -2), t / divisor)
    return where(x == 0, x, real), where((y == 0) | isinf(x), copysign(0, y), imag)


def _arcs(x: Array, y: Array) -> tuple[Array, Array, Array]:
    """The real parts of asin and acos, and the size of the imaginary part that they share."""
    y = abs(y)
    (a, b), (c, d) = _sqrt(1 - x, y), _sqrt(1 + x, y)
    half = hypot(x * 0.5, y * 0.5)
    is_huge = half > _HUGE
    sine = where(x == 0, x, atan2(x, where(is_huge, y, a * c + b * d)))
    cosine = where(x == 0, math.pi / 2, where(is_huge, atan2(y, x), atan2(a, c) * 2))
    return sine, cosine, where(is_huge, log(half) + 2 * _LN2, asinh(a * d + b * c))


def _asin(x: Array, y: Array) -> Parts:
    real, _, imag = _arcs(x, y)
    return real, copysign(imag, y)


def _acos(x: Array, y: Array) -> Parts:
    _, real, imag = _arcs(x, y)
    return real, copysign(imag, -y)


def _acosh(x: Array, y: Array) -> Parts:
    _, imag, real = _arcs(x, y)
    return real, copysign(imag, y)


def _atanh(x: Array, y: Array) -> Parts:
    size, length = abs(x), hypot(x * 0.5, y * 0.5)
    to_pole = hypot(1 - size, y)
    real = where(
        to_pole < 1 / _HUGE, (_LN2 - log(to_pole)) * 0.5, log1p(size / to_pole / to_pole * 4) * 0.25
    )
    # Far out, it is 1 / z + pi / 2 * 1j.
    u, v = (where(isinf(length), 0, part / length / length * 0.25) for part in (size, abs(y)))
    real = where(x == 0, x, copysign(where(length > _HUGE, u, real), x))
    imag = atan2(y * 2, (1 - size) * (1 + size) - y * y) * 0.5
    return real, where((length > _HUGE) & ~isnan(y), copysign(math.pi / 2 - v, y), imag)


def _turned(function: Function) -> Function:
    """`function(z * 1j) / 1j`, which swaps a circular function and its hyperbolic one."""

    def turned(x: Array, y: Array) -> Parts:
        real, imag = function(-y, x)
        return imag, -real

    return turned


def _on_complex(function: Function) -> Callable[[Array], Any]:
    return lambda z: join(*function(*parts(z)))


_ON_PARTS: dict[str, Function] = {
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda x, y: _polar(exp2(x * 0.5), x, y * _LN2),
    "expm1": _expm1,
    "log": _log,
    "log2": _log_to(2),
    "log10": _log_to(10),
    "log1p": _log1p,
    "sin": _turned(_sinh),
    "cos": lambda x, y: _cosh(-y, x),
    "tan": _turned(_tanh),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
FUNCTIONS = {name: _on_complex(function) for name, function in _ON_PARTS.items()}
