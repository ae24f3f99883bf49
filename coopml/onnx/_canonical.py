"""A copy of a model in the one form that the loader reads.

It has no functions, its branches reuse no names, and its attributes are not empty. The onnx
package's own inliner would ignore the defaults of a function's attributes.
"""

import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, helper

from ._support import definition_of, graphs_in, name_of, outer_names, unwrapped
from ._validity import MOST_NODES

_LISTS = AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS


class _Scope(NamedTuple):
    names: ChainMap[str, str]  # From a name here to the one in the copy.
    attributes: Mapping[str, AttributeProto]  # Of the function that this is in.
    opsets: Mapping[str, int]  # Likewise.

    def find(self, name: str, reader: str) -> str:
        if name not in self.names:
            raise ValueError(
                f"the model is not valid: {reader} needs {name!r}, which nothing gives"
            )
        return self.names[name]


def canonical(
    model: onnx.ModelProto,
    lists: list[AttributeProto],
    types: Mapping[str, onnx.TypeProto] | None = None,
) -> onnx.ModelProto:
    """A copy of the model with its functions inlined and its names made unique.

    The large weights of the main graph are left without their values. A forest's lists are added
    to `lists`, and the copy has only their places there, in `i`. Given the `types` of a canonical
    model's values, it inlines the standard's functions where the table has no operator.
    """
    graph, copy = model.graph, onnx.ModelProto(ir_version=model.ir_version)
    names = {name: name for name in _given(graph)}
    names |= {name: name for node in graph.node for name in node.output if name}
    copier, scope = _Copier(model, names, lists, types), _Scope(ChainMap(names), {}, {})
    copier.add_nodes(graph.node, scope, copy.graph)
    for value in graph.output:
        scope.find(value.name, "an output")
    for part in "input", "output", "value_info", "sparse_initializer":
        getattr(copy.graph, part).extend(getattr(graph, part))
    copy.graph.initializer.extend(x if is_small(x) else _hollow(x) for x in graph.initializer)
    copy.opset_import.extend(helper.make_opsetid(*each) for each in copier.opsets.items())
    return copy


def is_small(tensor: TensorProto) -> bool:
    """Whether it may decide a shape, and has its values at hand."""
    return math.prod(tensor.dims) <= 64 and tensor.data_location != TensorProto.EXTERNAL


def is_forest_list(attribute: AttributeProto, op: str) -> bool:
    """Whether it has an entry for each node or leaf. Shape inference would only copy it, slowly."""
    is_forest = op in ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
    is_list = is_forest and attribute.type in _LISTS
    return is_list and attribute.name.startswith(("nodes_", "class_", "target_"))


def _hollow(x: TensorProto) -> TensorProto:
    return TensorProto(
        name=x.name, data_type=x.data_type, dims=x.dims, data_location=TensorProto.EXTERNAL
    )


