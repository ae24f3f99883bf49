"""Rounding weights to evenly spaced levels, with a scale and a zero point for each group."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._blocks import Format, in_pieces
from ._layers import Floats

# An AFFINE block's head holds a scale, and its zero point in place of these bits.
_LOW_BYTE = np.uint32(0xFF)
# A SCALED block's head, by its size.
_HEADS = {
    2: [("scale", "f2")],
    4: [("scale", "f4")],
    6: [("scale", "f4"), ("zero", "u2")],
    8: [("scale", "f4"), ("zero", "f4")],
}
# Rows are worked on in pieces of about this many weights, which stay in the cache.
PIECE = 1 << 20


class Quantized(NamedTuple):
    """Each weight is `scale * (code - zero_point)`, by its group along a row. As files hold it."""

    codes: NDArray[np.uint8]  # Two of 4 bits share a byte, the first in its low half.
    scales: Floats
    zero_points: NDArray[Any]  # uint8, or float32 if they lie between the codes.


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
    if zero_points.dtype == np.uint8 and zero_points.max() > top:
        raise ValueError(f"a zero point is over {top}")
    with np.errstate(invalid="ignore"):
        levels = np.abs(scales, dtype=float) * np.maximum(zero_points, top - zero_points)
    if not (reach := float(levels.max())) <= largest:
        raise ValueError(
            f"the quantised weights reach {reach:g}, which overflows the layer's dtype"
        )


def format_of(bits: int, group_size: int, name: str = "AFFINE", head_bytes: int = 4) -> Format:
    size = group_size * bits // 8 + head_bytes
    return Format(f"{name}{bits}", group_size, size, bits, group_size)


def smallest_format(stored: Quantized, bits: int, group_size: int) -> Format:
    """The format with the fewest bytes that holds these scales and zero points exactly."""
    _, scales, zero_points = stored
    if zero_points.dtype != np.uint8:
        return format_of(bits, group_size, "SCALED", 8)
    symmetric = (zero_points == 1 << bits - 1).all()
    with np.errstate(over="ignore"):
        if symmetric and (scales.astype(np.float16) == scales).all():
            return format_of(bits, group_size, "SCALED", 2)
    if not (scales.view(np.uint32) & _LOW_BYTE).any():
        return format_of(bits, group_size)
    return format_of(bits, group_size, "SCALED", 4 if symmetric else 6)


def to_blocks(stored: Quantized, format: Format, largest: float) -> NDArray[np.uint8]:
    """A block for each group: its head, and then its codes."""
    _check(stored, format.bits, largest)
    codes, scales, zero_points = stored
    heads: NDArray[Any]
    if format.name.startswith("AFFINE"):
        heads = scales.view(np.uint32) | zero_points
    else:
        fields = _HEADS[format.block_bytes % 16]
        heads = np.empty(scales.shape, fields)
        for (name, _), values in zip(fields, (scales, zero_points), strict=False):
            heads[name] = values
    if format.bits == 4:  # As in Q4_0, codes 16 apart share a byte.
        first, second = np.moveaxis(codes.reshape(-1, 2, 8), 1, 0)
        codes = np.stack([first & 15 | second << 4, first >> 4 | second & 0xF0], -1)
    parts = heads[..., None].view(np.uint8), codes.reshape(*heads.shape, -1)
    return np.concatenate(parts, -1).reshape(len(heads), -1)


def from_blocks(blocks: NDArray[np.uint8], format: Format) -> Quantized:
    """The inverse of `to_blocks`."""
    blocks, size = blocks.reshape(len(blocks), -1, format.block_bytes), format.block_bytes % 16
    codes = blocks[..., size:]
    if format.bits == 4:
        even, odd = np.moveaxis(codes.reshape(-1, 8, 2), 2, 0)
        codes = np.stack([even & 15 | odd << 4, even >> 4 | odd & 0xF0], 1)
    codes = codes.reshape(len(blocks), -1)
    if format.name.startswith("AFFINE"):
        words = blocks[..., :size].view(np.uint32)[..., 0]
        return Quantized(codes, (words & ~_LOW_BYTE).view(np.float32), words.astype(np.uint8))
    heads = blocks[..., :size].view(_HEADS[size])[..., 0]
    zero_points = heads["zero"] if size > 4 else np.full(heads.shape, 1 << format.bits - 1)
    zero_points = zero_points.astype(np.float32 if size == 8 else np.uint8)
    return Quantized(codes, heads["scale"].astype(np.float32), zero_points)


def peaks(weight: NDArray[Any]) -> Floats:
    """The largest magnitude in each row."""
    with np.errstate(over="ignore"):
        pieces = (rows.astype(np.float32) for rows in in_pieces(weight, PIECE))
        return np.concatenate([np.abs(piece, out=piece).max(1) for piece in pieces])
