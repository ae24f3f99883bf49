"""Recognising attention that an exporter has spelled out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._graph import Graph, Node
from .._values import FLOAT32, DType
from .formulas import orders
from .heads import before_repeating, find_rotation

# The highest numbers that count as a mask when a Where puts them in a score's place. The kernel
# knows a hidden key by that number. So beside other masks, which may be as low, it must be one that
# leaves nothing of a score when it is added.
_HIGHEST_FILL, _ABSORBING = -1e4, -1e30


class _Scores(NamedTuple):
    product: Node
    scalings: list[tuple[str, str]]  # "Mul" or "Div", and the other operand.
    maskings: list[tuple[Node, int]]  # An Add or a Where, and which input the scores are.


def find_attention(graph: Graph) -> None:
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op == "MatMul":
            nodes += _rewrite(graph, node)
        elif node.op == "Add":
            nodes += find_rotation(graph, node)
        nodes.append(node)
    graph.nodes = nodes


def _rewrite(graph: Graph, node: Node) -> list[Node]:
    """If a product ends an attention, make it that, and return the nodes that must come first."""
    dtype = graph.dtypes.get(node.outputs[0], FLOAT32)
    weights, guarded = _without_guard(graph, _without_casts(graph, node.inputs[0], dtype))
    softmax = graph.source(_without_casts(graph, weights, dtype), "Softmax")
    scores = _scores(graph, softmax.inputs[0], dtype) if softmax else None
    if not softmax or not scores or (fills := _fills(graph, scores.maskings)) is None:
        return []
    scalings = dict(scores.scalings)
    if len(scalings) < len(scores.scalings):
        return []
    (q, q_factor), (k, k_factor) = (_unscaled(graph, name) for name in scores.product.inputs)
    _see_through_reshapes(graph, k)
    made, mask, poisoned = _mask(graph, node, scores, dtype, guarded)
    factors = [q_factor, k_factor, scalings.get("Mul", ""), scalings.get("Div", "")]
    options = {"axis": softmax.attributes.get("axis"), "guarded": guarded, "opset": graph.opset}
    k, v = _shared_heads(graph, k, node.inputs[1], made)
    inputs = [q, k, v, poisoned or mask, *factors, mask]
    node.become("attention", inputs, fill=max(fills, default=None), **options)
    return made


def _shared_heads(graph: Graph, k: str, v: str, made: list[Node]) -> tuple[str, str]:
    """The transposed keys and the values, from before any repeating of their heads."""
    swap = graph.source(k, "Transpose")
    if not swap or swap.attributes.get("perm") != (0, 1, 3, 2):
        return k, v
    keys, values = before_repeating(graph, swap.inputs[0]), before_repeating(graph, v)
    if keys == swap.inputs[0] or values == v:
        return k, v
    made.append(replace(swap, inputs=[keys], outputs=[graph.new_name("keys")]))
    if k in graph.dtypes:
        graph.dtypes[made[-1].outputs[0]] = graph.dtypes[k]
    return made[-1].outputs[0], values


def _without_casts(graph: Graph, name: str, dtype: DType) -> str:
    """The value before a Cast between a 16-bit `dtype` and float32.

    Models in 16 bits often widen the scores for the softmax, as the kernel does anyway.
    """
    cast = graph.source(name, "Cast")
    if cast and {cast.attributes["to"], graph.dtypes.get(cast.inputs[0])} == {dtype, FLOAT32}:
        return cast.inputs[0] if dtype.itemsize < 4 else name
    return name


def _without_guard(graph: Graph, name: str) -> tuple[str, bool]:
    """The weights in PyTorch's `where(isnan(weights), 0, weights)`, and whether that was there."""
    if where := graph.source(name, "Where"):
        test, zero, weights = graph.source(where.inputs[0], "IsNaN"), *where.inputs[1:]
        if test and test.inputs == [weights] and graph.number(zero) == 0:
            return weights, True
    return name, False


def _is_plain_number(graph: Graph, name: str, depth: int = 10) -> bool:
    """Whether a value seems to be one number that the host knows. The operator makes sure."""
    if name in graph.constants:
        return graph.constants[name].size == 1
    if not depth or not (node := graph.source(name)):
        return False
    return node.op == "Shape" or (
        node.operator.host and all(_is_plain_number(graph, x, depth - 1) for x in node.needs)
    )


def _unscaled(graph: Graph, name: str) -> tuple[str, str]:
    for x, factor in orders(graph.source(name, "Mul")):
        if _is_plain_number(graph, factor):
            return x, factor
    return name, ""


def _scores(graph: Graph, name: str, dtype: DType, depth: int = 5) -> _Scores | None:
    """A value as a product that is first scaled and then masked."""
    name = _without_casts(graph, name, dtype)
    node = graph.source(name, "MatMul", "Mul", "Div", "Add", "Where")
    if not node or not depth:
        return None
    if node.op == "MatMul":
        return _Scores(node, [], [])
    for place in {"Div": (0,), "Where": (1, 2)}.get(node.op, (0, 1)):
        if not (found := _scores(graph, node.inputs[place], dtype, depth - 1)):
            continue
        if node.op in ("Add", "Where"):
            return found._replace(maskings=[*found.maskings, (node, place)])
        if not found.maskings and _is_plain_number(graph, other := node.inputs[1 - place]):
            return found._replace(scalings=[*found.scalings, (node.op, other)])
    return None


def _fills(graph: Graph, maskings: list[tuple[Node, int]]) -> list[float] | None:
    """The number that each Where puts in a score's place, or None if one of them is no mask."""
    found = [graph.number(x.inputs[3 - place]) for x, place in maskings if x.op == "Where"]
    limit = _HIGHEST_FILL if len(maskings) == 1 else _ABSORBING
    fills = [fill for fill in found if fill is not None and fill <= limit]
    return fills if len(fills) == len(found) else None


def _mask(
    graph: Graph, root: Node, scores: _Scores, dtype: DType, guarded: bool
) -> tuple[list[Node], str, str]:
    """Nodes that apply the masks to zero, their result, and that with NaN in empty rows."""
    made: list[Node] = []

    def make(op: str, *inputs: str) -> str:
        made.append(Node(op, list(inputs), [graph.new_name("mask")], {}, root.name, root.when))
        return made[-1].outputs[0]

    def constant(value: ArrayLike) -> str:
        return graph.add_constant(np.array(value, np.promote_types(dtype, FLOAT32)))

    mask = ""
    for node, place in scores.maskings:
        if node.op == "Add":
            mask = make("Add", mask, node.inputs[1 - place]) if mask else node.inputs[1 - place]
            continue
        fill, kept = constant(graph.constants[node.inputs[3 - place]]), mask or constant(0)
        mask = make("Where", node.inputs[0], *((kept, fill) if place == 1 else (fill, kept)))
    return made, mask, make("poison_empty_rows", mask) if mask and not guarded else ""


def _see_through_reshapes(graph: Graph, keys: str) -> None:
    """Makes one node of a reshape, a transpose and a reshape of the keys.

    PyTorch transposes the keys between two reshapes, and the first would copy them.
    """
    last = graph.source(keys, "Reshape")
    swap = graph.source(last.inputs[0], "Transpose") if last else None
    first = graph.source(swap.inputs[0], "Reshape") if swap else None
    if last and swap and first and swap.attributes.get("perm") == (0, 2, 1):
        zeros = first.attributes.get("allowzero", 0), last.attributes.get("allowzero", 0)
        last.become("swap_through", [*first.inputs, last.inputs[1]], allowzero=zeros)
