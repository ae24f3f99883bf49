"""Recognising layers and tables of which only the weights are quantised.

Until `make_layers`, such a node's inputs are `x`, codes, a bias, scales and zero points. All but
the first have a row for each output, so that layers can be merged.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import coopml as cm

from ..._graph import Graph, Node
from ..._operators.quantised.blocks import as_rows
from ..._operators.quantised.narrow import integer_range
from ..._values import FLOAT16, FLOAT32, DType
from ..precision import fits_float16
from .weights import Weight, has_constants, identity, layer_of, per_output, weight_of

_BITS = {"int4": 4, "uint4": 4, "int8": 8, "uint8": 8}
_GROUP_STEP, _LONGEST_GROUP = 32, 2**16  # Of a QuantizedLinear.
_FLOATS = FLOAT16, np.dtype(cm.bfloat16), FLOAT32

# Packed codes, scales and zero points, and the attributes that describe them.
_Rows = tuple[tuple[NDArray[Any], ...], dict[str, Any]]


def find_layers(graph: Graph) -> None:
    packed: dict[object, NDArray[Any]] = {}  # By their source, since weights may be tied.
    nodes = []
    for node in graph.nodes:
        rows, bias, x = None, None, node.input(0)
        if node.op == "com.microsoft.MatMulNBits":
            if rows := _stored_rows(graph, node):
                bias = per_output(graph, node.input(5), len(rows[0][0]))
                rows = None if bias is None else rows
        elif node.op == "com.microsoft.GatherBlockQuantized":
            rows, x = _stored_table(graph, node, packed), node.inputs[1]
        elif node.op == "Gather" and node.attributes.get("axis", 0) == 0:
            rows, x = _packed(weight_of(graph, x, False), packed), node.inputs[1]
        elif found := layer_of(graph, node):
            rows, bias = _packed(found[0], packed), found[1]
        if rows:
            (codes, scales, zeros), options = rows
            if bias is None:  # A Gather checks the ids, on the host where it can.
                places = graph.add_constant(np.arange(len(codes), dtype=np.int32))
                ids, x = x, graph.new_name(x)
                nodes.append(Node("Gather", [places, ids], [x], {}, node.name, node.when))
            arrays = (
                codes,
                bias if np.any(bias) else None,
                scales,
                np.broadcast_to(zeros, scales.shape),
            )
            names = ("" if each is None else graph.add_constant(each) for each in arrays)
            node.become("block_rows" if bias is None else "block_linear", [x, *names], **options)
            graph.dtypes.setdefault(node.outputs[0], options["dtype"])
        nodes.append(node)
    graph.nodes = nodes


def _described(
    arrays: tuple[NDArray[Any], ...], bits: int, size: int, inputs: int, dtype: DType
) -> _Rows | None:
    if bits not in (4, 8) or size % _GROUP_STEP or size > _LONGEST_GROUP or dtype not in _FLOATS:
        return None
    return arrays, {"bits": bits, "group_size": size, "in_features": inputs, "dtype": dtype}


def _stored_rows(graph: Graph, node: Node) -> _Rows | None:
    if node.input(4):
        raise ValueError(f"coopml does not support {node.op} with g_idx, which is deprecated")
    if not has_constants(graph, node.inputs[1:]):
        return None
    codes, scales, zeros = (graph.constants.get(node.input(place)) for place in (1, 2, 3))
    options = {"bits": 4} | node.attributes
    outputs, inputs, bits, size = (options[name] for name in ("N", "K", "bits", "block_size"))
    try:
        arrays = as_rows(codes, scales, zeros, outputs, inputs, bits, size)
    except ValueError as error:
        raise ValueError(f"the model is not valid: {node.op} {node.name!r}: {error}") from None
    return _described(arrays, bits, size, inputs, arrays[1].dtype)


def _stored_table(graph: Graph, node: Node, packed: dict[object, NDArray[Any]]) -> _Rows | None:
    options, names = node.attributes, [node.input(place) for place in (0, 2, 3)]
    options["packed"] = graph.dtypes.get(names[0], np.dtype(np.uint8)) == np.uint8
    codes, scales, zeros = map(graph.constants.get, names)
    if codes is None or scales is None or codes.ndim != 2 or not has_constants(graph, names):
        return None
    if options.get("gather_axis", 0) not in (0, -2) or options.get("quantize_axis", 1) not in (
        1,
        -1,
    ):
        return None
    bits, size = options.get("bits", 4), options.get("block_size", 128)
    inputs = codes.shape[1] * (8 // bits if options["packed"] else 1)
    if size < _GROUP_STEP or not codes.size or scales.shape != (len(codes), -(-inputs // size)):
        return None
    if not options["packed"]:
        zeros = np.zeros(scales.shape, codes.dtype) if zeros is None else zeros
        fits = (zeros.shape, zeros.dtype) == (scales.shape, codes.dtype)
        return _packed(Weight(codes, scales, zeros, size, scales.dtype), packed) if fits else None
    if inputs % size:
        codes = np.pad(codes, ((0, 0), (0, -inputs % size * bits // 8)))
    arrays = as_rows(codes, scales, zeros, len(codes), inputs, bits, size)
    return _described(arrays, bits, size, inputs, scales.dtype)


def _packed(weight: Weight | None, packed: dict[object, NDArray[Any]]) -> _Rows | None:
    if not weight or weight.codes.ndim != 2 or weight.codes.dtype.name not in _BITS:
        return None
    (outputs, inputs), bits = weight.codes.shape, _BITS[weight.codes.dtype.name]
    whole = -(-inputs // _GROUP_STEP) * _GROUP_STEP
    size, lowest = (
        min(weight.block_size or whole, whole),
        integer_range(weight.codes.dtype)[0],
    )
    if not _described((), bits, size, inputs, weight.dtype):
        return None

    def unsigned(x: NDArray[Any]) -> NDArray[Any]:
        return x.astype(np.int8 if lowest else np.uint8).view(np.uint8) + np.uint8(-lowest)

    if (key := (identity(weight.codes), size)) not in packed:
        codes = np.pad(unsigned(weight.codes), ((0, 0), (0, -inputs % size)))
        packed[key] = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    scales = np.broadcast_to(weight.scales, (outputs, weight.scales.shape[1]))
    return _described(
        (packed[key], scales, unsigned(weight.zeros)), bits, size, inputs, weight.dtype
    )


def make_layers(graph: Graph, half: bool) -> None:
    """Moves the weights of each such node into a QuantizedLinear. Tied ones get the same."""
    made: dict[object, list[tuple[NDArray[Any], NDArray[Any], cm.nn.QuantizedLinear]]] = {}
    for node in graph.nodes:
        if node.op not in ("block_linear", "block_rows"):
            continue
        codes, scales, zeros = (graph.constants[node.inputs[place]] for place in (1, 3, 4))
        options = dict(node.attributes)
        alike = made.setdefault((identity(codes), *options.items()), [])
        tied = (x for a, b, x in alike if np.array_equal(a, scales) and np.array_equal(b, zeros))
        if (layer := next(tied, None)) is None:
            if half and options["dtype"] == FLOAT32 and fits_float16(scales * 2 ** options["bits"]):
                options["dtype"] = FLOAT16
            layer = cm.nn.QuantizedLinear.from_codes(codes, scales, zeros, **options)
            alike.append((scales, zeros, layer))
        inputs = [node.inputs[0], node.inputs[2]] if node.op == "block_linear" else node.inputs[:1]
        node.become(node.op, inputs, layer=layer, dtype=node.attributes["dtype"])
