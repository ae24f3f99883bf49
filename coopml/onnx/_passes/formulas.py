"""Recognising norms and activations that an exporter has spelled out."""

import math
from collections.abc import Iterator

import numpy as np

from .._graph import Graph, Node
from .._values import integers, is_float


def orders(node: Node | None) -> list[tuple[str, str]]:
    """The operands of a commutative node, both ways round."""
    return [(node.inputs[0], node.inputs[1]), (node.inputs[1], node.inputs[0])] if node else []


def _is(graph: Graph, name: str, value: float) -> bool:
    x = graph.constants.get(name)
    return x is not None and x.size == 1 and x.ndim <= 1 and x.item() == value


def find_norms(graph: Graph) -> None:
    for node in graph.nodes:
        for x, root in _quotients(graph, node):
            for variance, epsilon in orders(graph.source(root.inputs[0], "Add")):
                squares, axes = _mean(graph, variance)
                if axes and graph.number(epsilon) is not None and _is_square(graph, squares, x):
                    uncentred = _before_centring(graph, x, axes)
                    options = {"epsilon": graph.number(epsilon), "centred": bool(uncentred)}
                    node.become("normalise", [uncentred or x], axes=axes, **options)


def _quotients(graph: Graph, node: Node) -> list[tuple[str, Node]]:
    """The ways to read a node as a value over a Sqrt."""
    pairs = [(node.inputs[0], node.inputs[1])] if node.op == "Div" else []
    for x, factor in orders(node if node.op == "Mul" else None):
        inverse = graph.source(factor, "Reciprocal", "Div")
        if inverse and (inverse.op == "Reciprocal" or _is(graph, inverse.inputs[0], 1)):
            pairs.append((x, inverse.inputs[-1]))
    return [(x, root) for x, name in pairs if (root := graph.source(name, "Sqrt"))]


def _mean(graph: Graph, name: str) -> tuple[str, tuple[int, ...]]:
    """What a value is the mean of, and along which axes, if it is one and keeps them."""
    node = graph.source(name, "ReduceMean")
    if not node or not node.attributes.get("keepdims", 1):
        return "", ()
    axes = node.attributes.get("axes", graph.constants.get(node.input(1), ()))
    return node.inputs[0], tuple(integers(axes))


def _before_centring(graph: Graph, name: str, axes: tuple[int, ...]) -> str:
    node = graph.source(name, "Sub")
    return node.inputs[0] if node and _mean(graph, node.inputs[1]) == (node.inputs[0], axes) else ""


def _is_square(graph: Graph, name: str, x: str) -> bool:
    return _product(graph, name, x) == (1, [x, x])


def _product(graph: Graph, name: str, keep: str = "", depth: int = 4) -> tuple[float, list[str]]:
    """A value as a number times other values, in whatever order it was multiplied out.

    `keep` is not taken apart.
    """
    if (number := graph.number(name)) is not None:
        return number, []
    node = graph.source(name, "Mul", "Div", "Pow") if depth and name != keep else None
    if node and node.op == "Pow":
        for exponent in 2, 3:
            if _is(graph, node.inputs[1], exponent):
                return 1, node.inputs[:1] * exponent
    elif node and (node.op == "Mul" or graph.number(node.inputs[1])):
        (a, first), (b, second) = (_product(graph, x, keep, depth - 1) for x in node.inputs)
        return a * b if node.op == "Mul" else a / b, first + second
    return 1, [name]


def find_activations(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op not in ("Mul", "Div"):
            continue
        for x, gate in orders(node if node.op == "Mul" else None):
            if (sigmoid := graph.source(gate, "Sigmoid")) and sigmoid.inputs == [x]:
                node.become("Swish", [x])
            elif (hard := graph.source(gate, "HardSigmoid")) and hard.inputs == [x]:
                alpha, beta = hard.attributes.get("alpha", 0.2), hard.attributes.get("beta", 0.5)
                if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
                    node.become("HardSwish", [x])
        for x in _factors_within(graph, node.outputs[0]):
            if graph.ranks.get(x) != 0 and (form := _gelu_form(graph, node.outputs[0], x)):
                node.become("Gelu", [x], approximate=form)
                break


def _factors_within(graph: Graph, name: str, depth: int = 2) -> Iterator[str]:
    if depth and (node := graph.source(name, "Mul", "Div")):
        for x in node.inputs:
            yield x
            yield from _factors_within(graph, x, depth - 1)


def _gelu_form(graph: Graph, name: str, x: str) -> str | None:
    """Whether a value is x / 2 * (1 + erf(x / √2)), or the same with the tanh of a cubic."""
    dtype = graph.dtypes.get(x, np.dtype(np.float32))
    # Exporters round the constants to the dtype, and some models write only a few digits.
    tolerance = 4e-3 if dtype.itemsize < 4 else 2e-6 if dtype.itemsize == 4 else 1e-15

    def matches(value: str, coefficients: dict[int, float]) -> bool:
        found = _polynomial(graph, value, x)
        return found.keys() == coefficients.keys() and all(
            math.isclose(found[n], coefficients[n], rel_tol=tolerance) for n in found
        )

    factor, terms = _product(graph, name, x)
    if factor != 0.5 or len(terms) != 2 or x not in terms or not is_float(dtype):
        return None
    terms.remove(x)
    root = math.sqrt(2 / math.pi)
    for one, curve in orders(graph.source(terms[0], "Add")):
        if _is(graph, one, 1) and (node := graph.source(curve, "Erf", "Tanh")):
            if node.op == "Erf" and matches(node.inputs[0], {1: math.sqrt(0.5)}):
                return "none"
            if node.op == "Tanh" and matches(node.inputs[0], {1: root, 3: 0.044715 * root}):
                return "tanh"
    return None


def _polynomial(graph: Graph, name: str, x: str, depth: int = 3) -> dict[int, float]:
    """A value's coefficients by the power of `x`. They are NaN if it has other terms."""
    factor, terms = _product(graph, name, x)
    sums = [term for term in terms if term != x]
    shift = len(terms) - len(sums)
    if not sums:
        return {shift: factor}
    if len(sums) > 1 or not depth or not (node := graph.source(sums[0], "Add")):
        return {0: math.nan}
    a, b = (_polynomial(graph, each, x, depth - 1) for each in node.inputs)
    return {n + shift: factor * (a.get(n, 0) + b.get(n, 0)) for n in {*a, *b}}
