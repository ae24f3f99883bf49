"""A model that is ready to run, apart from its device. This is what a pickle holds."""

import functools
import hashlib
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._graph import LOOPS, Graph, Node, Program
from ._import import Imported
from ._interface import Tensor
from ._operators.table import REGISTERED
from ._passes import loops, optimise
from ._placement import place
from ._running import PlannedNode
from ._values import DType, compact

# The operators that hold a module, and the attribute that it is in.
LAYERS = {"mlp": "network", "block_linear": "layer", "block_rows": "layer"}
# These give the same numbers in another shape.
_RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"


@dataclass
class Plan:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    dtype: DType | None
    strings: list[str]
    results: list[str]  # The value behind each output.
    static_inputs: list[str]
    # The length of the shortest table that an input picks from.
    index_limits: dict[str, int]
    traced: list[PlannedNode]
    constants: dict[str, NDArray[Any]]  # Those that stay on the host.
    metadata: dict[str, Any] = field(default_factory=dict)
    on_host: bool = False  # It is the test of a loop, and needs no device.

    @property
    def nodes(self) -> list[Node]:
        return [each.node for each in self.traced]


def make_plan(imported: Imported, dtype: DType | None) -> tuple[Plan, dict[str, NDArray[Any]]]:
    """The plan, and the weights that are to be uploaded for it and for the bodies of its loops."""
    weights = _Weights()
    plan = _plan_of(imported.program, dtype, weights)
    plan.strings, plan.metadata = imported.strings, imported.metadata
    return plan, weights.arrays


def with_bodies(node: Node, change: Callable[[Any], Any]) -> Node:
    """A node, in which the plans that a loop has are changed."""
    if node.op not in LOOPS:
        return node
    plans = {name: change(x) for name, x in node.attributes.items() if name in ("body", "test")}
    return replace(node, attributes=node.attributes | plans)


class _Weights:
    """The constants that kernels read. Equal ones, such as tied weights, get one name."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self._names: dict[object, str] = {}
        self._hashed: set[object] = set()

    def add(self, x: NDArray[Any]) -> str:
        name = f"\0weight{len(self.arrays)}"
        sample = x.dtype, x.shape, x.flat[:: max(x.size // 16, 1)].tobytes()
        # Most are told apart by their samples, and need not be read whole.
        if (first := self._names.setdefault(sample, name)) != name:
            if sample not in self._hashed:
                self._hashed.add(sample)
                self._names[sample, _digest(self.arrays[first])] = first
            name = self._names.setdefault((sample, _digest(x)), name)
        self.arrays.setdefault(name, x)
        return name


def _digest(x: NDArray[Any]) -> object:
    values = compact(x)
    return values.shape, hashlib.sha256(values.tobytes()).digest()


def _plan_of(program: Program, dtype: DType | None, weights: _Weights) -> Plan:
    graph = program.graph
    optimise(graph, dtype is not None)
    for node in graph.nodes:
        if node.op in LOOPS:
            _plan_loop(graph, node, dtype, weights)
    limits = _find_lookups(graph)
    static_inputs, host = place(graph, program.inputs)
    _separate_weights(graph, host, weights)
    graph.tidy()
    plan = _ordered(program, host)
    plan.dtype, plan.static_inputs, plan.index_limits = dtype, static_inputs, limits
    return plan


def _plan_loop(graph: Graph, node: Node, dtype: DType | None, weights: _Weights) -> None:
    loops.arrange(graph, node)
    attributes = node.attributes
    if test := attributes.get("test"):
        attributes["test"] = _ordered(test, set(test.graph.nodes))
        attributes["test"].on_host = True
    body = attributes["body"] = _plan_of(attributes["body"], dtype, weights)
    static = set(body.static_inputs)
    node.also_static += tuple(i for i, name in enumerate(attributes["names"]) if name in static)


def _ordered(program: Program, host: set[Node]) -> Plan:
    graph, inputs, outputs = program
    last_reader = {name: node for node in graph.nodes for name in node.needs}
    results = set(graph.outputs)
    kinds: dict[bytes, int] = {}
    plan = Plan(inputs, outputs, None, [], graph.outputs, [], {}, [], graph.constants)
    for node in graph.nodes:
        # A layer or a body is too large to compare, and a user's operator may be random.
        is_unique = node.op in (*LAYERS, *LOOPS) or node.op.startswith(REGISTERED)
        options = id(node) if is_unique else sorted(node.attributes.items())
        kind = kinds.setdefault(pickle.dumps((node.op, node in host, options)), len(kinds))
        done = {x for x in node.needs if last_reader[x] is node and x not in results}
        plan.traced.append(PlannedNode(node, node in host, kind, tuple(done)))
    return plan


def _find_lookups(graph: Graph) -> dict[str, int]:
    """Mark each Gather from a weight by an input, which the host can check before its upload."""
    limits: dict[str, int] = {}
    for node in graph.nodes:
        if node.op != "Gather" or node.when or node.inputs[0] not in graph.constants:
            continue
        name, table = node.inputs[1], graph.constants[node.inputs[0]]
        while source := graph.source(name, *_RESHAPES, "Cast"):
            if source.op == "Cast" and source.attributes["to"] != np.int64:
                break
            name = source.inputs[0]
        axis, dtype = node.attributes.get("axis", 0), graph.dtypes.get(name, np.dtype(float))
        if name in graph.inputs and dtype.kind == "i" and -table.ndim <= axis < table.ndim:
            limits[name] = min(table.shape[axis], limits.get(name, table.size))
            node.become("lookup", node.inputs, axis=axis, by=name)
    return limits


def _separate_weights(graph: Graph, host: set[Node], weights: _Weights) -> None:
    """Move the constants that kernels read to `weights`."""
    weight_name = functools.cache(lambda name: weights.add(graph.constants[name]))
    for node in graph.nodes:
        operator, on_host = node.operator, {*node.static, *node.operator.either}
        for place_, name in enumerate(node.inputs):
            if node in host or name not in graph.constants:
                continue
            is_number = operator.elementwise and compact(graph.constants[name]).size == 1
            if not is_number and place_ not in on_host:
                node.inputs[place_] = weight_name(name)
