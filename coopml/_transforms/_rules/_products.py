"""The gradients of matrix products, on the same matrix units as the products themselves."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from ... import _core
from ..._array._dtypes import DType, dtype_of, result_type, working_dtype
from ..._core import Array
from ..._functions._creation import as_arrays, asarray
from ..._functions._neural._activations import activate
from ..._functions._products import matmul
from ..._functions._views import broadcast_to
from .._jit import jit
from .._primitives import definition_of, gradient_of, recording

_TOP_EXPONENT = 14


def narrowed(dy: Array, dtype: DType, room: Array | None = None) -> tuple[Array, Array | None]:
    """`dy` as an operand of this dtype, and any factor that undoes its scaling.

    Gradients are often too small for float16, so each product scales its own to fill that range.
    It leaves `room` for them to grow by that factor.
    """
    if dtype != np.float16:
        return dy.astype(dtype, copy=False), None
    factor = magnitude(dy, -_TOP_EXPONENT)
    factor = factor if room is None else factor * _core.maximum(room, 1)
    return _scaled(dy, factor, dtype), factor


@jit
def _scaled(dy: Array, factor: Array, dtype: DType) -> Array:
    return (dy * (1 / factor)).astype(dtype)


def magnitude(x: Array, shift: int = 0) -> Array:
    """The least power of two that no finite value exceeds, times 2**shift. It has no gradient."""
    with recording(None):
        return _magnitude(x, shift)


@jit
def _magnitude(x: Array, shift: int) -> Array:
    sizes = abs(x.astype(np.float32, copy=False))
    sizes = _core.where(sizes < math.inf, sizes, 0)
    exponent = _core.ceil(_core.log2(sizes.max())).clip(-100, 127).astype(np.int32)
    # Read as another dtype, this is computed once, and not again in each kernel that uses it.
    bits: Array = (exponent + (127 + shift)) << 23
    return bits[...].view(np.float32)


def restored(x: Array, factor: Array | None) -> Array:
    return x if factor is None else x * factor


@gradient_of("matmul", "a b")
def _(dy: Array, a: Any, b: Any, precision: Any, wanted: Container[str]) -> tuple[Any, Any]:
    _, a, b = as_arrays(dy, a, b)
    shapes, dtype = (a.shape, b.shape), result_type(a, b)
    if b.ndim == 1:
        b, dy = b[:, None], dy[..., None]
    if a.ndim == 1:
        a, dy = a[None], dy[..., None, :]
    if b.ndim == 2:  # The product then sums over the batch too.
        a, dy = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (a, dy))
    dy, factor = narrowed(dy, dtype)

    def product(left: Array, right: Array, like: Array) -> Array:
        # In the operand's own order in memory, it needs no transposing copy later.
        if abs(like.strides[-1]) > abs(like.strides[-2]) > 0:
            return product(right.mT, left.mT, like.mT).mT
        return restored(matmul(left, right, None, working_dtype(dtype), precision), factor)

    da = product(dy, b.mT, a) if "a" in wanted else None
    db = product(a.mT, dy, b) if "b" in wanted else None
    if da is not None and b.ndim == 2:
        da = da.reshape(shapes[0])
    return da, db[..., 0] if db is not None and len(shapes[1]) == 1 else db


def epilogue(sums: Array, bias: Any, activation: Any, residual: Any, dtype: DType) -> Array:
    """`activation(sums + bias) + residual`, rounded to `dtype`."""
    y = sums if bias is None else sums + asarray(bias, sums.dtype, device=sums.device)
    if activation not in (None, "none"):
        # Its derivative needs these values, which take half the memory in 16 bits. But these three
        # would magnify their rounding.
        magnifies = activation in ("softmax", "exp", "sine")
        y = activate(y if magnifies else y.astype(dtype, copy=False), activation)
    if residual is not None:
        y = y + broadcast_to(asarray(residual, sums.dtype, device=sums.device), y.shape)
    return y.astype(dtype, copy=False)


@definition_of("linear", inline=True)
def _(
    x: Any,
    weight: Any,
    bias: Any,
    activation: Any,
    residual: Any,
    dtype: Any,
    precision: Any,
    format: Any = None,
) -> Array:
    x, weight, *_ = as_arrays(x, weight, *(y for y in (bias, residual) if type(y) is Array))
    if format is not None:
        weight = _core.unpack(weight, x.shape[-1], format, x.dtype)
    if weight.ndim != 2 or (bias is not None and np.shape(bias) != weight.shape[:1]):
        raise ValueError(
            f"linear: weight must be (out, in) and bias (out,), not {weight.shape} and "
            f"{np.shape(bias)}"
        )
    natural = result_type(x, weight)
    result = natural if dtype is None else dtype_of(dtype)
    sums = matmul(x, weight.T, None, working_dtype(natural), precision)
    return epilogue(sums, bias, activation, residual, result)
