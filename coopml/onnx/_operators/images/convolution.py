"""Convolution, along any number of axes."""

from collections.abc import Sequence
from typing import Any

import coopml as cm

from ..._values import Value
from ..table import operator
from .windows import AUTO_PAD, Axis, Numbers, as_image, split_padding, window_axes, windows


@operator("Conv", choices=AUTO_PAD)
def convolve(
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    activation: str | None = None,
    weight_axes: Numbers = None,
) -> Value:
    """`weight_axes` undoes the order in which the loader has stored the weight."""
    weight = weight.transpose(weight_axes) if weight_axes else weight
    axes = window_axes(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    return _convolve(x, weight, axes, bias=bias, groups=group, activation=activation)


def _convolve(x: Value, weight: Value, axes: Sequence[Axis], **options: Any) -> Value:
    if len(axes) <= 2:
        filters = weight[:, :, None] if weight.ndim == 3 else weight
        return as_image(lambda x, _, **steps: cm.conv2d(x, filters, **steps, **options), x, axes)
    # Each window along the depth of a volume is an image, whose channels include the window's taps.
    slabs = cm.moveaxis(windows(cm.moveaxis(x, (1, 2), (-2, -1)), axes[:1]), -2, 1)
    batch, depth, *rest, channels, taps = slabs.shape
    images = cm.moveaxis(slabs.reshape(batch * depth, *rest, channels * taps), -1, 1)
    filters = weight.reshape(len(weight), weight.shape[1] * taps, *weight.shape[3:])
    y = _convolve(images, filters, axes[1:], **options)
    return y.reshape(batch, depth, *y.shape[1:]).swapaxes(1, 2)


@operator("ConvTranspose", choices=AUTO_PAD)
def convolve_transposed(
    x: Value,
    weight: Value,
    bias: Value = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    """A convolution with the mirrored weight, of `x` with zeros between its elements."""
    (batch, channels, *lengths), size = x.shape, weight.shape[2:]
    count = len(size)
    strides, dilations = strides or (1,) * count, dilations or (1,) * count
    pads, extra = pads or (0, 0) * count, output_padding or (0,) * count
    spread, borders, kept = [], [], []
    for axis, (n, stride) in enumerate(zip(lengths, strides, strict=True)):
        spread.append((n - 1) * stride + 1)
        reach = (size[axis] - 1) * dilations[axis]
        whole, before, after = spread[axis] + reach + extra[axis], pads[axis], pads[count + axis]
        if output_shape or auto_pad.startswith("SAME"):
            total = whole - (output_shape[axis - count] if output_shape else n * stride)
            before, after = split_padding(total, auto_pad) if total > 0 else (0, total)
        before, after = reach - before, reach + extra[axis] - after
        borders.append((max(before, 0), max(after, 0)))
        kept.append(slice(max(-before, 0), after if after < 0 else None))

    sparse: Value = cm.moveaxis(
        cm.zeros((batch, *spread, channels), x.dtype, device=x.device), -1, 1
    )
    sparse[(..., *(slice(None, None, stride) for stride in strides))] = x
    grouped = weight.reshape(group, channels // group, *weight.shape[1:]).swapaxes(1, 2)
    mirrored = cm.flip(grouped.reshape(-1, channels // group, *size), tuple(range(-count, 0)))
    pads = tuple(border[side] for side in (0, 1) for border in borders)
    return convolve(sparse, mirrored, bias, dilations=dilations, group=group, pads=pads)[
        (..., *kept)
    ]
