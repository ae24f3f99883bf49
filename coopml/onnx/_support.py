"""What cannot be run, found in the canonical model before any weight is read."""

from collections import Counter
from collections.abc import Iterator

import onnx
from onnx import NodeProto, TensorProto, helper

from ._operators import OPERATORS
from ._values import NARROW

OLDEST_OPSET = 11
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
_CONSUMED = {"If": ("then_branch", "else_branch"), "LinearClassifier": ("classlabels_strings",)}


def opset_of(model: onnx.ModelProto) -> int:
    versions = (each.version for each in model.opset_import if not each.domain)
    return max(versions, default=NEWEST_OPSET)


def name_of(node: NodeProto) -> str:
    """Its operator's name in the table."""
    return node.op_type if node.domain in ("", ML) else f"{node.domain}.{node.op_type}"


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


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
    opset, problems = opset_of(model), Counter[str]()
    for graph in graphs_in(model.graph):
        for node in graph.node:
            problems.update(_problems_of(node, opset))
        problems.update(_type_problems(tensor.data_type for tensor in graph.initializer))
        if graph.sparse_initializer:
            problems["sparse weights"] += 1
    for value in model.graph.input:
        if not value.type.HasField("tensor_type"):
            problems[f"the input {value.name!r}, which is not a tensor"] += 1
    problems.update(_type_problems(value.type.tensor_type.elem_type for value in model.graph.input))
    if problems:
        listing = (what + f" ({n} times)" * (n > 1) for what, n in sorted(problems.items()))
        raise ValueError(f"the model needs what coopml does not support: {'; '.join(listing)}")


def _type_problems(types: Iterator[int]) -> set[str]:
    names = {number: name for name, number in TensorProto.DataType.items()}
    return {f"the dtype {names.get(each, each)}" for each in types if each not in _TYPES}


def _problems_of(node: NodeProto, opset: int) -> Iterator[str]:
    op, domain, standard = node.op_type, node.domain, not node.domain
    attributes = {each.name: each for each in node.attribute}
    yield from _type_problems(each.t.data_type for each in node.attribute if each.HasField("t"))
    if standard and op == "Constant":
        yield from ["sparse weights"] * ("sparse_value" in attributes)
        return
    op = name_of(node)
    is_own = op[:1].islower() and "." not in op
    if op not in OPERATORS or is_own or onnx.defs.has(op, ML) != (domain == ML):
        yield f"{ML}.{op}" if domain == ML else op
        return
    if standard and onnx.defs.has(op) and (problem := _version_problem(op, opset)):
        yield problem
        return

    operator = OPERATORS[op]
    for name, attribute in attributes.items():
        if not operator.understands(name) and name not in _CONSUMED.get(op, ()):
            yield f"{op} with the attribute {name}"
        elif name in operator.choices:
            value = attribute.s.decode() if attribute.HasField("s") else attribute.i
            if value not in operator.choices[name]:
                yield f"{op} with {name}={value}"
    yield from _type_problems(attributes[name].i for name in _TYPE_ATTRIBUTES if name in attributes)
    if operator.outputs is not None and any(node.output[operator.outputs :]):
        yield f"{op} with {len(node.output)} outputs"


def _version_problem(op: str, opset: int) -> str | None:
    """Why an operator cannot run at this opset, or None.

    An opset out of range matters only to operators that are different there.
    """
    if OLDEST_OPSET <= opset <= NEWEST_OPSET:
        return None
    if opset > NEWEST_OPSET:
        fits = onnx.defs.get_schema(op, opset).since_version <= NEWEST_OPSET
    else:
        fits = onnx.defs.has(op, OLDEST_OPSET) and (
            onnx.defs.get_schema(op, OLDEST_OPSET).since_version <= opset
        )
    known = f"opsets {OLDEST_OPSET} to {NEWEST_OPSET} are supported"
    return None if fits else f"{op} of opset {opset} ({known})"
