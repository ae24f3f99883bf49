"""The geometry of windows that slide along the axes after the channels."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._values import Value

Numbers = tuple[int, ...] | None
AUTO_PAD = {"auto_pad": ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]}


class Axis(NamedTuple):
    """How a window moves along one axis. The default leaves the axis as it is."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    padding: tuple[int, int] = (0, 0)

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int, ceil_mode: bool = False) -> int:
        """The number of windows. With `ceil_mode`, the last may reach past the padding."""
        steps, rest = divmod(length + sum(self.padding) - self.span, self.stride)
        starts_inside = (steps + 1) * self.stride < length + self.padding[0]
        return steps + 1 + bool(ceil_mode and rest and starts_inside)


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def window_axes(
    lengths: Sequence[int],
    size: Sequence[int],
    strides: Numbers,
    dilations: Numbers,
    pads: Numbers,
    auto_pad: str = "NOTSET",
) -> list[Axis]:
    if not size or len(size) != len(lengths):
        raise ValueError(f"cannot slide a window of {tuple(size)} over lengths of {tuple(lengths)}")
    strides, dilations = strides or (1,) * len(size), dilations or (1,) * len(size)
    if min(*size, *strides, *dilations) < 1:
        raise ValueError("a window's size, strides and dilations must be positive")
    if auto_pad.startswith("SAME"):
        axes = zip(lengths, size, strides, dilations, strict=True)
        padding = [
            split_padding(max((k - 1) * d - (n - 1) % s, 0), auto_pad) for n, k, s, d in axes
        ]
    else:
        pads = pads if pads and auto_pad != "VALID" else (0, 0) * len(size)
        padding = list(zip(pads[: len(size)], pads[len(size) :], strict=True))
    return [Axis(*each) for each in zip(size, strides, dilations, padding, strict=True)]


def as_image(function: Callable[..., Value], x: Value, axes: Sequence[Axis]) -> Value:
    """Calls a function for images, along one axis or two. A sequence is an image of one row."""
    if len(axes) == 1:
        return as_image(function, x[:, :, None], [Axis(), *axes])[:, :, 0]
    size, stride, dilation, padding = zip(*axes, strict=True)
    return function(x, size, stride=stride, padding=padding, dilation=dilation)


def windows(x: Value, axes: Sequence[Axis], fill: Any = 0, ceil_mode: bool = False) -> Value:
    """A view of padded `x`, with an axis more at the end for each that a window slides along."""
    widths = [(0, 0)] * (x.ndim - len(axes))
    for n, axis in zip(x.shape[len(widths) :], axes, strict=True):
        before, end = axis.padding[0], (axis.count(n, ceil_mode) - 1) * axis.stride + axis.span
        widths.append((before, max(end - before - n, 0)))
    padded = np.pad(x, widths, constant_values=fill) if np.any(widths) else x
    spans = [axis.span for axis in axes]
    view: Value = sliding_window_view(padded, spans, tuple(range(-len(axes), 0)))
    steps = *(axis.stride for axis in axes), *(axis.dilation for axis in axes)
    return view[(..., *(slice(None, None, step) for step in steps))]
