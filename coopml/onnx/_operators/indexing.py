"""Gathers and scatters. Indices on the host are checked there, so nothing waits for them."""

import math
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import Value, along, cast, compact, integers, is_float, on_host, widened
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


_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
scatter = partial(
    operator, host=True, either=(1,), choices={"reduction": ["none", "mean", *_COMBINE]}
)


def _scattered(x: Value, key: tuple[Value, ...], updates: Value, reduction: str = "none") -> Value:
    if reduction == "mean":
        return cast(_means(x, key, updates), x.dtype)
    result = x.copy()
    if reduction == "none":
        result[key] = updates
    else:
        _COMBINE[reduction].at(result, key, updates)
    return result


def _means(x: Value, key: tuple[Value, ...], updates: Value) -> Value:
    counts = _scattered(np.ones_like(x, np.int32), key, 1, "add")
    if is_float(x.dtype):
        sums = _scattered(widened(x), key, widened(updates), "add")
        return sums / cast(counts, sums.dtype)
    # Quotients and remainders are summed apart, so that nothing overflows.
    x, updates, n = (cast(each, np.dtype(f"{x.dtype.kind}8")) for each in (x, updates, counts))
    whole, rest = (
        _scattered(part(x, n), key, part(updates, n[key]), "add")
        for part in (np.floor_divide, np.remainder)
    )
    return whole + rest // n


@scatter("ScatterND")
def scatter_points(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scattered(x, _coordinates(indices), updates, reduction)


@scatter("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    key = list(np.indices(indices.shape, sparse=True))
    key[axis] = indices
    return _scattered(x, tuple(key), updates, reduction)


@operator("TensorScatter", either=(2,), choices={"mode": ["linear", "circular"]})
def write_cache(
    past: Value, update: Value, starts: Value = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    (batch, *_), length, axis = past.shape, past.shape[axis], normalize_axis_index(axis, past.ndim)
    fits = update.shape == (*past.shape[:axis], update.shape[axis], *past.shape[axis + 1 :])
    if not (axis and fits and update.shape[axis] <= length):
        raise ValueError("the update must have the cache's shape, or be shorter along `axis`")
    starts = np.zeros(batch, np.int32) if starts is None else starts
    places = starts.reshape(batch, 1) + np.arange(update.shape[axis], dtype=np.int32)
    places = places % length if mode == "circular" else np.where(places < 0, length, places)
    key = np.arange(batch)[:, None], *[slice(None)] * (axis - 1), places
    return _scattered(past, key, cm.moveaxis(update, axis, 1))


@operator("ReverseSequence", moves=True, choices={"batch_axis": [0, 1], "time_axis": [0, 1]})
def reverse_rows(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    steps = along(cm.arange(x.shape[time_axis], device=x.device), time_axis, x.ndim)
    lengths = along(lengths.reshape(x.shape[batch_axis]), batch_axis, x.ndim)
    return cm.take_along_axis(x, cm.where(steps < lengths, lengths - 1 - steps, steps), time_axis)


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


@operator("Unique", waits=True, outputs=4)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> Value:
    values, firsts, inverse, counts = cm.unique(x, True, True, True, axis)
    if not sorted:
        order = cm.argsort(firsts)
        values, firsts, counts = cm.take(values, order, axis), firsts[order], counts[order]
        inverse = cm.argsort(order)[inverse]
    return values, *(cast(each.ravel(), np.dtype(np.int64)) for each in (firsts, inverse, counts))
