"""Conversions between floats and scaled integers."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from ..._values import DType, Value, along, cast, saturated, widened
from ..table import operator
from .narrow import integer_range, is_integer, is_narrow, rounded

# Adding this to a float32 of up to 2²² rounds it to a whole number, in one instruction.
_ROUNDER = 1.5 * 2**23
# The dtype of QuantizeLinear's division, by ONNX's number for it. None is the scale's.
_PRECISIONS = {0: None, 1: np.float32, 10: np.float16, 16: cm.bfloat16}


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


@operator("QuantizeLinear", host=True, choices={"precision": [*_PRECISIONS]})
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
    if output_dtype is None:
        output_dtype = np.dtype(np.uint8) if zero is None else zero.dtype
    working = _PRECISIONS[precision] or (np.float32 if is_narrow(scale.dtype) else scale.dtype)
    divisor = cast(_spread(scale, x, axis, block_size), np.dtype(working))
    levels = widened(cast(x, divisor.dtype) / divisor)
    levels = np.rint(levels) if is_integer(output_dtype) else levels
    if zero is not None:
        levels = levels + widened(_spread(zero, x, axis, block_size))
    if not is_narrow(output_dtype):
        return saturated(levels, output_dtype)
    if is_integer(output_dtype):
        low, high = integer_range(output_dtype)
        levels = np.fmin(np.fmax(levels, low), high)
    return rounded(levels, output_dtype, bool(saturate))


@operator("expand_weight")  # It is not computed at load, so the weight stays small.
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
    if zero is not None:
        wide = np.int32 if is_integer(x.dtype) else np.float32
        x = x.astype(wide) - _spread(zero, x, axis, block_size).astype(wide)
    result = widened(x) * widened(_spread(scale, x, axis, block_size))
    return cast(result, scale.dtype if output_dtype is None else output_dtype)


@operator("DynamicQuantizeLinear", outputs=3)
def quantise_by_range(x: Value) -> Value:
    """As in onnxruntime, NaN is not part of the range. Kokoro's phases of silence are NaN."""
    low, high = cm.min(cm.fmin(x, 0)), cm.max(cm.fmax(x, 0))
    scale = cm.where(high == low, 1, (high - low) / 255)
    zero = saturated(cm.rint(-low / scale), np.dtype(np.uint8))
    return quantise(x, scale, zero), scale, zero


# The operators below have one scale and zero point, as numbers. Those cost a kernel no loads, so
# they fit a product's epilogue.


def _levels(x: Value, scale: float, zero: int, exact: bool) -> Value:
    """The int8 codes less `zero`, as floats that have `_ROUNDER` added."""
    x = widened(x)
    ratios = x / scale if exact else x * (1 / scale)
    return cm.fmin(cm.fmax(ratios, -128 - zero), 127 - zero) + _ROUNDER


@operator("to_int8", elementwise=True, rowwise=True)
def to_int8(x: Value, *, scale: float, zero: int, exact: bool) -> Value:
    """Unless it is `exact`, a value within 2⁻²³ of a tie may round the other way."""
    return (_levels(x, scale, zero, exact) - (_ROUNDER - zero)).astype(np.int8)


@operator("from_codes", elementwise=True, rowwise=True)
def from_codes(x: Value, *, scale: float, zero: int) -> Value:
    return (widened(x) - zero if zero else widened(x)) * scale


@operator("requantise", elementwise=True, rowwise=True)
def requantise(x: Value, *, scale: float, zero: int, exact: bool) -> Value:
    """`from_codes` of `to_int8`."""
    return (_levels(x, scale, zero, exact) - _ROUNDER) * scale


@operator("flip_sign", elementwise=True, rowwise=True, host=True)
def flip_sign(x: Value) -> Value:
    """uint8 as int8 that is 128 less, or the reverse."""
    return (x ^ 128).astype(np.int8) if x.dtype == np.uint8 else x.astype(np.uint8) ^ 128
