"""A model that is ready to run, apart from its device. This is what a pickle holds."""

import hashlib
import pickle
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._graph import Graph, Node
from ._import import Imported
from ._interface import Tensor
from ._passes import optimise
from ._placement import place
from ._running import PlannedNode
from ._values import DType, compact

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
    eager: list[PlannedNode]  # These run after the trace's replay, one by one.
    constants: dict[str, NDArray[Any]]  # Those that stay on the host.
    metadata: dict[str, Any] = field(default_factory=dict)


def make_plan(imported: Imported, dtype: DType | None) -> tuple[Plan, dict[str, NDArray[Any]]]:
    """The plan, and the weights that are to be uploaded."""
    graph, inputs, outputs, strings, metadata = imported
    optimise(graph, dtype is not None)
    limits = _find_lookups(graph)
    static_inputs, host, eager = place(graph, inputs)
    weights = _separate_weights(graph, host)
    graph.tidy()

    ordered = sorted(graph.nodes, key=eager.__contains__)
    last_reader = {name: node for node in ordered for name in node.needs}
    results = set(graph.outputs)
    kinds: dict[bytes, int] = {}
    traced: list[PlannedNode] = []
    late: list[PlannedNode] = []
    for node in ordered:
        # A network is too large to compare.
        options = id(node) if node.op == "mlp" else sorted(node.attributes.items())
        kind = kinds.setdefault(pickle.dumps((node.op, node in host, options)), len(kinds))
        done = {x for x in node.needs if last_reader[x] is node and x not in results}
        (late if node in eager else traced).append(
            PlannedNode(node, node in host, kind, tuple(done))
        )
    plan = Plan(
        inputs, outputs, dtype, strings, graph.outputs, static_inputs, limits, traced, late,
        graph.constants, metadata,
    )  # fmt: skip
    return plan, weights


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


def _separate_weights(graph: Graph, host: set[Node]) -> dict[str, NDArray[Any]]:
    """Give the constants that kernels read new names. Equal ones, such as tied weights, get one."""
    weights: dict[str, NDArray[Any]] = {}
    renamed: dict[str, str] = {}
    samples = {name: _sample(x) for name, x in graph.constants.items()}
    alike = Counter(samples.values())
    by_contents: dict[object, str] = {}

    def weight_name(name: str) -> str:
        if name not in renamed:
            x, sample = graph.constants[name], samples[name]
            # Most are told apart by their samples, and need not be read whole.
            digest = alike[sample] > 1 and hashlib.sha256(x.tobytes()).digest()
            renamed[name] = by_contents.setdefault((sample, digest), graph.new_name("weight"))
            weights.setdefault(renamed[name], x)
        return renamed[name]

    for node in graph.nodes:
        operator = node.operator
        for place_, name in enumerate(node.inputs):
            if node in host or name not in graph.constants:
                continue
            is_number = operator.elementwise and compact(graph.constants[name]).size == 1
            if not is_number and place_ not in (*operator.static, *operator.either):
                node.inputs[place_] = weight_name(name)
    return weights


def _sample(x: NDArray[Any]) -> object:
    return x.dtype, x.shape, x.flat[:: max(x.size // 16, 1)].tobytes()
