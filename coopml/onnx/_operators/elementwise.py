"""Arithmetic, logic, conversions and activations."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import coopml as cm

from .._values import DType, Value, cast, is_float, number_for, precise, saturated, widened
from . import integers
from .quantised.narrow import is_narrow, rounded
from .table import operator

arithmetic = functools.partial(operator, elementwise=True, host=True)

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": np.abs,
    "Acos": np.acos,
    "Acosh": np.acosh,
    "Asin": np.asin,
    "Asinh": np.asinh,
    "Atan": np.atan,
    "Atanh": np.atanh,
    "BitwiseNot": np.invert,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Tan": np.tan,
    "Tanh": np.tanh,
}
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": np.add,
    "And": np.logical_and,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
_VARIADIC: dict[str, Callable[[Value, Value], Value]] = {
    "Max": np.maximum,
    "Min": np.minimum,
}


def _register(name: str) -> None:
    if name in _UNARY:
        arithmetic(name)(lambda x: _UNARY[name](x))
    elif name in _BINARY:
        arithmetic(name)(lambda a, b: _BINARY[name](a, b))
    else:
        arithmetic(name)(lambda first, *rest: functools.reduce(_VARIADIC[name], rest, first))


for _name in (*_UNARY, *_BINARY, *_VARIADIC):
    _register(_name)


@arithmetic("Sum")
def total(first: Value, *rest: Value) -> Value:
    return cast(sum(rest, widened(first)), first.dtype)


@arithmetic("Mean")
def mean(first: Value, *rest: Value) -> Value:
    return cast(sum(rest, widened(first)) / (1 + len(rest)), first.dtype)


@arithmetic("Div")
def divide(a: Value, b: Value) -> Value:
    # Integers round towards zero.
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


@arithmetic("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return np.fmod(a, b) if fmod else np.remainder(a, b)


@arithmetic("Pow")
def power(x: Value, y: Value) -> Value:
    if isinstance(y, np.generic) and y in (2, 3):
        return x * x if y == 2 else x * x * x
    if not is_float(x.dtype):
        if not is_float(y.dtype):
            return integers.power(x, y)
        truncated = saturated(np.power(precise(x), precise(y)), x.dtype)
        return np.where(y % 1 == 0, integers.power(x, y), truncated)
    base = widened(x)
    if np.can_cast(y.dtype, base.dtype) or (
        isinstance(y, np.generic) and base.dtype.type(y).item() == y.item()
    ):
        return cast(np.power(base, y.astype(base.dtype)), x.dtype)
    result = np.power(precise(x), precise(y))
    # An odd exponent may have been rounded to an even one.
    return cast(np.where(y % 2 == 1, np.copysign(result, x), result), x.dtype)


@arithmetic("BitShift", choices={"direction": ["LEFT", "RIGHT"]})
def shift(x: Value, y: Value, *, direction: str) -> Value:
    return x << y if direction == "LEFT" else x >> y


@arithmetic("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    return np.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@arithmetic("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return np.where(condition, a, b)


@arithmetic("Clip")
def clip(x: Value, min: Value = None, max: Value = None) -> Value:
    # The bounds that are left out are finite.
    info = (cm.finfo if is_float(x.dtype) else np.iinfo)(x.dtype)
    low = x.dtype.type(info.min) if min is None else min
    return np.minimum(np.maximum(x, low), x.dtype.type(info.max) if max is None else max)


@arithmetic("Cast")
def convert(x: Value, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    return rounded(x, to, bool(saturate), round_mode) if is_narrow(to) else cast(x, to)


@operator("CastLike", host=True, either=(1,))
def convert_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return convert(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@operator("BitCast")
def reinterpret(x: Value, *, to: DType) -> Value:
    if is_narrow(to) or x.itemsize != to.itemsize:
        raise ValueError(f"BitCast of {to} is supported only between dtypes that the device has")
    return x.view(to)


def _gelu(x: Value, *, approximate: str = "none") -> Value:
    if approximate == "none":
        return cm.gelu(x)
    return x * cm.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))


def _hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clip(alpha * x + beta, 0, 1)


def _elu(x: Value, *, alpha: float = 1.0) -> Value:
    return cm.where(x < 0, alpha * cm.expm1(x), x)


def _selu(x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.05070098735548) -> Value:
    return gamma * _elu(x, alpha=alpha)


def _celu(x: Value, *, alpha: float = 1.0) -> Value:
    return cm.where(x < 0, alpha * cm.expm1(x / alpha), x)


def _leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return cm.where(x < 0, alpha * x, x)


def _swish(x: Value, *, alpha: float = 1.0) -> Value:
    return cm.silu(x) if alpha == 1 else x * cm.sigmoid(alpha * x)


def _thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return cm.where(x > alpha, x, 0)


# These are computed in float32 or wider, and rounded once.
_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Celu": _celu,
    "Elu": _elu,
    "Erf": lambda x: cm.erf(x),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, alpha=1 / 6),
    "LeakyRelu": _leaky_relu,
    "Mish": lambda x: x * cm.tanh(cm.logaddexp(x, 0)),
    "Selu": _selu,
    "Sigmoid": lambda x: cm.sigmoid(x),
    "Softplus": lambda x: cm.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": _swish,
    "ThresholdedRelu": _thresholded_relu,
}


def _rounded_once(formula: Callable[..., Value]) -> Callable[..., Value]:
    @functools.wraps(formula)
    def activation(x: Value, **attributes: Any) -> Value:
        return cast(formula(widened(x), **attributes), x.dtype)

    return activation


for _name, _formula in _ACTIVATIONS.items():
    _choices = {"approximate": ["none", "tanh"]} if _name == "Gelu" else {}
    operator(_name, elementwise=True, choices=_choices)(_rounded_once(_formula))


@operator("Relu", elementwise=True)
def relu(x: Value) -> Value:
    return cm.maximum(x, 0)


@operator("Shrink", elementwise=True)
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    y, shift = widened(x) if is_float(x.dtype) else x, number_for(x, bias)
    return cast(cm.where(y < -lambd, y + shift, cm.where(y > lambd, y - shift, 0)), x.dtype)


@operator("PRelu", elementwise=True)
def parametric_relu(x: Value, slope: Value) -> Value:
    return cm.where(x < 0, x * slope, x)
