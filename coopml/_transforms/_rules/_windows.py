"""The gradients of convolution and pooling."""

import math
from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from ... import _core
from ..._array._dtypes import result_type, working_dtype
from ..._core import Array
from ..._functions._creation import as_arrays, full, ones, zeros
from ..._functions._manipulation import stack
from ..._functions._products import matmul
from .._primitives import definition_of, gradient_of, primitive
from .._tape import pullback
from ._products import epilogue, magnitude, narrowed, restored

Pair: TypeAlias = tuple[int, int]
# The stride, the dilation, and the padding before and after.
Slide: TypeAlias = tuple[Pair, Pair, Pair, Pair]


def _taps(x: Array, size: Sequence[int], slide: Slide, counts: Sequence[int], fill: float) -> Array:
    """(batch, channels, height, width) as (batch, rows, columns, *size, channels) of windows."""
    stride, dilation, (top, left), _ = slide
    spans = [(n - 1) * step + 1 for n, step in zip(counts, stride, strict=True)]
    height, width = (
        max(span + (k - 1) * gap, before + n)
        for span, k, gap, before, n in zip(
            spans, size, dilation, (top, left), x.shape[2:], strict=True
        )
    )
    padded = full((len(x), height, width, x.shape[1]), fill, x.dtype, device=x.device)
    padded[:, top : top + x.shape[2], left : left + x.shape[3]] = x.transpose(0, 2, 3, 1)
    down, across = ([k * gap for k in range(n)] for n, gap in zip(size, dilation, strict=True))
    rows = stack([padded[:, k : k + spans[0] : stride[0]] for k in down], 3)
    return stack([rows[:, :, k : k + spans[1] : stride[1]] for k in across], 4)


def _correlate(x: Array, weight: Array, slide: Slide, groups: int) -> Array:
    return _core.conv2d(x, weight, None, None, slide, groups, None)


correlate = primitive(_correlate)


@definition_of("conv2d", inline=True)
def _(
    x: Any, weight: Any, bias: Any, residual: Any, slide: Slide, groups: int, activation: Any
) -> Array:
    x, weight, *_ = as_arrays(x, weight, *(y for y in (bias, residual) if type(y) is Array))
    y: Array = correlate(x, weight, slide, groups)
    if bias is None and residual is None and activation is None:
        return y
    if bias is not None:
        bias = as_arrays(y, bias)[1].reshape(y.shape[1], 1, 1)
    return epilogue(
        y.astype(working_dtype(y.dtype), copy=False), bias, activation, residual, y.dtype
    )


@gradient_of("correlate", "x weight")
def _(
    dy: Array, x: Array, weight: Array, slide: Slide, groups: int, wanted: Container[str]
) -> tuple[Array | None, Array | None]:
    dtype, wide = result_type(x, weight), dy.dtype
    (batch, outputs, *counts), (_, inputs, *size) = dy.shape, weight.shape
    dx = dweight = None
    if "weight" in wanted:
        seeds, factor = narrowed(dy, dtype)
        seeds = seeds.transpose(1, 0, 2, 3).reshape(groups, outputs // groups, -1)
        taps = _taps(x, size, slide, counts, 0).reshape(-1, math.prod(size), groups, inputs)
        taps = taps.transpose(2, 0, 1, 3).reshape(groups, seeds.shape[-1], -1)
        dweight = restored(matmul(seeds, taps, dtype=wide), factor)
        dweight = dweight.reshape(outputs, *size, inputs).transpose(0, 3, 1, 2)
    if "x" in wanted:
        # A convolution of dy, spread out by the stride, with the window turned around. Its result
        # is 16 bits wide too, so the scale leaves room for the largest possible sum.
        room = None if dtype != np.float16 else magnitude(weight) * (weight.size / x.shape[1])
        seeds, factor = narrowed(dy, dtype, room)
        stride, dilation, before, after = slide
        reach = [(k - 1) * gap for k, gap in zip(size, dilation, strict=True)]
        sides = [sum(parts) for parts in zip(x.shape[2:], before, after, reach, strict=True)]
        spread = zeros((batch, *sides, outputs), dtype, device=x.device).transpose(0, 3, 1, 2)
        places = zip(reach, counts, stride, strict=True)
        spread[:, :, *(slice(at, at + n * step, step) for at, n, step in places)] = seeds
        kept = zip(before, x.shape[2:], reach, strict=True)
        spread = spread[:, :, *(slice(at, at + n + more) for at, n, more in kept)]
        turned = weight.reshape(groups, -1, inputs, *size).transpose(0, 2, 1, 3, 4)[..., ::-1, ::-1]
        turned = turned.reshape(groups * inputs, -1, *size)
        dx = correlate(spread, turned, ((1, 1), dilation, (0, 0), (0, 0)), groups)
        dx = restored(dx.astype(wide, copy=False), factor)
    return dx, dweight


@gradient_of("pool2d", "x")
def _(dy: Array, x: Array, size: Pair, slide: Slide, averages: bool, counts_padding: bool) -> Array:
    counts = dy.shape[2], dy.shape[3]

    def pool(x: Array) -> Array:
        if not averages:
            return _taps(x, size, slide, counts, -math.inf).max((3, 4))
        stride, dilation, before, after = slide
        padding = (before, after) if counts_padding else ()
        sides = map(sum, zip(x.shape[2:], *padding, strict=True))
        inside = ones((1, 1, *sides), dy.dtype, device=x.device)
        own = (stride, dilation, (0, 0), after) if counts_padding else slide
        terms = _taps(inside, size, own, counts, 0).sum((3, 4))
        return _taps(x, size, slide, counts, 0).sum((3, 4), dy.dtype) / terms

    (dx,) = pullback(pool, [x], dy.transpose(0, 2, 3, 1))
    return dx
