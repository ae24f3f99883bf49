"""Turning ONNX's messages into a Graph."""

import copy
import graphlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import AttributeProto, TensorProto, helper

from ._canonical import canonical, is_forest_list, is_small
from ._file import TensorReader
from ._graph import LOOPS, Graph, Node, Program
from ._interface import Tensor
from ._older import upgrade
from ._operators import OPERATORS
from ._support import (
    ML,
    check_support,
    check_versions,
    definition_of,
    graphs_in,
    name_of,
    names_a_type,
    opset_of,
    opsets_of,
    outer_names,
    unwrapped,
)
from ._validity import carried_by, check_size, check_validity
from ._values import CODE, DType

_TAKE_STRINGS = "Cast", "Concat", "Equal", "If", "Shape", "Size", "Where"
_CONSTANT_DTYPES = {"value_float": np.float32, "value_floats": np.float32, "value_ints": np.int64}


class Imported(NamedTuple):
    program: Program
    strings: list[str]
    metadata: dict[str, Any]


def import_model(model: onnx.ModelProto, path: Path | None) -> Imported:
    lists: list[AttributeProto] = []
    light = _checked(model, lists)
    graph, weights = Graph(opset_of(light)), {tensor.name for tensor in model.graph.initializer}
    inputs = {each.name: _describe(each) for each in model.graph.input if each.name not in weights}
    importer, outline = _Importer(graph, inputs, lists, path), light.graph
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
    return Imported(Program(graph, inputs, outputs), list(importer.codes), _metadata(model))


def _checked(model: onnx.ModelProto, lists: list[AttributeProto]) -> onnx.ModelProto:
    """The canonical model with its types, in which every operator is in the table."""
    check_size(model)
    light = canonical(model, lists)
    check_versions(light)
    upgrade(light)
    # The standard's functions call each other, though not in a circle.
    while True:
        check_support(light)
        check_validity(light)
        light, opsets = _with_types(light), opsets_of(light)
        graphs = list(graphs_in(light.graph))
        if not any(definition_of(node, opsets) for graph in graphs for node in graph.node):
            return light
        types = {
            x.name: helper.make_tensor_type_proto(x.data_type, x.dims)
            for graph in graphs
            for x in graph.initializer
        }
        types |= {x.name: x.type for graph in graphs for x in _values(graph)}
        light = canonical(light, lists, types)


