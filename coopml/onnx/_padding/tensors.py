"""Padded tensors, what the rules do with them, and the table of rules."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import numpy as np

import coopml as cm

from .._graph import Node
from .._running import run_node
from .._values import Value, along, upload
from .lengths import Length, NoRuleError, Scope, Size, key_of, on_device, settled

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
# The arithmetic of shapes, which works on NumPy arrays of Lengths as it is.
_ON_LENGTHS = {
    *("Add", "Sub", "Mul", "Neg", "Min", "Max", "Where", "Concat", "Identity", "If"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("Gather", "Slice", "Split", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
}


class Padded:
    """The start of `array` along each axis. If it `is_clean`, the rest is zeros.

    Only the arithmetic of indices keeps one on the host.
    """

    def __init__(self, array: Value, shape: tuple[Size, ...], is_clean: bool) -> None:
        self.array, self.shape, self.is_clean = array, shape, is_clean
        self.dtype, self.ndim = array.dtype, array.ndim
        self.axes = [axis for axis, n in enumerate(shape) if isinstance(n, Length)]


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A rule takes a `Call`, the node's inputs and its attributes. Several results are a tuple."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


class Call:
    """A node in a padded trace. Calling it runs its operator on the whole arrays."""

    def __init__(self, scope: Scope, node: Node, on_host: bool = False) -> None:
        self.scope, self.node, self.device, self.on_host = scope, node, scope.array.device, on_host

    def __call__(self, *inputs: Value) -> Value:
        # Older opsets have attributes for some inputs.
        parameters = [*self.node.operator.signature.parameters.values()][: len(inputs)]
        named = [x.name for x in parameters if x.kind == x.POSITIONAL_OR_KEYWORD]
        count = len(inputs) - sum(name in self.node.attributes for name in named)
        operands = [*map(raw, inputs[:count])]
        for place in self.node.static:
            if place < len(operands) and isinstance(operands[place], cm.Array):
                raise NoRuleError(f"{self.node.op} needs a length itself")
        host = self.on_host and not any(isinstance(x, cm.Array) for x in operands)
        results = run_node(self.device, self.node, host, operands)
        return results[0] if len(results) == 1 else tuple(results)

    def uploaded(self, x: Value) -> Value:
        if not isinstance(x, Padded) or isinstance(x.array, cm.Array):
            return x
        if x not in self.scope.memo:
            self.scope.memo[x] = Padded(upload(x.array, self.device), x.shape, x.is_clean)
        return self.scope.memo[x]

    def size(self, x: Value) -> Size:
        """One number on the host, or the length that a Cast has taken to the device."""
        return (self.scope.memo.get(("cast", id(x))) or sizes(x))[0]

    def positions(self, count: int, offset: Size = 0, step: int = 1) -> Value:
        """`offset + step * arange(count)`, which all layers share."""
        key = "positions", count, key_of(offset), step
        if key not in self.scope.memo:
            ramp = cm.arange(0, count * step, step, cm.int32, device=self.device)
            self.scope.memo[key] = ramp + int32(offset) if key[2] else ramp
        return self.scope.memo[key]

    def before(self, n: Size, axis: int, like: Value) -> Value:
        """Whether each place along an axis of `like` comes before `n`."""
        return along(self.positions(like.shape[axis]) < int32(n), axis, like.ndim)

    def inside(self, x: Padded, axes: Collection[int]) -> Value:
        each = (self.before(x.shape[axis], axis, x.array) for axis in axes)
        return functools.reduce(cm.logical_and, each)

    def masked(self, x: Value, fill: float = 0, axes: Collection[int] | None = None) -> Value:
        """`x` with `fill` for its padding, or for that along these axes."""
        if not isinstance(x, Padded) or (x.is_clean and fill == 0):
            return x
        chosen = tuple(axis for axis in x.axes if axes is None or axis in axes)
        if chosen and (key := (x, fill, chosen)) not in self.scope.memo:
            array = cm.where(self.inside(x, chosen), self.uploaded(x).array, x.dtype.type(fill))
            self.scope.memo[key] = Padded(array, x.shape, fill == 0 and [*chosen] == x.axes)
        return self.scope.memo[key] if chosen else x

    def window(self, x: Value, axis: int, start: Size, count: int, step: int = 1) -> Value:
        """`count` elements along an axis of an array. Those outside it are anything."""
        if x.shape[axis] == 1:
            return np.broadcast_to(x, replaced(x.shape, axis, count))
        if not isinstance(start, Length) and start >= 0 < step:
            view = x[(*[slice(None)] * axis, slice(start, start + count * step, step))]
            if view.shape[axis] == count:
                return view
        return cm.take(
            upload(x, self.device), self.positions(count, start, step), axis, mode="clip"
        )

    def padded(self, array: Value, shape: Sequence[Size], is_clean: bool = False) -> Value:
        """A plain array if no length is left that changes."""
        shape = tuple(map(settled, shape))
        if not all(0 <= n <= room for n, room in zip(shape, array.shape, strict=True)):
            raise NoRuleError(f"a length of {self.node.op} has outgrown its capacity")
        rooms = zip(shape, array.shape, strict=True)
        array = trimmed(array, [room if isinstance(n, Length) else n for n, room in rooms])
        if not any(isinstance(n, Length) for n in shape):
            return array
        if array.size >= 2**31:
            raise NoRuleError("positions in a padded tensor have 32 bits")
        return Padded(array if self.on_host else upload(array, self.device), shape, is_clean)


def run_padded(scope: Scope, node: Node, host: bool, inputs: list[Value]) -> Sequence[Value]:
    """Like `run_node`, for inputs that may be Padded or hold Lengths."""
    operator, is_padded = node.operator, any(isinstance(x, Padded) for x in inputs)
    host = host and not any(isinstance(getattr(x, "array", x), cm.Array) for x in inputs)
    call = Call(scope, node, host)
    if is_padded and not host:
        inputs = [x if at in operator.either else call.uploaded(x) for at, x in enumerate(inputs)]
    lengths = [has_lengths(x) or ("cast", id(x)) in scope.memo for x in inputs]
    is_sized = any(lengths[at] for at in (*node.static, *operator.either) if at < len(inputs))
    if not is_padded and not any(lengths):
        results = call(*inputs)
    elif host and not is_padded and not is_sized and node.op in _ON_LENGTHS:
        results = tuple(run_node(call.device, node, True, inputs))
    elif function := RULES.get(node.op) or RULES.get(_kind(node)):
        results = function(call, *inputs, **node.attributes)
    elif is_padded:
        raise NoRuleError(f"{node.op} has no rule for padding")
    else:
        results = call(*inputs)
    return [_plain(x) for x in (results if isinstance(results, tuple) else [results])]


def _kind(node: Node) -> str:
    return "elementwise" if node.operator.elementwise else "rowwise" * node.operator.rowwise


def _plain(x: Value) -> Value:
    if has_lengths(x) and not any(isinstance(n, Length) for n in x.flat):
        return x.astype(np.int64)
    return x


def has_lengths(x: Value) -> bool:
    """Whether it stands for int64, and holds Lengths among its numbers."""
    return type(x) is np.ndarray and x.dtype == object


def sizes(x: Value) -> list[Size]:
    """The numbers of an attribute, or of an input on the host."""
    if isinstance(x, cm.Array | Padded):
        raise NoRuleError("a shape follows from more than the arithmetic of lengths")
    return list(x if isinstance(x, tuple) else x.ravel().tolist())


def mapped(function: Callable[[Value], Value], x: Value) -> Value:
    """For a function that keeps each element in its place."""
    if isinstance(x, Padded):
        return Padded(function(x.array), x.shape, False)
    return function(raw(x))


def raw(x: Value) -> Value:
    """The whole array of a Padded, or an array of Lengths on the device, or else `x`."""
    if not has_lengths(x):
        return x.array if isinstance(x, Padded) else x
    like = next((n.array for n in x.flat if isinstance(n, Length)), None)
    if like is None:
        return x.astype(np.int64)
    each = [cm.asarray(on_device(n), like.dtype, device=like.device) for n in x.flat]
    return (cm.stack(each) if len(each) > 1 else each[0]).reshape(x.shape)


def filled(inputs: Sequence[Value], count: int) -> list[Value]:
    """With None for the inputs that are left out at the end."""
    return [*inputs, *[None] * (count - len(inputs))]


def is_clean(x: Value) -> bool:
    return not isinstance(x, Padded) or x.is_clean


def int32(n: Size) -> Any:
    return n.array.astype(cm.int32) if isinstance(n, Length) else n


def replaced(shape: Sequence[Size], axis: int, n: Size) -> tuple[Size, ...]:
    return (*shape[:axis], n, *shape[axis:][1:])


def trimmed(array: Value, shape: Sequence[int]) -> Value:
    return array if array.shape == tuple(shape) else array[tuple(map(slice, shape))]


def require_fixed(x: Value, axes: Collection[int]) -> None:
    if any(isinstance(x.shape[axis], Length) for axis in axes):
        raise NoRuleError("an operator works along a padded axis")


def agreed(a: Size, b: Size) -> Size:
    """One of two lengths that must be equal."""
    if a is not b and a != b:
        raise ValueError("the lengths differ")
    return b if isinstance(a, Length) else a


def aligned(tensors: Sequence[Value], own: Collection[int] = ()) -> tuple[list[Value], list[Size]]:
    """The arrays, cut to capacities that broadcast, and the shape that the tensors broadcast to.

    The axes in `own`, which count from the end, are left as they are, and are 1 in the shape.
    """
    tensors = [raw(x) if has_lengths(x) else x for x in tensors]
    given = [x for x in tensors if x is not None]
    shape: list[Size] = [1] * max(x.ndim for x in given)
    rooms = {}
    for axis in set(range(-len(shape), 0)).difference(own):
        long = [x for x in given if -axis <= x.ndim and x.shape[axis] != 1]
        if long:
            shape[axis] = functools.reduce(agreed, (x.shape[axis] for x in long))
            rooms[axis] = min(raw(x).shape[axis] for x in long)

    def cut(x: Value) -> Value:
        return trimmed(x, [min(n, rooms.get(axis, n)) for axis, n in enumerate(x.shape, -x.ndim)])

    return [x if x is None else cut(raw(x)) for x in tensors], shape
