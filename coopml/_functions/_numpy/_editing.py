"""Writing, selecting, inserting and deleting elements."""

from __future__ import annotations

import operator
from typing import Any, Literal

import numpy as np

from ... import _core
from ..._array._dtypes import Casting, default_integer
from ..._array._indexing import (
    _as_index,
    _check_range,
    _from_front,
    _unravel,
    _upload,
    nonzero,
    take,
)
from ..._core import Array
from ..._interop._numpy_forms import store
from .._creation import Operand, as_arrays, asarray, empty_like, ones
from .._grids import arange
from .._manipulation import concat
from .._reductions import cumsum
from .._sorting import argsort
from .._views import (
    axes_of,
    broadcast_to,
    element_strides,
    moveaxis,
    one_axis,
    ravel,
    span,
    with_axes,
)
from ._assembly import resize
from ._common import is_exact
from ._positions import Mode, indices, inside

__all__ = [
    "compress", "copyto", "delete", "extract", "fill_diagonal", "insert", "place", "put",
    "put_along_axis", "putmask", "trim_zeros",
]  # fmt: skip


def copyto(dst: Array, src: Operand, casting: Casting = "same_kind", where: Operand = True) -> None:
    """Write `src` into `dst`, where the mask holds."""
    store(dst, src, casting, where)


def _flat_values(name: str, target: Array, values: Operand) -> Array:
    if not isinstance(target, Array):
        raise TypeError(f"{name} writes into an Array, not {type(target).__name__}")
    return ravel(asarray(values, target.dtype, device=target.device))


def put(a: Array, ind: Operand, v: Operand, mode: Mode = "raise") -> None:
    """Write values, repeated as needed, at these positions of the flattened `a`."""
    values, positions = _flat_values("put", a, v), ravel(_upload(_as_index(ind), a))
    if not values.size or not positions.size:
        return
    if is_exact(positions.dtype) and (mode == "raise" or not a.size):
        _check_range(positions, a.size, 0)
        mode = "wrap"
    a = with_axes(a, 1)
    a[_unravel(inside(positions, a.size, mode), a.shape)] = resize(values, positions.size)


def _mask(name: str, target: Array, mask: Operand) -> Array:
    mask = asarray(mask, bool, device=target.device)
    if mask.size != target.size:
        raise ValueError(f"{name}: a mask of shape {mask.shape} does not fit {target.shape}")
    return mask.reshape(target.shape)


def putmask(a: Array, /, mask: Operand, values: Operand) -> None:
    """Where the mask holds, write the value at that position of `values`, repeated as needed."""
    values, mask = _flat_values("putmask", a, values), _mask("putmask", a, mask)
    if values.size:
        _core.where(mask, resize(values, a.shape), a, out=a)


def place(arr: Array, mask: Operand, vals: Operand) -> None:
    """Where the mask holds, write the next of `vals`, repeated as needed."""
    values, mask = _flat_values("place", arr, vals), _mask("place", arr, mask)
    if values.size:
        ranks = cumsum(mask, None, default_integer(arr.device)).reshape(arr.shape) - 1
        _core.where(mask, take(values, ranks, mode="wrap"), arr, out=arr)
    elif mask.any():
        raise ValueError("place: there are no values to write")


def put_along_axis(arr: Array, indices: Operand, values: Operand, axis: int | None) -> None:
    """Write values at the places that `take_along_axis` reads."""
    positions = _upload(_as_index(indices), arr)
    if positions.dtype.kind not in "iu":
        raise IndexError(f"put_along_axis: indices must be integers, not {positions.dtype}")
    if positions.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"put_along_axis: indices of shape {positions.shape} for {arr.shape}")
    if axis is None:
        put(arr, positions, broadcast_to(values, positions.shape))
    else:
        arr[_along(arr, positions, axes_of(arr, axis)[0])] = values