def _values(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The values whose types are known."""
    return [x for x in (*graph.input, *graph.value_info, *graph.output) if x.type.ByteSize()]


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


def _with_types(light: onnx.ModelProto) -> onnx.ModelProto:
    """The model with the types that ONNX can infer. Its large weights become inputs."""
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
        return onnx.shape_inference.infer_shapes(light, check_type=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(f"the model is not valid: {error}") from None


def _sort(graph: onnx.GraphProto) -> None:
    """Sorts the nodes topologically, as ONNX requires. Some converters just append theirs."""
    nodes = list(graph.node)
    sources = {name: i for i, node in enumerate(nodes) for name in node.output if name}

    def earlier(node: onnx.NodeProto) -> set[int]:
        inner = (name for x in node.attribute if x.HasField("g") for name in outer_names(x.g))
        return {sources[name] for name in (*node.input, *inner) if name in sources}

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
    kind, within = unwrapped(value.type)
    tensor, shape = kind.tensor_type, None
    if tensor.HasField("shape"):
        shape = tuple(
            n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else n.dim_param or None
            for n in tensor.shape.dim
        )
    return Tensor(_dtype(tensor.elem_type), shape, within=within)


class _Importer:
    def __init__(
        self, graph: Graph, inputs: Iterable[str], lists: list[AttributeProto], path: Path | None
    ) -> None:
        self.read, self.lists = TensorReader(path).read, lists
        self.codes: dict[str, int] = {}
        self.types: dict[str, Tensor] = {}  # By the model's names.
        self._begin(graph, inputs)

    def _begin(self, graph: Graph, inputs: Iterable[str]) -> None:
        self.graph, graph.inputs = graph, list(inputs)
        self.names = {name: name for name in ("", *graph.inputs)}  # Ours, by the model's.
        self.texts: set[str] = set()  # The values that hold codes of strings.

    def add(self, proto: onnx.GraphProto, weights: Iterable[TensorProto], when: str) -> list[str]:
        """Append a graph or a branch, and return its outputs."""
        described = [(value.name, _describe(value)) for value in _values(proto)]
        self.types.update(reversed(described))
        for tensor in weights:
            self.names[tensor.name] = self._constant(x := self.read(tensor))
            self.types[tensor.name] = Tensor(_dtype(tensor.data_type), x.shape)
        for node in proto.node:
            self._add_node(node, when)
        self._note_types(described)
        return [self.names[value.name] for value in proto.output]

    def _note_types(self, described: Iterable[tuple[str, Tensor]]) -> None:
        for original, (dtype, shape, _, within) in described:
            if within or not (name := self.names.get(original)):
                continue
            if dtype is not None:
                self.graph.dtypes.setdefault(name, CODE if dtype.kind == "U" else dtype)
            if shape is not None:
                self.graph.ranks.setdefault(name, len(shape))

    def _add_node(self, proto: onnx.NodeProto, when: str) -> None:
        op, inputs = name_of(proto), [self.names[name] for name in proto.input]
        attributes = {each.name: self._attribute(each, op) for each in proto.attribute}
        if op == "Constant":
            if not len(attributes) == len(proto.output) == 1:
                raise ValueError(f"the Constant {proto.name!r} needs one value and one output")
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
        if op in LOOPS:
            self._add_body(node, carried_by(proto))
        else:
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

    def _add_body(self, node: Node, carried: int) -> None:
        """Make a loop's body a Program, and what it reads from outside inputs of both.

        An output that is carried has the name of the input that it becomes.
        """
        proto, is_loop = node.attributes["body"], node.op == "Loop"
        outer, formals = outer_names(proto), [value.name for value in proto.input]
        node.inputs += [""] * (len(formals) - len(node.inputs))
        node.inputs += (self.names[name] for name in outer)
        inputs = {value.name: _describe(value) for value in proto.input}
        inputs |= {name: self.types.get(name, Tensor(None, None)) for name in outer}
        if is_loop:
            # Some exporters make the iteration's number and the condition vectors of one.
            shapes = [(1,) if inputs[name].shape else () for name in formals[:2]]
            inputs[formals[0]] = Tensor(np.dtype(np.int64), shapes[0])
            node.attributes["shapes"] = tuple(shapes)

        inner = copy.copy(self)
        inner._begin(graph := Graph(self.graph.opset, elements=self.graph.elements), inputs)
        inner.texts.update(x for x, y in zip(inputs, node.inputs, strict=True) if y in self.texts)
        graph.outputs = inner.add(proto, proto.initializer, "")
        inner._note_types(inputs.items())
        results = zip(node.outputs, graph.outputs[is_loop:], strict=False)
        self.texts.update(name for name, result in results if name and result in inner.texts)

        changed = formals[is_loop : 2 * is_loop + carried]
        scanned = {graph.new_name("row"): _describe(x) for x in proto.output[len(changed) :]}
        outputs = dict(zip(changed, map(_describe, proto.output), strict=False)) | scanned
        node.attributes["body"] = Program(graph, inputs, outputs)
        node.attributes |= {"carried": carried, "scanned": scanned, "formals": len(formals)}

    def _completed(self, node: Node) -> Node:
        if node.operator.prepare:
            try:
                node.attributes, weights = node.operator.prepare(**node.attributes)
            except (IndexError, TypeError, ValueError) as error:
                raise ValueError(f"{node.op} {node.name!r}: {error}") from error
            node.inputs += ("" if x is None else self._constant(np.asarray(x)) for x in weights)
        attributes, parameters = node.attributes, node.operator.signature.parameters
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

    def _attribute(self, attribute: AttributeProto, op: str) -> Any:
        if attribute.type == AttributeProto.TENSOR:
            return self.read(attribute.t)
        if attribute.type == AttributeProto.TYPE_PROTO:  # Only an empty optional has one.
            return None
        if is_forest_list(attribute, op):
            attribute = self.lists[attribute.i]
            if attribute.type != AttributeProto.STRINGS:
                is_whole = attribute.type == AttributeProto.INTS
                return np.array(attribute.ints) if is_whole else np.array(attribute.floats, "f")
        if attribute.type == AttributeProto.STRINGS:
            return tuple(map(bytes.decode, attribute.strings[:]))
        value = helper.get_attribute_value(attribute)
        if names_a_type(attribute, op):
            return _dtype(value)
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
        self.graph.elements["read"] += x.size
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
