"""Computing at load what needs no input, and dropping nodes that do nothing."""

import numpy as np

from .._graph import Graph, Node
from .._running import run_on_host


def fold(graph: Graph) -> None:
    aliases: dict[str, str] = {}
    kept = []
    for node in graph.nodes:
        node.inputs = [aliases.get(name, name) for name in node.inputs]
        node.when = aliases.get(node.when, node.when)
        if node.op == "CastLike" and node.inputs[1] in graph.dtypes:
            node.become("Cast", node.inputs[:1], to=graph.dtypes[node.inputs[1]])
        if _does_nothing(graph, node):
            aliases[node.outputs[0]] = node.inputs[0]
        elif not _computed(graph, node):
            kept.append(node)
    graph.nodes = kept
    graph.outputs = [aliases.get(name, name) for name in graph.outputs]


def _does_nothing(graph: Graph, node: Node) -> bool:
    if node.op == "Cast":
        known = node.inputs[0] in graph.dtypes
        return known and graph.dtypes[node.inputs[0]] == node.attributes["to"]
    if node.op == "Dropout":
        training = node.input(2) and np.any(graph.constants.get(node.inputs[2], True))
        return len(node.outputs) == 1 and not training
    # Within a branch, an Identity tells a nested branch that the outer one is taken.
    return node.op == "Identity" and not node.when


def _computed(graph: Graph, node: Node) -> bool:
    # A branch that is never taken may well be invalid.
    if node.when or not node.operator.host or any(n not in graph.constants for n in node.needs):
        return False
    results = run_on_host(node, [graph.constants.get(name) for name in node.inputs])
    for name, x in zip(node.outputs, results, strict=False):
        graph.constants[name], graph.dtypes[name] = x, x.dtype
    return True
