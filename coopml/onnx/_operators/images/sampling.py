"""Reading images between their pixels, at positions that the device has computed."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

import coopml as cm

from ..._values import Value, along, cast, is_float, precise, saturated, widened
from ..table import operator
from .resize import interpolation_weight
from .windows import Numbers, window_axes

# The older names are those of opset 16.
_MODES = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _reflected(at: Value, length: int, align_corners: int) -> Value:
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    return low + span - abs(abs(at - low) % (2 * span) - span) if span else cm.zeros_like(at)


def _taps(
    at: Value, length: int, reach: int = 1, padding: str = "zeros", align_corners: int = 0
) -> list[tuple[Value, Value]]:
    """The pixels along one axis within `reach` of each position, and their weights."""
    if padding == "reflection":
        at = _reflected(at, length, align_corners)
    at = cm.clip(at, -3, length + 2)  # Further out nothing changes, and integers would overflow.
    taps = []
    for step in range(1 - reach, 1 + reach) or [0]:
        pixel = cm.floor(at) + step if reach else cm.rint(at)
        mode = "linear" if reach == 1 else "cubic"
        weight = interpolation_weight(abs(pixel - at), mode, -0.75) if reach else cm.ones_like(at)
        if padding == "zeros":
            weight = weight * ((pixel >= 0) & (pixel < length))
        elif padding == "reflection":
            pixel = _reflected(pixel, length, align_corners)
        taps.append((cm.clip(pixel.astype(np.int32), 0, length - 1), weight))
    return taps


def _sample(x: Value, taps: Sequence[list[tuple[Value, Value]]]) -> Value:
    """Weighted sums of the pixels of each image of `x`. The result has its channels last."""
    rows = cm.moveaxis(x, 1, -1).reshape(len(x) * math.prod(x.shape[2:]), x.shape[1])
    images = along(cm.arange(len(x), device=x.device), 0, taps[0][0][0].ndim)
    floats = widened if is_float(x.dtype) or x.itemsize < 4 else precise
    total: Value = 0
    for corner in itertools.product(*taps):
        place, weight = images, 1
        for length, (pixel, factor) in zip(x.shape[2:], corner, strict=True):
            place, weight = place * length + pixel, weight * factor
        values, factor = cm.take(rows, place, 0, mode="clip"), cm.expand_dims(weight, -1)
        # An infinity at the border must not reach what lies outside.
        total = total + cm.where(factor == 0, 0, floats(values) * factor)
    return total


@operator(
    "GridSample",
    grows=True,
    choices={"mode": _MODES, "padding_mode": ["zeros", "border", "reflection"]},
)
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    if (grid.ndim, len(grid), grid.shape[-1]) != (x.ndim, len(x), x.ndim - 2) or x.ndim > 5:
        raise ValueError("the grid must have a point of 1 to 3 coordinates for each result")
    taps = []
    for axis, n in enumerate(x.shape[2:]):
        at = widened(grid[..., -1 - axis]) + 1
        at = at / 2 * (n - 1) if align_corners else (at * n - 1) / 2
        taps.append(_taps(at, n, _MODES[mode], padding_mode, align_corners))
    y = cm.moveaxis(_sample(x, taps), -1, 1)
    return saturated(y, x.dtype) if x.dtype.kind in "iu" else cast(y, x.dtype)


@operator("DeformConv")
def convolve_deformed(
    x: Value,
    weight: Value,
    offset: Value,
    bias: Value = None,
    mask: Value = None,
    *,
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    offset_group: int = 1,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    """Samples each tap into a channel of its own, which leaves a convolution of size 1."""
    (batch, channels, *lengths), size = x.shape, weight.shape[2:]
    if len(size) > 3:
        raise ValueError("there may be at most 3 axes after the channels")
    axes, rank = window_axes(lengths, size, strides, dilations, pads), len(size)
    counts = [axis.count(n) for axis, n in zip(axes, lengths, strict=True)]
    shifts = widened(offset).reshape(batch * offset_group, *size, rank, *counts)
    taps = []
    for i, (axis, shift) in enumerate(zip(axes, cm.unstack(shifts, axis=1 + rank), strict=True)):
        tap, step = (cm.arange(n, dtype=shift.dtype, device=x.device) for n in (size[i], counts[i]))
        at = along(tap * axis.dilation, i, 2 * rank) + along(step * axis.stride, i, rank)
        taps.append(_taps(at - axis.padding[0] + shift, lengths[i]))
    y = _sample(x.reshape(batch * offset_group, channels // offset_group, *lengths), taps)
    y = y if mask is None else y * mask.reshape(*y.shape[:-1], 1)
    y = cm.moveaxis(cast(y, x.dtype), -1, 1)
    columns = y.reshape(batch, channels * math.prod(size), 1, math.prod(counts))
    y = cm.conv2d(columns, weight.reshape(len(weight), -1, 1, 1), bias, groups=group)
    return y.reshape(batch, len(weight), *counts)
