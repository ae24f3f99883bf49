"""Taking out of a loop's body what would make each iteration trace or wait."""

from collections import Counter
from dataclasses import replace

import numpy as np

from .._graph import Graph, Node, Program
from .._interface import Tensor
from .._placement import FEW, READ_SHAPES, is_small
from .constants import fold


def arrange(graph: Graph, node: Node) -> None:
    """Give a Loop or a Scan the attributes that its operator takes.

    Its `body`, and its `test` if it gets one, are still Programs.
    """
    body: Program = node.attributes["body"]
    names = list(body.inputs)
    # The constants from outside become the body's own, so that its layers can be fused.
    for place in reversed(range(node.attributes.pop("formals"), len(names))):
        if node.inputs[place] in graph.constants:
            del body.inputs[names[place]]
            body.graph.constants[names.pop(place)] = graph.constants[node.inputs.pop(place)]
    fold(body.graph)
    body.graph.tidy()
    node.attributes["names"] = tuple(names)
    results = dict(zip(body.outputs, body.graph.outputs, strict=True))
    if node.op == "Loop":
        node.attributes["appends"] = _find_appends(body, results)
        node.attributes["picks"] = _find_picks(body, names[0])
        if test := _find_test(body, results, *names[:2]):
            node.attributes["test"] = test
            read = (x for x in test.graph.nodes if x.op not in READ_SHAPES)
            needs = {*test.graph.outputs, *(name for each in read for name in each.needs)}
            node.also_static = tuple(i for i, name in enumerate(names) if name in needs)
            results = {name: x for name, x in results.items() if name not in test.outputs}
    node.attributes["body"] = body = _part(body, results)
    # What the device changes must not be part of the trace's signature.
    changing = names[node.attributes["carried"] :][: node.attributes.get("num_scan_inputs", 0)]
    for name in body.inputs.keys() & {*results, *changing}:
        body.inputs[name] = body.inputs[name]._replace(shape=None)


def _part(body: Program, results: dict[str, str]) -> Program:
    """What gives these results, with only the inputs that it reads."""
    # The passes change nodes in place, and both parts may have one.
    nodes = [
        replace(x, inputs=[*x.inputs], outputs=[*x.outputs], attributes={**x.attributes})
        for x in body.graph.nodes
    ]
    graph = replace(body.graph, nodes=nodes, outputs=list(results.values()))
    graph.tidy()
    read = {*graph.outputs, *(name for node in graph.nodes for name in node.needs)}
    inputs = {name: tensor for name, tensor in body.inputs.items() if name in read}
    graph.inputs = list(inputs)
    return Program(graph, inputs, {name: body.outputs[name] for name in results})


def _find_appends(body: Program, results: dict[str, str]) -> dict[str, str]:
    """Make the body give the new element of a sequence that it only appends to."""
    graph, appends = body.graph, {}
    reads = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.needs)])
    for name, result in list(results.items()):
        insert = graph.only_source(result, "SequenceInsert")
        if insert and insert.inputs[0] == name and reads[name] == 1 and not insert.input(2):
            element = graph.new_name("element")
            appends[element], results[element] = name, insert.inputs[1]
            body.outputs[element] = Tensor(body.outputs[name].dtype, None)
            del results[name]
    return appends


def _find_picks(body: Program, number: str) -> dict[str, tuple[str, int]]:
    """Make `x[i]` an input of the body. As a view, it needs no check on the device."""
    graph, picks, kept = body.graph, {}, []
    if body.inputs[number].shape:
        return {}
    for node in graph.nodes:
        is_pick = node.op in ("Gather", "SequenceAt") and node.inputs[1] == number and not node.when
        if is_pick and node.inputs[0] in body.inputs:
            picks[node.outputs[0]] = node.inputs[0], node.attributes.get("axis", 0)
        else:
            kept.append(node)
    graph.nodes = kept
    body.inputs.update((name, Tensor(body.inputs[x].dtype, None)) for name, (x, _) in picks.items())
    return picks


def _find_test(body: Program, results: dict[str, str], number: str, going: str) -> Program | None:
    """The next condition and the counters behind it, if they follow from a few integers."""
    graph = body.graph
    producers = {name: node for node in graph.nodes for name in node.outputs}
    counters, seen, pending = {going: results[going]}, {number, going}, [results[going]]
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        if name in graph.constants:
            fits = graph.constants[name].size <= FEW
        elif name in body.inputs:
            fits = is_small(x := body.inputs[name]) and np.dtype(x.dtype).kind in "biu"
            if name in results:
                counters[name] = results[name]
                pending.append(results[name])
        elif (node := producers[name]).op in READ_SHAPES:
            fits = body.inputs.keys() >= set(node.needs)
        else:
            fits = node.operator.host and not node.operator.grows
            pending += node.needs
        if not fits:
            return None
    return _part(body, counters)
