"""From scored links between near nodes to the final network."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import contracted, expanded
from unraster.graphs.vectorize.pruning import without_short_loops, without_specks, without_spurs
from unraster.graphs.vectorize.simplify import simplify_graph

_SPUR, _SPECK, _WEAK = 2.5, 4.0, -1.0  # the gain that a side branch, a part on its own, and any one edge needs


class Cutoffs(NamedTuple):
    """A link's gain is its length in cells if it is sure, nothing at the score `even`, and a loss below that."""

    link: float = 0.25  # a link under this score is never used
    even: float = 0.5
    loop: float = 6.0  # a sure link that closes a loop must save about so many cells, and a doubtful one more


def likely_links(candidates: Graph, cutoffs: Cutoffs, cell: float) -> Graph:
    """Those that trace curves. This step is local, so a part of an image may be put through it beforehand."""
    nodes = np.ones(len(candidates.positions), bool)
    graph = candidates.subgraph(nodes, _scores(candidates) >= cutoffs.link)
    scores, lengths = _scores(graph), graph.polylines.lengths
    # A long link would cut the corners of junctions.
    detours = (cutoffs.loop * cell + 1.5 * lengths) / scores
    # Doubt counts for much: where two curves nearly touch, a short link across must lose to a long one along.
    costs = lengths * (1 + 10 * (1 - scores)) / scores
    return graph.subgraph(nodes, without_short_loops(graph, costs, detours))


def traced(links: Graph, cutoffs: Cutoffs, cell: float, size: Ints) -> Graph:
    """The network, from what `likely_links` left of an image of this `size`. All is in pixels."""

    def gains(graph: Graph) -> Floats:
        return graph.polylines.lengths / cell * (_scores(graph) - cutoffs.even) / (1 - cutoffs.even)

    def pruned(graph: Graph) -> Graph:
        return graph.with_edges(without_spurs(graph, gains(graph), np.full(len(graph.positions), _SPUR)))

    graph = contracted(pruned(links))
    if (weak := gains(graph) < _WEAK).any():
        graph = contracted(pruned(expanded(graph.with_edges(~weak))))
    graph = graph.with_edges(without_specks(graph, gains(graph), _SPECK))
    graph = _run_out(simplify_graph(graph, blur=cell, smoothing=1, tolerance=cell / 4), size, 2.5 * cell)
    best = np.zeros(len(graph.positions))
    np.maximum.at(best, graph.edges, _scores(graph)[:, None])
    return replace(graph, node_scores=best)


def _run_out(graph: Graph, size: Ints, reach: float) -> Graph:
    """The last node of a curve that leaves the image lies a little inside. Carry such tips on to the side."""
    paths, positions = graph.polylines, graph.positions.copy()
    edges, ends = (graph.degrees[graph.edges] == 1).nonzero()
    tips = graph.edges[edges, ends]
    headings = positions[tips] - paths.at(edges, np.where(ends, paths.lengths[edges] - reach, reach))
    headings /= np.maximum(norms(headings), 1e-12)[:, None]
    ahead = np.where(headings > 0, size - 1 - positions[tips], positions[tips])
    room = np.divide(ahead, np.abs(headings), out=np.full_like(ahead, np.inf), where=headings != 0).min(1)
    positions[tips] += np.where((room > 0) & (room < reach), room, 0)[:, None] * headings
    points = paths.points.copy()
    points[paths.first], points[paths.last] = positions[graph.edges.T]
    return replace(graph, positions=positions, paths=replace(paths, points=points))


def _scores(graph: Graph) -> Floats:
    assert graph.edge_scores is not None
    return graph.edge_scores
