"""Running nodes, on the host or on the device. Under `jit`, that traces them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import coopml as cm

from ._graph import Node
from ._values import NARROW, DType, Value, compact, each_tensor, held_as, on_host, upload

# What an operator raises for inputs that do not suit it.
_COMPLAINTS = IndexError, TypeError, ValueError, ArithmeticError


class PlannedNode(NamedTuple):
    node: Node
    on_host: bool
    # Nodes of one kind give the same results for the same inputs.
    kind: int
    # The values that no later node reads.
    last_reads: tuple[str, ...]


def run_nodes(
    nodes: Sequence[PlannedNode],
    values: dict[str, Value],
    run: Callable[[Node, bool, list[Value]], Sequence[Value]],
    checked: frozenset[str] | None,
) -> None:
    """Add each node's results to `values`. `run` is like `run_node`, without its device.

    `checked` names the inputs that are known to be valid indices. It is None outside a trace.
    """
    # Exporters repeat the arithmetic of shapes and masks in every layer. A trace's arrays have no
    # memory, so all can be kept to find the repeats. Inputs are kept so that no id is reused.
    seen: dict[Hashable, tuple[Sequence[Value], list[Value]]] = {}
    for node, host, kind, last_reads in nodes:
        if node.when and not np.asarray(values.get(node.when, False)).all():
            continue
        inputs = [values.get(name) for name in node.inputs]
        if node.op == "lookup":
            inputs.append(np.array(node.attributes["by"] in (checked or ())))
        key = (kind, node.operator.draws and node, *map(_identity, inputs))
        if key in seen:
            results = seen[key][0]
        else:
            results = run(node, host, inputs)
            if checked is not None:
                seen[key] = results, inputs
        values.update((name, x) for name, x in zip(node.outputs, results, strict=False) if name)
        for name in last_reads:
            values.pop(name, None)


def finished(x: Value, dtype: DType | None, device: cm.Device, is_new: bool) -> Value:
    """An output: a copy, and so no view of a weight or an input. Most are free under `jit`."""
    if x is None or isinstance(x, list):
        return each_tensor(lambda each: finished(each, dtype, device, False), x)
    x = upload(x, device)
    dtype = x.dtype if dtype is None or dtype.kind == "U" else dtype
    return x.astype(held_as(dtype, device), copy=not is_new)


def _identity(x: Value) -> Hashable:
    if type(x) is np.ndarray and x.size <= 8:
        return x.dtype, x.shape, x.tobytes()
    return id(x)


def run_node(device: cm.Device, node: Node, host: bool, inputs: list[Value]) -> Sequence[Value]:
    return run_on_host(node, inputs) if host else _run_on_device(node, inputs, device)


def run_on_host(node: Node, inputs: list[Value]) -> list[Value]:
    with np.errstate(all="ignore"):
        results = _results(node, inputs, _bound(node, None))
    return [np.asarray(x) for x in results]


def _run_on_device(node: Node, inputs: list[Value], device: cm.Device) -> Sequence[Value]:
    operator, function = node.operator, _bound(node, device)
    if operator.elementwise:
        return _results(node, inputs, partial(_elementwise, function, device))
    static = node.static
    placed = [
        x if x is None or place in operator.either
        else np.asarray(x) if place in static
        else upload(x, device)
        for place, x in enumerate(inputs)
    ]  # fmt: skip
    return _results(node, placed, function)


def _bound(node: Node, device: cm.Device | None) -> Callable[..., Any]:
    if "device" in node.operator.signature.parameters:
        return partial(node.operator.run, **node.attributes, device=device)
    return partial(node.operator.run, **node.attributes)


def _results(node: Node, inputs: list[Value], function: Callable[..., Any]) -> Sequence[Value]:
    try:
        results = function(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        if len(results) < len(node.outputs):
            raise ValueError(f"it has {len(node.outputs)} outputs, but gave {len(results)}")
    except _COMPLAINTS as error:
        shapes = ", ".join(_described(x) for x in inputs if x is not None) or "nothing"
        kind = next(each for each in _COMPLAINTS if isinstance(error, each))
        kind = ValueError if kind is ArithmeticError else kind
        raise kind(f"{node.op} node {node.name!r} cannot take {shapes}: {error}") from error
    return results


def _described(x: Value) -> str:
    return f"a sequence of {len(x)}" if isinstance(x, list) else f"{x.dtype}{list(x.shape)}"


def _elementwise(function: Callable[..., Value], device: cm.Device, *inputs: Value) -> Value:
    """Runs an elementwise operator on the device.

    What is repeated by broadcasting, such as a mask for each head, is computed once.
    """
    given = [x for x in inputs if x is not None]
    shape = np.broadcast_shapes(*(x.shape for x in given))
    # One operand must be an Array, for the work to be the device's.
    numbers_suffice = not all(on_host(x) and compact(x).size == 1 for x in given)
    operands = [
        x if x is None else _operand(compact(x), device, numbers_suffice or place > 0)
        for place, x in enumerate(inputs)
    ]
    y = function(*operands)
    return y if y.shape == shape else cm.broadcast_to(y, shape)


def _operand(x: Value, device: cm.Device, may_be_number: bool) -> Value:
    if may_be_number and on_host(x) and x.size == 1:
        number, dtype = x.reshape(())[()], held_as(x.dtype, device)
        if dtype == x.dtype or x.dtype in NARROW:
            return number.astype(dtype)
        # Exporters write the ends of int64 for "no limit".
        return dtype.type(np.clip(number, np.iinfo(dtype).min, np.iinfo(dtype).max))
    return upload(x, device)
