"""What ONNX forbids and its shape inference lets pass, and the limits on a graph's size."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from ._graph import LOOPS
from ._support import graphs_in, opset_of

MOST_NODES = 100_000
_MOST_FUNCTION_DEPTH = 64
_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single
_Name = tuple[str, str, str]


def check_size(model: onnx.ModelProto) -> None:
    """Raises if the model would be too large once its functions are inlined.

    A few functions that call each other can make any number of nodes.
    """
    bodies = {
        (f.domain, f.name, f.overload): [*_calls(f.node), *_calls_in(f.attribute_proto)]
        for f in model.functions
    }
    needs = {name: bodies.keys() & set(calls) for name, calls in bodies.items()}
    sizes: dict[_Name, int] = {}
    depths: dict[_Name, int] = {}
    try:
        for name in graphlib.TopologicalSorter(needs).static_order():
            sizes[name] = 1 + sum(sizes.get(call, 1) for call in bodies[name])
            depths[name] = 1 + max((depths[call] for call in needs[name]), default=0)
            if depths[name] > _MOST_FUNCTION_DEPTH:
                raise ValueError(f"its functions are nested more than {_MOST_FUNCTION_DEPTH} deep")
    except graphlib.CycleError:
        raise ValueError("the model is not valid: one of its functions calls itself") from None
    if (count := sum(sizes.get(call, 1) for call in _calls(model.graph.node))) > MOST_NODES:
        raise ValueError(f"the model has {count:,} nodes, and the limit is {MOST_NODES:,}")


def check_validity(model: onnx.ModelProto) -> None:
    """Raises for a model that breaks ONNX's rules. It must have passed `check_support`."""
    opset = opset_of(model)
    _check_unique("outputs", (value.name for value in model.graph.output))
    for graph in graphs_in(model.graph):
        given = [value.name for value in graph.input]
        weights = [tensor.name for tensor in graph.initializer]
        _check_unique("inputs", given)
        _check_unique("weights", weights)
        computed = (name for node in graph.node for name in node.output if name)
        _check_unique("values", [*{*given, *weights}, *computed])
        for node in graph.node:
            if problem := next(_problems_of(node, opset), None):
                raise ValueError(f"the model is not valid: {node.op_type} {node.name!r} {problem}")


def _calls(nodes: Iterable[NodeProto]) -> Iterator[_Name]:
    for node in nodes:
        yield node.domain, node.op_type, node.overload
        yield from _calls_in(node.attribute)


def _calls_in(attributes: Iterable[AttributeProto]) -> Iterator[_Name]:
    for attribute in attributes:
        for graph in attribute.g, *attribute.graphs:
            yield from _calls(graph.node)


def _check_unique(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise ValueError(f"the model is not valid: {count} of its {what} are named {name!r}")


def _problems_of(node: NodeProto, opset: int) -> Iterator[str]:
    op = node.op_type
    schema: Any
    if not onnx.defs.has(op, node.domain):  # Only its function's signature describes it.
        return
    if node.domain:
        schema = onnx.defs.get_schema(op, node.domain)
    elif onnx.defs.has(op, opset):
        schema = onnx.defs.get_schema(op, opset)
    else:  # onnxruntime's optimiser writes LayerNormalization into opsets that lack it.
        schema = onnx.defs.get_schema(op)
    for what, names, formal, least, most in (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            yield f"cannot have {len(names)} {what}s"
        for place, name in enumerate(names):
            parameter = formal[min(place, len(formal) - 1)]
            if not name and parameter.option == _REQUIRED:
                yield f"lacks its {what} {parameter.name}"
    known, given = schema.attributes, [attribute.name for attribute in node.attribute]
    if len(set(given)) < len(given):
        yield "has an attribute twice"
    for attribute in node.attribute:
        if attribute.name not in known:
            yield f"has no attribute {attribute.name} in opset {opset}"
        elif attribute.type != int(expected := known[attribute.name].type):
            yield f"needs {expected.name} for its attribute {attribute.name}"
        elif attribute.type == attribute.GRAPH:
            yield from _graph_problems(node, attribute.name, attribute.g)
        elif attribute.name == "num_outputs" and attribute.i != len(node.output):
            yield f"has {len(node.output)} outputs, but num_outputs={attribute.i}"
    for name, attribute in known.items():
        if attribute.required and name not in given:
            yield f"lacks the attribute {name}"


def _graph_problems(node: NodeProto, name: str, graph: onnx.GraphProto) -> Iterator[str]:
    op = node.op_type
    if op not in ("If", "Loop", "Scan", "SequenceMap"):
        return
    inputs = 0 if op == "If" else max(len(node.input), 2 * (op == "Loop"))
    outputs = len(node.output) + (op == "Loop")
    if (len(graph.input), len(graph.output)) != (inputs, outputs):
        yield f"needs a {name} with {inputs or 'no'} inputs and {outputs} outputs"
    if op != "If" and not all(node.input[2 * (op == "Loop") :]):
        yield "lacks an input"
    if op in LOOPS and not 0 <= (carried := carried_by(node)) <= len(node.output):
        yield f"carries {carried} values, and has {len(node.output)} outputs"
    if op == "Scan" and carried >= inputs:
        yield "has no input to scan"


def carried_by(loop: NodeProto) -> int:
    """How many values go from one iteration of a Loop or a Scan to the next."""
    if loop.op_type == "Loop":
        return max(len(loop.input) - 2, 0)
    return len(loop.input) - sum(x.i for x in loop.attribute if x.name == "num_scan_inputs")
