"""Gathers and scatters. Indices on the host are checked there, so nothing waits for them."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import Value, cast, compact, integers, on_host
from .table import operator


@operator("Gather", host=True, either=(1,), moves=True)
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if on_host(x):
        return x.take(indices, axis)
    before, few = (slice(None),) * axis, compact(indices)
    if on_host(few) and few.size and (few == few.flat[0]).all():
        few = few[(*[slice(1)] * few.ndim, ...)]
    if on_host(few) and few.size and _is_a_run(few.ravel(), x.shape[axis]):
        # Such as the positions of a sequence: a view will do.
        taken = x[(*before, slice(few.flat[0], few.flat[-1] + 1))]
        taken = taken.reshape(*x.shape[:axis], *few.shape, *x.shape[axis + 1 :])
    else:
        taken = cm.take(x, few, axis)
    return cm.broadcast_to(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@operator("lookup", static=(2,))
def lookup(table: Value, indices: Value, checked: Value, *, axis: int, by: str) -> Value:
    """A Gather by the input `by`. If the host has checked that, the device need not."""
    return cm.take(table, indices, axis, mode="clip" if checked else "raise")


def _is_a_run(indices: Value, length: int) -> bool:
    return bool(indices[0] >= 0 and indices[-1] < length and (np.diff(indices) == 1).all())


@operator("GatherElements", host=True, either=(1,), moves=True)
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    # Along the other axes, the indices may be shorter than `x`.
    key = tuple(slice(None if a == axis else n) for a, n in enumerate(indices.shape))
    return np.take_along_axis(x[key], indices, axis)


@operator("GatherND", host=True, either=(1,), moves=True)
def gather_points(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    key = *np.indices(indices.shape[:-1], sparse=True)[:batch_dims], *_coordinates(indices)
    if on_host(x) or not on_host(indices):
        return x[key]
    # Masks are read in order this way, and as places in a flat array that makes a view.
    places = np.arange(math.prod(x.shape[: len(key)])).reshape(x.shape[: len(key)])
    return gather(x.reshape(places.size, *x.shape[len(key) :]), np.asarray(places[key]))


def _coordinates(indices: Value) -> tuple[Value, ...]:
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


@operator("ScatterND", host=True, either=(1,), choices={"reduction": ["none"]})
def scatter_points(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    result = x.copy()
    result[_coordinates(indices)] = updates
    return result


@operator("ScatterElements", host=True, either=(1,), choices={"reduction": ["none"]})
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    key = list(np.indices(indices.shape, sparse=True))
    key[axis] = indices
    result = x.copy()
    result[tuple(key)] = updates
    return result


@operator("OneHot", static=(1,))
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    (count,), signed = integers(depth), cast(indices, np.dtype(np.int64))[..., None]
    places = cm.arange(count, dtype=signed.dtype, device=signed.device)
    hot = signed == places
    if indices.dtype.kind != "u":
        hot = hot | (signed == places - count)
    return cm.moveaxis(cm.where(hot, values[1], values[0]), -1, axis)


@operator("NonZero", host=True, waits=True, grows=True)
def nonzero(x: Value) -> Value:
    if x.ndim == 0:
        return np.empty((0, int(bool(x))), np.int64)
    return cast(np.stack(np.nonzero(x)), np.dtype(np.int64))


@operator("Compress", waits=True, moves=True)
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return cm.take(x, cm.flatnonzero(condition), axis)
