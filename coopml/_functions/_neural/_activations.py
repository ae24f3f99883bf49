"""The activations of shaders/expression/activations.glsl, as formulas that have gradients."""

import math
from collections.abc import Callable

from ... import _core
from ..._array._dtypes import working_dtype
from ..._core import Array, where
from ..._transforms._primitives import formula
from ._normalisation import softmax


def _squareplus(x: Array) -> Array:
    # The values at x and -x multiply to 1.
    rising = (where(x < 0, -x, x) + _core.hypot(x, 2)) / 2
    return where(x < 0, 1 / rising, rising)


_FORMULAS: dict[str, Callable[[Array], Array]] = {
    "leaky_relu": lambda x: where(x > 0, x, 0.01 * x),
    "gelu_tanh": lambda x: x * _core.sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)),
    "softplus": lambda x: _core.logaddexp(x, 0),
    "squareplus": _squareplus,
    "sine": _core.sin,
    "hardswish": lambda x: where(x <= -3, 0, where(x >= 3, x, x * (x / 6 + 0.5))),
}


def activate(x: Array, name: str | None) -> Array:
    if name is None or name == "none":
        return x
    if name not in _core.ACTIVATIONS:
        raise ValueError(f"unknown activation {name!r}; choose from {', '.join(_core.ACTIVATIONS)}")
    if name in _FORMULAS:
        return _activation(x, name)
    return softmax(x) if name == "softmax" else getattr(_core, name)(x)


@formula
def _activation(x: Array, name: str) -> Array:
    y = _FORMULAS[name](x.astype(working_dtype(x.dtype), copy=False))
    return y.astype(x.dtype, copy=False)
