"""Recognising linear layers, convolutions and whole networks, and laying out their weights."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from .._graph import Graph, Node
from .._values import FLOAT16, FLOAT32, widened
from .formulas import orders
from .precision import before_products, fits_float16

_FUSED_WIDTH = 128  # The widest nn.MLP that is one kernel.
_MOST_LAYERS = 4096  # Of any nn.MLP.
# A scale joins a weight only if that leaves its largest element far from float32's limits.
_LEAST_WEIGHT = 2.0**-60
# Their inputs are those of `linear`, and then further constants with a row for each output.
_QUANTISED = "integer_linear", "dynamic_linear", "block_linear"
# A layer's activations, and the operator and attributes that each one is.
_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "sigmoid": ("Sigmoid", {}),
    "tanh": ("Tanh", {}),
    "hardswish": ("HardSwish", {}),
    "softplus": ("Softplus", {}),
    "gelu": ("Gelu", {"approximate": "none"}),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}),
    "silu": ("Swish", {"alpha": 1.0}),
    "leaky_relu": ("LeakyRelu", {"alpha": float(np.float32(0.01))}),
}


def find_layers(graph: Graph) -> None:
    """Give each product with a weight the scale, bias and activation that follow it."""
    for node in graph.nodes:
        if node.op in ("MatMul", "Gemm") and graph.is_weight(node.inputs[1], 2):
            _begin_linear(graph, node)
        elif node.op == "Conv" and graph.is_weight(node.inputs[1], 3, 4):
            node.inputs = [*node.inputs[:2], node.input(2)]
        elif node.op in ("Add", "Mul"):
            for x, other in orders(node):
                _absorb_arithmetic(graph, node, x, other)
                _absorb_quantised_bias(graph, node, x, other)
        elif node.inputs and (layer := _open_layer(graph, node.inputs[0])):
            if activation := _activation(node):
                node.become(layer.op, layer.inputs, **layer.attributes, activation=activation)
            elif node.op == "BatchNormalization":
                _absorb_batch_norm(graph, node, layer)
            elif node.op == "Div" and (divisor := graph.number(node.inputs[1])):
                _absorb(graph, node, layer, np.array([1 / divisor]), None)


def lay_out_filters(graph: Graph) -> None:
    """Store each convolution's weight in the order in which its kernel reads it."""
    for node in graph.nodes:
        is_float = node.op == "Conv" and graph.is_weight(node.inputs[1], 3, 4)
        if is_float or node.op in ("integer_conv", "dynamic_conv"):
            weight, groups = graph.constants[node.inputs[1]], node.attributes.get("group", 1)
            outer, inner = (1, 0) if groups > 1 and len(weight) < 8 * groups else (0, 1)
            order = outer, *range(2, weight.ndim), inner
            node.inputs[1] = graph.add_constant(weight.transpose(order))
            node.attributes["weight_axes"] = tuple(np.argsort(order).tolist())


def _begin_linear(graph: Graph, node: Node) -> None:
    weight, options = graph.constants[node.inputs[1]], node.attributes
    weight, bias = weight if options.get("transB") else weight.T, node.input(2)
    if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return
    if bias:
        if (vector := _per_output(graph.constants.get(bias), len(weight), 0)) is None:
            return
        bias = graph.add_constant(np.broadcast_to(vector, len(weight)).copy())
    node.become("linear", [node.inputs[0], graph.add_constant(weight), bias], rank=1)


def _open_layer(graph: Graph, name: str) -> Node | None:
    """The layer behind a value, if nothing else reads it and it has no activation yet."""
    layer = graph.only_source(name, "linear", "Conv")
    if not layer or "activation" in layer.attributes:
        return None
    constant = all(name in graph.constants for name in layer.inputs[1:] if name)
    return layer if constant and graph.is_weight(layer.inputs[1], 2, 3, 4) else None


def _activation(node: Node) -> str | None:
    """The name of the activation that a node computes, or None.

    The first that fits is right, since an attribute that is left out has its default.
    """
    for name, (op, attributes) in _ACTIVATIONS.items():
        if node.op == op and node.attributes.items() <= attributes.items():
            return name
    return None


def _per_output(x: NDArray[Any] | None, count: int, trailing: int) -> NDArray[Any] | None:
    """A constant as a vector, if it varies only along the axis before so many trailing ones."""
    if x is None or not x.size:
        return None
    varies = x.size == count and x.ndim > trailing and x.shape[-1 - trailing] == count
    return x.reshape(-1) if x.size == 1 or varies else None


