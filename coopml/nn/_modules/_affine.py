"""Rounding weights to evenly spaced levels, with a scale and a zero point for each group."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._blocks import Format, in_pieces
from ._layers import Floats

# A word on the device holds a scale, and its zero point in place of these bits.
_LOW_BYTE = np.uint32(0xFF)
# Rows are worked on in pieces of about this many weights, which stay in the cache.
PIECE = 1 << 20


class Quantized(NamedTuple):
    """Each weight is `scale * (code - zero_point)`, by its group along a row. As files hold it."""

    codes: NDArray[np.uint8]  # Two of 4 bits share a byte, the first in its low half.
    scales: Floats
    zero_points: NDArray[np.uint8]


def quantize(weight: NDArray[Any], bits: int, group_size: int) -> Quantized:
    """Round to the nearest of the levels that span each group and zero."""
    (outputs, inputs), top = weight.shape, 2**bits - 1
    values = np.zeros((outputs, -(-inputs // group_size), group_size), np.float32)
    with np.errstate(over="ignore"):
        values.reshape(outputs, -1)[:, :inputs] = weight
    low, high = values.min(-1, initial=0), values.max(-1, initial=0)
    if not (np.isfinite(low) & np.isfinite(high)).all():
        raise ValueError("cannot quantise a weight that is NaN, or infinite in float32")
    scales = ((high / top - low / top).view(np.uint32) + _LOW_BYTE & ~_LOW_BYTE).view(np.float32)
    divisors = np.where(scales > 0, scales, np.float32(1))
    zero_points = np.rint(-low / divisors)
    values /= divisors[..., None]
    np.rint(values, out=values)
    values += zero_points[..., None]
    codes = values.clip(0, top, out=values).astype(np.uint8).reshape(outputs, -1)
    packed: Any = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    return Quantized(packed, scales, zero_points.astype(np.uint8))


def _check(stored: Quantized, bits: int, largest: float) -> None:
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


def format_of(bits: int, group_size: int) -> Format:
    return Format(f"AFFINE{bits}", group_size, group_size * bits // 8 + 4, bits, group_size)


def to_blocks(stored: Quantized, bits: int, largest: float) -> NDArray[np.uint8]:
    """A block for each group: its scale's word, and then its codes."""
    _check(stored, bits, largest)
    codes, heads = stored.codes, stored.scales.view(np.uint32) | stored.zero_points
    if bits == 4:  # As in Q4_0, codes 16 apart share a byte.
        first, second = np.moveaxis(codes.reshape(-1, 2, 8), 1, 0)
        codes = np.stack([first & 15 | second << 4, first >> 4 | second & 0xF0], -1)
    parts = heads[..., None].view(np.uint8), codes.reshape(*heads.shape, -1)
    return np.concatenate(parts, -1).reshape(len(heads), -1)


def from_blocks(blocks: NDArray[np.uint8], format: Format) -> Quantized:
    """The inverse of `to_blocks`."""
    blocks = blocks.reshape(len(blocks), -1, format.block_bytes)
    heads, codes = blocks[..., :4].view(np.uint32)[..., 0], blocks[..., 4:]
    if format.bits == 4:
        even, odd = np.moveaxis(codes.reshape(-1, 8, 2), 2, 0)
        codes = np.stack([even & 15 | odd << 4, even >> 4 | odd & 0xF0], 1)
    scales = (heads & ~_LOW_BYTE).view(np.float32)
    return Quantized(codes.reshape(len(blocks), -1), scales, heads.astype(np.uint8))


def peaks(weight: NDArray[Any]) -> Floats:
    """The largest magnitude in each row."""
    with np.errstate(over="ignore"):
        pieces = (rows.astype(np.float32) for rows in in_pieces(weight, PIECE))
        return np.concatenate([np.abs(piece, out=piece).max(1) for piece in pieces])
