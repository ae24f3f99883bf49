"""Matrix products."""

from typing import Literal, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from . import _core
from ._core import Array

Precision: TypeAlias = Literal["highest", "high", "half"]


def matmul(
    a: Array | ArrayLike,
    b: Array | ArrayLike,
    /,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "highest",
) -> Array:
    """The matrix product, with NumPy's rules for vectors and batches.

    float16 and bfloat16 products are summed in float32, and int8 products in int32; `dtype` is
    the result's, so `dtype=float32` or `dtype=int32` returns those sums unrounded. `out` may
    overlap an operand, and does not stand in for `dtype`.

    `precision` applies to float32 operands. "highest" is float32 arithmetic. "high" splits each
    operand into float16 parts for the matrix cores, and is about as accurate. "half" rounds
    the operands to float16's precision once. Both keep float32's range.
    """
    return _core.matmul(a, b, out, dtype, precision)


def linear(
    x: Array | ArrayLike,
    weight: Array | ArrayLike,
    bias: Array | ArrayLike | None = None,
    activation: str | None = None,
    *,
    residual: Array | ArrayLike | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "highest",
) -> Array:
    """`activation(x @ weight.T + bias) + residual`, in one kernel.

    `x` is (..., in), `weight` is (out, in) and `bias` is (out,). `residual` broadcasts to the
    result. Unless `dtype` is given, the result has the dtype of `x @ weight.T`. The activation
    "softmax" needs whole rows, so it runs after the product and takes no residual.
    """
    return _core.linear(x, weight, bias, activation, residual, dtype, precision)
