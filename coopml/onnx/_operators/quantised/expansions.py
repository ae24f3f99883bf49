"""Operators of quantised tensors, as float ones between DequantizeLinear and QuantizeLinear.

The passes then give both ways of writing a model the same integer kernels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import coopml as cm

from ..._values import FLOAT32, Value
from ..images.windows import AUTO_PAD
from ..microsoft.expansions import Builder, Optional, expansion
from ..table import operator


@operator("zero_like", host=True)
def zero_like(x: Value, *, device: cm.Device | None) -> Value:
    return np.zeros((), x.dtype) if device is None else cm.zeros((), x.dtype, device=device)


def _wide(new: Builder, scale: str) -> str:
    return new("Cast", scale, to=FLOAT32)


def _floats(new: Builder, x: str, scale: str, zero: str = "", axis: int = 1) -> str:
    return new("DequantizeLinear", x, _wide(new, scale), zero, axis=axis)


def _codes(new: Builder, y: str, scale: str, zero: str, like: str) -> str:
    return new("QuantizeLinear", y, _wide(new, scale), zero or new("zero_like", like))


def _bias(new: Builder, bias: str, x_scale: str, weight_scale: str) -> str:
    """An int32 bias counts in the units of the sums."""
    scale = new("Mul", _wide(new, x_scale), _wide(new, weight_scale))
    return bias and _floats(new, bias, scale, axis=-1)


@expansion("com.microsoft.QuantizeLinear")
def quantise(new: Builder, x: str, scale: str, zero: str = "", *, axis: int = 1) -> str:
    return new("QuantizeLinear", x, scale, zero, axis=axis)


@expansion("com.microsoft.DequantizeLinear")
def dequantise(new: Builder, x: str, scale: str, zero: str = "", *, axis: int = 1) -> str:
    return new("DequantizeLinear", x, scale, zero, axis=axis)


def _unary(
    op: str,
    new: Builder,
    x: str,
    scale: str,
    zero: Optional,
    y_scale: str,
    y_zero: str = "",
    **attributes: Any,
) -> str:
    new.refuse("channels_last", attributes.pop("channels_last", 0))
    return _codes(new, new(op, _floats(new, x, scale, zero), **attributes), y_scale, y_zero, x)


def _binary(
    op: str,
    new: Builder,
    a: str,
    a_scale: str,
    a_zero: Optional,
    b: str,
    b_scale: str,
    b_zero: Optional,
    y_scale: str,
    y_zero: str = "",
) -> str:
    y = new(op, _floats(new, a, a_scale, a_zero, -2), _floats(new, b, b_scale, b_zero, -1))
    return _codes(new, y, y_scale, y_zero, a)


def _register(prefix: str, rule: Callable[..., str], *ops: str, **traits: Any) -> None:
    for op in ops:
        expansion(prefix + op, **traits)(partial(rule, op))


_register("QLinear", _binary, "MatMul")
_register("com.microsoft.QLinear", _binary, "Add", "Mul")
_register("com.microsoft.QLinear", _unary, "Sigmoid", "LeakyRelu", "Softmax", "GlobalAveragePool")
_register("com.microsoft.QLinear", _unary, "AveragePool", choices=AUTO_PAD)


@expansion("com.microsoft.QLinearConcat")
def concatenate(new: Builder, y_scale: str, y_zero: str, *parts: str, axis: int) -> str:
    triples = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    y = new("Concat", *(_floats(new, *triple) for triple in triples), axis=axis)
    return _codes(new, y, y_scale, y_zero, parts[0])


@expansion("com.microsoft.QLinearWhere")
def where(new: Builder, condition: str, *rest: str) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = rest
    y = new("Where", condition, _floats(new, a, a_scale, a_zero), _floats(new, b, b_scale, b_zero))
    return _codes(new, y, y_scale, y_zero, a)


@expansion("QLinearConv", choices=AUTO_PAD)
def convolve(
    new: Builder,
    x: str,
    scale: str,
    zero: str,
    weight: str,
    scales: str,
    zeros: str,
    y_scale: str,
    y_zero: str,
    bias: str = "",
    **window: Any,
) -> str:
    operands = _floats(new, x, scale, zero), _floats(new, weight, scales, zeros, 0)
    y = new("Conv", *operands, _bias(new, bias, scale, scales), **window)
    return _codes(new, y, y_scale, y_zero, x)


@expansion("com.microsoft.QGemm")
def gemm(
    new: Builder,
    x: str,
    scale: str,
    zero: str,
    weight: str,
    scales: str,
    zeros: str,
    bias: str = "",
    y_scale: str = "",
    y_zero: str = "",
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> str:
    operands = _floats(new, x, scale, zero), _floats(new, weight, scales, zeros, int(not transB))
    options = {"alpha": alpha, "beta": alpha, "transA": transA, "transB": transB}
    y = new("Gemm", *operands, _bias(new, bias, scale, scales), **options)
    return _codes(new, y, y_scale, y_zero, x) if y_scale else y


@expansion("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    new: Builder,
    x: str,
    weight: str,
    scale: str,
    scales: str,
    zero: str = "",
    zeros: str = "",
    bias: str = "",
) -> str:
    sums = new("Cast", new("MatMulInteger", x, weight, zero, zeros), to=FLOAT32)
    # A Cast would hide DynamicQuantizeLinear's scale from the passes. `scale` is promoted anyway.
    y = new("Mul", sums, new("Mul", scale, _wide(new, scales)))
    y = new("CastLike", y, scales)
    return new("Add", y, bias) if bias else y


@expansion("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    new: Builder, x: str, weight: str, scales: str, zeros: str = "", bias: str = ""
) -> str:
    codes, scale, zero = new.several(3, "DynamicQuantizeLinear", x)
    return scaled_product(new, codes, weight, scale, scales, zero, zeros, bias)
