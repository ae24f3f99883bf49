"""Matrix products."""

import numpy as np

import coopml as cm

from .._values import DType, Value, cast, is_float, number_for, widened
from .table import operator


@operator("MatMul")
def matmul(a: Value, b: Value, *, dtype: DType | None = None) -> Value:
    return cm.matmul(a, b, dtype=dtype)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    dtype = np.dtype(np.float32) if is_float(a.dtype) and a.itemsize < 4 else None
    y = cm.matmul(a.mT if transA and a.ndim > 1 else a, b.mT if transB else b, dtype=dtype)
    y = y if alpha == 1 else number_for(y, alpha) * y
    if c is not None and beta:
        y = y + (c if beta == 1 else number_for(c, beta) * (c if dtype is None else cast(c, dtype)))
    return cast(y, a.dtype)


@operator("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    return cm.einsum(equation, *operands)


@operator("Det")
def determinant(x: Value) -> Value:
    return cast(cm.linalg.det(widened(x)), x.dtype)


@operator("linear")
def linear(
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    activation: str | None = None,
    rank: int = 1,
    dtype: DType | None = None,
) -> Value:
    """`cm.linear`, with at least `rank` axes, since the bias may have had leading axes."""
    return cm.linear(x[(None,) * (rank - x.ndim)], weight, bias, activation, dtype=dtype)


@operator("mlp")
def mlp(
    x: Value, gain: Value = None, bias: Value = None, *, network: cm.nn.MLP, rank: int, dtype: DType
) -> Value:
    y = cast(network(x[(None,) * (rank - x.ndim)]), dtype)
    y = y if gain is None else y * gain
    return y if bias is None else y + bias