def _along(x: Array, positions: Array, axis: int) -> tuple[Array, ...]:
    grids = indices(x.shape, sparse=True, device=x.device)
    return (*grids[:axis], positions, *grids[axis + 1 :])


def fill_diagonal(a: Array, val: Operand, wrap: bool = False) -> None:
    """Write values along the main diagonal. With `wrap`, it starts again in a tall matrix."""
    values = _flat_values("fill_diagonal", a, val)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal needs a matrix, or axes of one length, not {a.shape}")
    if wrap and a.ndim == 2:
        put(a, arange(0, a.size, a.shape[1] + 1, device=a.device), values)
    elif values.size:
        diagonal = _core.strided(a, [min(a.shape)], [sum(element_strides(a))], 0)
        diagonal[...] = resize(values, diagonal.size)


def compress(condition: Operand, a: Operand, axis: int | None = None) -> Array:
    """The items along `axis` for which a vector is true. This waits for the device."""
    condition, a = as_arrays(condition, a)
    if condition.ndim != 1:
        raise ValueError(f"compress: the condition must be a vector, not shape {condition.shape}")
    return take(a, nonzero(condition)[0], axis)


def extract(condition: Operand, arr: Operand) -> Array:
    """`compress` of the flattened arrays."""
    condition, arr = as_arrays(condition, arr)
    return compress(ravel(condition), arr)


def delete(arr: Operand, obj: Operand | slice, axis: int | None = None) -> Array:
    """A copy without some items along `axis`. For a list or an array of them, this waits."""
    x, axis = one_axis(arr, axis)
    length = x.shape[axis]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        _check_range(np.asarray(obj), length, axis)
        at = int(obj) % length
        return concat([span(x, axis, None, at), span(x, axis, at + 1, None)], axis)
    key = obj if isinstance(obj, slice) else _as_index(obj)
    if not isinstance(key, slice) and key.dtype == bool and key.shape != (length,):
        raise ValueError(f"delete: a mask of shape {key.shape} for a length of {length}")
    kept = ones(length, bool, device=x.device)
    kept[key] = False
    return compress(kept, x, axis)


def insert(arr: Operand, obj: Operand | slice, values: Operand, axis: int | None = None) -> Array:
    """A copy with values inserted along `axis`, before these positions."""
    x, axis = one_axis(arr, axis)
    length, new = x.shape[axis], asarray(values, x.dtype, device=x.device)
    given: Any = _as_index(range(length)[obj] if isinstance(obj, slice) else obj)
    at = _upload(given.nonzero()[0] if given.dtype == bool else given, x)
    if at.ndim > 1:
        raise ValueError(f"insert: the positions must be a vector, not shape {at.shape}")
    if not is_exact(at.dtype):
        raise TypeError(f"insert: the positions must be integers, not {at.dtype}")
    count = at.size
    if count == 1:  # Any number of items may go there.
        new = with_axes(new, x.ndim)
        new = new if at.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    at = _from_front(resize(at, count), length)
    _check_range(_core.where(at < 0, at - length - 1, at), length + 1, axis)
    added = empty_like(x, shape=(*x.shape[:axis], count, *x.shape[axis + 1 :]))
    added[...] = new
    # The sort is stable, so the new items come before the old one of their position.
    order = argsort(concat([at, arange(length, device=x.device)]))
    return take(concat([added, x], axis), order, axis, mode="clip")


def trim_zeros(filt: Operand, trim: Literal["fb", "f", "b"] = "fb", axis: Any = None) -> Array:
    """A view without the zeros at the front, the back or both. This waits for the device."""
    x, ends = asarray(filt), trim.lower()
    if ends not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', not {trim!r}")
    found = nonzero(x) if x.ndim else ()
    for each in axes_of(x, axis):
        at = found[each]
        start = operator.index(at.min()) if at.size and "f" in ends else 0
        stop = 0 if not at.size else operator.index(at.max()) + 1 if "b" in ends else None
        x = span(x, each, start, stop)
    return x
