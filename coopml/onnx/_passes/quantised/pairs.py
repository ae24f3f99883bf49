"""Activations that are quantised with one constant scale and zero point."""

from typing import Any

import numpy as np

from ..._graph import Graph, Node
from ..._values import FLOAT32

_INT8, _UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
_VIEWS = "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split"
_BEFORE_SOFTMAX = "MatMul", "Mul", "Div", "Add", "Where"
# Within these, a scale's reciprocal and its products with codes are normal numbers.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-100, 2.0**100


def make_signed(graph: Graph, half: bool) -> None:
    """Quantises to int8, which the matrix units take. uint8 is made for readers that need it."""
    nodes: list[Node] = []
    signed: dict[str, str] = {}
    for node in graph.nodes:
        nodes.append(node)
        if node.op not in ("QuantizeLinear", "DequantizeLinear"):
            continue
        x, y = node.inputs[0], node.outputs[0]
        dtype = graph.dtypes.get(node.input(2) or (y if node.op == "QuantizeLinear" else x))
        scale, zero = graph.number(node.inputs[1]), graph.constants.get(node.input(2))
        if scale is None or (node.input(2) and (zero is None or zero.size > 1)):
            continue
        if dtype not in (_INT8, _UINT8) or not _LEAST_SCALE < scale < _GREATEST_SCALE:
            continue
        if graph.constants[node.inputs[1]].dtype != FLOAT32 or node.attributes.get("precision"):
            continue
        offset = 128 * (dtype == _UINT8)
        numbers = {"scale": scale, "zero": (0 if zero is None else int(zero.item())) - offset}
        if node.op == "QuantizeLinear":
            node.become("to_int8", [x], **numbers, exact=not half)
            if offset:
                node.outputs = [signed.setdefault(y, graph.new_name(y))]
                nodes.append(Node("flip_sign", node.outputs[:], [y], {}, node.name, node.when))
        elif graph.dtypes.get(y) == FLOAT32:
            codes = signed.get(x, graph.new_name(x)) if offset else x
            if offset and x not in signed:
                nodes.insert(-1, Node("flip_sign", [x], [codes], {}, node.name, node.when))
            node.become("from_codes", [codes], **numbers)
    graph.nodes = nodes


def simplify(graph: Graph, half: bool) -> None:
    """Drops the pairs that change nothing, and joins those whose codes need not be stored."""
    for node in graph.nodes:
        pool = node.op == "to_int8" and graph.only_source(node.inputs[0], "MaxPool")
        if pool and len(pool.outputs) == 1 and _has_levels(graph, pool.inputs[0], node):
            (codes,) = graph.source(pool.inputs[0]).inputs  # type: ignore[union-attr]
            node.become("MaxPool", [codes], **pool.attributes)
    same = {
        node.outputs[0]: first.inputs[0]
        for node in graph.nodes
        if (first := _pair(graph, node)) and _has_levels(graph, _viewed(graph, first), node)
    }
    _substitute(graph, same)
    if half:
        _substitute(graph, _inside_attention(graph))
    # A reduction reads its input more than once, and a residual is read later: codes are smaller.
    passed = {x for node in graph.nodes if node.operator.elementwise for x in node.inputs}
    passed.update(node.inputs[0] for node in graph.nodes if node.op in _VIEWS)
    for node in graph.nodes:
        first, y = _pair(graph, node), node.outputs[0]
        if first and y in passed and graph.only_source(y) and graph.only_source(node.inputs[0]):
            node.become("requantise", first.inputs, **first.attributes)


def _numbers(node: Node) -> tuple[Any, Any]:
    return node.attributes["scale"], node.attributes["zero"]


def _pair(graph: Graph, node: Node | None) -> Node | None:
    """The node that quantises what this one dequantises."""
    first = node and node.op == "from_codes" and graph.source(node.inputs[0], "to_int8")
    return first if node and first and _numbers(first) == _numbers(node) else None


def _has_levels(graph: Graph, name: str, like: Node) -> bool:
    node = graph.source(name, "from_codes")
    return node is not None and _numbers(node) == _numbers(like)


def _viewed(graph: Graph, node: Node) -> str:
    while view := graph.source(node.inputs[0], *_VIEWS):
        node = view
    return node.inputs[0]


def _inside_attention(graph: Graph) -> dict[str, str]:
    """The pairs around attention's two products. It is one float16 kernel, which needs no codes."""

    def to_scores(name: str, ops: tuple[str, ...], depth: int) -> list[str]:
        """The values on the way back to the product of queries and keys, and those two."""
        first = _pair(graph, graph.source(name))
        node = graph.source(first.inputs[0] if first else name, *ops)
        if not node or not depth:
            return []
        if node.op == "MatMul":
            return [name, *node.inputs]
        # PyTorch replaces a softmax's NaN by zeros.
        earlier = ("Softmax",) if node.op == "Where" and "Softmax" in ops else _BEFORE_SOFTMAX
        ways = (to_scores(x, earlier, depth - 1) for x in node.inputs)
        return next(([name, *way] for way in ways if way), [])

    names = []
    for node in graph.nodes:
        if node.op == "MatMul" and (way := to_scores(node.inputs[0], ("Softmax", "Where"), 7)):
            names += [*way, node.inputs[1]]
    return {x: first.inputs[0] for x in names if (first := _pair(graph, graph.source(x)))}


def _substitute(graph: Graph, same: dict[str, str]) -> None:
    for node in graph.nodes:
        node.inputs = [same.get(name, name) for name in node.inputs]
        if node.outputs[0] in same:
            same[node.outputs[0]] = same.get(same[node.outputs[0]], same[node.outputs[0]])
    graph.tidy()