def _given(graph: GraphProto) -> list[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return [value.name for value in (*graph.input, *graph.initializer, *sparse)]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(owner: onnx.ModelProto | FunctionProto) -> dict[str, int]:
    """The highest version of each domain."""
    return dict(sorted((_domain(each.domain), each.version) for each in owner.opset_import))


def _is_left_out(attribute: AttributeProto, op: str) -> bool:
    """Whether an attribute is empty, which some exporters write for the default."""
    if attribute.type in _LISTS and op not in ("Constant", "Unsqueeze"):
        return not (attribute.ints or attribute.floats or attribute.strings)
    is_text = attribute.type == AttributeProto.STRING
    return is_text and not attribute.s and attribute.name in ("auto_pad", "reduction")


def _function_of(
    schema: Any, opset: int, call: NodeProto, types: list[onnx.TypeProto]
) -> FunctionProto:
    """The standard's definition of a node. It is empty if there is none."""
    function, dtypes = FunctionProto(), [unwrapped(x)[0].tensor_type.elem_type for x in types]
    if opset not in schema.context_dependent_function_opset_versions:
        function.ParseFromString(schema.get_function_with_opset_version(opset))
    elif all(dtype or not name for dtype, name in zip(dtypes, call.input, strict=True)):
        context = call.SerializeToString(), [kind.SerializeToString() for kind in types]
        function.ParseFromString(
            schema.get_context_dependent_function_with_opset_version(opset, *context)
        )
    return function


class _Copier:
    def __init__(
        self,
        model: onnx.ModelProto,
        taken: Iterable[str],
        lists: list[AttributeProto],
        types: Mapping[str, onnx.TypeProto] | None,
    ) -> None:
        self.opsets, self._types, self._count = _opsets(model), types, 0
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._taken, self._lists = set(taken), lists

    def add_nodes(self, nodes: Iterable[NodeProto], scope: _Scope, graph: GraphProto) -> None:
        for node in nodes:
            title = node.name or next(iter(node.output), "")
            inputs = [name and scope.find(name, f"the node {title!r}") for name in node.input]
            # What a standard function calls has no types yet, and is left for the next copy.
            may_expand = self._types is not None and not scope.opsets
            if may_expand and (definition := definition_of(node, self.opsets)):
                self._expand(node, definition, inputs, scope, graph)
                continue
            attributes = [*self._attributes(node.attribute, scope)]
            outputs = [self._define(name, scope) for name in node.output]
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                self._inline(function, inputs, attributes, outputs, graph)
                continue
            if self._types is None:
                self._check_opset(node, scope)
            self._add_count(1)
            copy = graph.node.add(op_type=node.op_type, domain=_domain(node.domain), name=title)
            copy.input.extend(inputs)
            copy.output.extend(outputs)
            copy.attribute.extend(self._kept(attributes, copy))

    def _kept(self, attributes: list[AttributeProto], node: NodeProto) -> Iterator[AttributeProto]:
        for each in attributes:
            is_long = is_forest_list(each, name_of(node))
            if is_long and self._types is not None:  # The first copy has set it aside.
                yield each
            elif not _is_left_out(each, node.op_type):
                place = len(self._lists)
                self._lists += [each] * is_long
                yield AttributeProto(name=each.name, type=each.type, i=place) if is_long else each

    def _add_count(self, nodes: int) -> None:
        """Counts what `check_size` cannot: graphs that are passed on, and the standard's bodies."""
        self._count += nodes
        if self._count > MOST_NODES:
            raise ValueError(f"the model has too many nodes, and the limit is {MOST_NODES:,}")

    def _expand(
        self,
        node: NodeProto,
        definition: tuple[Any, int],
        inputs: list[str],
        scope: _Scope,
        graph: GraphProto,
    ) -> None:
        schema, opset = definition
        # The function holds the node's own graphs, which must not see its names for outer ones.
        inner = [x.g for x in node.attribute if x.HasField("g")]
        hidden = {name: f"\0{name}" for each in inner for name in outer_names(each)}
        call = NodeProto(op_type=node.op_type, domain=node.domain)
        call.input.extend(node.input)
        call.output.extend(node.output)
        call.attribute.extend(
            self._attributes(node.attribute, _Scope(ChainMap(hidden), {}, {"": 0}))
        )
        given = {each.name for each in call.attribute}
        defaults = (x.default_value for name, x in schema.attributes.items() if name not in given)
        call.attribute.extend(x for x in defaults if x.name)

        types = [(self._types or {}).get(name, onnx.TypeProto()) for name in node.input]
        function = _function_of(schema, opset, call, types)
        if not function.node:
            raise ValueError(
                f"coopml runs {node.op_type} {node.name!r} by the standard's definition, which has "
                "none for these inputs, or needs their types and ranks to be known"
            )
        for each in function.node:
            each.name = node.name
        outer = {new: scope.names[name] for name, new in hidden.items()}
        outputs = [self._define(name, scope) for name in node.output]
        self._inline(function, inputs, [*call.attribute], outputs, graph, outer)

    def _define(self, name: str, scope: _Scope) -> str:
        """Gives a value a name that is unique in the model.

        A name that one scope defines twice stays the same, for `check_validity` to find.
        """
        if name and name not in scope.names.maps[0]:
            new = name
            while new in self._taken:
                new += f"#{len(self._taken)}"
            self._taken.add(new)
            scope.names[name] = new
        return name and scope.names[name]

    def _attributes(
        self, attributes: Iterable[AttributeProto], scope: _Scope
    ) -> Iterator[AttributeProto]:
        for attribute in attributes:
            if attribute.ref_attr_name:
                if passed := scope.attributes.get(attribute.ref_attr_name):
                    copy = AttributeProto()
                    copy.CopyFrom(passed)
                    copy.name = attribute.name
                    self._add_count(sum(len(each.node) for each in graphs_in(copy.g)))
                    yield copy
            elif attribute.HasField("g"):
                branch = self._branch(attribute.g, scope._replace(names=scope.names.new_child()))
                yield AttributeProto(name=attribute.name, type=attribute.type, g=branch)
            else:
                yield attribute

    def _branch(self, graph: GraphProto, scope: _Scope) -> GraphProto:
        copy = GraphProto(name=graph.name, sparse_initializer=graph.sparse_initializer)
        for name in _given(graph):
            self._define(name, scope)
        self.add_nodes(graph.node, scope, copy)
        own = (value for value in graph.value_info if value.name in scope.names.maps[0])
        copy.value_info.extend(own)
        for part in "input", "output", "initializer":
            getattr(copy, part).extend(getattr(graph, part))
        for value in (*copy.input, *copy.output, *copy.initializer, *copy.value_info):
            value.name = scope.find(value.name, "an output")
        return copy

    def _inline(
        self,
        function: FunctionProto,
        inputs: list[str],
        attributes: list[AttributeProto],
        outputs: list[str],
        graph: GraphProto,
        seen: Mapping[str, str] = {},
    ) -> None:
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            raise ValueError(
                f"the model is not valid: a call of {function.name} has too many inputs or outputs"
            )
        names = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs, strict=False))
        scope = _Scope(ChainMap({}, {**seen, **names}), {}, _opsets(function))
        defaults = self._attributes(function.attribute_proto, scope)
        scope = scope._replace(attributes={x.name: x for x in (*defaults, *attributes)})
        self.add_nodes(function.node, scope, graph)
        for inner, outer in zip(function.output, outputs, strict=False):
            if outer:
                source = scope.find(inner, f"the function {function.name}")
                graph.node.add(op_type="Identity", input=[source], output=[outer])

    def _check_opset(self, node: NodeProto, scope: _Scope) -> None:
        """Raises if a node's operator differs between its function's opset and the model's."""
        op, domain = node.op_type, _domain(node.domain)
        if (own := scope.opsets.get(domain)) is None:
            return
        main = self.opsets.setdefault(domain, own)
        old, new = sorted((main, own))
        known = onnx.defs.has(op, old, domain)
        if known and onnx.defs.get_schema(op, new, domain).since_version > old:
            raise ValueError(
                f"the model is not valid: it has opset {main}, but one of its functions has opset "
                f"{own}, where {op} is different"
            )
