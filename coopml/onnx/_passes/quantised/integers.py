"""Recognising layers whose inputs and weights both have 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._graph import Graph, Node
from ..._operators.quantised.integers import centred_sums, signed
from ..._values import FLOAT32
from ..formulas import orders
from .weights import has_constants, identity, layer_of

_BYTES = np.dtype(np.int8), np.dtype(np.uint8)


class _Weights:
    """Signed weights, each made once however many layers share it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._made: dict[object, str] = {}

    def add(self, codes: NDArray[Any], zeros: NDArray[Any] | None) -> tuple[str, NDArray[Any], str]:
        """The weight's name, its `centred_sums`, and its zero points' name unless all are 0."""
        graph, key = self._graph, identity(codes)
        codes, shifted = signed(codes, zeros)
        if key not in self._made:
            self._made[key] = graph.add_constant(codes)
        if shifted is None or not shifted.any():
            return self._made[key], centred_sums(codes, None), ""
        shifted = np.broadcast_to(shifted.ravel(), len(codes)).copy()
        return self._made[key], centred_sums(codes, shifted), graph.add_constant(shifted)


def find_layers(graph: Graph) -> None:
    weights = _Weights(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        if node.op in ("MatMulInteger", "ConvInteger"):
            nodes += _integer_product(graph, node, weights)
        else:
            _static_layer(graph, node, weights)
        nodes.append(node)
    graph.nodes = nodes
    graph.tidy()
    for node in graph.nodes:
        if node.op == "Mul":
            _dynamic_layer(graph, node)


def _static_layer(graph: Graph, node: Node, weights: _Weights) -> None:
    """A float layer of a dequantised input and a dequantised weight."""
    x = graph.source(node.input(0), "from_codes")
    if not x or not (found := layer_of(graph, node)):
        return
    (codes, scales, zeros, block_size, _), bias = found
    if block_size or codes.dtype not in _BYTES:
        return
    weight, sums, zeros_name = weights.add(codes, zeros)
    zero, is_conv = x.attributes["zero"], node.op == "Conv"
    scales = np.broadcast_to(scales[:, 0].astype(FLOAT32) * x.attributes["scale"], len(codes))
    bias = (bias - sums * scales.astype(float) * zero).astype(FLOAT32)
    fill = graph.add_constant(np.array(zero, np.int8)) if is_conv and zero else ""
    numbers = graph.add_constant(bias), graph.add_constant(scales.copy()), "", zeros_name, fill
    op, window = ("integer_conv", node.attributes) if is_conv else ("integer_linear", {})
    node.become(op, [x.inputs[0], weight, *numbers], **window, dtype=FLOAT32)


def _integer_product(graph: Graph, node: Node, weights: _Weights) -> list[Node]:
    """Prepares a constant weight, and returns the nodes that make the input signed."""
    (x, weight, zero, zeros), is_conv = map(node.input, range(4)), node.op == "ConvInteger"
    # ONNX infers no dtypes for the nodes of an expansion.
    dtype = _BYTES[1] if graph.source(x, "DynamicQuantizeLinear") else graph.dtypes.get(x)
    if dtype is None or dtype not in _BYTES or not has_constants(graph, [weight, zeros]):
        return []
    codes, points = graph.constants[weight], graph.constants.get(zeros)
    if codes.ndim < 2 or (codes.ndim == 2) == is_conv or not codes.size:
        return []
    codes = codes if is_conv else codes.T
    is_number = zero in graph.constants and graph.constants[zero].size == 1
    if zero and not is_number and not graph.source(zero, "DynamicQuantizeLinear"):
        return []
    if points is not None and points.shape not in ((), (1,), (len(codes),)):
        return []
    made = []
    if dtype == np.uint8:
        zero = zero or graph.add_constant(np.zeros((), dtype))
        made = [
            Node("flip_sign", [name], [graph.new_name(name)], {}, node.name, node.when)
            for name in (x, zero)
        ]
    weight, sums, zeros = weights.add(codes, points)
    inputs = [made[0].outputs[0] if made else x, weight, "", "", zero and graph.add_constant(sums)]
    op = "integer_conv" if is_conv else "integer_linear"
    node.become(op, [*inputs, zeros, made[1].outputs[0] if made else zero], **node.attributes)
    return made


def _dynamic_layer(graph: Graph, node: Node) -> None:
    """`Cast(product) * (scale * weight's scales)`, of what DynamicQuantizeLinear gives."""
    for sums, scales in orders(node):
        cast = graph.source(sums, "Cast")
        layer = cast and graph.only_source(cast.inputs[0], "integer_linear", "integer_conv")
        if not cast or not layer or layer.inputs[3] or cast.attributes["to"] != FLOAT32:
            continue
        codes, zero = (graph.source(layer.inputs[place], "flip_sign") for place in (0, 6))
        first = codes and graph.source(codes.inputs[0], "DynamicQuantizeLinear")
        if not codes or not zero or not first:
            continue
        weight = graph.constants[layer.inputs[1]]
        shapes = (), (1,), (len(weight), *[1] * (weight.ndim - 2))
        for scale, name in orders(graph.source(scales, "Mul")):
            own = graph.constants.get(name)
            if first.outputs != [codes.inputs[0], scale, zero.inputs[0]] or own is None:
                continue
            if own.shape in shapes:
                own = np.broadcast_to(own.ravel(), len(weight)).copy()
                numbers = map(graph.add_constant, (np.zeros_like(own), own))
                inputs = [first.inputs[0], layer.inputs[1], *numbers, *layer.inputs[4:6]]
                op = layer.op.replace("integer", "dynamic")
                node.become(op, inputs, **layer.attributes, dtype=FLOAT32)
                return
