"""Finding the codes behind a product's weight, and its bias."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._graph import Graph, Node
from ..._values import FLOAT32, DType, is_float


class Weight(NamedTuple):
    """Its first axis is the outputs. Scales and zero points are (outputs or 1, blocks)."""

    codes: NDArray[Any]
    scales: NDArray[Any]
    zeros: NDArray[Any]
    block_size: int  # 0 if a row is one block.
    dtype: DType


def has_constants(graph: Graph, names: list[str]) -> bool:
    return all(name in graph.constants for name in names if name)


def weight_of(graph: Graph, name: str, transposed: bool) -> Weight | None:
    """A dequantised constant, if its scales belong to outputs or to blocks of a matrix's rows."""
    swap = graph.source(name, "Transpose")
    if swap and swap.attributes.get("perm", (1, 0)) != (1, 0):
        return None
    node = graph.source(swap.inputs[0] if swap else name, "expand_weight")
    if not node or not has_constants(graph, node.inputs):
        return None
    codes, scales = (graph.constants[name] for name in node.inputs[:2])
    zeros = graph.constants.get(node.input(2), np.zeros(scales.shape, codes.dtype))
    axis, size = node.attributes.get("axis", 1), node.attributes.get("block_size", 0)
    if (codes.ndim != 2 and (swap or transposed or size)) or not -codes.ndim <= axis < codes.ndim:
        return None
    if transposed != bool(swap):
        codes, scales, zeros, axis = codes.T, scales.T, zeros.T, axis + 1
    if not codes.size or zeros.size != scales.size or zeros.dtype != codes.dtype:
        return None
    axis, dtype = axis % codes.ndim, graph.dtypes[node.outputs[0]]
    if scales.size == 1 or (not size and axis == 0 and scales.size == len(codes)):
        return Weight(codes, scales.reshape(-1, 1), zeros.reshape(-1, 1), 0, dtype)
    blocks = size > 0 and axis == 1 and (len(codes), -(-codes.shape[1] // size))
    fits = scales.shape == zeros.shape == blocks
    return Weight(codes, scales, zeros, size, dtype) if fits else None


def layer_of(graph: Graph, node: Node) -> tuple[Weight, NDArray[Any]] | None:
    """The weight and the float32 bias of a MatMul, Gemm or Conv, if the weight is quantised."""
    options = node.attributes
    if node.op not in ("MatMul", "Gemm", "Conv") or options.get("transA"):
        return None
    weight = weight_of(graph, node.inputs[1], node.op != "Conv" and not options.get("transB"))
    if not weight or (weight.codes.ndim == 2) == (node.op == "Conv"):
        return None
    if options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return None
    bias = per_output(graph, node.input(2), len(weight.codes))
    return None if bias is None else (weight, bias)


def per_output(graph: Graph, name: str, count: int) -> NDArray[Any] | None:
    """A constant number or vector of floats, as a float32 vector. No name gives zeros."""
    x = graph.constants.get(name) if name else np.zeros((), FLOAT32)
    if x is None or x.shape not in ((), (1,), (count,)) or not is_float(x.dtype):
        return None
    return np.broadcast_to(x, count).astype(FLOAT32)


def identity(*arrays: NDArray[Any]) -> tuple[object, ...]:
    """A key that is equal for equal views of one memory, as long as that is kept."""
    return tuple((x.ctypes.data, x.shape, x.strides, x.dtype) for x in arrays)