def _absorb_arithmetic(graph: Graph, node: Node, x: str, other: str) -> None:
    if not (layer := _open_layer(graph, x)) or other not in graph.constants:
        return
    weight, constant = graph.constants[layer.inputs[1]], graph.constants[other]
    vector = _per_output(constant, len(weight), weight.ndim - 2)
    if vector is None or (layer.op == "Conv" and constant.ndim > weight.ndim):
        return
    scale, shift = (vector, None) if node.op == "Mul" else (None, vector)
    if _absorb(graph, node, layer, scale, shift) and node.op == "linear":
        node.attributes["rank"] = max(node.attributes["rank"], constant.ndim)


def _absorb_quantised_bias(graph: Graph, node: Node, x: str, other: str) -> None:
    """`jit` would fuse it anyway, but not across the split of a merged product."""
    layer = graph.only_source(x, *_QUANTISED)
    if node.op != "Add" or not layer or not layer.inputs[3] or not graph.is_weight(other, 1):
        return
    count, bias = len(graph.constants[layer.inputs[1]]), graph.constants[other]
    if len(bias) == count:
        bias = graph.constants.get(layer.inputs[2], 0) + bias.astype(FLOAT32)
        inputs = [*layer.inputs[:2], graph.add_constant(bias), *layer.inputs[3:]]
        node.become(layer.op, inputs, **layer.attributes)


def _absorb_batch_norm(graph: Graph, node: Node, layer: Node) -> None:
    # A linear layer's outputs are the channels only if it gives a matrix.
    if layer.op == "linear" and graph.ranks.get(node.inputs[0]) != 2:
        return
    if all(graph.is_weight(name, 1) for name in node.inputs[1:]):
        scale, bias, mean, variance = (graph.constants[n].astype(float) for n in node.inputs[1:])
        with np.errstate(all="ignore"):  # `_absorb` leaves a factor that is not finite alone.
            factor = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        _absorb(graph, node, layer, factor, bias - mean * factor)


@np.errstate(all="ignore")
def _absorb(
    graph: Graph, node: Node, layer: Node, scale: NDArray[Any] | None, shift: NDArray[Any] | None
) -> bool:
    """Make `node`, which is `layer * scale + shift`, a layer itself."""
    x, weight_name, bias_name = layer.inputs
    weight = graph.constants[weight_name]
    wide = widened(weight[:0]).dtype
    bias = graph.constants[bias_name].astype(wide) if bias_name else np.zeros(len(weight), wide)
    if scale is not None:
        # Rounding a 16-bit weight again would cost accuracy, and might overflow.
        if weight.dtype != wide:
            return False
        scale = scale.astype(wide)
        weight, bias = weight * scale.reshape(-1, *[1] * (weight.ndim - 1)), bias * scale
        if not _LEAST_WEIGHT < max(weight.max(), -weight.min()) < 1 / _LEAST_WEIGHT:
            return False
        weight_name = graph.add_constant(weight)
    if shift is not None or bias_name:
        bias_name = graph.add_constant(bias if shift is None else bias + shift.astype(wide))
    node.become(layer.op, [x, weight_name, bias_name], **layer.attributes)
    return True


def merge_projections(graph: Graph, half: bool) -> None:
    """Make linear layers that read the same value, such as Q, K and V, one product."""
    siblings, inner = defaultdict(list), before_products(graph)
    # Each result has its own scale, by which only its own product's epilogue can round it.
    rounded = {node.inputs[0] for node in graph.nodes if node.op in ("to_int8", "requantise")}
    for node in graph.nodes:
        if node.op not in ("linear", *_QUANTISED) or "activation" in node.attributes:
            continue
        if node.op == "linear":
            # One product has one dtype for its weights, and one for its results.
            weight = graph.constants[node.inputs[1]]
            kind: object = half and (fits_float16(weight), node.outputs[0] in inner)
        elif node.inputs[3] and node.outputs[0] not in rounded:
            kind = graph.constants[node.inputs[1]].shape[1]
        else:
            continue
        siblings[node.op, node.inputs[0], node.when, *node.attributes.items(), kind].append(node)
    # A weight that something else reads too would then be stored twice.
    shared = _shared_weights(graph)
    replacements: dict[Node, list[Node]] = {}
    for group in siblings.values():
        group = [node for node in group if _memory(graph, node.inputs[1]) not in shared]
        if len(group) < 2:
            continue
        first = group[0]
        weights = [graph.constants[node.inputs[1]] for node in group]
        whole, parts = graph.new_name("projections"), [node.outputs[0] for node in group]
        graph.dtypes[whole] = first.attributes.get("dtype", weights[0].dtype)
        sizes = graph.add_constant(np.array([len(weight) for weight in weights]))
        options = {"axis": -1, "outputs": len(parts)}
        split = Node("Split", [whole, sizes], parts, options, first.name, first.when)
        joined = [_joined(graph, group, place) for place in range(1, len(first.inputs))]
        first.inputs, first.outputs = [first.inputs[0], *joined], [whole]
        replacements |= {node: [] for node in group} | {first: [first, split]}
    graph.replace(replacements)


