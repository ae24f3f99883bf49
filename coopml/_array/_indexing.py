"""Indexing with integer arrays and masks. The C core does all other indexing itself."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import _core
from .._core import Array
from .._functions._creation import Operand, asarray
from .._functions._views import broadcast_to, element_strides, one_axis, with_axes
from .._transforms._jit import jit
from .._transforms._tracing import once_per_trace, thread
from ._device_checks import Check
from ._dtypes import default_integer
from ._host import asnumpy


class _Index(NamedTuple):
    """Positions along an axis of the view that the basic items of a key select."""

    positions: Any
    axis: int
    # The axis that errors name. None for a mask's positions, which are in range and distinct.
    named: int | None


class _Selection(NamedTuple):
    """What `_core.gather` and `_core.scatter` take."""

    source: Array
    positions: Array
    shape: tuple[int, ...]
    distinct: bool


def get_items(x: Array, key: object) -> Array:
    items = key if isinstance(key, tuple) else (key,)
    # In NumPy, integer scalars select a view as Python's integers do.
    is_basic = all(map(_is_basic, items))
    if is_basic and not _core.is_tracing():
        items = tuple(int(item) if isinstance(item, Array) else item for item in items)
    view, indices, place = _parse(x, items)
    if indices:
        selection = _select(view, indices, place)
        view = _core.gather(selection.source, selection.positions)
        if is_basic and view.ndim:
            buffer, _, writes = _core.trace_version(view)
            thread.notes.false_views[buffer] = view, writes
    # Without axes, it is an array only if the key has an ellipsis.
    return view[... if any(item is ... for item in items) else ()]


def set_items(x: Array, key: object, value: Operand) -> None:
    x[...] = x  # Does nothing, but raises if x is read-only.
    on_device = value.device if isinstance(value, Array) else x.device
    value = asarray(value, x.dtype, device=on_device)
    if _core.is_tracing():  # As in `x[i] += 1`, a write to it now reaches its place.
        thread.notes.false_views.pop(_core.trace_version(value)[0], None)
    mask = key[0] if isinstance(key, tuple) and len(key) == 1 else key
    if isinstance(mask, Array) and mask.dtype == bool and mask.size and value.size == 1:
        # This needs no count of the mask, so it does not wait.
        _check_mask(mask, x, 0)
        _core.where(mask[(..., *[None] * (x.ndim - mask.ndim))], value.reshape(()), x, out=x)
        return
    view, indices, place = _parse(x, key)
    if not indices:
        view[...] = value
        return

    source, positions, shape, distinct = _select(view, indices, place)
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0]
    strides = broadcast_to(value, shape).strides
    spread = with_axes(positions, len(shape)).shape
    differ = any(stride and n > 1 for stride, n in zip(strides, spread, strict=True))
    # Equal values may race, but only one of them is to get the gradient.
    if not distinct and (differ or (_core.recorder() is not None and positions.size > 1)):
        positions = once_per_trace(_last_of_each, positions, len(source))
    _core.scatter(source, positions, value)


def take(
    x: Operand,
    indices: Operand,
    /,
    axis: int | None = None,
    *,
    mode: Literal["raise", "wrap", "clip"] = "raise",
) -> Array:
    """The items at these positions along `axis`: by default, of the flattened array.

    Positions on the device are checked there, which waits for them. With "wrap" or "clip" those
    out of range are moved into it instead, and nothing waits.
    """
    x, axis = one_axis(x, axis)
    positions = _as_index(indices)
    if positions.dtype.kind not in "biu":
        raise TypeError(f"take: indices must be integers, not {positions.dtype}")
    if positions.dtype == bool:
        positions = positions.astype(np.uint8)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"take: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    # No position can be moved into an empty axis.
    moves = mode != "raise" and x.shape[axis] > 0
    if moves and not isinstance(positions, Array):
        positions = _move_inside_on_host(positions, x.shape[axis], mode == "wrap")
    elif moves and mode == "wrap":
        positions = _wrapped(positions, x.shape[axis])
    selection = _select(x, [_Index(positions, axis, None if moves else axis)], axis)
    return _core.gather(selection.source, selection.positions, moves)


def take_along_axis(x: Operand, indices: Operand, /, axis: int | None = -1) -> Array:
    """For each row along `axis`, its items at that row of `indices`, as `argsort` gives them."""
    x, axis = one_axis(x, axis)
    positions = _as_index(indices)
    if positions.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis: indices must be integers, not {positions.dtype}")
    if positions.ndim != x.ndim:
        raise ValueError(
            f"take_along_axis: indices of shape {positions.shape} need as many axes as {x.shape}"
        )
    shape, strides = [x.shape[axis], *x.shape], [element_strides(x)[axis], *element_strides(x)]
    shape[axis + 1] = 1
    if 0 not in _broadcast(shape[1:], positions.shape):
        _check_range(positions, x.shape[axis], axis)
    return _core.gather(_core.strided(x, shape, strides, 0), _upload(positions, x))


def nonzero(x: Operand, /) -> tuple[Array, ...]:
    """For each axis, the positions of the values that are not zero. It waits for their count."""
    x = asarray(x)
    if x.ndim == 0:
        raise ValueError("nonzero needs an array with at least one axis")
    dtype = np.int32 if x.size < 2**31 else np.int64
    counts = _core.scan("sum", x.astype(bool, copy=False).reshape(-1), 0, dtype, False)
    ranks = _core.iota(int(counts[-1]) if x.size else 0, dtype, x.device)
    flat = _core.search(counts, ranks, True)
    return (flat,) if x.ndim == 1 else _unravel(flat, x.shape)


@jit
def _unravel(flat: Array, shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(flat // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))


def _parse(x: Array, key: object) -> tuple[Array, list[_Index], int]:
    """The view of the basic items, the other items, and where their axes go in the result."""
    items = [_as_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = x.ndim - sum(map(_axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices: {x.ndim - spare} for an array of shape {x.shape}")
    basic: list[Any] = []
    indices: list[_Index] = []
    # Beside arrays, integers count as arrays too. Each is noted with its number and its axis.
    advanced: list[tuple[int, int]] = []
    taken = axis = 0
    for number, item in enumerate(items):
        count = spare if item is ... else _axes_taken(item)
        if isinstance(item, int | Array | np.ndarray):
            advanced.append((number, axis))
        if not isinstance(item, Array | np.ndarray):
            basic.append(item)
            axis += 1 if item is None else 0 if isinstance(item, int) else count
        elif item.dtype != bool:
            basic.append(slice(None))
            indices.append(_Index(item, axis, taken))
            axis += 1
        else:
            _check_mask(item, x, taken)
            basic += [slice(None)] * count or [None]
            mask = item if count else item[None]
            for positions in nonzero(mask) if isinstance(mask, Array) else mask.nonzero():
                indices.append(_Index(positions, axis, None))
                axis += 1
        taken += count
    together = advanced and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    view = x[tuple(basic) if ... in basic else (*basic, ...)]
    return view, indices, advanced[0][1] if together else 0


def _is_basic(item: object) -> bool:
    if isinstance(item, Array):
        return item._is_scalar and item.dtype.kind in "iu"
    return item is None or item is ... or type(item) in (int, slice) or isinstance(item, np.integer)


def _as_item(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if hasattr(item, "__index__") and not (isinstance(item, bool) or hasattr(item, "ndim")):
        return operator.index(item)
    index = _as_index(item)
    if index.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ..., None and arrays of integers or booleans are valid "
            f"indices, not {index.dtype if hasattr(item, '__len__') else type(item).__name__}"
        )
    return index


def _as_index(item: Any) -> Any:
    """An Array, or else a NumPy array: positions on the host are checked without the device."""
    if isinstance(item, Array):
        return item
    index = asnumpy(item)
    return index if index.size or isinstance(item, np.ndarray) else index.astype(np.intp)


def _axes_taken(item: Any) -> int:
    if isinstance(item, Array | np.ndarray) and item.dtype == bool:
        return int(item.ndim)
    return item is not None and item is not ...


def _check_mask(mask: Any, x: Array, axis: int) -> None:
    lengths = x.shape[axis : axis + mask.ndim]
    # As in NumPy, an empty mask fits any length.
    if len(lengths) < mask.ndim or any(
        n not in (0, m) for n, m in zip(mask.shape, lengths, strict=True)
    ):
        raise IndexError(
            f"a mask of shape {mask.shape} does not match shape {x.shape} from axis {axis} on"
        )


def _select(view: Array, indices: list[_Index], place: int) -> _Selection:
    inner = _broadcast(*(index.positions.shape for index in indices))
    shape, view_strides = view.shape, element_strides(view)
    for index in indices:
        # As in NumPy, a single integer is checked even if nothing is selected.
        if index.named is not None and (0 not in inner or not index.positions.ndim):
            _check_range(index.positions, shape[index.axis], index.named)
    arrays = [_upload(index.positions, view) for index in indices]
    lengths = [shape[index.axis] for index in indices]
    strides = [view_strides[index.axis] for index in indices]

    if len(indices) == 1:
        positions, length, unit, start = arrays[0], lengths[0], strides[0], 0
    else:
        # One axis whose stride reaches every element of these.
        unit = math.gcd(*strides) or 1
        strides = [stride // unit for stride in strides]
        reaches = [stride * max(n - 1, 0) for stride, n in zip(strides, lengths, strict=True)]
        start = sum(reach for reach in reaches if reach < 0)
        length = sum(map(abs, reaches)) + 1 if all(lengths) else 0
        positions = once_per_trace(_combine, tuple(lengths), tuple(strides), start, *arrays)

    others = [axis for axis in range(view.ndim) if all(axis != each.axis for each in indices)]
    before, after = others[:place], others[place:]
    source = _core.strided(
        view,
        [length, *(shape[a] for a in before), *[1] * len(inner), *(shape[a] for a in after)],
        [
            unit,
            *(view_strides[a] for a in before),
            *[0] * len(inner),
            *(view_strides[a] for a in after),
        ],
        start * unit,
    )
    result = (*(shape[a] for a in before), *inner, *(shape[a] for a in after))
    distinct = all(index.named is None for index in indices)
    return _Selection(source, positions[(..., *[None] * len(after))], result, distinct)


def _broadcast(*shapes: Any) -> tuple[int, ...]:
    try:
        return shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listing = ", ".join(str(tuple(shape)) for shape in shapes)
        raise IndexError(f"indices of shapes {listing} cannot be broadcast together") from None


def _upload(positions: Any, beside: Array) -> Array:
    if isinstance(positions, Array):
        return positions
    dtype = None if "int64" in beside.device.features else np.int32
    return asarray(positions, dtype, device=beside.device)


def _check_range(positions: Any, length: int, axis: int) -> None:
    """Raise IndexError now, or while tracing at each run."""
    if isinstance(positions, Array):
        _IN_RANGE.now(positions, -length, length, axis)
        return
    for position in int(positions.min()), int(positions.max()):
        if not -length <= position < length:
            raise _out_of_bounds(position, length, axis)


def _out_of_bounds(position: int, length: int, axis: int) -> IndexError:
    return IndexError(f"index {position} is out of bounds for axis {axis} with size {length}")


_IN_RANGE = Check(_out_of_bounds)


def _widened(positions: Array) -> Array:
    return positions.astype(default_integer(positions.device), copy=False)


def _from_front(positions: Array, length: int) -> Array:
    positions = _widened(positions)
    return _core.where(positions < 0, positions + length, positions)


@jit
def _combine(
    lengths: tuple[int, ...], strides: tuple[int, ...], start: int, *arrays: Array
) -> Array:
    total: Any = -start
    for positions, length, stride in zip(arrays, lengths, strides, strict=True):
        total = total + _from_front(positions, length) * stride
    return _widened(total)


@jit
def _wrapped(positions: Array, length: int) -> Array:
    wide = positions if positions.dtype in (np.uint32, np.uint64) else _widened(positions)
    return wide % length


def _move_inside_on_host(positions: Any, length: int, wraps: bool) -> Any:
    """Wraps or clips positions into range, before the upload may narrow them to int32."""
    wide = positions if positions.dtype == np.uint64 else positions.astype(np.int64)
    return wide % length if wraps else wide.clip(0, length - 1)


@jit
def _last_of_each(positions: Array, length: int) -> Array:
    """Move all but the last of equal positions out of range, so that the last value wins."""
    flat = _from_front(positions, length).reshape(-1)
    ordered, order = _core.sort(flat, False, flat.size, True, True)
    _core.where(ordered[:-1] == ordered[1:], length, ordered[:-1], out=ordered[:-1])
    result = _core.empty(flat.shape, flat.dtype, flat.device)
    _core.scatter(result, order, ordered)
    return result.reshape(positions.shape)
