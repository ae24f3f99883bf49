"""Computing at load what needs no input, and dropping nodes that do nothing."""

import math
from itertools import zip_longest

import numpy as np

from .._graph import Graph, Node
from .._running import run_on_host
from .._values import NARROW, Value, integers

# A few bytes can describe a constant of any size. Loading makes at most this many elements, and so
# many for each one in the file. The rest is computed with each call.
_ELEMENTS, _ELEMENTS_PER_WEIGHT = 2**24, 8


def fold(graph: Graph) -> None:
    aliases: dict[str, str] = {}
    kept = []
    budget = _ELEMENTS + _ELEMENTS_PER_WEIGHT * graph.elements["read"]
    for node in graph.nodes:
        node.inputs = [aliases.get(name, name) for name in node.inputs]
        if node.op == "CastLike" and node.inputs[1] in graph.dtypes:
            node.become("Cast", node.inputs[:1], to=graph.dtypes[node.inputs[1]], **node.attributes)
        # On the device, the zero point has a wider dtype than its own.
        if node.op == "QuantizeLinear" and graph.dtypes.get(node.input(2)) in NARROW:
            node.attributes["output_dtype"] = graph.dtypes[node.inputs[2]]
        if _does_nothing(graph, node):
            aliases[node.outputs[0]] = node.inputs[0]
        elif (made := _compute(graph, node, budget - graph.elements["made"])) is not None:
            graph.elements["made"] += made
        else:
            kept.append(node)
    graph.nodes = kept
    graph.outputs = [aliases.get(name, name) for name in graph.outputs]


def drop_true_tests(graph: Graph) -> None:
    """Replaces comparisons like `arange(n) >= 0` by a broadcast True.

    Encoders of `transformers` mask by `arange(queries) >= 0`, which gives each query a row. As a
    broadcast True, it leaves the mask one row for all of them.
    """
    nodes = []
    for node in graph.nodes:
        if node.op == "GreaterOrEqual" and _is_zero(graph, node.inputs[1]):
            name = node.inputs[0]
            while view := graph.source(name, "Unsqueeze", "Reshape"):
                name = view.inputs[0]
            ramp = graph.source(name, "Range")
            if (
                ramp
                and _is_zero(graph, ramp.inputs[0])
                and graph.constants.get(ramp.inputs[2], 0) > 0
            ):
                shape = graph.new_name("shape")
                nodes.append(Node("Shape", node.inputs[:1], [shape], {}, node.name, node.when))
                node.become("ConstantOfShape", [shape], value=np.array(True))
        nodes.append(node)
    graph.nodes = nodes


def _is_zero(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.constants[name].tolist() == 0


def _does_nothing(graph: Graph, node: Node) -> bool:
    if node.op == "Cast":
        known = node.inputs[0] in graph.dtypes
        return known and graph.dtypes[node.inputs[0]] == node.attributes["to"]
    if node.op == "Dropout":
        training = node.input(2) and np.any(graph.constants.get(node.inputs[2], True))
        return len(node.outputs) == 1 and not training
    return node.op == "Identity"


def _compute(graph: Graph, node: Node, budget: float) -> int | None:
    """Turn a node's outputs into constants if it can be done, and count the new elements."""
    given = any(node.inputs) and all(name in graph.constants for name in node.inputs if name)
    # A nested branch also depends on the one around it.
    if not given or not node.operator.host or (node.op == "branch" and node.when):
        return None
    inputs: list[Value] = [graph.constants.get(name) for name in node.inputs]
    try:
        if _most_elements(node, inputs) > budget:
            return None
        results = run_on_host(node, inputs)
    except (ArithmeticError, IndexError, TypeError, ValueError) as error:
        if node.when:  # The branch may never be taken.
            return None
        raise ValueError(f"the model is not valid: {error}") from error
    for name, x in zip(node.outputs, results, strict=False):
        if name:
            graph.constants[name], graph.dtypes[name] = x, x.dtype
    is_view = not node.operator.grows and np.may_share_memory(results[0], inputs[0])
    return 0 if is_view else sum(x.size for x in results)


def _most_elements(node: Node, inputs: list[Value]) -> float:
    """A bound on the size of a node's results. For inputs that do not suit it, any number."""
    given = [x for x in inputs if x is not None]
    x = given[0]
    match node.op:
        case "ConstantOfShape":
            return math.prod(integers(x))
        case "Expand":
            return _broadcast_size([x.shape, integers(given[1])])
        case "Tile":
            return int(x.size) * math.prod(integers(given[1]))
        case "Range":
            start, limit, delta = (float(each.item()) for each in given)
            return (limit - start) / delta if delta else 0
        case "Pad":
            pads = [max(n, 0) for n in integers(given[1])]
            axes = integers(inputs[3]) if node.input(3) else range(x.ndim)
            lengths = list(x.shape)
            for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
                lengths[axis] += before + after
            return math.prod(lengths)
        case "Gather" | "GatherND":
            rows = x.shape[node.attributes.get("axis", 0)]
            return _extent(x) // max(rows, 1) * _extent(given[1])
        case "NonZero":
            return int(x.size * x.ndim)
        case _ if node.operator.elementwise:
            return _broadcast_size([each.shape for each in given])
    return sum(map(_extent, given))


def _extent(x: Value) -> int:
    """The size, with empty axes counted as 1.

    An empty input can have long axes, which a reduction keeps and a gather counts along.
    """
    return math.prod(max(n, 1) for n in x.shape)


def _broadcast_size(shapes: list[Value]) -> int:
    return math.prod(map(max, zip_longest(*map(reversed, shapes), fillvalue=1)))
