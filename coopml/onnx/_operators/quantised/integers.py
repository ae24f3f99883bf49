"""Products and convolutions of 8-bit integers, on the matrix units.

Those multiply signed bytes, so uint8 is shifted by 128 together with its zero point. The zero
points are taken out of the sums afterwards:

    sum((x - zero) * (w - zeros)) = sum(x * w) - zeros * sum(x) - zero * sum(w - zeros)
"""

from typing import Any

import numpy as np

import coopml as cm

from ..._values import DType, Value, along, cast
from ..images.convolution import convolve
from ..images.windows import AUTO_PAD, Numbers, window_axes
from ..table import operator
from .linear import flip_sign

_RUN = 16  # The elements that a thread moves at a time.
_RANGE_THREADS = 2**17  # At most. Each leaves two numbers for a second reduction.

# Reading past the end gives 0, which is in the range anyway. NaN is not.
_FIND_RANGES = cm.Kernel(
    f"""
    float v[{_RUN}], low = 0, high = 0;
    for (int trip = 0; trip < trips; trip++) {{
        int first = (trip * threads + i) * {_RUN};
        for (int k = 0; k < {_RUN}; k++) v[k] = x[first + k];
        for (int k = 0; k < {_RUN}; k++) {{
            low = v[k] < low ? v[k] : low;
            high = v[k] > high ? v[k] : high;
        }}
    }}
    ends[i] = -low;
    ends[threads + i] = high;
    """,
    name="find_ranges",
)
# DynamicQuantizeLinear to int8. It also prepares the epilogue of the layer that follows, which
# would otherwise take more launches.
_QUANTISE = cm.Kernel(
    f"""
    float width = ends[0] + ends[1], step = width == 0 ? 1 : width / 255, v[{_RUN}];
    float level = roundEven(clamp(ends[0] / step, 0, 255)) - 128;
    if (i == 0) zero[0] = int(level);
    if (i < scales.length()) {{
        float factor = step * scales[i];
        factors[i] = factor;
        shifts[i] = bias[i] - level * float(sums[i]) * factor;
    }}
    int first = i * {_RUN}, bytes[{_RUN}];
    for (int k = 0; k < {_RUN}; k++) v[k] = x[first + k];
    for (int k = 0; k < {_RUN}; k++)
        bytes[k] = isnan(v[k]) ? -128 : int(clamp(roundEven(v[k] / step) + level, -128, 127));
    for (int k = 0; k < {_RUN}; k++) codes[first + k] = bytes[k];
    """,
    name="quantise",
)


def signed(x: Value, zero: Value) -> tuple[Value, Value]:
    """Codes as int8, and their zero points as int32. Those are None if they are 0."""
    if x.dtype not in (np.int8, np.uint8) or (zero is not None and zero.dtype != x.dtype):
        raise TypeError("codes and their zero points must both be int8, or both uint8")
    if x.dtype == np.int8:
        return x, None if zero is None else zero.astype(np.int32)
    return flip_sign(x), np.array(-128, np.int32) if zero is None else zero.astype(np.int32) - 128


