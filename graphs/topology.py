"""Changing which points of a graph's curves are nodes: all bends, only junctions and ends, or evenly spaced ones."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import TINY, Polylines, enumerate_runs, norms


def adjacency_matrix(edges: Ints, weights: Floats, num_nodes: int) -> csr_array:
    """Return the (N, N) adjacency matrix for SciPy, with each edge one way round. Weights of parallel edges add up."""
    return csr_array((weights, tuple(edges.T.astype(np.int32))), shape=(num_nodes, num_nodes))


def label_components(edges: Ints, num_nodes: int) -> Ints:
    """Return the number of each node's connected component, (N,)."""
    return connected_components(adjacency_matrix(edges, np.ones(len(edges)), num_nodes), directed=False)[1].astype(
        np.int64
    )


def expand_bends(graph: Graph) -> Graph:
    """Return the graph with straight edges: each bend of a path becomes a node, numbered after the existing ones."""
    paths = graph.paths
    if paths is None:
        return graph
    point_nodes = np.empty(len(paths.points), np.int64)
    point_nodes[paths.inner] = len(graph.positions) + np.arange(paths.inner.sum())
    point_nodes[paths.ends] = graph.edges
    radii = paths.radii
    if radii is None and graph.radii is not None:
        fractions = paths.arc_lengths / np.maximum(paths.lengths, TINY)[paths.line_indices]
        radii = _interpolate(graph.radii, graph.edges[paths.line_indices], fractions)
    starts = paths.segment_starts
    return _split_edges(
        graph,
        new_positions=paths.points[paths.inner],
        new_radii=None if radii is None else radii[paths.inner],
        edges=np.stack([point_nodes[starts], point_nodes[starts + 1]], 1),
        parent_edges=paths.line_indices[starts],
    )


def subdivide_edges(graph: Graph, max_length: float) -> Graph:
    """Return the graph with straight edges, each cut into equal parts of at most `max_length`."""
    graph = expand_bends(graph)
    lengths = norms(np.diff(graph.positions[graph.edges], axis=1)[:, 0])
    num_parts = np.ceil(lengths / max_length).astype(np.int64).clip(min=1)
    edges, ranks = enumerate_runs(num_parts + 1)
    fractions = ranks / num_parts[edges]
    points = _interpolate(graph.positions, graph.edges[edges], fractions[:, None])
    return expand_bends(replace(graph, paths=Polylines(points, num_parts + 1)))


