"""New arrays made of the elements of others: joined, repeated or rolled."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from .. import _core
from .._array._dtypes import Casting, can_cast, default_integer, dtype_of, result_type
from .._array._host import asnumpy
from .._array._indexing import take
from .._core import Array
from ._creation import Operand, Shape, as_array, as_arrays, asarray, empty, empty_like
from ._reductions import cumsum
from ._views import (
    Axes,
    broadcast_to,
    check_parts,
    element_strides,
    integers,
    moveaxis,
    one_axis,
    span,
    with_axes,
)

# A roll along k axes is 2**k copies, so more axes than this take several passes.
_AXES_A_PASS = 4


def concat(
    arrays: Iterable[Operand],
    /,
    axis: int | None = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """The arrays end to end along `axis`, or flattened for None."""
    parts = _some(arrays)
    if axis is None:
        parts, axis = [x.reshape(-1) for x in parts], 0
    shape = list(parts[0].shape)
    axis = normalize_axis_index(axis, len(shape))
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ValueError(f"cannot join shapes {_shapes(parts)}: only axis {axis} may differ")
    shape[axis] = sum(x.shape[axis] for x in parts)
    result = _room_for(parts, shape, dtype, casting)
    start = 0
    for x in parts:
        span(result, axis, start, start + x.shape[axis])[...] = x
        start += x.shape[axis]
    return result


def stack(
    arrays: Iterable[Operand],
    /,
    axis: int = 0,
    *,
    dtype: DTypeLike | None = None,
    casting: Casting = "same_kind",
) -> Array:
    """Arrays of one shape, side by side along a new axis."""
    parts = _some(arrays)
    if len({x.shape for x in parts}) > 1:
        raise ValueError(f"cannot stack shapes {_shapes(parts)}: they must be the same")
    shape = list(parts[0].shape)
    axis = normalize_axis_index(axis, len(shape) + 1)
    shape.insert(axis, len(parts))
    result = _room_for(parts, shape, dtype, casting)
    places = moveaxis(result, axis, 0) if axis else result
    for place, x in enumerate(parts):
        places[place] = x
    return result


def vstack(arrays: Iterable[Operand], /, *, dtype: DTypeLike | None = None) -> Array:
    """`concat` along the first axis, with vectors as rows."""
    return concat([with_axes(x, 2) for x in _some(arrays)], dtype=dtype)


def hstack(arrays: Iterable[Operand], /, *, dtype: DTypeLike | None = None) -> Array:
    """`concat` along the second axis, or along the only one."""
    parts = [with_axes(x, 1) for x in _some(arrays)]
    return concat(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


def tile(x: Operand, /, reps: Shape) -> Array:
    """The whole of `x`, so many times along each of the last axes."""
    counts = integers(reps)
    x = with_axes(asarray(x), len(counts))
    return _repeated(x, (1,) * (x.ndim - len(counts)) + counts, whole=True)


def repeat(x: Operand, /, repeats: Operand, axis: int | None = None) -> Array:
    """Each element along `axis` so many times in a row. For None, `x` is flattened.

    `repeats` is one count, or one for each element. If it is an Array, this waits for the device.
    """
    x, axis = one_axis(x, axis)
    counts = repeats if isinstance(repeats, Array) else asnumpy(repeats)
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeat: the counts must be integers, not {counts.dtype}")
    if counts.shape in ((), (1,)):
        each = [int(counts.item()) if other == axis else 1 for other in range(x.ndim)]
        return _repeated(x, each, whole=False)
    if counts.shape != (x.shape[axis],):
        raise ValueError(f"repeat: counts of shape {counts.shape} for a length of {x.shape[axis]}")
    if (counts < 0).any():
        raise ValueError("repeat: a count is negative")
    index = default_integer(x.device)
    # The exact sum may wrap, and the rounded one cannot.
    total = int(counts.sum(dtype=index))
    if total < 0 or float(counts.sum(dtype=np.float32)) > 1.5 * np.iinfo(index).max:
        raise ValueError(f"repeat: the sum of the counts does not fit in {index}")
    ends = cumsum(asarray(counts, index, device=x.device), 0, index)
    places = _core.iota(total, index, x.device)
    return take(x, _core.search(ends, places, True), axis, mode="clip")


def _repeated(x: Array, counts: Iterable[int], whole: bool) -> Array:
    """Tiles or repeats `x`, by copying a view in which each axis has a twin of stride 0."""
    shape, walk = [], []
    for length, stride, count in zip(x.shape, element_strides(x), counts, strict=True):
        if count < 0:
            raise ValueError(f"cannot repeat {count} times: a count must not be negative")
        shape.append(length * count)
        walk += [(count, 0), (length, stride)] if whole else [(length, stride), (count, 0)]
    if math.prod(shape) == 0:
        return empty_like(x, shape=shape)
    walk = [axis for axis in walk if axis[0] != 1]
    view = _core.strided(x, [length for length, _ in walk], [stride for _, stride in walk], 0)
    return view.reshape(shape, copy=True)


def roll(x: Operand, /, shift: Shape, axis: Axes = None) -> Array:
    """`x` shifted along these axes, with what leaves one end entering at the other.

    With no axis, `x` is shifted as if it were flat.
    """
    x = asarray(x)
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    shifts, axes = integers(shift), normalize_axis_tuple(integers(axis), x.ndim, None, True)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: {len(shifts)} shifts, but {len(axes)} axes")
    totals = [0] * x.ndim
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        totals[axes[i % len(axes)]] += shifts[i % len(shifts)]

    moved = [(axis, by) for axis, n in enumerate(x.shape) if (by := totals[axis] % max(n, 1))]
    for start in range(0, max(len(moved), 1), _AXES_A_PASS):
        x = _rolled(x, dict(moved[start : start + _AXES_A_PASS]))
    return x


def _rolled(x: Array, shifts: dict[int, int]) -> Array:
    # For each axis, the stretches that move as a whole: where from, and where to.
    moves = []
    for axis, length in enumerate(x.shape):
        by = shifts.get(axis, 0)
        wrapped = [(slice(-by, None), slice(by))] if by else []
        moves.append([(slice(length - by), slice(by, None)), *wrapped])
    result = empty_like(x)
    for block in itertools.product(*moves):
        result[tuple(to for _, to in block)] = x[tuple(source for source, _ in block)]
    return result


def diff(
    x: Operand,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Array:
    """The differences of neighbours along `axis`, taken `n` times, after extending either end."""
    if n < 0:
        raise ValueError(f"diff: the order, {n}, must not be negative")
    if n == 0:
        return as_array(x)
    parts = as_arrays(*(each for each in (prepend, x, append) if each is not None))
    x, axis = one_axis(parts[prepend is not None], axis)
    if len(parts) > 1:
        slab = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        x = concat([each if each.ndim else broadcast_to(each, slab) for each in parts], axis)
    if x.size == 0 or n >= x.shape[axis]:
        return span(x, axis, n, None).copy()  # Empty, however large n is.
    difference = _core.not_equal if x.dtype.kind == "b" else _core.subtract
    for _ in range(n):
        x = difference(span(x, axis, 1, None), span(x, axis, None, -1))
    return x


def _some(arrays: Iterable[Operand]) -> list[Array]:
    check_parts("joining arrays", operator.length_hint(arrays))
    parts = as_arrays(*arrays)
    if not parts:
        raise ValueError("need at least one array to join")
    return parts


def _room_for(
    parts: list[Array], shape: list[int], dtype: DTypeLike | None, casting: Casting
) -> Array:
    dtype = result_type(*parts) if dtype is None else dtype_of(dtype)
    for own in {x.dtype for x in parts}:
        if own != dtype and not can_cast(own, dtype, casting):
            raise TypeError(f"cannot join arrays of {own} as {dtype}: use astype")
    return empty(shape, dtype, device=parts[0].device)


def _shapes(arrays: list[Array]) -> str:
    return ", ".join(dict.fromkeys(str(x.shape) for x in arrays))
