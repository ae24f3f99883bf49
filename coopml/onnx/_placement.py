"""Deciding what the host computes.

The host computes only what follows from shapes, constants and small inputs, and of that only what
decides a shape, an index or a single number.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from ._graph import Graph, Node
from ._interface import Tensor

FEW = 8  # A shape has no more numbers.
_MOST_POSITIONS = 2**16  # A table of positions that the host may slice.
READ_SHAPES = "Shape", "Size", "SequenceLength", "OptionalHasElement"


class Placement(NamedTuple):
    static_inputs: list[str]  # Their values are part of a call's signature.
    host: set[Node]


def place(graph: Graph, inputs: Mapping[str, Tensor]) -> Placement:
    small = {name for name, tensor in inputs.items() if is_small(tensor)}
    needed = _behind(graph, (name for node in graph.nodes for name in node.static_needs))
    # A small input is static only where that makes a shape known, which it may not do alone.
    knowable = _known(graph, small | set(graph.constants))
    static = (name for node in graph.nodes for name in node.static_needs if name in knowable)
    static_inputs = small & _behind(graph, static)

    constants = {
        name
        for name, x in graph.constants.items()
        if name in needed or x.size <= (_MOST_POSITIONS if x.dtype.kind in "iu" else FEW)
    }
    known = _known(graph, static_inputs | constants)
    preferred = (
        name
        for node in graph.nodes
        if node.op not in READ_SHAPES
        for name in (*node.static_needs, *map(node.input, node.operator.either))
    )
    wanted = _behind(graph, known.intersection(preferred))

    few = static_inputs | {name for name in constants if graph.constants[name].size <= FEW}
    host: set[Node] = set()
    for node in graph.nodes:
        stays_few = node.op in READ_SHAPES or (
            node.operator.host and not node.operator.grows and few.issuperset(node.needs)
        )
        if stays_few:
            few.update(node.outputs)
        if known.issuperset(node.outputs) and (stays_few or wanted.intersection(node.outputs)):
            host.add(node)
    return Placement([name for name in inputs if name in static_inputs], host)


def is_small(tensor: Tensor) -> bool:
    if tensor.within or tensor.dtype == np.dtype(str):
        return False
    if tensor.shape is None or len(tensor.shape) > 1:
        return False
    # A vector of unknown length that decides a shape is itself a shape.
    return math.prod(n for n in tensor.shape if isinstance(n, int)) <= 2 * FEW and (
        all(isinstance(n, int) for n in tensor.shape) or tensor.dtype == "int64"
    )


def _known(graph: Graph, given: set[str]) -> set[str]:
    """All that the host can compute from these values and from shapes."""
    known = {"", *given}
    for node in graph.nodes:
        needs = node.static_needs if node.op in READ_SHAPES else node.needs
        if node.operator.host and known.issuperset(needs):
            known.update(node.outputs)
    return known


def _behind(graph: Graph, names: Iterable[str]) -> set[str]:
    """These values, and those whose elements they are computed from."""
    found = set(names) - {""}
    for node in reversed(graph.nodes):
        if node.op not in READ_SHAPES and node.operator.host and found.intersection(node.outputs):
            found.update(node.needs)
    return found