def _joined(graph: Graph, layers: list[Node], place: int) -> str:
    """One input of these layers, for all their outputs. Where it is left out, it is zeros."""
    given = [graph.constants.get(node.inputs[place]) for node in layers]
    if (some := next((x for x in given if x is not None), None)) is None:
        return ""
    parts = [
        np.zeros(len(graph.constants[node.inputs[1]]), some.dtype) if x is None else x
        for node, x in zip(layers, given, strict=True)
    ]
    return graph.add_constant(np.concatenate([*map(widened, parts)] if place == 2 else parts))


def _memory(graph: Graph, name: str) -> int:
    return int(graph.constants[name].ctypes.data)


def _shared_weights(graph: Graph) -> set[int]:
    uses: dict[int, int] = defaultdict(int)
    for node in graph.nodes:
        for name in node.inputs:
            if name in graph.constants and graph.constants[name].ndim == 2:
                uses[_memory(graph, name)] += 1
    return {address for address, count in uses.items() if count > 1}


def find_networks(graph: Graph, half: bool) -> None:
    """Make each chain of narrow linear layers one nn.MLP."""
    taken: set[Node] = set()
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes[::-1]:
        softmax = node.op == "Softmax" and _is_along_last_axis(graph, node)
        layer = graph.only_source(node.inputs[0]) if softmax else node
        if softmax and layer and "activation" in layer.attributes:
            continue
        chain: list[Node] = []
        while layer and layer not in taken and len(chain) < _MOST_LAYERS and _fits(graph, layer):
            chain.append(layer)
            layer = graph.only_source(layer.inputs[0])
        if len(chain) > 1:
            taken.update(chain)
            if activation := _make_network(graph, node, chain[::-1], softmax, half):
                replacements[chain[0]] = [chain[0], activation]
    graph.replace(replacements)


def _is_along_last_axis(graph: Graph, node: Node) -> bool:
    axis = node.attributes.get("axis", 1 if graph.opset < 13 else -1)
    return axis in (-1, graph.ranks.get(node.inputs[0], 0) - 1)


def _fits(graph: Graph, node: Node) -> bool:
    """Whether a node can be a layer of a fused nn.MLP."""
    if node.op != "linear":
        return False
    weight = graph.constants[node.inputs[1]]
    if max(weight.shape) > _FUSED_WIDTH or weight.dtype not in (FLOAT16, FLOAT32):
        return False
    largest = np.finfo(weight.dtype).max
    return all(abs(graph.constants[name]).max() <= largest for name in node.inputs[1:] if name)


def _make_network(
    graph: Graph, node: Node, chain: list[Node], softmax: bool, half: bool
) -> Node | None:
    """Replaces a chain of layers by an MLP.

    Gives the node that is to follow the chain's last, if it needs one.
    """
    pairs = [(graph.constants[x.inputs[1]], graph.constants.get(x.inputs[2])) for x in chain]
    *hidden, last = (layer.attributes.get("activation") for layer in chain)
    x, weight, bias = chain[0].inputs[0], pairs[-1][0], chain[-1].inputs[2]
    options = {"rank": max(layer.attributes["rank"] for layer in chain), "dtype": weight.dtype}
    if not (half and weight.dtype == FLOAT32 and _network_fits_float16(pairs)):
        network = cm.nn.MLP.from_weights(
            pairs, hidden, "softmax" if softmax else last, weight.dtype
        )
        node.become("mlp", [x], network=network, **options)
        return None

    # Prices pass float16's range, and small probabilities vanish in it. So the last product is
    # scaled to fit, and the kernel that widens it does the rest: the bias, activation and softmax.
    gain = np.ldexp(np.float32(1), np.frexp(abs(weight).sum(1))[1])
    pairs[-1] = weight / gain[:, None], None
    network = cm.nn.MLP.from_weights(pairs, hidden, None, FLOAT16)
    end = chain[-1]
    end.become("mlp", [x, graph.add_constant(gain), bias], network=network, **options)
    if not last:
        return None
    (op, attributes), pre_activations = _ACTIVATIONS[last], graph.new_name("sums")
    outputs, end.outputs = end.outputs, [pre_activations]
    return Node(op, [pre_activations], outputs, dict(attributes), end.name, end.when)


def _network_fits_float16(pairs: list[tuple[NDArray[Any], NDArray[Any] | None]]) -> bool:
    biases = (bias for _, bias in pairs[:-1] if bias is not None)
    return all(fits_float16(weight) for weight, _ in pairs) and all(
        abs(bias).max() <= np.finfo(np.float16).max for bias in biases
    )
