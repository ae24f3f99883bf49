"""Padding rules for gathers and scatters. An index that is out of range stays so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import coopml as cm

from .._values import Value, along, on_host, upload
from .lengths import Length, NoRuleError, capacity, key_of
from .tensors import Call, Padded, agreed, has_lengths, raw, replaced, rule, sizes, trimmed


def _ramps(x: Value, indices: Value, axes: Sequence[int]) -> set[int] | None:
    """The padded axes of the indices along which they count through a padded axis of `x`.

    It is None unless the host can see that all, those of the padding too, lie within their tensor.
    """
    array: Value = indices.array if isinstance(indices, Padded) else indices
    found = set()
    if not on_host(array) or has_lengths(array) or not array.size or array.min() < 0:
        return None
    for number, axis in enumerate(axes):
        column = array[..., number] if len(axes) > 1 else array
        ramps = [
            a
            for a in getattr(indices, "axes", ())
            if column.shape[a] <= raw(x).shape[axis]
            and (column == along(np.arange(column.shape[a]), a, column.ndim)).all()
            and indices.shape[a] == x.shape[axis]
        ]
        if not ramps and not int(column.max()) < x.shape[axis]:
            return None
        found.update(ramps)
    return found


def _from_front(call: Call, x: Value, indices: Value, axes: Sequence[int]) -> Value:
    """Indices into these axes that do not depend on the capacity, and are valid in the padding."""
    ends = [x.shape[axis] for axis in axes]
    if (key := ("indices", id(indices), *map(key_of, ends))) not in call.scope.memo:
        array = upload(raw(call.masked(indices)), call.device)
        limits = upload(raw(np.array(ends if len(ends) > 1 else ends[0], object)), call.device)
        array = cm.where(array < 0, array + limits, array)
        call.scope.memo[key] = cm.where((array >= 0) & (array < limits), array, 2**31 - 1), indices
    return call.scope.memo[key][0]


def _for_gather(call: Call, x: Value, indices: Value, axes: Sequence[int]) -> Value:
    if _ramps(x, indices, axes) is not None:
        return raw(indices)
    if any(isinstance(x.shape[axis], Length) for axis in axes):
        return _from_front(call, x, indices, axes)
    return raw(call.masked(indices))


@rule("Gather", "lookup")
def _(call: Call, x: Value, indices: Value, *checked: Value, axis: int = 0, **_: Any) -> Value:
    axis = normalize_axis_index(axis, x.ndim)
    y = call(x, _for_gather(call, x, indices, [axis]), *checked)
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
    places = _for_gather(call, x, indices, [axis])
    rooms = [*map(min, places.shape, replaced(raw(x).shape, axis, places.shape[axis]))]
    return call.padded(call(x, trimmed(places, rooms)), indices.shape)


@rule("GatherND")
def _(call: Call, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise NoRuleError("GatherND with batch_dims has no rule for padding")
    count = int(indices.shape[-1])
    y = call(x, _for_gather(call, x, indices, range(count)))
    return call.padded(y, [*indices.shape[:-1], *x.shape[count:]])


@rule("ScatterND")
def _(call: Call, x: Value, indices: Value, updates: Value, **_: Any) -> Value:
    count, lead = int(indices.shape[-1]), indices.ndim - 1
    agreed((*indices.shape[:-1], *x.shape[count:]), updates.shape)
    is_inside = _ramps(x, indices, range(count)) == {*getattr(indices, "axes", ())}
    array, places = (
        raw(x),
        raw(indices) if is_inside else _from_front(call, x, indices, range(count)),
    )
    rooms = [*map(min, raw(updates).shape, (*places.shape[:-1], *array.shape[count:]))]
    array = trimmed(array, [*array.shape[:count], *rooms[lead:]])
    if is_inside or not isinstance(indices, Padded):
        y = call(array, trimmed(places, [*rooms[:lead], count]), trimmed(raw(updates), rooms))
        return call.padded(y, x.shape)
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
