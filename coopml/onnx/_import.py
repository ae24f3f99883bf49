"""Turning ONNX's messages into a Graph."""

import graphlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, helper

from ._canonical import canonical, is_small
from ._file import TensorReader
from ._graph import Graph, Node
from ._interface import Tensor
from ._operators import OPERATORS
from ._support import ML, check_support, check_versions, graphs_in, name_of, opset_of
from ._validity import check_size, check_validity
from ._values import CODE, DType

_TAKE_STRINGS = "Cast", "Concat", "Equal", "If", "Shape", "Size", "Where"
_CONSTANT_DTYPES = {"value_float": np.float32, "value_floats": np.float32, "value_ints": np.int64}


class Imported(NamedTuple):
    graph: Graph
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    strings: list[str]
    metadata: dict[str, Any]


def import_model(model: onnx.ModelProto, path: Path | None) -> Imported:
    check_size(model)
    light = canonical(model)
    check_versions(light)
    check_support(light)
    check_validity(light)
    graph, weights = Graph(opset_of(light)), {tensor.name for tensor in model.graph.initializer}
    inputs = {each.name: _describe(each) for each in model.graph.input if each.name not in weights}
    graph.inputs = list(inputs)
    importer, outline = _Importer(graph, path), _with_types(light)
    importer.texts.update(name for name, tensor in inputs.items() if tensor.dtype == np.dtype(str))
    graph.outputs = importer.add(outline, model.graph.initializer, "")
    graph.tidy()

    outputs = {}
    for declared, inferred, name in zip(
        model.graph.output, outline.output, graph.outputs, strict=True
    ):
        described = _describe(declared if declared.type.tensor_type.HasField("shape") else inferred)
        origin = name
        while same := graph.source(origin, "Identity"):
            origin = same.inputs[0]
        if zipped := graph.source(origin, "ZipMap"):
            labels = next(iter(zipped.attributes.values()))
            described = Tensor(np.dtype(np.float32), (None, len(labels)), labels)
        elif name in importer.texts:
            described = described._replace(dtype=np.dtype(str))
        outputs[declared.name] = described
    return Imported(graph, inputs, outputs, list(importer.codes), _metadata(model))


def _metadata(model: onnx.ModelProto) -> dict[str, Any]:
    return {
        "producer_name": model.producer_name,
        "graph_name": model.graph.name,
        "graph_description": model.graph.doc_string,
        "domain": model.domain,
        "description": model.doc_string,
        "version": model.model_version,
        "custom_metadata_map": {each.key: each.value for each in model.metadata_props},
    }


