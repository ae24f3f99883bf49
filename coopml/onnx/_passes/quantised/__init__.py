"""Keeping a quantised model's weights small, and giving its layers the kernels that read them."""

from ..._graph import Graph
from .. import constants
from . import blocks, integers, pairs

__all__ = ["blocks", "fold", "integers", "pairs"]


def fold(graph: Graph) -> None:
    """`constants.fold`, but weights behind DequantizeLinear stay as codes."""
    held = [node for node in graph.nodes if node.op == "DequantizeLinear"]
    for node in held:
        node.op = "expand_weight"
    constants.fold(graph)
    for node in held:
        codes, scale = (graph.constants.get(name) for name in node.inputs[:2])
        if codes is None or sum(n > 1 for n in codes.shape) < 2:
            node.op = "DequantizeLinear"
        if scale is not None:
            dtype = node.attributes.get("output_dtype")
            graph.dtypes.setdefault(node.outputs[0], scale.dtype if dtype is None else dtype)
    if held:
        constants.fold(graph)
