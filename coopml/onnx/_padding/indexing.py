"""Padding rules for gathers and scatters. An index that is out of range stays so."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import Value, on_host, upload
from .lengths import Length, NoRuleError, capacity
from .tensors import Call, Padded, agreed, raw, replaced, rule, sizes, trimmed


def _from_front(call: Call, indices: Value, lengths: Any) -> Value:
    """Indices that do not depend on the capacity. Those of the padding are zeros."""
    array = raw(call.masked(indices))
    ends = np.array(lengths, object)
    is_plain = on_host(array) and array.size and array.min() >= 0
    if is_plain and np.all(array.reshape(-1, ends.size).max(0).astype(object) < ends):
        return array
    array, ends = upload(array, call.device), upload(raw(ends), call.device)
    array = cm.where(array < 0, array + ends, array)
    return cm.where((array >= 0) & (array < ends), array, 2**31 - 1)


def _along(call: Call, x: Value, indices: Value, axis: int) -> Value:
    n = x.shape[axis]
    return _from_front(call, indices, n) if isinstance(n, Length) else raw(call.masked(indices))


@rule("Gather", "lookup")
def _(call: Call, x: Value, indices: Value, *checked: Value, axis: int = 0, **_: Any) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    y = call(x, _along(call, x, indices, axis), *checked)
    return call.padded(y, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@rule("block_rows")
def _(call: Call, ids: Value, **_: Any) -> Value:
    y = call(ids)
    return call.padded(y, [*ids.shape, y.shape[-1]])


@rule("GatherElements")
def _(call: Call, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    if not all(a == axis or indices.shape[a] <= n for a, n in enumerate(x.shape)):
        raise ValueError("the indices are longer than the data")
    places = _along(call, x, indices, axis)
    rooms = [*map(min, places.shape, replaced(raw(x).shape, axis, places.shape[axis]))]
    return call.padded(call(x, trimmed(places, rooms)), indices.shape)


@rule("GatherND")
def _(call: Call, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise NoRuleError("GatherND with batch_dims has no rule for padding")
    count = int(indices.shape[-1])
    y = call(x, _from_front(call, indices, x.shape[:count]))
    return call.padded(y, [*indices.shape[:-1], *x.shape[count:]])


@rule("ScatterND")
def _(call: Call, x: Value, indices: Value, updates: Value, **_: Any) -> Value:
    count, lead = int(indices.shape[-1]), indices.ndim - 1
    agreed((*indices.shape[:-1], *x.shape[count:]), updates.shape)
    array, places = raw(x), _from_front(call, indices, x.shape[:count])
    rooms = [*map(min, raw(updates).shape, (*places.shape[:-1], *array.shape[count:]))]
    array = trimmed(array, [*array.shape[:count], *rooms[lead:]])
    if not isinstance(indices, Padded):
        return call.padded(call(array, places, trimmed(raw(updates), rooms)), x.shape)
    # The padding's updates go to one more row.
    array, spare = upload(array, call.device), np.eye(1, count, dtype=np.int32)[0] * len(array)
    places = cm.where(call.inside(indices, indices.axes), places, upload(spare, call.device))
    places = trimmed(places, [*rooms[:lead], count])
    y = call(cm.concat([array, array[:1]]), places, trimmed(raw(updates), rooms))
    return call.padded(y[:-1], x.shape)


@rule("count_nonzero")
def _(call: Call, x: Value) -> Value:
    return call(call.masked(x))


@rule("first_nonzero")
def _(call: Call, x: Value, count: Value) -> Value:
    (n,) = sizes(count)
    return call.padded(call(call.masked(x), np.array(capacity(n))), [x.ndim, n])