def contract_chains(graph: Graph, keep: Mask | None = None) -> Graph:
    """Turn each chain of edges through nodes of degree two into one edge with a path. A ring keeps its first node.

    Nodes marked in `keep` (N,) stay. The edges' scores and radii are averaged by length, and their labels dropped.
    """
    straight = expand_bends(graph)
    is_node = straight.degrees != 2
    if keep is not None:
        is_node[: len(keep)] |= keep
    component = label_components(straight.edges, len(straight.positions))
    is_ring = np.bincount(component, is_node) == 0
    is_node[np.unique(component, return_index=True)[1][is_ring]] = True

    tails = straight.edges.ravel()
    half_edges, chain = _trace_chains(tails, is_node)
    chain_sizes = np.bincount(chain)
    chain_ends = np.cumsum(chain_sizes)
    visited = np.insert(tails[half_edges], chain_ends, tails[half_edges[chain_ends - 1] ^ 1])
    radii = None if straight.radii is None else straight.radii[visited]
    paths = Polylines(straight.positions[visited], chain_sizes + 1, radii)
    weights = paths.segment_lengths + 1e-12

    def average_by_chain(values: Floats | None) -> Floats | None:
        if values is None:
            return None
        return np.bincount(chain, weights * values[half_edges // 2]) / np.bincount(chain, weights)

    return replace(
        straight.take(is_node.nonzero()[0], np.zeros(0, np.int64)),
        edges=(np.cumsum(is_node) - 1)[visited[paths.ends]],
        paths=paths,
        edge_scores=average_by_chain(straight.edge_scores),
        edge_radii=average_by_chain(straight.edge_radii),
        edge_labels=None,
        lengths=None,
    )


def _trace_chains(tails: Ints, is_node: Mask) -> tuple[Ints, Ints]:
    """Return one half-edge of each edge, chain after chain in walking order, and the number of its chain.

    Half-edge h leaves `tails[h]`, and h ^ 1 is its reverse. Pointer jumping ranks them in log(length) rounds.
    """
    half_edges = np.arange(len(tails))
    heads = tails[half_edges ^ 1]
    # At a node of degree two, the sum of the half-edges that leave it, less one of them, is the other.
    leaving_sums = np.bincount(tails, half_edges, len(is_node)).astype(np.int64)
    # This points to the next half-edge at first, and in the end to the last of the chain.
    last = np.where(is_node[heads], half_edges, leaving_sums[heads] - (half_edges ^ 1))
    steps_left = (last != half_edges).astype(np.int64)
    while (further_steps := steps_left[last]).any():
        steps_left = steps_left + further_steps
        last = last[last]
    forward = half_edges[last < last[half_edges ^ 1]]
    forward = forward[np.lexsort((-steps_left[forward], last[forward]))]
    return forward, np.cumsum(np.diff(last[forward], prepend=-1) != 0) - 1


def sort_by_position(graph: Graph) -> Graph:
    """Put nodes and edges into a canonical order, so that no result depends on the order in which a file had them."""
    paths = graph.polylines
    beside_ends = paths.points[np.stack([paths.first + 1, paths.last - 1], 1)]  # (E, 2, D)
    # Nodes at one place are told apart by where their edges lead.
    tie_breakers = np.full_like(graph.positions, -np.inf)
    np.maximum.at(tie_breakers, graph.edges, beside_ends)
    node_order = np.lexsort((graph.degrees, *tie_breakers.T, *graph.positions.T))
    node_ranks = np.empty(len(node_order), np.int64)
    node_ranks[node_order] = np.arange(len(node_order))

    # An undirected edge runs from its lower node to its higher. A loop sets out towards its lower bend.
    source, target = node_ranks[graph.edges].T
    leaves_higher = np.sign(beside_ends[:, 0] - beside_ends[:, 1]) @ 2.0 ** np.arange(graph.axes) > 0
    reverse = np.where(source == target, leaves_higher, source > target) & (not graph.directed)
    second_points = np.where(reverse[:, None], beside_ends[:, 1], beside_ends[:, 0])
    edge_order = np.lexsort((*second_points.T, np.where(reverse, source, target), np.where(reverse, target, source)))
    return graph.take(node_order, edge_order, reverse[edge_order])


def clip_to_box(graph: Graph, low: Floats, high: Floats) -> Graph:
    """Return the straight edges within the box from `low` to `high` (D,). One that leaves it ends in a new node."""
    graph = expand_bends(graph)
    starts, ends = graph.positions[graph.edges.T]
    may_cross = ((np.maximum(starts, ends) >= low) & (np.minimum(starts, ends) <= high)).all(1).nonzero()[0]
    starts = starts[may_cross]
    spans = ends[may_cross] - starts
    # Liang and Barsky: the fractions of an edge at which it meets the low and the high side of each axis, (2, E, D).
    with np.errstate(divide="ignore", invalid="ignore"):
        at_sides = (np.stack([low, high])[:, None] - starts) / spans
    at_sides = np.where(spans == 0, np.array([-np.inf, np.inf])[:, None, None], at_sides)
    fractions = np.stack([at_sides.min(0).max(1), at_sides.max(0).min(1)], 1).clip(0, 1)  # entering, leaving
    crosses = fractions[:, 1] > fractions[:, 0]
    parent_edges, fractions = may_cross[crosses], fractions[crosses]

    edges = graph.edges[parent_edges]
    cut_edges, cut_ends = (fractions != (0, 1)).nonzero()
    uncut = edges[cut_edges]
    cut_at = fractions[cut_edges, cut_ends]
    edges[cut_edges, cut_ends] = len(graph.positions) + np.arange(len(cut_at))
    new_positions = _interpolate(graph.positions, uncut, cut_at[:, None])
    new_radii = None if graph.radii is None else _interpolate(graph.radii, uncut, cut_at)
    return _split_edges(graph, new_positions, new_radii, edges, parent_edges).without_isolated_nodes()


def _interpolate(node_values: Floats, edges: Ints, fractions: Floats) -> Floats:
    at_source = node_values[edges[:, 0]]
    return at_source + fractions * (node_values[edges[:, 1]] - at_source)


def _split_edges(
    graph: Graph, new_positions: Floats, new_radii: Floats | None, edges: Ints, parent_edges: Ints
) -> Graph:
    """Append nodes, and replace the edges by straight `edges`, which inherit the values of their `parent_edges`."""
    inherited = replace(graph, paths=None, lengths=None).take(np.arange(len(graph.positions)), parent_edges)
    return replace(
        inherited,
        positions=np.concatenate([graph.positions, new_positions]),
        labels=np.concatenate([graph.labels, np.full(len(new_positions), "")]),
        radii=None if graph.radii is None or new_radii is None else np.concatenate([graph.radii, new_radii]),
        edges=edges,
        node_scores=None,
        boxes=None,
    )
