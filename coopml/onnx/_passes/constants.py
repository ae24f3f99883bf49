"""Computing at load what needs no input, and dropping nodes that do nothing."""

import numpy as np

from .._graph import Graph, Node
from .._running import run_on_host


def fold(graph: Graph) -> None:
    aliases: dict[str, str] = {}
    kept = []
    for node in graph.nodes:
        node.inputs = [aliases.get(name, name) for name in node.inputs]
        if node.op == "CastLike" and node.inputs[1] in graph.dtypes:
            node.become("Cast", node.inputs[:1], to=graph.dtypes[node.inputs[1]])
        if _does_nothing(graph, node):
            aliases[node.outputs[0]] = node.inputs[0]
        elif not _computed(graph, node):
            kept.append(node)
    graph.nodes = kept
    graph.outputs = [aliases.get(name, name) for name in graph.outputs]


def drop_true_tests(graph: Graph) -> None:
    """Encoders of `transformers` mask by `arange(queries) >= 0`, which gives each query a row.

    As a broadcast True, it leaves the mask one row for all of them.
    """
    nodes = []
    for node in graph.nodes:
        if node.op == "GreaterOrEqual" and _is_zero(graph, node.inputs[1]):
            name = node.inputs[0]
            while view := graph.source(name, "Unsqueeze", "Reshape"):
                name = view.inputs[0]
            ramp = graph.source(name, "Range")
            if (
                ramp
                and _is_zero(graph, ramp.inputs[0])
                and graph.constants.get(ramp.inputs[2], 0) > 0
            ):
                shape = graph.new_name("shape")
                nodes.append(Node("Shape", node.inputs[:1], [shape], {}, node.name, node.when))
                node.become("ConstantOfShape", [shape], value=np.array(True))
        nodes.append(node)
    graph.nodes = nodes


def _is_zero(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.constants[name].tolist() == 0


def _does_nothing(graph: Graph, node: Node) -> bool:
    if node.op == "Cast":
        known = node.inputs[0] in graph.dtypes
        return known and graph.dtypes[node.inputs[0]] == node.attributes["to"]
    if node.op == "Dropout":
        training = node.input(2) and np.any(graph.constants.get(node.inputs[2], True))
        return len(node.outputs) == 1 and not training
    return node.op == "Identity"


def _computed(graph: Graph, node: Node) -> bool:
    given = all(name in graph.constants for name in node.inputs if name)
    # A nested branch also depends on the one around it.
    if not given or not node.operator.host or (node.op == "branch" and node.when):
        return False
    try:
        results = run_on_host(node, [graph.constants.get(name) for name in node.inputs])
    except (IndexError, TypeError, ValueError) as error:
        if node.when:  # The branch may never be taken.
            return False
        raise ValueError(f"the model is not valid: {error}") from error
    for name, x in zip(node.outputs, results, strict=False):
        graph.constants[name], graph.dtypes[name] = x, x.dtype
    return True