def _with_types(light: onnx.ModelProto) -> onnx.GraphProto:
    """The graph with the types that ONNX can infer. Its large weights become inputs."""
    graph, declared = light.graph, {value.name for value in light.graph.input}
    _sort(graph)
    small = [x for x in graph.initializer if is_small(x)]
    graph.input.extend(
        helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in graph.initializer
        if not is_small(x) and x.name not in declared
    )
    graph.ClearField("initializer")
    graph.initializer.extend(small)
    try:
        return onnx.shape_inference.infer_shapes(light, check_type=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the model is not valid: {error}") from None


def _sort(graph: onnx.GraphProto) -> None:
    """Sorts the nodes topologically, as ONNX requires. Some converters just append theirs."""
    nodes = list(graph.node)
    sources = {name: i for i, node in enumerate(nodes) for name in node.output if name}

    def earlier(node: onnx.NodeProto) -> set[int]:
        inner = [x for each in node.attribute if each.HasField("g") for x in graphs_in(each.g)]
        reads = [*node.input, *(value.name for branch in inner for value in branch.output)]
        reads += (name for branch in inner for reader in branch.node for name in reader.input)
        return {sources[name] for name in reads if name in sources}

    needs = dict(enumerate(map(earlier, nodes)))
    if all(source < i for i, found in needs.items() for source in found):
        return
    try:
        order = [*graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError:
        raise ValueError("the model is not valid: its nodes form a cycle") from None
    graph.ClearField("node")
    graph.node.extend(nodes[i] for i in order)


def _dtype(number: int) -> DType | None:
    if number == TensorProto.STRING:
        return np.dtype(str)
    return np.dtype(helper.tensor_dtype_to_np_dtype(number)) if number else None


def _describe(value: onnx.ValueInfoProto) -> Tensor:
    tensor, shape = value.type.tensor_type, None
    if tensor.HasField("shape"):
        shape = tuple(
            n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or None
            for n in tensor.shape.dim
        )
    return Tensor(_dtype(tensor.elem_type), shape)


class _Importer:
    def __init__(self, graph: Graph, path: Path | None) -> None:
        self.graph, self.read = graph, TensorReader(path).read
        self.names = {name: name for name in ("", *graph.inputs)}  # Ours, by the model's.
        self.codes: dict[str, int] = {}
        self.texts: set[str] = set()  # The values that hold codes of strings.

    def add(self, proto: onnx.GraphProto, weights: Iterable[TensorProto], when: str) -> list[str]:
        """Append a graph or a branch, and return its outputs."""
        for tensor in weights:
            self.names[tensor.name] = self._constant(self.read(tensor))
        for node in proto.node:
            self._add_node(node, when)
        for value in (*proto.input, *proto.value_info, *proto.output):
            (dtype, shape, *_), name = _describe(value), self.names.get(value.name)
            if name and dtype is not None:
                self.graph.dtypes.setdefault(name, CODE if dtype.kind == "U" else dtype)
            if name and shape is not None:
                self.graph.ranks.setdefault(name, len(shape))
        return [self.names[value.name] for value in proto.output]

    def _add_node(self, proto: onnx.NodeProto, when: str) -> None:
        op, inputs = name_of(proto), [self.names[name] for name in proto.input]
        attributes = {each.name: self._attribute(each) for each in proto.attribute}
        if op == "Constant" and len(attributes) == len(proto.output) == 1:
            ((kind, value),) = attributes.items()
            x = np.asarray(value, _CONSTANT_DTYPES.get(kind))
            self.names[proto.output[0]] = self._constant(x)
            return

        outputs = [name and self.graph.new_name(name) for name in proto.output]
        while outputs and not outputs[-1]:
            outputs.pop()
        node = Node(op, inputs, outputs, attributes, proto.name, when)
        if op == "If":
            self._add_branches(node)
        self._follow_strings(node)
        _check_signature(self._completed(node))
        self.graph.nodes.append(node)
        self.names.update(zip(proto.output, outputs, strict=False))

    def _add_branches(self, node: Node) -> None:
        for branch in "then_branch", "else_branch":
            taken = self.graph.new_name(branch)
            test = {"taken_if": branch == "then_branch"}
            self.graph.nodes.append(
                Node("branch", node.inputs[:1], [taken], test, node.name, node.when)
            )
            proto = node.attributes.pop(branch)
            node.inputs += self.add(proto, proto.initializer, taken)

    def _completed(self, node: Node) -> Node:
        if node.operator.prepare:
            try:
                node.attributes, weights = node.operator.prepare(**node.attributes)
            except (IndexError, TypeError, ValueError) as error:
                raise ValueError(f"{node.op} {node.name!r}: {error}") from error
            node.inputs += ("" if x is None else self._constant(np.asarray(x)) for x in weights)
        attributes, parameters = node.attributes, node.operator.signature.parameters
        for name in node.operator.weights:
            numbers = attributes.pop(name, ())
            node.inputs.append(self._constant(np.array(numbers, np.float32)) if numbers else "")
        if (
            node.op == "LinearClassifier"
            and not node.operator.strings
            and "classlabels_strings" in attributes
        ):
            attributes["classlabels_ints"] = tuple(
                self._encode(attributes.pop("classlabels_strings"))
            )
            self.texts.add(node.outputs[0])
        for name, value in ("opset", self.graph.opset), ("outputs", len(node.outputs)):
            if name in parameters:
                attributes[name] = value
        return node

    def _follow_strings(self, node: Node) -> None:
        given = any(name in self.texts for name in node.inputs)
        operator, attributes = node.operator, node.attributes
        if operator.gives_strings and operator.gives_strings(attributes, given):
            self.texts.update(node.outputs[:1])
        for name in operator.strings:
            if (value := attributes.get(name, _default_string(node.op, name))) is not None:
                attributes[name] = self._codes_in(value)
        if node.op == "Cast" and given != (node.attributes["to"].kind == "U"):
            raise ValueError("coopml does not support a Cast between strings and numbers")
        if not given or operator.strings:
            return
        if not node.operator.moves and node.op not in _TAKE_STRINGS:
            raise ValueError(f"coopml does not support {node.op} of strings")
        if node.op == "Cast":
            node.become("Identity", node.inputs)
        if node.op not in ("Equal", "Shape", "Size"):
            self.texts.update(node.outputs)

    def _attribute(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self.read(attribute.t)
        value = helper.get_attribute_value(attribute)
        if attribute.name in ("to", "output_dtype"):
            return _dtype(value)
        if attribute.type == AttributeProto.STRINGS:
            return tuple(map(_text, value))
        return tuple(value) if isinstance(value, list) else _text(value)

    def _encode(self, strings: Any) -> list[int]:
        return [self.codes.setdefault(_text(each), len(self.codes)) for each in strings]

    def _codes_in(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            is_text = value.dtype.kind in "OSU"
            return (
                np.array(self._encode(value.flat), CODE).reshape(value.shape) if is_text else value
            )
        return self._encode([value])[0] if isinstance(value, str) else tuple(self._encode(value))

    def _constant(self, x: NDArray[Any]) -> str:
        name = self.graph.add_constant(self._codes_in(x))
        if x.dtype.kind in "OSU":
            self.texts.add(name)
        return name


def _default_string(op: str, name: str) -> str | None:
    known = onnx.defs.get_schema(op, ML).attributes if onnx.defs.has(op, ML) else {}
    return known[name].default_value.s.decode() or None if name in known else None


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _check_signature(node: Node) -> None:
    signature = OPERATORS[node.op].signature
    device = {"device": None} if "device" in signature.parameters else {}
    try:
        signature.bind(*node.inputs, **node.attributes, **device)
    except TypeError as error:
        raise ValueError(f"the model is not valid: {node.op} {node.name!r}: {error}") from None
