"""Adding values at positions that may repeat. Sorting them fixes the order of every sum."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._core import Array
from .._functions._views import broadcast_to, element_strides, with_axes
from .._transforms._jit import jit
from .._transforms._primitives import primitive


def _scatter_add(x: Array, positions: Array, values: Array) -> None:
    """`x[positions[p], p] += values[p]`, as in `_core.scatter`. Any axis of `x` may broadcast."""
    if x.dtype.kind == "c":
        pairs = _core.as_pairs(values.astype(x.dtype, copy=False))
        x, positions, values = _core.as_pairs(x), positions[..., None], pairs
    shape = np.broadcast_shapes(x.shape[1:], positions.shape, values.shape)
    if not x.size or 0 in shape:
        return
    padding = len(shape) + 1 - x.ndim
    lengths, steps = [1] * padding + [*x.shape[1:]], [0] * padding + element_strides(x)[1:]
    positions = with_axes(positions, len(shape))
    # Along the other axes, a whole row goes to one position.
    outer = [a for a, n in enumerate(shape) if positions.shape[a] > 1 or lengths[a] < n]
    inner = [a for a in range(len(shape)) if a not in outer]

    # One axis that steps over every place where a row may start.
    walks = [(len(x), element_strides(x)[0]), *((lengths[a], steps[a]) for a in outer)]
    unit = math.gcd(*(step for n, step in walks if n > 1)) or 1
    walks = [(n, step // unit if n > 1 else 0) for n, step in walks]
    start = sum(min((n - 1) * step, 0) for n, step in walks)
    length = sum((n - 1) * abs(step) for n, step in walks) + 1
    row = [shape[a] for a in inner]
    rows = _core.strided(x, [length, *row], [unit, *(steps[a] for a in inner)], start * unit)

    positions = positions.transpose(outer + inner).reshape([positions.shape[a] for a in outer])
    keys = _keys(broadcast_to(positions, [shape[a] for a in outer]), walks, start, length)
    keys, order = _core.sort(keys.reshape(-1), False, keys.size, True, True)
    terms = broadcast_to(values, shape).transpose(outer + inner).reshape(keys.size, 1, -1)
    sums = _core.gather(terms, order[:, None])
    starts = _core.search(keys, keys, False)
    _core.sum_runs(sums, starts, _core.search(keys, keys, True))
    firsts = _core.where(starts == _core.iota(len(keys), starts.dtype, x.device), keys, length)
    firsts, rows = firsts[(..., *[None] * len(row))], rows[:, None]
    _core.scatter(rows, firsts, _core.gather(rows, firsts) + sums.reshape(-1, *row))


@jit
def _keys(positions: Array, walks: list[tuple[int, int]], start: int, length: int) -> Array:
    """Each row's place, or `length` if its position is out of range."""
    (count, step), *others = walks
    dtype = np.int32 if length < 2**30 else np.int64
    place = positions.astype(dtype)
    total: Any = _core.where(place < 0, place + count, place) * step - start
    for axis, (n, step) in enumerate(others):
        along = _core.iota(n, dtype, positions.device)[(..., *[None] * (len(others) - 1 - axis))]
        total = total + along * step
    return _core.where((positions >= -count) & (positions < count), total, length)


scatter_add = primitive(_scatter_add, writes=True, updates=True)
