"""Cutting a plan where the host has to wait for a value. Each stage between is one trace."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import coopml as cm

from ._graph import Node
from ._operators.table import operator
from ._placement import READ_SHAPES
from ._plan import Plan
from ._running import PlannedNode
from ._values import Value, cast, integers


class Stage(NamedTuple):
    nodes: list[PlannedNode]
    is_traced: bool  # If not, its operators wait by themselves.
    inputs: list[str]
    static: set[str]  # The inputs that it needs on the host.
    outputs: list[str]  # The last stage's are the plan's results.
    on_host: set[str]  # The outputs that are shapes.


def stages_of(plan: Plan, fixed: set[str]) -> list[Stage]:
    """`fixed` names the constants and weights."""
    nodes = [*_with_counts(plan.traced)]
    on_host = {name for node, host, *_ in nodes if host for name in node.outputs}
    on_host |= {*plan.constants, *plan.static_inputs}
    # Traces have even levels, and the operators that wait lie between them.
    levels: dict[str, int] = {}
    for node, host, *_ in nodes:
        waited = (levels.get(name, -1) + 1 for name in node.static_needs if name not in on_host)
        level = max([0, *(levels.get(name, 0) for name in node.needs), *waited])
        level += level % 2 != (node.operator.waits and not host)
        levels |= dict.fromkeys(node.outputs, level)
    last = max(levels.values(), default=0)
    last += last % 2

    sources = {name: number for number, each in enumerate(nodes) for name in each.node.outputs}
    wanted: dict[int, list[str]] = {last: plan.results}
    stages: list[Stage] = []
    for level in range(last, -1, -1):
        if not (outputs := wanted.get(level)):
            continue
        outputs = outputs if level == last else sorted(set(outputs))
        numbers, inputs, pending = set[int](), set[str](), list(outputs)
        while pending:
            number = sources.get(name := pending.pop())
            each = None if number is None else nodes[number]
            # Each stage does its own arithmetic of shapes, so only shapes come from the others.
            if each and (
                levels[name] == level or (each.on_host and each.node.op not in READ_SHAPES)
            ):
                pending += each.node.needs if sources[name] not in numbers else ()
                numbers.add(sources[name])
            elif name not in fixed:
                inputs.add(name)
                wanted.setdefault(levels.get(name, -1), []).append(name)
        own = [nodes[number]._replace(last_reads=()) for number in sorted(numbers)]
        needed = (name for each in own for name in each.node.static_needs)
        static = (inputs & on_host) | inputs.intersection(needed)
        shapes = on_host.intersection(outputs)
        stages.append(Stage(own, level % 2 == 0, sorted(inputs), static, outputs, shapes))
    return stages[::-1]


def _with_counts(nodes: list[PlannedNode]) -> Iterator[PlannedNode]:
    """Cuts each NonZero in two, so that the host waits for no more than a count."""
    counted = set()
    for each in nodes:
        node = each.node
        if node.op != "NonZero" or each.on_host:
            yield each
            continue
        x, count = node.inputs[0], f"{node.inputs[0]}\0count\0{node.when}"
        if count not in counted:
            counted.add(count)
            yield PlannedNode(
                Node("count_nonzero", [x], [count], {}, node.name, node.when), False, -1, ()
            )
        yield each._replace(
            node=Node("first_nonzero", [x, count], node.outputs, {}, node.name, node.when)
        )


@operator("count_nonzero")
def _(x: Value) -> Value:
    return cm.count_nonzero(x)


@operator("first_nonzero", static=(1,))
def _(x: Value, count: Value) -> Value:
    (n,) = integers(count)
    if not n or not x.ndim:
        return np.empty((x.ndim, n), np.int64)
    ranks = cm.cumsum(x.reshape(-1) != 0)
    places = cm.searchsorted(ranks, cm.arange(1, n + 1, dtype=ranks.dtype, device=x.device))
    steps = np.cumprod([1, *x.shape[:0:-1]])[::-1].tolist()
    coordinates = [places // step % length for step, length in zip(steps, x.shape, strict=True)]
    return cast(cm.stack(coordinates), np.dtype(np.int64))


def frozen(x: Value) -> tuple[Any, ...] | None:
    """A value as part of a trace's signature. It waits for one on the device."""
    if x is None:
        return None
    x = np.asarray(x)
    return x.tobytes(), x.dtype, x.shape


def thawed(x: tuple[Any, ...]) -> Value:
    return np.frombuffer(x[0], x[1]).reshape(x[2])
