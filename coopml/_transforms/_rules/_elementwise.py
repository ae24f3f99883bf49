"""The derivatives of the elementwise operations, whose operands are `a`, `b` and `c`."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..._core import (
    Array,
    cos,
    cosh,
    erf,
    exp,
    hypot,
    isnan,
    log,
    rint,
    sigmoid,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    where,
)
from ..._functions._creation import asarray, full
from .._primitives import gradient_of

_LN2, _LN10 = math.log(2), math.log(10)


def _zero(dy: Array) -> None:
    """Of what is constant between its steps."""


def _share(dy: Array, wins: Array, a: Array, b: Array) -> Array:
    """Equal operands share the gradient."""
    return where(a == b, dy / 2, where(wins, dy, 0))


# For each operation, the gradient by each operand.
_RULES: dict[str, list[Callable[..., Any]]] = {
    **{name: [_zero] for name in ("sign", "floor", "ceil", "trunc", "rint")},
    "positive": [lambda dy: dy],
    "negative": [lambda dy: -dy],
    "abs": [lambda dy, a: dy * sign(a)],
    "square": [lambda dy, a: dy * (2 * a)],
    "reciprocal": [lambda dy, y: -dy * y * y],
    "sqrt": [lambda dy, y: dy / (2 * y)],
    "cbrt": [lambda dy, y: dy / (3 * y * y)],
    "exp": [lambda dy, y: dy * y],
    "exp2": [lambda dy, y: dy * y * _LN2],
    "expm1": [lambda dy, a: dy * exp(a)],
    "log": [lambda dy, a: dy / a],
    "log2": [lambda dy, a: dy / (a * _LN2)],
    "log10": [lambda dy, a: dy / (a * _LN10)],
    "log1p": [lambda dy, a: dy / (1 + a)],
    "sin": [lambda dy, a: dy * cos(a)],
    "cos": [lambda dy, a: -dy * sin(a)],
    "tan": [lambda dy, y: dy * (1 + y * y)],
    "asin": [lambda dy, a: dy / sqrt((1 - a) * (1 + a))],
    "acos": [lambda dy, a: -dy / sqrt((1 - a) * (1 + a))],
    "atan": [lambda dy, a: dy / (1 + a * a)],
    "sinh": [lambda dy, a: dy * cosh(a)],
    "cosh": [lambda dy, a: dy * sinh(a)],
    "tanh": [lambda dy, y: dy * (1 - y * y)],
    "asinh": [lambda dy, a: dy / hypot(a, 1)],
    "acosh": [lambda dy, a: dy / (sqrt(a - 1) * sqrt(a + 1))],
    "atanh": [lambda dy, a: dy / ((1 - a) * (1 + a))],
    "erf": [lambda dy, a: dy * exp(-a * a) * (2 / math.sqrt(math.pi))],
    "relu": [lambda dy, y: where(y <= 0, 0, dy)],
    "sigmoid": [lambda dy, y: dy * y * (1 - y)],
    "silu": [lambda dy, a: dy * (s := sigmoid(a)) * (1 + a * (1 - s))],
    "gelu": [
        lambda dy, a: (
            dy * (0.5 + 0.5 * erf(a * 0.5**0.5) + a * exp(-0.5 * a * a) * (2 * math.pi) ** -0.5)
        )
    ],
    "add": [lambda dy: dy, lambda dy: dy],
    "subtract": [lambda dy: dy, lambda dy: -dy],
    "multiply": [lambda dy, b: dy * b, lambda dy, a: dy * a],
    "divide": [lambda dy, b: dy / b, lambda dy, a, b: -dy * (a / b) / b],
    "floor_divide": [_zero, _zero],
    "remainder": [lambda dy: dy, lambda dy, a, b: -dy * (a // b)],
    "fmod": [lambda dy: dy, lambda dy, a, b, y: -dy * rint((a - y) / b)],
    # At a base of 0, the limits are not the formulas' 0 * inf.
    "pow": [
        lambda dy, a, b: dy * b * a ** where((a == 0) & (b == 0), 1, b - 1),
        lambda dy, a, y: dy * y * log(where(a == 0, 1, a)),
    ],
    "maximum": [
        lambda dy, a, b: _share(dy, ~(a < b), a, b),
        lambda dy, a, b: _share(dy, ~(b < a), a, b),
    ],
    "minimum": [
        lambda dy, a, b: _share(dy, ~(a > b), a, b),
        lambda dy, a, b: _share(dy, ~(b > a), a, b),
    ],
    "fmax": [
        lambda dy, a, b: _share(dy, (a > b) | isnan(b), a, b),
        lambda dy, a, b: _share(dy, (b > a) | isnan(a), a, b),
    ],
    "fmin": [
        lambda dy, a, b: _share(dy, (a < b) | isnan(b), a, b),
        lambda dy, a, b: _share(dy, (b < a) | isnan(a), a, b),
    ],
    "atan2": [
        lambda dy, a, b: dy * (b / (r := hypot(a, b))) / r,
        lambda dy, a, b: -dy * (a / (r := hypot(a, b))) / r,
    ],
    "hypot": [lambda dy, a, y: dy * (a / y), lambda dy, b, y: dy * (b / y)],
    "logaddexp": [lambda dy, a, b: dy * sigmoid(a - b), lambda dy, a, b: dy * sigmoid(b - a)],
    "copysign": [lambda dy, a, b: where(signbit(b), -dy, dy) * sign(a), _zero],
    "nextafter": [lambda dy: dy, _zero],
}


def _widened(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A rule that computes in the dtype of `dy`, whatever the operands were."""

    @functools.wraps(rule)
    def widened(dy: Array, **values: Any) -> Any:
        for name, x in values.items():
            values[name] = (
                x.astype(dy.dtype, copy=False)
                if isinstance(x, Array)
                else full((), x, dy.dtype, device=dy.device)
                if isinstance(x, int | float)
                else asarray(x, dy.dtype, device=dy.device)
            )
        return rule(dy, **values)

    return widened


for _name, _rules in _RULES.items():
    for _operand, _rule in zip("ab", _rules, strict=False):
        gradient_of(_name, _operand)(_widened(_rule))

gradient_of("where", "a")(_zero)
gradient_of("where", "b")(lambda dy, a: where(a, dy, 0))
gradient_of("where", "c")(lambda dy, a: where(a, 0, dy))
gradient_of("copy", "x")(lambda dy: dy)
gradient_of("assign", "value")(lambda dy: dy)
