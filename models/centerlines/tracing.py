"""From the scored links between near nodes to the final graph of centre lines."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import contract_chains, expand_bends
from unraster.graphs.vectorize.pruning import prune_short_loops, prune_side_branches, prune_small_components
from unraster.graphs.vectorize.simplify import simplify_graph

# The least gain, as `Cutoffs` defines it, that keeps a side branch, a separate component, and any one edge.
_MIN_SPUR_GAIN = 2.5
_MIN_COMPONENT_GAIN = 4.0
_MIN_EDGE_GAIN = -1.0
_BORDER_REACH = 2.5  # cells from the image's border, within which a line's tip is extended to it


class Cutoffs(NamedTuple):
    """The thresholds of tracing, which validation chooses. The fields are keys in checkpoints.

    A link's gain is its length in cells at a score of 1, nothing at the score `even`, and negative below that.
    """

    link: float = 0.25  # a link under this score is never used
    even: float = 0.5  # the break-even score
    loop: float = 6.0  # a sure link that closes a loop must save about so many cells, and a doubtful one more


def select_links(candidates: Graph, cutoffs: Cutoffs, stride: float) -> Graph:
    """Drop the links that score too low or close a short loop, and keep all nodes. A cell is `stride` pixels wide.

    This step is local, so each tile of an image may be put through it beforehand.
    """
    all_nodes = np.ones(len(candidates.positions), bool)
    graph = candidates.subgraph(all_nodes, _edge_scores(candidates) >= cutoffs.link)
    scores, lengths = _edge_scores(graph), graph.polylines.lengths
    # The length counts, as a long link would cut the corners of junctions.
    min_detours = (cutoffs.loop * stride + 1.5 * lengths) / scores
    # A low score costs much: where two lines nearly touch, a short link across must lose to a long one along.
    costs = lengths * (1 + 10 * (1 - scores)) / scores
    return graph.subgraph(all_nodes, prune_short_loops(graph, costs, min_detours))


def trace_centerlines(links: Graph, cutoffs: Cutoffs, stride: float, size: Ints) -> Graph:
    """Prune and smooth what `select_links` has left, into polylines between junctions and ends.

    The graphs are in pixels, and `size` is the image's (x, y[, z]).
    """

    def gains(graph: Graph) -> Floats:
        return graph.polylines.lengths / stride * (_edge_scores(graph) - cutoffs.even) / (1 - cutoffs.even)

    def prune_spurs(graph: Graph) -> Graph:
        return graph.edge_subgraph(
            prune_side_branches(graph, gains(graph), np.full(len(graph.positions), _MIN_SPUR_GAIN))
        )

    graph = contract_chains(prune_spurs(links))
    if (is_weak := gains(graph) < _MIN_EDGE_GAIN).any():
        graph = contract_chains(prune_spurs(expand_bends(graph.edge_subgraph(~is_weak))))
    graph = graph.edge_subgraph(prune_small_components(graph, gains(graph), _MIN_COMPONENT_GAIN))
    graph = simplify_graph(graph, blur=stride, smoothing=1, tolerance=stride / 4)
    graph = _extend_to_border(graph, size, _BORDER_REACH * stride)
    node_scores = np.zeros(len(graph.positions))
    np.maximum.at(node_scores, graph.edges, _edge_scores(graph)[:, None])
    return replace(graph, node_scores=node_scores)


def _extend_to_border(graph: Graph, size: Ints, reach: float) -> Graph:
    """The last node of a line that leaves the image lies a little inside. Move such tips on to the border."""
    paths, positions = graph.polylines, graph.positions.copy()
    edges, ends = (graph.degrees[graph.edges] == 1).nonzero()
    tips = graph.edges[edges, ends]
    headings = positions[tips] - paths.points_at(edges, np.where(ends, paths.lengths[edges] - reach, reach))
    headings /= np.maximum(norms(headings), 1e-12)[:, None]
    gaps = np.where(headings > 0, size - 1 - positions[tips], positions[tips])  # to the border ahead, along each axis
    distances = np.divide(gaps, np.abs(headings), out=np.full_like(gaps, np.inf), where=headings != 0).min(1)
    positions[tips] += np.where((distances > 0) & (distances < reach), distances, 0)[:, None] * headings
    points = paths.points.copy()
    points[paths.first], points[paths.last] = positions[graph.edges.T]
    return replace(graph, positions=positions, paths=replace(paths, points=points))


def _edge_scores(graph: Graph) -> Floats:
    assert graph.edge_scores is not None
    return graph.edge_scores
