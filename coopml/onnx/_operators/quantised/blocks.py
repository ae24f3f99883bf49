"""Weights of a few bits, with a scale and a zero point for each block of a row.

The loader makes a QuantizedLinear of those that one can hold. Others are expanded at each call.
"""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from ..._values import DType, Value, cast, is_float, widened
from ..indexing import gather
from ..table import operator

_BITS = {"bits": [2, 4, 8]}


def unpacked(x: Value, bits: int, count: int) -> Value:
    """The first `count` codes in each row of bytes, from the low bits up."""
    if x.dtype != np.uint8 or x.shape[-1] != -(-count * bits // 8):
        raise ValueError(f"{x.dtype}{list(x.shape)} is not rows of {count} codes of {bits} bits")
    if bits == 8:
        return x
    codes = x[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & 2**bits - 1
    return codes.reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)[..., :count]


def as_rows(
    codes: Value, scales: Value, zeros: Value, outputs: int, inputs: int, bits: int, size: int
) -> tuple[Value, Value, Value]:
    """MatMulNBits's weight with a row for each output: packed codes, scales and zero points."""
    if size < 16 or size & size - 1 or min(outputs, inputs) < 1:
        raise ValueError(f"a weight of {outputs} by {inputs} cannot be in blocks of {size}")
    shape = outputs, -(-inputs // size)
    if codes.dtype != np.uint8 or not is_float(scales.dtype):
        raise ValueError(f"codes are uint8 and scales floats, not {codes.dtype} and {scales.dtype}")
    codes, scales = codes.reshape(outputs, shape[1] * size * bits // 8), scales.reshape(shape)
    if zeros is None:
        zeros = np.array(2 ** (bits - 1), np.uint8)
    elif is_float(zeros.dtype):
        zeros = zeros.reshape(shape)
    else:
        zeros = unpacked(zeros.reshape(outputs, -1), bits, shape[1])
    return codes, scales, zeros


def _expanded(codes: Value, scales: Value, zeros: Value, groups: Value, axis: int) -> Value:
    """The weights, given the block of each place along the axis."""
    zeros = gather(zeros, groups, axis=axis) if zeros.ndim else zeros
    return (widened(codes) - widened(zeros)) * widened(gather(scales, groups, axis=axis))


@operator("com.microsoft.MatMulNBits", choices=_BITS | {"weight_prepacked": [0]})
def product_in_blocks(
    x: Value,
    codes: Value,
    scales: Value,
    zeros: Value = None,
    groups: Value = None,
    bias: Value = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` permits rounding `x`, which is not done. Loading refuses `groups`."""
    codes, scales, zeros = as_rows(codes, scales, zeros, N, K, bits, block_size)
    codes = unpacked(codes, bits, scales.shape[1] * block_size)[:, :K]
    groups = np.arange(K) // block_size
    return cm.linear(x, cast(_expanded(codes, scales, zeros, groups, 1), x.dtype), bias)


@operator("com.microsoft.GatherBlockQuantized", choices=_BITS)
def gather_in_blocks(
    codes: Value,
    ids: Value,
    scales: Value,
    zeros: Value = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    packed: bool = True,
) -> Value:
    """`packed` says that the file has uint8, rather than a dtype of 4 bits."""
    picked, axis = (normalize_axis_index(n, codes.ndim) for n in (gather_axis, quantize_axis))
    shape = (*codes.shape[:-1], codes.shape[-1] * (8 // bits if packed else 1))
    if block_size < 1 or (packed and picked == codes.ndim - 1):
        raise ValueError("blocks must have a size, and packed codes be gathered in whole rows")
    blocks = (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :])
    if packed and zeros is not None:
        zeros = unpacked(zeros, bits, blocks[-1])
    if scales.shape != blocks or (zeros is not None and zeros.shape != blocks):
        raise ValueError(f"blocks of {block_size} need scales and zero points of shape {blocks}")
    codes = gather(codes, ids, axis=picked)
    codes = unpacked(codes, bits, shape[-1]) if packed else codes
    zeros = np.array(2 ** (bits - 1) * packed, np.uint8) if zeros is None else zeros
    groups: Value
    if picked == axis:
        groups = cm.where(ids < 0, ids + shape[axis], ids) // block_size
    else:
        scales, zeros = (gather(x, ids, axis=picked) if x.ndim else x for x in (scales, zeros))
        groups = np.arange(shape[axis]) // block_size
        axis += ids.ndim - 1 if axis > picked else 0
    return cast(_expanded(codes, scales, zeros, groups, axis), scales.dtype)


@operator("block_linear", rowwise=True)
def block_linear(
    x: Value, bias: Value = None, *, layer: cm.nn.QuantizedLinear, dtype: DType
) -> Value:
    """The bias is not the layer's own, so that a tied table can share the layer."""
    return layer(x, dtype=dtype) if bias is None else cast(layer(x, dtype=np.float32) + bias, dtype)


@operator("block_rows")
def block_rows(ids: Value, *, layer: cm.nn.QuantizedLinear, dtype: DType) -> Value:
    """The ids have been checked."""
    return layer.rows(ids, dtype=dtype, mode="clip")
