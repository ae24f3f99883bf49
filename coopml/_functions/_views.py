"""Other views of an array's elements. Only reshape, ravel and views of scalars may copy."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, TypeAlias, overload

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .. import _core
from .._core import Array
from ._creation import Operand, Shape, as_array, as_arrays, asarray

Axes: TypeAlias = int | Sequence[int] | None
Order: TypeAlias = Literal["C", "F"]

# Each part is an object of half a kilobyte on the host, even of an empty or a broadcast array.
_MOST_PARTS = 2**22
MOST_AXES = 32


def reshape(x: Operand, /, shape: Shape, order: Order = "C", *, copy: bool | None = None) -> Array:
    """`x` in another shape: a view where the strides allow one. Order "F" is column-major."""
    if is_column_major(order):
        return as_array(x).T.reshape(integers(shape)[::-1], copy=copy).T
    return as_array(x).reshape(shape, copy=copy)


def ravel(x: Operand, /, order: Order = "C") -> Array:
    """`x` along one axis: a view if `x` lies in that order without gaps, and else a copy."""
    x = asarray(x)
    flat = (x.T if is_column_major(order) else x).reshape(-1)
    has_gaps = flat.size > 1 and flat.strides != (x.itemsize,)
    return flat.copy() if has_gaps else flat


def is_column_major(order: Order) -> bool:
    if order not in ("C", "F"):
        raise ValueError(f"coopml has the orders 'C' and 'F', not {order!r}")
    return order == "F"


def permute_dims(x: Operand, /, axes: Sequence[int] | None = None) -> Array:
    """A view of `x` with its axes in another order: by default, reversed."""
    return as_array(x).T if axes is None else as_array(x).transpose(axes)


def matrix_transpose(x: Operand, /) -> Array:
    """A view of `x` with its last two axes swapped."""
    return asarray(x).mT


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Array:
    """A view of `x` with two axes swapped."""
    x = asarray(x)
    order = list(range(x.ndim))
    first, second = (normalize_axis_index(axis, x.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return x.transpose(order)


def moveaxis(x: Operand, /, source: Shape, destination: Shape) -> Array:
    """A view of `x` with the axes `source` at `destination`, and the others in their order."""
    x = as_array(x)
    sources, places = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: {len(sources)} sources, but {len(places)} destinations")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return x.transpose(order)


def expand_dims(x: Operand, /, axis: Shape = 0) -> Array:
    """A view of `x` with new axes of length 1, at these places in the result."""
    x = asarray(x)
    added = integers(axis)
    ndim = _checked_ndim(x.ndim + len(added))
    places = normalize_axis_tuple(added, ndim)
    return x[*(None if place in places else slice(None) for place in range(ndim)), ...]


def squeeze(x: Operand, /, axis: Axes = None) -> Array:
    """A view of `x` without these axes of length 1: by default, without any."""
    x = as_array(x)
    axes = axes_of(x, axis)
    if axis is not None and any(x.shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1")
    return x.reshape([n for each, n in enumerate(x.shape) if n != 1 or each not in axes])


@overload
def atleast_1d(x: Operand, /) -> Array: ...
@overload
def atleast_1d(x: Operand, /, *others: Operand) -> tuple[Array, ...]: ...
def atleast_1d(x: Operand, /, *others: Operand) -> Any:
    """`x`, with an axis if it had none. Several arrays give a tuple."""
    return each_array(lambda x: with_axes(x, 1), (x, *others))


@overload
def atleast_2d(x: Operand, /) -> Array: ...
@overload
def atleast_2d(x: Operand, /, *others: Operand) -> tuple[Array, ...]: ...
def atleast_2d(x: Operand, /, *others: Operand) -> Any:
    """`x`, with axes put in front until it has two. Several arrays give a tuple."""
    return each_array(lambda x: with_axes(x, 2), (x, *others))


def each_array(function: Callable[[Array], Array], operands: Sequence[Operand]) -> Any:
    """The function of one operand, or a tuple for several."""
    results = tuple(function(asarray(x)) for x in as_arrays(*operands))
    return results[0] if len(results) == 1 else results


def flip(x: Operand, /, axis: Axes = None) -> Array:
    """A view of `x` in reverse order along these axes: by default, all."""
    x = asarray(x)
    axes = axes_of(x, axis)
    return x[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    return np.broadcast_shapes(*shapes)


def broadcast_to(x: Operand, /, shape: Shape) -> Array:
    """A view of `x` repeated to fill `shape`. It cannot be written if it repeats anything."""
    x, shape = asarray(x), integers(shape)
    padded = with_axes(x, len(shape))
    fits = padded.ndim == len(shape) and all(
        new >= 0 and old in (1, new) for old, new in zip(padded.shape, shape, strict=True)
    )
    if not fits:
        raise ValueError(f"cannot broadcast shape {x.shape} to {shape}")
    strides = [
        stride if n > 1 else 0
        for n, stride in zip(padded.shape, element_strides(padded), strict=True)
    ]
    return _core.strided(x, shape, strides, 0)


def broadcast_arrays(*arrays: Operand) -> tuple[Array, ...]:
    """Views of the arrays, all in the shape that they broadcast to."""
    found = as_arrays(*arrays)
    shape = broadcast_shapes(*(x.shape for x in found))
    return tuple(broadcast_to(x, shape) for x in found)


def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Array, ...]:
    """A view for each position along `axis`, or the scalars of a vector."""
    x = moveaxis(x, operator.index(axis), 0)
    check_parts("unstack", len(x))
    return tuple(x)


def split(x: Operand, /, indices_or_sections: Shape, axis: int = 0) -> list[Array]:
    """Views of `x` cut along `axis`: into so many equal parts, or before these positions."""
    x = asarray(x)
    axis = normalize_axis_index(axis, x.ndim)
    check_parts("split", operator.length_hint(indices_or_sections) + 1)
    length, cuts = x.shape[axis], integers(indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        (parts,) = cuts
        if parts < 1 or length % parts:
            raise ValueError(f"split: a length of {length} does not make {parts} equal parts")
        check_parts("split", parts)
        cuts = tuple(length // parts * part for part in range(1, parts))
    return [span(x, axis, start, stop) for start, stop in pairwise((0, *cuts, length))]


def diagonal(x: Operand, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A view of the diagonal of two axes, as the last axis. A positive `offset` lies above."""
    x, offset = asarray(x), operator.index(offset)
    if x.ndim < 2:
        raise ValueError(f"a diagonal needs at least two axes, and the shape is {x.shape}")
    corner = moveaxis(x, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    *outer, down, across = element_strides(corner)
    shape = (*corner.shape[:-2], min(corner.shape[-2:]))
    return _core.strided(corner, shape, (*outer, down + across), 0)


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    """The axes of `x` that `axis` names, counted from the front. None names all."""
    if isinstance(axis, int):
        return (normalize_axis_index(axis, x.ndim),)
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(integers(axis), x.ndim)


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `broadcast_to` can take an array of this shape to `target`."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(own in (1, length) for own, length in pairs)


def row_major(x: Array) -> Array:
    """`x` or a copy, of which every `reshape` is a view, as it is of NumPy's new arrays."""
    return ravel(x).reshape(x.shape) if x.ndim > 1 else x


def one_axis(x: Operand, axis: int | None) -> tuple[Array, int]:
    """`x` and its axis counted from the front. For None, `x` is flattened."""
    x = asarray(x)
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def integers(values: Shape) -> tuple[int, ...]:
    """An integer or several, as a tuple."""
    try:
        each = iter(values)  # type: ignore[arg-type]
    except TypeError:
        each = iter([values])  # type: ignore[list-item]
    return tuple(map(operator.index, each))


def span(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    """`start:stop` along an axis that is counted from the front."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def element_strides(x: Array) -> list[int]:
    """The strides, in elements."""
    return [stride // x.itemsize for stride in x.strides]


def with_axes(x: Array, ndim: int) -> Array:
    """`x` with axes of length 1 in front, if it has fewer than `ndim`."""
    return x if x.ndim >= ndim else x[(None,) * (_checked_ndim(ndim) - x.ndim)]


def check_parts(name: str, count: int) -> None:
    """Raises if `count` parts are too many to make a view for each."""
    if count > _MOST_PARTS:
        raise ValueError(
            f"{name}: {count:,} parts are more than the limit of {_MOST_PARTS:,}; use reshape"
        )


def _checked_ndim(ndim: int) -> int:
    if ndim > MOST_AXES:
        raise ValueError(f"an array has at most {MOST_AXES} dimensions, not {ndim}")
    return ndim
