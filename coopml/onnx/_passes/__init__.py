"""Rewrites of a graph that keep its results, in the order in which they run."""

from functools import partial

from .._graph import Graph
from . import attention, constants, formulas, layers, microsoft, precision


def optimise(graph: Graph, half: bool) -> None:
    for rewrite in (
        microsoft.expand,
        constants.fold,
        constants.drop_true_tests,
        formulas.find_norms,
        formulas.find_activations,
        layers.find_layers,
        attention.find_attention,
        partial(layers.merge_projections, half=half),
        partial(layers.find_networks, half=half),
    ):
        rewrite(graph)
        graph.tidy()
    if half:
        precision.narrow(graph)
    layers.lay_out_filters(graph)
    graph.tidy()
