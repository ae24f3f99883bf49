"""Rewrites of a graph that keep its results, in the order in which they run."""

from functools import partial

from .._graph import Graph
from . import attention, constants, formulas, layers, microsoft, precision, quantised


def optimise(graph: Graph, half: bool) -> None:
    for rewrite in (
        microsoft.expand,
        quantised.fold,
        partial(quantised.pairs.make_signed, half=half),
        quantised.integers.find_layers,
        quantised.blocks.find_layers,
        partial(quantised.pairs.simplify, half=half),
        constants.drop_true_tests,
        formulas.find_norms,
        formulas.find_activations,
        layers.find_layers,
        attention.find_attention,
        partial(layers.merge_projections, half=half),
        partial(quantised.blocks.make_layers, half=half),
        partial(layers.find_networks, half=half),
    ):
        rewrite(graph)
        graph.tidy()
    if half:
        precision.narrow(graph)
    layers.lay_out_filters(graph)
    graph.tidy()
