"""Conversions between floats and scaled integers, and products of such integers."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from ..._values import DType, Value, along, cast, saturated, widened
from ..table import operator


def _spread(values: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point of the whole tensor, of each slice or of each block, against `x`."""
    if values.size == 1:
        return values.reshape(())
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if not block_size:
        if values.size != length:
            raise ValueError(f"axis {axis} needs 1 or {length} scales and zero points")
        return along(values, axis, x.ndim)
    blocks = (*x.shape[:axis], -(-length // block_size), *x.shape[axis + 1 :])
    if values.shape != blocks:
        raise ValueError(f"blocks of {block_size} need scales and zero points of shape {blocks}")
    repeated = np.repeat(values, min(block_size, length), axis)
    return repeated[(*[slice(None)] * axis, slice(length))]


@operator("QuantizeLinear", host=True, choices={"precision": [0]})
def quantise(
    x: Value,
    scale: Value,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    levels = widened(np.rint(cast(x, scale.dtype) / _spread(scale, x, axis, block_size)))
    if zero is None:
        return saturated(levels, np.dtype(np.uint8) if output_dtype is None else output_dtype)
    return saturated(levels + _spread(zero, x, axis, block_size), zero.dtype)


@operator("DequantizeLinear", host=True)
def dequantise(
    x: Value,
    scale: Value,
    zero: Value = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    levels = x if zero is None else x.astype(np.int32) - _spread(zero, x, axis, block_size)
    result = widened(levels) * widened(_spread(scale, x, axis, block_size))
    return cast(result, scale.dtype if output_dtype is None else output_dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def quantise_by_range(x: Value) -> Value:
    low, high = cm.minimum(cm.min(x), 0), cm.maximum(cm.max(x), 0)
    scale = cm.where(high == low, 1, (high - low) / 255)
    zero = saturated(cm.rint(-low / scale), np.dtype(np.uint8))
    return quantise(x, scale, zero), scale, zero


@operator("MatMulInteger")
def integer_matmul(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None) -> Value:
    a, b = a.astype(np.int32), b.astype(np.int32)
    if a_zero is not None:
        a = a - (a_zero[:, None] if a_zero.ndim == 1 and a_zero.size > 1 else a_zero)
    return a @ (b if b_zero is None else b - b_zero)
