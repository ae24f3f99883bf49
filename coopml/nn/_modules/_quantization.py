"""Rounding weights to a few bits, and the layouts that those are kept in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._layers import Floats

# A word on the device holds a scale, and its zero point in place of these bits.
_LOW_BYTE = np.uint32(0xFF)
_BLOCK, _RUN_WORDS = 16, 16
# Rows are worked on in pieces of about this many weights, which stay in the cache.
_PIECE = 1 << 17


class Quantized(NamedTuple):
    """Each weight is `scale * (code - zero_point)`, by its group along a row. As files hold it."""

    codes: NDArray[np.uint8]  # Two of 4 bits share a byte, the first in its low half.
    scales: Floats
    zero_points: NDArray[np.uint8]


def quantize(weight: NDArray[Any], bits: int, group_size: int) -> Quantized:
    """Round to the nearest of the levels that span each group and zero."""
    outputs, inputs = weight.shape
    groups, top = -(-inputs // group_size), 2**bits - 1
    result = Quantized(
        np.empty((outputs, groups * group_size * bits // 8), np.uint8),
        np.empty((outputs, groups), np.float32),
        np.empty((outputs, groups), np.uint8),
    )
    for rows in _pieces(outputs, inputs):
        values = np.zeros((rows.stop - rows.start, groups, group_size), np.float32)
        with np.errstate(over="ignore"):
            values.reshape(len(values), -1)[:, :inputs] = weight[rows]
        low, high = values.min(-1, initial=0), values.max(-1, initial=0)
        if not (np.isfinite(low) & np.isfinite(high)).all():
            raise ValueError("cannot quantise a weight that is NaN, or infinite in float32")
        scales = ((high / top - low / top).view(np.uint32) + _LOW_BYTE & ~_LOW_BYTE).view(
            np.float32
        )
        divisors = np.where(scales > 0, scales, np.float32(1))
        zero_points = np.rint(-low / divisors)
        values /= divisors[..., None]
        np.rint(values, out=values)
        values += zero_points[..., None]
        codes = values.clip(0, top, out=values).astype(np.uint8).reshape(len(values), -1)
        result.codes[rows] = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
        result.scales[rows], result.zero_points[rows] = scales, zero_points
    return result


def dequantize(stored: Quantized, bits: int, inputs: int) -> Floats:
    """The weights that the codes stand for. float32 holds them exactly."""
    codes = stored.codes if bits == 8 else np.stack([stored.codes & 15, stored.codes >> 4], -1)
    values = codes.reshape(*stored.scales.shape, -1).astype(np.float32)
    values -= stored.zero_points[..., None]
    values *= stored.scales[..., None]
    return np.ascontiguousarray(values.reshape(len(values), -1)[:, :inputs])


def check(stored: Quantized, bits: int, largest: float) -> None:
    """Raise ValueError unless the device can hold it, and no level is above `largest`."""
    _, scales, zero_points = stored
    top = 2**bits - 1
    if (scales.view(np.uint32) & _LOW_BYTE).any() or zero_points.max() > top:
        raise ValueError(f"a scale has over 16 significant bits, or a zero point is over {top}")
    reach = float((np.abs(scales, dtype=float) * np.maximum(zero_points, top - zero_points)).max())
    if not reach <= largest:
        raise ValueError(
            f"the quantised weights reach {reach:g}, which overflows the layer's dtype"
        )


def to_words(stored: Quantized) -> NDArray[np.uint32]:
    """The device's layout, which csrc/ops/matmul/quantized.h describes."""
    codes, groups = stored.codes.view(np.uint32), stored.scales.view(np.uint32) | stored.zero_points
    return np.hstack([_to_blocks(codes, _RUN_WORDS), _to_blocks(groups, 1)])


def from_words(
    words: NDArray[np.uint32], bits: int, group_size: int, inputs: int, outputs: int
) -> Quantized:
    """The inverse of `to_words`."""
    count = -(-inputs // group_size)
    codes = _from_blocks(words[:, : -_BLOCK * count], _RUN_WORDS)
    groups = _from_blocks(words[:, -_BLOCK * count :], 1)[:outputs]
    return Quantized(
        codes[:outputs, : count * group_size * bits // 32].copy().view(np.uint8),
        (groups & ~_LOW_BYTE).view(np.float32),
        groups.astype(np.uint8),
    )


def _to_blocks(rows: NDArray[np.uint32], run: int) -> NDArray[np.uint32]:
    padded = np.pad(rows, [(0, -len(rows) % _BLOCK), (0, -rows.shape[1] % run)])
    blocks = len(padded) // _BLOCK
    return padded.reshape(blocks, _BLOCK, -1, run).swapaxes(1, 2).reshape(blocks, -1)


def _from_blocks(blocks: NDArray[np.uint32], run: int) -> NDArray[np.uint32]:
    runs = blocks.reshape(len(blocks), -1, _BLOCK, run)
    return runs.swapaxes(1, 2).reshape(len(blocks) * _BLOCK, -1)


def _pieces(outputs: int, inputs: int) -> Iterator[slice]:
    at_once = max(_PIECE // inputs, 1)
    return (slice(start, min(start + at_once, outputs)) for start in range(0, outputs, at_once))
