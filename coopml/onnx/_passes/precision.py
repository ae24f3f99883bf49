"""Moving a float32 model's products to float16.

A tensor is rounded only if a product or convolution on the matrix cores reads it, or a convolution
or attention gives it. Everything else stays float32: masks, positions, statistics and the residual
stream. `jit` joins the conversions to the kernels beside them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._graph import Graph, Node
from .._values import FLOAT16, FLOAT32

# The inputs that are rounded.
_OPERANDS = {
    "linear": (0, 1),
    "Conv": (0, 1),
    "ConvTranspose": (0, 1),
    "MatMul": (0, 1),
    "attention": (0, 1, 2),
    "Attention": (0, 1, 2, 4, 5),
    "mlp": (0,),
    "block_linear": (0,),
    # They read their input twice before its codes are multiplied.
    "dynamic_linear": (0,),
    "dynamic_conv": (0,),
    "integer_linear": (),
    "integer_conv": (),
    "to_int8": (0,),
}
# These give the dtype that they are asked for.
_CHOOSE_DTYPE = {*_OPERANDS} - {"Conv", "ConvTranspose", "attention", "Attention", "to_int8"}
# A product with fewer terms gains nothing, and is how positions meet their frequencies.
_FEWEST_TERMS = 8
_SMALLEST_TABLE = 2**14


def fits_float16(weight: NDArray[Any]) -> bool:
    """Whether the largest weight is neither out of range nor so small that the rest lose bits."""
    largest = max(weight.max(), -weight.min())
    return bool(largest == 0 or 2.0**-10 <= largest <= np.finfo(np.float16).max)


def before_products(graph: Graph) -> set[str]:
    """The values that a product follows from. No others are rounded for one."""
    found: set[str] = set()
    for node in reversed(graph.nodes):
        if node.op in _OPERANDS or found.intersection(node.outputs):
            found.update(node.needs)
    return found


def narrow(graph: Graph) -> None:
    products, learned = _products(graph)
    wanted = _wanted(graph, products, learned)
    halves: dict[str, str] = {}  # The float16 twin of a value.
    rounded: set[str] = set()  # The values that exist only as their twins.
    nodes: list[Node] = []

    def convert(name: str, to: np.dtype[Any], reader: Node, output: str = "") -> str:
        output = output or graph.new_name(name)
        nodes.append(Node("Cast", [name], [output], {"to": to}, reader.name, reader.when))
        return output

    def widen(name: str, reader: Node) -> str:
        # Only one of an If's branches gives its results.
        return convert(halves[name], FLOAT32, (reader.op == "If" and graph.source(name)) or reader)

    def half_of(name: str, reader: Node) -> str:
        if name not in halves and name in graph.constants:
            halves[name] = graph.add_constant(graph.constants[name].astype(FLOAT16))
        return halves.get(name) or convert(name, FLOAT16, reader)

    for node in graph.nodes:
        places: tuple[int, ...] = ()
        if node in products:
            places = _OPERANDS[node.op]
        elif _passes_on(node) and (node.inputs[0] in rounded or _is_table(graph, node)):
            places = (0,)
        elif node.op == "Concat" and rounded.issuperset(node.inputs):
            places = tuple(range(len(node.inputs)))
        elif node.op in ("Shape", "Size") and node.inputs[0] in rounded:
            node.inputs = [halves[node.inputs[0]]]
        # Each reader widens for itself, which is free, so that no float32 copy is stored.
        node.inputs = [
            half_of(name, node) if name and place in places
            else widen(name, node) if name in rounded
            else name
            for place, name in enumerate(node.inputs)
        ]  # fmt: skip
        nodes.append(node)

        gives_half = bool(places) and node.op != "to_int8"
        if node in products and node.op in _CHOOSE_DTYPE:
            gives_half = node.outputs[0] in wanted and node.op != "mlp"
            node.attributes["dtype"] = FLOAT16 if gives_half else FLOAT32
        for place, name in enumerate(node.outputs):
            if gives_half and name:
                node.outputs[place] = halves[name] = graph.new_name(name)
                rounded.add(name)
            elif name in wanted:
                halves[name] = convert(name, FLOAT16, node)
                if name not in graph.outputs and graph.dtypes.get(name) == FLOAT32:
                    rounded.add(name)
    graph.nodes = nodes
    # The model converts its outputs to the dtypes that it declares.
    graph.outputs = [halves[name] if name in rounded else name for name in graph.outputs]


def _passes_on(node: Node) -> bool:
    if node.op == "MaxPool":  # Its second output is indices.
        return len(node.outputs) == 1
    # The fill of a Pad, which may be a mask's, need not fit float16.
    return node.operator.moves and node.op not in ("Pad", "Dropout")


def _is_table(graph: Graph, node: Node) -> bool:
    """Whether a node looks up embeddings by an input, rather than numbers by position."""
    table = graph.constants.get(node.inputs[0])
    if node.op != "Gather" or table is None or table.dtype != FLOAT32 or table.ndim != 2:
        return False
    large = table.size >= _SMALLEST_TABLE and table.shape[1] >= _FEWEST_TERMS
    return large and not node.attributes.get("axis") and fits_float16(table)


def _products(graph: Graph) -> tuple[set[Node], set[str]]:
    """The nodes that go to the matrix cores, and the values that follow from those.

    A product of other values is arithmetic of masks or positions.
    """
    products: set[Node] = set()
    learned: set[str] = set()
    for node in graph.nodes:
        if node.op in _OPERANDS and _narrows(graph, node, learned):
            products.add(node)
            for place in _OPERANDS[node.op]:
                graph.dtypes.setdefault(node.input(place), FLOAT32)
        if node in products or (node.op != "Shape" and learned.intersection(node.inputs)):
            learned.update(name for name in node.outputs if name)
    return products, learned


def _narrows(graph: Graph, node: Node, learned: set[str]) -> bool:
    if node.op == "mlp":
        return bool(node.attributes["network"].dtype != node.attributes["dtype"])
    if node.op == "block_linear":
        return bool(node.attributes["layer"].dtype != node.attributes["dtype"])
    if node.op.startswith(("dynamic_", "integer_")):
        return "dtype" in node.attributes
    if node.op == "to_int8":  # Its only reader quantises a value before it is ever stored.
        return node.inputs[0] in learned and not graph.only_source(node.inputs[0])
    if node.op in ("linear", "Conv", "ConvTranspose"):
        weight = graph.constants.get(node.inputs[1])
        if expanded := graph.source(node.inputs[1], "expand_weight"):
            codes, scales = map(graph.constants.get, expanded.inputs[:2])
            if codes is None or scales is None or codes.itemsize > 1 or not scales.size:
                return False
            return scales.dtype == FLOAT32 and fits_float16(scales * 256)
        if weight is None or weight.dtype != FLOAT32 or not weight.size:
            return False
        return weight.size >= _FEWEST_TERMS * len(weight) and fits_float16(weight)
    if any(graph.dtypes.get(name) != FLOAT32 for name in node.inputs[:2]):
        return False
    return learned.issuperset(node.inputs[:2]) if node.op == "MatMul" else len(node.outputs) < 4


def _wanted(graph: Graph, products: set[Node], learned: set[str]) -> set[str]:
    """What is rounded where it is made, since a product reads it or a view of it."""
    wanted: set[str] = set()
    for node in reversed(graph.nodes):
        if node in products:
            wanted.update(node.input(place) for place in _OPERANDS[node.op])
        elif _passes_on(node) and wanted.intersection(node.outputs):
            # Of raw features, those that are not picked may be of any size.
            picks = node.op.startswith(("Slice", "Split", "Gather", "Compress", "ArrayFeature"))
            wanted.add("" if picks and node.inputs[0] not in learned else node.inputs[0])
    return wanted - {""}
