"""Bringing a canonical model of an older opset up to opset 11.

Most operators only gained dtypes, attributes or negative axes. The onnx package's own converter
would need the weights, and does not expect damaged models.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from ._support import graphs_in, opset_of

OLDEST_OPSET, _TARGET = 7, 11
# The attributes that became inputs, in order, and the opset in which they did.
_MOVED = {
    "Clip": (11, "min", "max"),
    "Pad": (11, "pads", "value"),
    "Slice": (10, "starts", "ends", "axes"),
    "TopK": (10, "k"),
    "Upsample": (9, "scales"),
}


def upgrade(model: onnx.ModelProto) -> None:
    if (opset := opset_of(model)) >= _TARGET:
        return
    names = (f"\0upgraded{n}" for n in itertools.count())
    # Inner graphs come first, since rewriting a graph copies its nodes.
    for graph in reversed([*graphs_in(model.graph)]):
        nodes = [new for node in graph.node for new in _upgraded(node, opset, names)]
        graph.ClearField("node")
        graph.node.extend(nodes)
    for each in model.opset_import:
        each.version = each.version if each.domain else _TARGET


def _upgraded(node: NodeProto, opset: int, names: Iterator[str]) -> Iterator[NodeProto]:
    op, given = node.op_type, {each.name: each for each in node.attribute}
    if node.domain or not onnx.defs.has(op, _TARGET):
        yield node
        return
    known = onnx.defs.has(op, OLDEST_OPSET)
    if known and onnx.defs.get_schema(op, OLDEST_OPSET).since_version > opset:
        raise _refusal(op, opset)

    since, *moved = _MOVED.get(op, (0,))
    for name in map(str, moved if opset < int(since) else ()):
        node.input.append(next(names) if name in given else "")
        if name in given:
            x = np.array(helper.get_attribute_value(given.pop(name)))
            x = x.astype(np.float32 if x.dtype.kind == "f" else np.int64)
            is_like_input = name in ("min", "max", "value")
            constant = next(names) if is_like_input else node.input[-1]
            value = numpy_helper.from_array(x if is_like_input else x.reshape(-1))
            yield helper.make_node("Constant", [], [constant], value=value)
            if is_like_input:
                yield helper.make_node("CastLike", [constant, node.input[0]], node.input[-1:])

    if op in ("Upsample", "Resize"):
        # In opset 10, the pixel that is nearest depends on whether the image grows.
        if op == "Resize" and ("mode" not in given or given["mode"].s == b"nearest"):
            raise _refusal("Resize with mode=nearest", opset)
        node.op_type = "Resize"
        node.input.insert(1, next(names))
        no_region = numpy_helper.from_array(np.zeros(0, np.float32))
        yield helper.make_node("Constant", [], node.input[1:2], value=no_region)
        for name, text in (
            ("coordinate_transformation_mode", "asymmetric"),
            ("nearest_mode", "floor"),
        ):
            given[name] = helper.make_attribute(name, text)
    elif op == "Scatter":
        node.op_type = "ScatterElements"
    elif op == "BatchNormalization" and "spatial" in given and given["spatial"].i:
        del given["spatial"]
    elif op == "Scan" and opset < 9:
        if node.input[0]:
            raise _refusal("Scan with sequence_lens", opset)
        yield _scan_of_batches(node, names)
        return
    node.ClearField("attribute")
    node.attribute.extend(given.values())
    yield node


def _scan_of_batches(node: NodeProto, names: Iterator[str]) -> NodeProto:
    """The first Scan had a batch axis in all its values, so it is a scan of scans."""
    inputs, outputs = ([next(names) for _ in side] for side in (node.input[1:], node.output))
    inner = NodeProto(op_type="Scan", name=node.name, input=inputs, output=outputs)
    inner.attribute.extend(node.attribute)
    for each in inner.attribute:
        each.name = "scan_input_directions" if each.name == "directions" else each.name
    sides = ([onnx.ValueInfoProto(name=name) for name in side] for side in (inputs, outputs))
    body = helper.make_graph([inner], "batch", *sides)  # type: ignore[arg-type]
    return helper.make_node(
        "Scan", node.input[1:], node.output, node.name, body=body, num_scan_inputs=len(inputs)
    )


def _refusal(what: str, opset: int) -> ValueError:
    return ValueError(
        f"the model needs what coopml does not support: {what} of opset {opset}; convert it to a "
        "later opset with onnx.version_converter"
    )
