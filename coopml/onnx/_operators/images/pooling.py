"""Pooling, and the operators that put the elements of windows back."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

import coopml as cm

from ..._values import Value, cast, integers, widened
from ..table import operator
from .windows import AUTO_PAD, Axis, Numbers, as_image, window_axes, windows


def _pool(function: Callable[..., Value], x: Value, axes: Sequence[Axis]) -> Value:
    """Maxima and means are separable, so a volume is pooled as images, and then along its depth."""
    if len(axes) <= 2:
        return as_image(function, x, axes)
    batch, channels, depth, *rest = x.shape
    y = _pool(function, x.reshape(batch, channels * depth, *rest), axes[1:])
    rest = y.shape[2:]
    y = as_image(function, y.reshape(batch, channels, depth, math.prod(rest)), [axes[0], Axis()])
    return y.reshape(*y.shape[:3], *rest)


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and auto_pad == "NOTSET"


def _places(shape: Sequence[int], device: cm.Device) -> Value:
    return cm.arange(math.prod(shape), device=device).reshape(shape)


@operator("MaxPool", moves=True, outputs=2, choices=AUTO_PAD)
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
    outputs: int = 1,
) -> Value:
    axes = window_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    up, inner = _rounds_up(ceil_mode, auto_pad), tuple(range(-len(axes), 0))
    y = _pool(partial(cm.max_pool2d, ceil_mode=up), x, axes)
    if outputs == 1:
        return y
    values, places = windows(x, axes, 0, up), windows(_places(x.shape, x.device), axes, x.size, up)
    is_top = (values == cm.expand_dims(y, inner)) | cm.isnan(values)
    first = cm.min(cm.where(is_top, places, x.size), inner)
    if storage_order:
        columns = _places((*x.shape[:2], *x.shape[:1:-1]), x.device).transpose(0, 1, *inner[::-1])
        first = cm.take(columns, first, mode="clip")
    return y, cast(first, np.dtype(np.int64))


@operator("AveragePool", moves=True, choices=AUTO_PAD)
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
    axes = window_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    up, counted = _rounds_up(ceil_mode, auto_pad), bool(count_include_pad)
    return _pool(partial(cm.avg_pool2d, ceil_mode=up, count_include_pad=counted), x, axes)


@operator("LpPool", choices=AUTO_PAD)
def norm_pool(
    x: Value,
    *,
    kernel_shape: tuple[int, ...],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Numbers = None,
    p: int = 2,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    axes = window_axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    powers = windows(abs(widened(x)) ** p, axes, 0, _rounds_up(ceil_mode, auto_pad))
    return cast(cm.sum(powers, tuple(range(x.ndim, powers.ndim))) ** (1 / p), x.dtype)


@operator("GlobalLpPool")
def global_norm(x: Value, *, p: int = 2) -> Value:
    total = cm.sum(abs(widened(x)) ** p, tuple(range(2, x.ndim)), keepdims=True)
    return cast(total ** (1 / p), x.dtype)


@operator("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    y = cm.moveaxis(widened(x), 1, -1)
    squares = cm.sum(windows(y * y, [Axis(size, padding=((size - 1) // 2, size // 2))]), -1)
    return cast(cm.moveaxis(y / (bias + alpha / size * squares) ** beta, -1, 1), x.dtype)


@operator("MaxUnpool", static=(2,), grows=True)
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value = None,
    *,
    kernel_shape: tuple[int, ...],
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    axes = zip(
        x.shape[2:], window_axes(x.shape[2:], kernel_shape, strides, None, pads), strict=True
    )
    lengths = ((n - 1) * axis.stride + axis.size - sum(axis.padding) for n, axis in axes)
    shape = (*x.shape[:2], *lengths) if output_shape is None else integers(output_shape)
    y: Value = cm.zeros(math.prod(shape), x.dtype, device=x.device)
    y[indices] = x
    return y.reshape(shape)


@operator("Col2Im", static=(1, 2), grows=True)
def add_windows(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    lengths, size = integers(image_shape), integers(block_shape)
    pixels, taps = math.prod(lengths), math.prod(size)
    # What falls on the padding goes to one more pixel, which is dropped.
    axes = window_axes(lengths, size, strides, dilations, pads)
    places = windows(_places(lengths, x.device), axes, pixels).reshape(-1, taps).T
    columns = widened(x).reshape(len(x), x.shape[1] // taps, *places.shape)
    y: Value = cm.zeros((*columns.shape[:2], pixels + 1), columns.dtype, device=x.device)
    key: Value = ..., places
    np.add.at(y, key, columns)
    return cast(y[..., :pixels].reshape(*y.shape[:2], *lengths), x.dtype)
