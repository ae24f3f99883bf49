"""Taking onnxruntime's fused operators apart, and typing the values that follow from them."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

from .._graph import Graph, Node
from .._operators.microsoft import EXPANSIONS

# Their first results have the dtype and the rank of their first inputs.
_ALIKE = {
    *("LayerNormalization", "RMSNormalization", "Softmax", "Attention", "Split", "Transpose"),
    *("add_own_bias", "cached_attention", "rotate_heads", "transpose_matrices"),
    "com.microsoft.MatMulNBits",
}


def expand(graph: Graph) -> None:
    nodes: list[Node] = []
    read = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
    for node in graph.nodes:
        nodes += _Expander(graph, node, read).nodes() if node.op in EXPANSIONS else [node]
    if nodes != graph.nodes:
        graph.nodes = nodes
        for node in nodes:
            _infer_dtypes(graph, node)
            _infer_rank(graph, node)


class _Expander:
    """The `Builder` for one node."""

    def __init__(self, graph: Graph, node: Node, read: set[str]) -> None:
        self._graph, self._node, self._read = graph, node, read
        self._made: list[Node] = []

    def nodes(self) -> list[Node]:
        node = self._node
        for name, formal in zip(
            node.inputs, node.operator.signature.parameters.values(), strict=False
        ):
            if not name and formal.annotation is str and formal.default is formal.empty:
                raise ValueError(f"the model is not valid: {node.op} lacks its input {formal.name}")
        results = EXPANSIONS[node.op](self, *node.inputs, **node.attributes)
        results = [results] if isinstance(results, str) else results
        for place, (result, name) in enumerate(zip(results, node.outputs, strict=False)):
            if name and result:
                self._made.append(Node("Identity", [result], [name], {}, node.name, node.when))
            elif name:
                self.refuse(f"its output {place}", name in self._read)
        return self._made

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self._graph.new_name(op) for _ in range(count)]
        node = Node(op, list(inputs), outputs, attributes, self._node.name, self._node.when)
        signature = node.operator.signature
        for name, value in ("opset", self._graph.opset), ("outputs", count):
            if name in signature.parameters:
                attributes.setdefault(name, value)
        signature.bind_partial(**attributes)
        self._made.append(node)
        return list(outputs)

    def constant(self, x: ArrayLike) -> str:
        return self._graph.add_constant(np.asarray(x))

    def value(self, name: str) -> NDArray[Any] | None:
        return self._graph.constants.get(name)

    def source(self, name: str, op: str) -> list[str]:
        node = self._graph.source(name, op)
        return node.inputs if node else []

    def before_narrowing(self, name: str) -> str:
        wide = (x for x in self.source(name, "Cast") if self._graph.dtypes.get(x) == np.int64)
        return next(wide, name)

    def refuse(self, what: str, is_there: object) -> None:
        if is_there:
            raise ValueError(f"coopml does not support {self._node.op} with {what}")


def _infer_dtypes(graph: Graph, node: Node) -> None:
    """Fills in the dtypes that ONNX's inference could not reach, by the operator's schema."""
    groups: dict[str, list[str]] = {}  # Of values that have one dtype.
    if "." not in node.op and onnx.defs.has(node.op):
        schema = onnx.defs.get_schema(node.op)
        for names, formal in (node.inputs, schema.inputs), (node.outputs, schema.outputs):
            for name, parameter in zip(names, formal, strict=False):
                if parameter.is_homogeneous:
                    groups.setdefault(parameter.type_str, []).append(name)
    if node.op in _ALIKE or node.op == "split_heads":
        groups["alike"] = [node.inputs[0], node.outputs[0]]
    if node.op == "Cast":
        graph.dtypes.setdefault(node.outputs[0], node.attributes["to"])
    for names in groups.values():
        if known := [graph.dtypes[name] for name in names if name and name in graph.dtypes]:
            for name in filter(None, names):
                graph.dtypes.setdefault(name, known[0])


def _infer_rank(graph: Graph, node: Node) -> None:
    def rank(name: str) -> int | None:
        return graph.constants[name].ndim if name in graph.constants else graph.ranks.get(name)

    given = [rank(name) for name in node.inputs if name]
    if node.op in _ALIKE or node.op in ("Identity", "Conv"):
        given = given[:1]
    elif node.op == "Gemm":
        given = [2]
    elif not node.operator.elementwise and (node.op != "MatMul" or 1 in given):
        return
    if given and None not in given:
        graph.ranks.setdefault(node.outputs[0], max(n or 0 for n in given))
