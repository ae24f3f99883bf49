"""Convolution and pooling in NumPy, one element of the window at a time. Nothing imports coopml."""

import numpy as np


def pair(value):
    return (value, value) if np.isscalar(value) else tuple(value)


def elements(x, size, stride, padding, dilation, fill, ceil_mode=False, beyond=None):
    """For each (i, j) of the window, its value at every position.

    The padding holds `fill`, and what `ceil_mode` adds behind it holds `beyond`.
    """
    size, stride, dilation = pair(size), pair(stride), pair(dilation)
    padding = [pair(side) for side in pair(padding)]
    starts = []
    for length, (before, after), n, step, gap in zip(
        x.shape[2:], padding, size, stride, dilation, strict=True
    ):
        room = before + length + after - (n - 1) * gap
        side = np.arange(0, room + (step - 1 if ceil_mode else 0), step)
        starts.append(side[:-1] if ceil_mode and side[-1] >= max(before + length, 1) else side)
    x = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    extra = [(0, 0), (0, 0), (0, stride[0]), (0, stride[1])]
    x = np.pad(x, extra, constant_values=fill if beyond is None else beyond)
    for i, j in np.ndindex(size):
        yield (i, j), x[:, :, starts[0][:, None] + i * dilation[0], starts[1] + j * dilation[1]]


def conv2d(x, weight, stride=1, padding=0, dilation=1, groups=1):
    x, weight = np.asarray(x).astype(float), np.asarray(weight).astype(float)
    outputs, inputs = weight.shape[:2]
    total = 0
    for at, part in elements(x, weight.shape[2:], stride, padding, dilation, 0):
        grouped = part.reshape(len(x), groups, inputs, *part.shape[2:])
        factors = weight[..., *at].reshape(groups, outputs // groups, inputs)
        with np.errstate(invalid="ignore"):
            total = total + np.einsum("ngchw,goc->ngohw", grouped, factors)
    return total.reshape(len(x), outputs, *total.shape[3:])


def max_pool2d(x, size, stride=None, padding=0, dilation=1, ceil_mode=False):
    kind = x.dtype.kind
    lowest = False if kind == "b" else np.iinfo(x.dtype).min if kind in "iu" else -np.inf
    values = x if kind in "biu" else x.astype(float)
    lowest = np.array(lowest, values.dtype)
    parts = elements(values, size, stride or size, padding, dilation, lowest, ceil_mode)
    return np.max([part for _, part in parts], axis=0).astype(x.dtype)


def avg_pool2d(
    x, size, stride=None, padding=0, dilation=1, ceil_mode=False, count_include_pad=True
):
    def total(values, fill):
        parts = elements(values, size, stride or size, padding, dilation, fill, ceil_mode, 0)
        return sum(part for _, part in parts)

    with np.errstate(invalid="ignore"):
        return total(x.astype(float), 0) / total(np.ones(x.shape), count_include_pad)
