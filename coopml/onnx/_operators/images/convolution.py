"""Convolution and pooling, along one axis or two."""

from collections.abc import Callable, Sequence
from typing import Any

import coopml as cm

from ..._values import Value
from ..table import operator

Numbers = tuple[int, ...] | None
_CHOICES = {"auto_pad": ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]}


def _split(total: int, auto_pad: str) -> tuple[int, int]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def _padding(
    x: Value,
    size: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Numbers,
    auto_pad: str,
) -> list[tuple[int, int]]:
    if auto_pad.startswith("SAME"):
        axes = zip(x.shape[2:], size, strides, dilations, strict=True)
        return [_split(max((k - 1) * d - (n - 1) % s, 0), auto_pad) for n, k, s, d in axes]
    pads = pads if pads and auto_pad != "VALID" else (0, 0) * len(size)
    return list(zip(pads[: len(size)], pads[len(size) :], strict=True))


def _slide(
    function: Callable[..., Value],
    x: Value,
    size: Sequence[int],
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: str,
) -> Value:
    """Calls a function for images. A sequence is an image of one row."""
    if x.ndim not in (3, 4) or len(size) != x.ndim - 2:
        raise ValueError(f"cannot slide a window of {tuple(size)} over a shape of {x.shape}")
    strides, dilations = strides or (1,) * len(size), dilations or (1,) * len(size)
    padding = _padding(x, size, strides, dilations, pads, auto_pad)
    if x.ndim == 4:
        return function(x, size, stride=strides, padding=padding, dilation=dilations)
    options = {"stride": (1, *strides), "padding": ((0, 0), *padding), "dilation": (1, *dilations)}
    return function(x[:, :, None], (1, *size), **options)[:, :, 0]


@operator("Conv", choices=_CHOICES)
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
    filters = weight[:, :, None] if weight.ndim == 3 else weight

    def run(image: Value, size: Sequence[int], **options: Any) -> Value:
        return cm.conv2d(image, filters, bias, groups=group, activation=activation, **options)

    return _slide(run, x, weight.shape[2:], strides, dilations, pads, auto_pad)


@operator("ConvTranspose", choices=_CHOICES)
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
            before, after = _split(total, auto_pad) if total > 0 else (0, total)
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


@operator("MaxPool", moves=True, choices=_CHOICES)
def max_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    storage_order: int = 0,
    strides: Numbers = None,
) -> Value:
    def run(image: Value, size: Sequence[int], **options: Any) -> Value:
        return cm.max_pool2d(image, size, ceil_mode=_rounds_up(ceil_mode, auto_pad), **options)

    return _slide(run, x, kernel_shape, strides, dilations, pads, auto_pad)


@operator("AveragePool", moves=True, choices=_CHOICES)
def average_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    def run(image: Value, size: Sequence[int], **options: Any) -> Value:
        options |= {"ceil_mode": _rounds_up(ceil_mode, auto_pad)}
        return cm.avg_pool2d(image, size, count_include_pad=bool(count_include_pad), **options)

    return _slide(run, x, kernel_shape, strides, dilations, pads, auto_pad)


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and auto_pad == "NOTSET"
