"""Convolution, along any number of axes."""

import math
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
    """Each phase of the stride is a plain convolution, and all are channels of one."""
    axes = window_axes(x.shape[2:], weight.shape[2:], strides, dilations, pads)
    count, plain, kept = len(axes), [], []
    for i, (n, axis) in enumerate(zip(x.shape[2:], axes, strict=True)):
        stride, (before, after) = axis.stride, axis.padding
        whole = (n - 1) * stride + axis.span + (output_padding[i] if output_padding else 0)
        if output_shape or auto_pad.startswith("SAME"):
            total = whole - (output_shape[i - count] if output_shape else n * stride)
            before, after = split_padding(total, auto_pad) if total > 0 else (0, total)
        if before < 0 or whole - after < before:
            raise ValueError(f"cannot crop {before} and {after} from a length of {whole}")
        taps, steps = -(-axis.span // stride), -((after - whole) // stride)
        plain.append(Axis(taps, padding=(taps - 1, max(steps - n, 0))))
        kept.append(slice(before, whole - after))

    phases, outputs = [axis.stride for axis in axes], weight.shape[1]
    if bias is not None:
        bias = cm.tile(bias.reshape(group, outputs), (1, math.prod(phases))).ravel()
    y: Value = _convolve(x, _by_phase(weight, axes, plain, group), plain, bias=bias, groups=group)
    y = cm.moveaxis(y, 1, -1).reshape(len(x), *y.shape[2:], group, *phases, outputs)
    y = cm.moveaxis(y, tuple(range(count + 2, 2 * count + 2)), tuple(range(2, 2 * count + 1, 2)))
    lengths = (y.shape[1 + 2 * i] * stride for i, stride in enumerate(phases))
    y = cm.moveaxis(y.reshape(len(x), *lengths, group * outputs), -1, 1)
    return y[:, :, *kept]


def _by_phase(weight: Value, axes: Sequence[Axis], plain: Sequence[Axis], group: int) -> Value:
    """A transposed convolution's weight as a plain one's, with outputs for each group and phase."""
    split = [(each.size, axis.stride) for each, axis in zip(plain, axes, strict=True)]
    if (spans := tuple(map(math.prod, split))) != weight.shape[2:]:
        spread: Value = cm.zeros((*weight.shape[:2], *spans), weight.dtype, device=weight.device)
        spread[(..., *(slice(0, axis.span, axis.dilation) for axis in axes))] = weight
        weight = spread
    inputs, outputs = len(weight) // group, weight.shape[1]
    weight = weight.reshape(group, inputs, outputs, *(n for pair in split for n in pair))
    taps, phases = (tuple(range(first, weight.ndim, 2)) for first in (3, 4))
    weight = cm.flip(weight, taps).transpose(0, *phases, 2, *taps, 1)
    return cm.moveaxis(weight.reshape(-1, *(each.size for each in plain), inputs), -1, 1)
