"""What cannot be run, found in the canonical model before any weight is read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper

from ._graph import LOOPS
from ._operators import OPERATORS
from ._operators.table import REGISTERED, registered_name
from ._values import NARROW

# A later opset may change what an operator means. Newer models load if the onnx package knows
# their opset, and says that none of their operators has changed.
NEWEST_OPSET = 29
_NEWEST_ML_OPSET, _NEWEST_IR_VERSION = 5, 14
ML = "ai.onnx.ml"

_TYPES = {
    getattr(TensorProto, name)
    for name in (
        *("BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", "STRING", "UNDEFINED"),
        *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)),
    )
} | {helper.np_dtype_to_tensor_dtype(dtype) for dtype in NARROW}
_TYPE_ATTRIBUTES = "to", "output_dtype"
# What the loader turns into something else.
_CONSUMED = {"If": ("then_branch", "else_branch")}
_WITHIN = (), ("seq",), ("optional",), ("optional", "seq")
_CONTAINERS = {"sequence_type": "seq", "optional_type": "optional"}


def opset_of(model: onnx.ModelProto) -> int:
    versions = (each.version for each in model.opset_import if not each.domain)
    return max(versions, default=NEWEST_OPSET)


def name_of(node: NodeProto) -> str:
    """Its operator's name in the table."""
    if (registered := registered_name(node.domain, node.op_type)) in OPERATORS:
        return registered
    return node.op_type if node.domain in ("", ML) else f"{node.domain}.{node.op_type}"


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def outer_names(graph: onnx.GraphProto) -> list[str]:
    """What a branch or a body of the canonical model reads from the graphs around it."""
    own: set[str] = {""}
    reads: list[str] = []
    for each in graphs_in(graph):
        own.update(value.name for value in (*each.input, *each.initializer))
        own.update(name for node in each.node for name in node.output)
        reads += (name for node in each.node for name in node.input)
        reads += (value.name for value in each.output)
    return [name for name in dict.fromkeys(reads) if name not in own]


def unwrapped(kind: onnx.TypeProto) -> tuple[onnx.TypeProto, tuple[str, ...]]:
    """The type inside any sequences and optionals, and those from the outside in."""
    within: tuple[str, ...] = ()
    while (field := kind.WhichOneof("value")) in _CONTAINERS:
        kind, within = getattr(kind, field).elem_type, (*within, _CONTAINERS[field])
    return kind, within


def definition_of(node: NodeProto, opsets: Mapping[str, int]) -> tuple[Any, int] | None:
    """For an operator that the table lacks, its schema and the opset of its function, if any."""
    opset = opsets.get(node.domain, 0)
    if name_of(node) in OPERATORS or not onnx.defs.has(node.op_type, opset, node.domain):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    versions = [each for each in schema.all_function_opset_versions if each <= opset]
    return (schema, max(versions)) if versions else None


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    return {each.domain: each.version for each in model.opset_import}


def names_a_type(attribute: onnx.AttributeProto, op: str) -> bool:
    return attribute.name in _TYPE_ATTRIBUTES and not op.startswith(REGISTERED)


def check_versions(model: onnx.ModelProto) -> None:
    """Raises for a version that is newer than both coopml and the onnx package know."""
    used = {node.domain for graph in graphs_in(model.graph) for node in graph.node}
    ml = (each.version for each in model.opset_import if each.domain == ML and ML in used)
    for what, version, *known in (
        ("IR version", model.ir_version, _NEWEST_IR_VERSION, onnx.IR_VERSION),
        ("opset", opset_of(model), NEWEST_OPSET, onnx.defs.onnx_opset_version()),
        (f"{ML} opset", max(ml, default=0), _NEWEST_ML_OPSET, onnx.defs.onnx_ml_opset_version()),
    ):
        if version > max(known):
            raise ValueError(
                f"the model has {what} {version}, and the newest known is {max(known)}; upgrade "
                "onnx and coopml, or export it with an older one"
            )


def check_support(model: onnx.ModelProto) -> None:
    """Raise one ValueError that names everything that is missing."""
    opset, opsets, problems = opset_of(model), opsets_of(model), Counter[str]()
    advice = ""
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if _is_known(node):
                problems.update(_problems_of(node, opset))
            elif not definition_of(node, opsets):
                problems[f"{node.domain}.{node.op_type}".removeprefix(".")] += 1
                advice = ". An operator can be added with coopml.onnx.register_operator"
        problems.update(_type_problems(tensor.data_type for tensor in graph.initializer))
        if graph.sparse_initializer:
            problems["sparse weights"] += 1
    for value in model.graph.input:
        kind, within = unwrapped(value.type)
        if not kind.HasField("tensor_type") or within not in _WITHIN:
            problems[f"the input {value.name!r}, which is not a tensor or a sequence of them"] += 1
        problems.update(_type_problems([kind.tensor_type.elem_type]))
    if problems:
        listing = (what + f" ({n} times)" * (n > 1) for what, n in sorted(problems.items()))
        needs = "; ".join(listing)
        raise ValueError(f"the model needs what coopml does not support: {needs}{advice}")


def _is_known(node: NodeProto) -> bool:
    op, domain = node.op_type, node.domain
    if registered_name(domain, op) in OPERATORS or (domain, op) == ("", "Constant"):
        return True
    # A file cannot name the loader's own operators, nor those of one domain under another.
    is_plain = op[:1].isupper() and "." not in op and onnx.defs.has(op, ML) == (domain == ML)
    return is_plain and name_of(node) in OPERATORS and not domain.startswith(REGISTERED)


def _type_problems(types: Iterable[int]) -> set[str]:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return {f"the dtype {names.get(each, each)}" for each in types if each not in _TYPES}


def _problems_of(node: NodeProto, opset: int) -> Iterator[str]:
    op = name_of(node)
    attributes = {each.name: each for each in node.attribute}
    yield from _type_problems(each.t.data_type for each in node.attribute if each.HasField("t"))
    if op == "Constant":
        yield from ["sparse weights"] * ("sparse_value" in attributes)
        return
    # A later opset matters only to operators that are different there.
    is_later = opset > NEWEST_OPSET and onnx.defs.has(op)
    if is_later and onnx.defs.get_schema(op, opset).since_version > NEWEST_OPSET:
        yield f"{op} of opset {opset} (opsets up to {NEWEST_OPSET} are supported)"
        return

    operator = OPERATORS[op]
    for name, attribute in attributes.items():
        has_graphs = attribute.graphs or (attribute.HasField("g") and op not in ("If", *LOOPS))
        if has_graphs or not (operator.understands(name) or name in _CONSUMED.get(op, ())):
            yield f"{op} with the attribute {name}"
        elif name in operator.choices:
            value = attribute.s.decode() if attribute.HasField("s") else attribute.i
            if value not in operator.choices[name]:
                yield f"{op} with {name}={value}"
    yield from _type_problems(each.i for each in node.attribute if names_a_type(each, op))
    if operator.outputs is not None and any(node.output[operator.outputs :]):
        yield f"{op} with {len(node.output)} outputs"