def centred_sums(weight: Value, zeros: Value) -> Value:
    """`sum(w - zeros)` for each output, which is the first axis."""
    sums = np.sum(weight, tuple(range(1, weight.ndim)), np.int32)
    return sums if zeros is None else sums - zeros * (weight.size // max(len(weight), 1))


@operator("MatMulInteger")
def integer_matmul(a: Value, b: Value, a_zero: Value = None, b_zero: Value = None) -> Value:
    if b.ndim == 1:
        return integer_matmul(a, b[:, None], a_zero, b_zero)[..., 0]
    (a, a_zero), (b, b_zero) = signed(a, a_zero), signed(b, b_zero)
    y = cm.matmul(a, b, dtype=np.int32)
    if b_zero is not None:
        y = y - b_zero * cm.sum(a, -1, np.int32, keepdims=True)
    if a_zero is None:
        return y
    sums = cm.sum(b, -2, np.int32, keepdims=a.ndim > 1)
    sums = sums if b_zero is None else sums - b_zero * a.shape[-1]
    return y - (a_zero[:, None] if a_zero.ndim == 1 and a_zero.size > 1 else a_zero) * sums


@operator("ConvInteger", choices=AUTO_PAD)
def integer_convolve(
    x: Value,
    weight: Value,
    x_zero: Value = None,
    weight_zero: Value = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
) -> Value:
    (x, zero), (weight, zeros) = signed(x, x_zero), signed(weight, weight_zero)
    sums = None if zero is None else centred_sums(weight, zeros)
    return integer_layer(
        x, weight, None, None, sums, zeros, zero,
        auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides,
    )  # fmt: skip


@operator("integer_conv")
@operator("integer_linear", rowwise=True)
def integer_layer(
    x: Value,
    weight: Value,
    bias: Value = None,
    scales: Value = None,
    sums: Value = None,
    zeros: Value = None,
    zero: Value = None,
    *,
    dtype: DType | None = None,
    **window: Any,
) -> Value:
    """A linear layer of int8, or a convolution if the weight has more than two axes.

    `zero` is the zero point of `x`, and the other inputs have a number for each output. Without
    `scales`, the result is int32. Without `sums`, `bias` already makes up for `zero`.
    """
    zero = None if zero is None else zero.reshape(())
    if weight.ndim == 2:
        y = cm.linear(x, weight, dtype=np.int32)
        if zeros is not None:
            y = y - zeros * cm.sum(x, -1, np.int32, keepdims=True)
    else:
        y = _convolution(x, weight, zeros, zero, **window)
    bias, scales, sums = (
        each if each is None else along(each, 0, weight.ndim - 1) for each in (bias, scales, sums)
    )
    y = y if sums is None else y - zero * sums
    if scales is None:
        return y
    y = y.astype(np.float32) * scales + bias
    return y if dtype is None else cast(y, dtype)


def _convolution(
    x: Value,
    weight: Value,
    zeros: Value,
    zero: Value,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = None,
    group: int = 1,
    kernel_shape: Numbers = None,
    pads: Numbers = None,
    strides: Numbers = None,
    weight_axes: Numbers = None,
) -> Value:
    """The sums of `x * (weight - zeros)`, with `x` padded by `zero`."""
    weight = weight.transpose(weight_axes) if weight_axes else weight
    axes = window_axes(x.shape[2:], weight.shape[2:], strides, dilations, pads, auto_pad)
    borders = [axis.padding for axis in axes]
    if zero is not None and np.any(borders):
        x, borders = _padded(x, borders, zero), [(0, 0)] * len(axes)
    pads = tuple(border[side] for side in (0, 1) for border in borders)

    def slide(filters: Value) -> Value:
        return convolve(x, filters, dilations=dilations, group=group, pads=pads, strides=strides)

    y = slide(weight)
    if zeros is None:
        return y
    ones = cm.ones((group, *weight.shape[2:], weight.shape[1]), np.int8, device=x.device)
    totals = slide(cm.moveaxis(ones, -1, 1))
    totals = totals if group == 1 else cm.repeat(totals, len(weight) // group, 1)
    return y - along(zeros, 1, y.ndim) * totals


def _padded(x: Value, borders: list[tuple[int, int]], zero: Value) -> Value:
    """A copy with its channels last, as the convolution wants them."""
    if np.min(borders) < 0:
        raise ValueError(f"padding must not be negative: got {borders}")
    sides = list(zip(x.shape[2:], borders, strict=True))
    shape = len(x), *(n + sum(border) for n, border in sides), x.shape[1]
    fill = cm.asarray(zero, device=x.device).astype(np.int8)
    padded: Value = cm.moveaxis(cm.broadcast_to(fill, shape).copy(), -1, 1)
    padded[(..., *(slice(before, before + n) for n, (before, _) in sides))] = x
    return padded


@operator("dynamic_conv")
@operator("dynamic_linear")
def dynamic_layer(
    x: Value,
    weight: Value,
    bias: Value,
    scales: Value,
    sums: Value,
    zeros: Value = None,
    **options: Any,
) -> Value:
    """`integer_layer` of floats, which are first quantised by their range."""
    channels, device = -1 if weight.ndim == 2 else 1, x.device
    x = cm.moveaxis(x, channels, -1)
    flat, runs = x.reshape(-1), max(-(-x.size // _RUN), 1)
    trips = -(-runs // _RANGE_THREADS)
    threads = -(-runs // trips)
    ends = cm.empty((2, threads), np.float32, device=device)
    _FIND_RANGES(threads, x=flat, ends=ends, threads=threads, trips=trips)
    codes, zero = cm.empty(x.shape, np.int8, device=device), cm.empty(1, np.int8, device=device)
    factors, shifts = cm.empty_like(scales), cm.empty_like(scales)
    _QUANTISE(
        max(runs, scales.size), x=flat, ends=cm.max(ends, 1), scales=scales, bias=bias, sums=sums,
        codes=codes, zero=zero, factors=factors, shifts=shifts,
    )  # fmt: skip
    codes = cm.moveaxis(codes, -1, channels)
    return integer_layer(codes, weight, shifts, factors, None, zeros, zero, **options)
