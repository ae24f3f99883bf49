"""The gradients of reductions, scans, sorting, Fourier transforms and indexing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._core import Array
from ..._functions._creation import zeros
from ..._functions._manipulation import concat
from ..._functions._views import flip, moveaxis, span
from .._cotangents import Scattered
from .._primitives import constant, definition_of, gradient_of, primitive, recording

Shape = tuple[int, ...]


@definition_of("reduce", inline=True)
def _(name: Any, x: Array, axes: Sequence[int], keepdims: bool, dtype: Any) -> Array:
    """Each kind is a primitive of its own, so that a sum saves no values."""
    if name not in _REDUCTIONS:  # Its result is no float.
        with recording(None):
            return _core.reduce(name, x, axes, keepdims, dtype)
    y: Array = _REDUCTIONS[name](x, tuple(axes), dtype)
    kept = [n for axis, n in enumerate(y.shape) if keepdims or axis not in axes]
    return y.reshape(kept) if kept else y.reshape(())[()]


def _reduction(name: Any) -> Any:
    return primitive(lambda x, axes, dtype: _core.reduce(name, x, axes, True, dtype), name)


_REDUCTIONS = {name: _reduction(name) for name in ("sum", "mean", "prod", "max", "min")}
gradient_of("sum", "x")(lambda dy: dy)
gradient_of("mean", "x")(lambda dy, shape, axes: dy / math.prod(shape[axis] for axis in axes))


@gradient_of("max", "x")
@gradient_of("min", "x")
def _(dy: Array, x: Array, y: Array, axes: Shape) -> Array:
    """Equal values share the gradient."""
    hits = (x == y) | _core.isnan(x)
    return _core.where(hits, dy / _core.reduce("sum", hits, axes, True, dy.dtype), 0)


@gradient_of("prod", "x")
def _(dy: Array, x: Array, axes: Shape) -> Array:
    """The product of all the others, with no division, which a zero would spoil."""
    ends = range(-len(axes), 0)
    moved = moveaxis(x.astype(dy.dtype, copy=False), axes, ends)
    rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[a] for a in axes))
    others = _products_before(rows) * flip(_products_before(flip(rows, -1)), -1)
    return dy * moveaxis(others.reshape(moved.shape), ends, axes)


def _products_before(x: Array) -> Array:
    return _core.scan("prod", x, x.ndim - 1, None, True)[..., :-1]


@gradient_of("scan", "x")
def _(dy: Array, name: Any, x: Array, axis: int, include_initial: bool) -> Array:
    dy = moveaxis(span(dy, axis, int(include_initial), None), axis, -1)
    x, last = moveaxis(x, axis, -1), x.ndim - 1
    if name == "sum":
        dx = flip(_core.scan("sum", flip(dy, -1), last, None, False), -1)
    elif name == "prod":
        x = x.astype(dy.dtype, copy=False)
        dx = _products_before(x) * _discounted_sums(dy, x[..., 1:])
    else:  # An extreme collects the gradients for as long as it stands.
        y = _core.scan(name, constant(x), last, None, False)
        dx = _core.where(x == y, _discounted_sums(dy, (x != y)[..., 1:].astype(dy.dtype)), 0)
    return moveaxis(dx, -1, axis)


def _discounted_sums(terms: Array, factors: Array) -> Array:
    """`r[i] = terms[i] + factors[i] * r[i + 1]` along the last axis, by doubling the reach."""
    reach = 1
    while reach < terms.shape[-1]:
        sums = terms[..., :-reach] + factors * terms[..., reach:]
        terms = concat([sums, terms[..., -reach:]], -1)
        factors = factors[..., :-reach] * factors[..., reach:]
        reach *= 2
    return terms


@definition_of("sort", inline=True)
def _(x: Array, descending: bool, keep: int, values: bool, positions: bool) -> tuple[Array, ...]:
    with recording(None):
        (order,) = _core.sort(x, descending, keep, False, True)
    ordered = (_core.gather(moveaxis(x, -1, 0)[..., None], order),) if values else ()
    return (*ordered, order) if positions else ordered


@gradient_of("fft", "x")
def _(
    dy: Array, shape: Shape, axis: int, length: int, inverse: bool, scale: float, doubles: bool
) -> Array:
    """The opposite transform, which drops what was padded and pads what was dropped."""
    return _core.fft(dy, axis, length, shape[axis], shape[-1], not inverse, scale, doubles)


@gradient_of("gather", "x")
def _(dy: Array, shape: Shape, positions: Array, clips: bool | None) -> Scattered:
    if clips:
        last = min(shape[0] - 1, np.iinfo(positions.dtype).max)
        positions = _core.minimum(_core.maximum(positions, 0), last)
    return Scattered(positions, dy)


gradient_of("scatter_add", "values")(lambda dy, positions: _core.gather(dy, positions))
gradient_of("scatter", "values")(lambda dy, positions: _core.gather(dy, positions))


@gradient_of("scatter", "x")
def _(dy: Array, positions: Array) -> None:
    """What was overwritten has no gradient."""
    _core.scatter(dy, positions, zeros((), dy.dtype, device=dy.device))
