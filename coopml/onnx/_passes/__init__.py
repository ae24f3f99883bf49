"""Rewrites of a graph that keep its results, in the order in which they run."""

from .._graph import Graph
from . import attention, constants, formulas, layers, precision


def optimise(graph: Graph, half: bool) -> None:
    for rewrite in (
        constants.fold,
        constants.drop_true_tests,
        formulas.find_norms,
        formulas.find_activations,
        layers.find_layers,
        attention.find_attention,
        layers.merge_projections,
    ):
        rewrite(graph)
        graph.tidy()
    layers.find_networks(graph, half)
    graph.tidy()
    if half:
        precision.narrow(graph)
    layers.lay_out_filters(graph)
    graph.tidy()
