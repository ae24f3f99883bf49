"""Padding rules for shapes, views and joins."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

import coopml as cm

from .._values import DType, Value, cast, upload
from .lengths import Length, NoRuleError, Size, capacity, key_of, on_device, settled
from .tensors import (
    RULES,
    Call,
    agreed,
    aligned,
    has_lengths,
    int32,
    is_clean,
    raw,
    replaced,
    require_fixed,
    rule,
    sizes,
)


@rule("Shape")
def _(call: Call, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return np.array(x.shape[start:end], object)


@rule("Size")
def _(call: Call, x: Value) -> Value:
    return np.array(math.prod(x.shape), object)


@rule("Div")
def _(call: Call, a: Value, b: Value) -> Value:
    if type(a) is type(b) is np.ndarray and np.all(a >= 0) and np.all(b > 0):
        return np.array(a // b, object)
    return RULES["elementwise"](call, a, b)


@rule("Cast")
def _(call: Call, x: Value, *, to: DType, **_: Any) -> Value:
    if has_lengths(x) and to == np.int64:
        return x
    y = RULES["elementwise"](call, x)
    if has_lengths(x) and x.size == 1 and to in (np.int32, np.float32) and 0 <= x.item() <= 2**24:
        call.scope.memo["cast", id(y)] = x.item(), y
    return y


@rule("Range")
def _(call: Call, *ends: Value, **_: Any) -> Value:
    start, limit, step = map(call.size, ends)
    if any(not isinstance(n, Length) and n % 1 for n in (start, limit, step)) or int(step) <= 0:
        raise NoRuleError("a Range does not rise in whole steps")
    start, limit, step = (n if type(n) is Length else int(n) for n in (start, limit, step))
    step = int(step)
    count = settled(max((limit - start + step - 1) // step, 0))
    ramp: Value = np.arange(0, capacity(count) * step, step)
    if isinstance(start, Length) or not call.on_host:
        ramp = call.positions(capacity(count), 0, step)
    ramp = cast(ramp, np.dtype(np.int64)) + on_device(start)
    return call.padded(ramp if has_lengths(ends[2]) else cast(ramp, ends[2].dtype), [count])


@rule("Identity", "If")
def _(call: Call, *inputs: Value) -> Value:
    return call.node.operator.run(*inputs)


@rule("Transpose")
def transpose(call: Call, x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = [*range(x.ndim)][::-1] if perm is None else perm
    return call.padded(raw(x).transpose(order), [x.shape[axis] for axis in order], is_clean(x))


@rule("transpose_matrices")
def _(call: Call, x: Value, *, swap: int, rows_first: int) -> Value:
    order = [*range(x.ndim)]
    if rows_first:
        order.insert(x.ndim - 2, order.pop(0))
    return transpose(call, x, perm=[*order[:-2], *order[:-3:-1]] if swap else order)


@rule("Reshape")
def reshape(call: Call, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    lengths = [n if allowzero or n != 0 else x.shape[axis] for axis, n in enumerate(sizes(shape))]
    rest = math.prod(n for n in lengths if n != -1)
    return reshaped(call, x, [math.prod(x.shape) // rest if n == -1 else n for n in lengths])


@rule("Flatten")
def _(call: Call, x: Value, *, axis: int = 1) -> Value:
    return reshaped(call, x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@rule("Squeeze")
def _(call: Call, x: Value, axes: Value = None) -> Value:
    y, gone = call(x, axes), [] if axes is None else [axis % x.ndim for axis in sizes(axes)]
    kept = [n for axis, n in enumerate(x.shape) if axis not in gone and (gone or n != 1)]
    return call.padded(y, kept, is_clean(x))


@rule("Unsqueeze")
def _(call: Call, x: Value, axes: Value) -> Value:
    y, shape = call(x, axes), list(x.shape)
    for axis in sorted(normalize_axis_tuple(sizes(axes), y.ndim)):
        shape.insert(axis, 1)
    return call.padded(y, shape, is_clean(x))


@rule("swap_through")
def _(call: Call, x: Value, flat: Value, shape: Value, *, allowzero: tuple[int, int]) -> Value:
    swapped = [*x.shape[:-2], *x.shape[:-3:-1]]
    if x.ndim < 2 or sizes(flat)[1:] != [*x.shape[-2:]] or sizes(shape) != swapped:
        raise NoRuleError("two Reshapes do more than swap axes")
    return call.padded(raw(x).mT, swapped, is_clean(x))


def reshaped(call: Call, x: Value, shape: Sequence[Size]) -> Value:
    shape = [*map(settled, shape)]
    agreed(math.prod(x.shape), math.prod(shape))
    if any(n <= 0 for n in shape):
        raise NoRuleError("a padded tensor is empty")
    array, clean, rooms = raw(x), is_clean(x), list[int]()
    for old, new in _groups(x.shape, shape):
        # The axes before `rooms` ends are done, and those of this group come next.
        at, inner = len(rooms), new[1:]
        held = array.shape[at : at + len(old)]
        array = array.reshape(*rooms, -1, *array.shape[at + len(old) :])
        is_prefix = not any(isinstance(n, Length) for n in (*old[1:], *inner))
        if is_prefix and not math.prod(held) % math.prod(inner):
            rooms += [math.prod(held) // math.prod(inner), *inner][: len(new)]
        else:
            array, clean = (
                cm.take(upload(array, call.device), _places(call, old, held, new), at, mode="clip"),
                False,
            )
            rooms += map(capacity, new)
        array = array.reshape(*rooms, *array.shape[at + 1 :])
    return call.padded(array, shape, clean)


def _groups(old: Sequence[Size], new: Sequence[Size]) -> Iterator[tuple[list[Size], list[Size]]]:
    """The shortest runs of axes that hold the same elements before and after a Reshape."""
    rests = [list(old), list(new)]
    while any(rests):
        ones = [bool(rest) and rest[0] == 1 for rest in rests]
        runs = [
            [rest.pop(0)] if one or not any(ones) else []
            for rest, one in zip(rests, ones, strict=True)
        ]
        while (counts := [math.prod(getattr(n, "now", n) for n in run) for run in runs])[
            0
        ] != counts[1]:
            side = counts[0] > counts[1]
            runs[side].append(rests[side].pop(0))
        agreed(*map(math.prod, runs))
        yield runs[0], runs[1]


def _places(call: Call, old: list[Size], held: Sequence[int], new: list[Size]) -> Value:
    """Where each element of the padded shape `new` lies in an array of the shape `held`."""
    key = "places", *map(key_of, (*old, 0, *held, 0, *new))
    if key not in call.scope.memo:
        flat: Value = call.positions(capacity(new[0]))
        for n in new[1:]:
            flat = flat[..., None] * int32(n) + call.positions(capacity(n))
        place, stride = 0, 1
        for n, room in zip(old[:0:-1], held[:0:-1], strict=True):
            place, flat, stride = place + flat % int32(n) * stride, flat // int32(n), stride * room
        call.scope.memo[key] = (place + flat * stride).reshape(-1)
    return call.scope.memo[key]


@rule("Expand")
def expand(call: Call, x: Value, shape: Value) -> Value:
    wanted = [*map(settled, sizes(shape))]
    wanted = [1] * (x.ndim - len(wanted)) + wanted
    rooms, clean = [*map(capacity, wanted)], is_clean(x)
    own = {axis for axis in range(-x.ndim, 0) if raw(x).shape[axis] != 1}
    for axis in range(-len(wanted), 0):
        if axis in own:
            n = wanted[axis]
            wanted[axis], rooms[axis] = x.shape[axis], raw(x).shape[axis]
            agreed(wanted[axis], wanted[axis] if n == 1 else n)
        elif isinstance(wanted[axis], Length):
            clean = False
    return call.padded(np.broadcast_to(raw(x), rooms), wanted, clean)


@rule("ConstantOfShape")
def _(call: Call, shape: Value, **_: Any) -> Value:
    return expand(call, call(np.zeros(0, np.int64)), shape)


@rule("Slice")
def _(
    call: Call, x: Value, starts: Value, ends: Value, axes: Value = None, steps: Value = None
) -> Value:
    array, shape, count = raw(x), x.shape, len(sizes(starts))
    axes = ([] if axes is None else sizes(axes)) or range(count)
    steps = ([] if steps is None else sizes(steps)) or [1] * count
    for axis, *bounds, step in zip(axes, sizes(starts), sizes(ends), map(int, steps), strict=True):
        axis = normalize_axis_index(axis, x.ndim)
        n, is_back = shape[axis], step < 0
        start, end = (each + n if each < 0 else each for each in bounds)
        start, end = min(max(start, 0), n - is_back), min(max(end, -is_back), n - is_back)
        length = settled(max(((end - start) * (1 - 2 * is_back) + abs(step) - 1) // abs(step), 0))
        room = min(capacity(length), array.shape[axis])
        array, shape = call.window(array, axis, start, room, step), replaced(shape, axis, length)
    return call.padded(array, shape)


@rule("Split")
def _(call: Call, x: Value, split: Value = None, *, axis: int = 0, **_: Any) -> Value:
    require_fixed(x, [axis])
    parts = call(x, split)
    parts = parts if isinstance(parts, tuple) else [parts]
    return tuple(call.padded(part, replaced(x.shape, axis, part.shape[axis])) for part in parts)


@rule("Concat")
def concat(call: Call, *parts: Value, axis: int) -> Value:
    back = normalize_axis_index(axis, parts[0].ndim) - parts[0].ndim
    for x in parts:  # They may not broadcast.
        agreed(replaced(parts[0].shape, back, 0), replaced(x.shape, back, 0))
    parts = tuple(x for x in parts if x.shape[back] != 0) or parts
    arrays, shape = aligned(parts, [back])
    total = sum(x.shape[back] for x in parts)
    if not isinstance(total, Length):
        return call.padded(call(*arrays), replaced(shape, back, total))
    # A cache that grows keeps its capacity, so that it can come back as the next call's input.
    if total <= arrays[0].shape[back]:
        total = total.up_to(arrays[0].shape[back])
    y, ends = arrays[0].dtype.type(0), [0, *itertools.accumulate(x.shape[back] for x in parts)]
    for number in reversed(range(len(parts))):
        part = call.window(arrays[number], back + len(shape), -ends[number], capacity(total))
        y = cm.where(call.before(ends[number + 1], back, part), upload(part, call.device), y)
    return call.padded(
        y, replaced(shape, back, total), not any(isinstance(n, Length) for n in shape)
    )


@rule("Pad")
def _(
    call: Call,
    x: Value,
    pads: Value,
    value: Value = None,
    axes: Value = None,
    *,
    mode: str = "constant",
) -> Value:
    pads, array, shape = sizes(pads), raw(x), x.shape
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(sizes(axes), x.ndim)
    fill = array.dtype.type(sizes(value)[0] if value is not None and value.size else 0)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if before == 0 and after == 0:
            continue
        n, length = shape[axis], settled(shape[axis] + before + after)
        if mode == "constant":
            array = call.window(array, axis, -before, capacity(length))
            inside = ~call.before(before, axis, array) & call.before(before + n, axis, array)
            array = cm.where(inside, upload(array, call.device), fill)
        elif mode == "reflect" and 0 <= before < n and 0 <= after < n:
            places = int32(n - 1) - abs(
                int32(n - 1) - abs(call.positions(capacity(length), -before))
            )
            array = cm.take(upload(array, call.device), places, axis, mode="clip")
        else:
            raise NoRuleError(f"Pad with mode={mode} has no rule for padding")
        shape = replaced(shape, axis, length)
    return call.padded(array, shape)
