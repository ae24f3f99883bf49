"""Convolution and pooling of images."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from ... import _core
from ..._core import Array
from .._creation import Operand

Pair: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | Sequence[Pair]

_Sides: TypeAlias = tuple[int, int]
_Item = TypeVar("_Item")


def conv2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    activation: str | None = None,
    residual: Operand | None = None,
) -> Array:
    """`activation(x correlated with weight + bias) + residual`, with PyTorch's shapes.

    `x` is (batch, channels, height, width), `weight` is (out, channels / groups, height, width)
    and `bias` is (out,). `residual` broadcasts to the result. `padding` adds zeros: it is an
    integer, a pair, or ((top, bottom), (left, right)). float16 and bfloat16 are summed in float32.
    Two int8 operands give exact int32, and take no bias, activation or residual.

    The result lies with its channels last in memory. Operands that do not are copied first.
    """
    slide = slide_of(stride, dilation, padding)
    return _core.conv2d(x, weight, bias, residual, slide, _integer("groups", groups), activation)


def max_pool2d(
    x: Operand,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window of `x`, which is (batch, channels, height, width).

    `stride` defaults to `size`. Padding is never the largest, and NaN always is. With `ceil_mode`,
    a last window may reach past the padding.
    """
    size = sides_of("size", size)
    slide = slide_of(size if stride is None else stride, dilation, padding)
    return _core.pool2d(x, size, slide, False, ceil_mode, False)


def avg_pool2d(
    x: Operand,
    size: Pair,
    *,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window of `x`, which is (batch, channels, height, width).

    `stride` defaults to `size`. Padding counts as zeros, or not at all without
    `count_include_pad`. With `ceil_mode`, a last window may reach past the padding, and that part
    never counts.
    """
    size = sides_of("size", size)
    slide = slide_of(size if stride is None else stride, dilation, padding)
    return _core.pool2d(x, size, slide, True, ceil_mode, count_include_pad)


def slide_of(
    stride: Pair, dilation: Pair, padding: Padding
) -> tuple[_Sides, _Sides, _Sides, _Sides]:
    (top, bottom), (left, right) = _pair("padding", padding, sides_of)
    return sides_of("stride", stride), sides_of("dilation", dilation), (top, left), (bottom, right)


def sides_of(name: str, value: Pair) -> _Sides:
    return _pair(name, value, _integer)


def _pair(name: str, value: Any, convert: Callable[[str, Any], _Item]) -> tuple[_Item, _Item]:
    if not isinstance(value, tuple | list) and not getattr(value, "ndim", 0):
        return (both := convert(name, value)), both
    if len(value) != 2:
        raise ValueError(f"{name} must be an integer or a pair: got {value!r}")
    return convert(name, value[0]), convert(name, value[1])


def _integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} takes integers, not {value!r}") from None
    if number.bit_length() > 63:
        raise ValueError(f"{name} is out of range: got {number}")
    return number
