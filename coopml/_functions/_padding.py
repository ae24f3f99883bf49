"""Extending an array beyond its edges."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from .. import _core
from .._array._host import asnumpy
from .._array._indexing import take
from .._core import Array, Device
from .._transforms._jit import jit
from ._creation import Operand, asarray, empty_like
from ._views import broadcast_to, span


def _mirrored(i: Array, period: int, top: int) -> Array:
    return _core.minimum(i % period, top - i % period)


# The position that a position `i`, which may lie outside an axis of length `n`, is read from.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda i, n: _core.minimum(_core.maximum(i, 0), n - 1),
    "reflect": lambda i, n: _mirrored(i, max(2 * n - 2, 1), 2 * n - 2),
    "symmetric": lambda i, n: _mirrored(i, 2 * n, 2 * n - 1),
    "wrap": lambda i, n: i % n,
}


def pad(
    x: Operand,
    /,
    pad_width: ArrayLike | Mapping[int, int | tuple[int, int]],
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: Operand = 0,
) -> Array:
    """`x` with more elements before and after each axis.

    `pad_width` and `constant_values` are one number, one (before, after) pair, or a pair for each
    axis; `pad_width` may also be a dict by axis. The modes continue `a b c` with constants, or
    with `c c` (edge), `b a` (reflect), `c b` (symmetric) or `a b` (wrap).
    """
    x = asarray(x)
    widths = _widths(pad_width, x.ndim)
    if mode == "constant":
        return _pad_with_constants(x, widths, _pairs("constant_values", constant_values, x.ndim))
    if mode not in _SOURCES:
        raise ValueError(f"pad: the modes are constant, {', '.join(_SOURCES)}; not {mode!r}")
    result = x
    for axis, (length, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if not before and not after:
            continue
        if length == 0:
            raise ValueError(f"pad: axis {axis} is empty, so only constants can extend it")
        result = take(result, _sources(mode, length, before, after, x.device), axis, mode="clip")
    return x.copy() if result is x else result


@jit
def _sources(mode: str, length: int, before: int, after: int, device: Device) -> Array:
    return _SOURCES[mode](_core.iota(before + length + after, None, device) - before, length)


def _pad_with_constants(x: Array, widths: list[list[int]], values: Any) -> Array:
    result = inside = empty_like(x, shape=[n + sum(widths[axis]) for axis, n in enumerate(x.shape)])
    # Corners belong to the later axis, and nothing is written twice.
    for axis in reversed(range(x.ndim)):
        start, stop = widths[axis][0], widths[axis][0] + x.shape[axis]
        span(inside, axis, None, start)[...] = values[axis, 0]
        span(inside, axis, stop, None)[...] = values[axis, 1]
        inside = span(inside, axis, start, stop)
    inside[...] = x
    return result


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, Mapping):
        by_axis = {normalize_axis_index(axis, ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(ndim)]
    pairs = _pairs("pad_width", asnumpy(pad_width), ndim)
    if pairs.dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must be integers, not {pairs.dtype}")
    if (pairs < 0).any():
        raise ValueError(f"pad: pad_width must not be negative: {pairs.tolist()}")
    widths: list[list[int]] = pairs.tolist()
    return widths


def _pairs(name: str, values: Operand, ndim: int) -> Any:
    given = values if isinstance(values, Array) else asnumpy(values)
    try:
        return (broadcast_to if isinstance(given, Array) else np.broadcast_to)(given, (ndim, 2))
    except ValueError:
        raise ValueError(f"pad: {name} must be a number, a pair, or {ndim} pairs") from None
