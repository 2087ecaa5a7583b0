"""The same curves with other nodes: every bend a node, only junctions and ends, evenly spaced, or cut to a box."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms, runs


def sparse(edges: Ints, weights: Floats, nodes: int) -> csr_array:
    """For SciPy's graph routines. It holds each edge one way round, and adds the weights of parallel ones."""
    return csr_array((weights, tuple(edges.T.astype(np.int32))), shape=(nodes, nodes))


def components(edges: Ints, nodes: int) -> Ints:
    """(N,) the number of each node's connected part."""
    return connected_components(sparse(edges, np.ones(len(edges)), nodes), directed=False)[1].astype(np.int64)


def expanded(graph: Graph) -> Graph:
    """With straight edges: each bend of a path becomes a node, after the others."""
    if (paths := graph.paths) is None:
        return graph
    nodes = np.empty(len(paths.points), np.int64)
    nodes[paths.inner] = len(graph.positions) + np.arange(paths.inner.sum())
    nodes[paths.first], nodes[paths.last] = graph.edges.T
    radii = paths.radii
    if radii is None and graph.radii is not None:
        shares = paths.along / np.maximum(paths.lengths, 1e-300)[paths.owners]
        source, target = graph.radii[graph.edges[paths.owners]].T
        radii = source + shares * (target - source)
    return _with_more_nodes(
        graph,
        paths.points[paths.inner],
        None if radii is None else radii[paths.inner],
        np.stack([nodes[paths.segments], nodes[paths.segments + 1]], 1),
        paths.owners[paths.segments],
    )


def subdivided(graph: Graph, longest: float) -> Graph:
    """With straight edges, each cut into equal parts of at most `longest`."""
    graph = expanded(graph)
    parts = np.ceil(norms(np.diff(graph.positions[graph.edges], axis=1)[:, 0]) / longest).astype(np.int64).clip(min=1)
    owners, places = runs(parts + 1)
    ends, shares = graph.edges[owners], places / parts[owners]
    paths = Polylines(_between(graph.positions, ends, shares[:, None]), parts + 1)
    return expanded(replace(graph, paths=paths))


def contracted(graph: Graph, keep: Mask | None = None) -> Graph:
    """Each run of edges through nodes of degree two becomes one edge with a path. A ring keeps its first node.

    Nodes marked in `keep` stay. Scores and radii of edges are averaged by length; their labels are dropped.
    """
    flat = expanded(graph)
    count, tails = len(flat.positions), flat.edges.ravel()
    stays = flat.degrees != 2
    if keep is not None:
        stays[: len(keep)] |= keep
    part = components(flat.edges, count)
    stays[np.unique(part, return_index=True)[1][np.bincount(part, stays) == 0]] = True

    halves, chain = _chains(tails, stays)
    counts = np.bincount(chain) + 1
    lasts = np.cumsum(counts - 1)
    visited = np.insert(tails[halves], lasts, tails[halves[lasts - 1] ^ 1])
    paths = Polylines(flat.positions[visited], counts, None if flat.radii is None else flat.radii[visited])
    weights = np.diff(paths.along)[paths.segments] + 1e-12

    def averaged(values: Floats | None) -> Floats | None:
        return (
            None if values is None else np.bincount(chain, weights * values[halves // 2]) / np.bincount(chain, weights)
        )

    return replace(
        flat.take(stays.nonzero()[0], halves[:0]),
        edges=(np.cumsum(stays) - 1)[np.stack([visited[paths.first], visited[paths.last]], 1)],
        paths=paths,
        edge_scores=averaged(flat.edge_scores),
        edge_radii=averaged(flat.edge_radii),
        edge_labels=None,
        lengths=None,
    )


def _chains(tails: Ints, stays: Mask) -> tuple[Ints, Ints]:
    """One direction of each edge, chain after chain in walking order, and the chain of each.

    Half-edge h leaves `tails[h]`, and h ^ 1 is its reverse. Pointer jumping ranks them in log(length) rounds.
    """
    halves = np.arange(len(tails))
    leaving = np.bincount(tails, halves, len(stays)).astype(np.int64)  # at a node of degree two, one gives the other
    heads = tails[halves ^ 1]
    final = np.where(stays[heads], halves, leaving[heads] - (halves ^ 1))
    to_go = (final != halves).astype(np.int64)
    while (further := to_go[final]).any():
        to_go, final = to_go + further, final[final]
    forward = halves[final < final[halves ^ 1]]
    forward = forward[np.lexsort((-to_go[forward], final[forward]))]
    return forward, np.cumsum(np.diff(final[forward], prepend=-1) != 0) - 1


def canonical(graph: Graph) -> Graph:
    """Numbered by position, so that nothing computed from it depends on how a file listed its nodes and edges."""
    paths, nodes = graph.polylines, len(graph.positions)
    # Nodes at one place are told apart by where their edges lead.
    onward = paths.points[np.stack([paths.first + 1, paths.last - 1], 1)]
    leads = np.full_like(graph.positions, -np.inf)
    np.maximum.at(leads, graph.edges, onward)
    order = np.lexsort((graph.degrees, *leads.T, *graph.positions.T))
    rank = np.empty(nodes, np.int64)
    rank[order] = np.arange(nodes)
    source, target = rank[graph.edges].T
    turn = np.sign(onward[:, 0] - onward[:, 1]) @ 2.0 ** np.arange(graph.axes)
    backwards = np.where(source == target, turn > 0, source > target) & (not graph.directed)
    second = np.where(backwards[:, None], onward[:, 1], onward[:, 0])
    edges = np.lexsort((*second.T, np.where(backwards, source, target), np.where(backwards, target, source)))
    return graph.take(order, edges, backwards[edges])


def clipped(graph: Graph, low: Floats, high: Floats) -> Graph:
    """The straight edges within a box. One that leaves it ends in a new node on its side."""
    graph = expanded(graph)
    starts, ends = graph.positions[graph.edges.T]
    near = ((np.maximum(starts, ends) >= low) & (np.minimum(starts, ends) <= high)).all(1).nonzero()[0]
    starts, spans = starts[near], ends[near] - starts[near]
    with np.errstate(divide="ignore", invalid="ignore"):
        sides = np.where(
            spans == 0, np.array([-np.inf, np.inf])[:, None, None], (np.stack([low, high])[:, None] - starts) / spans
        )
    shares = np.stack([sides.min(0).max(1), sides.max(0).min(1)], 1).clip(0, 1)
    crossing = shares[:, 1] > shares[:, 0]
    near, shares = near[crossing], shares[crossing]
    edges = graph.edges[near]
    cut_edges, cut_ends = (shares != (0, 1)).nonzero()
    old, at = edges[cut_edges], shares[cut_edges, cut_ends]
    edges[cut_edges, cut_ends] = len(graph.positions) + np.arange(len(at))
    radii = None if graph.radii is None else _between(graph.radii, old, at)
    cut = _with_more_nodes(graph, _between(graph.positions, old, at[:, None]), radii, edges, near)
    return cut.with_edges(np.ones(len(edges), bool))


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """The curves of one or more graphs as one graph of straight edges."""
    flat = [expanded(graph) for graph in graphs]
    starts = np.cumsum([0, *(len(graph.positions) for graph in flat)])
    edges = [graph.edges + start for graph, start in zip(flat, starts, strict=False)]
    radii = [graph.radii for graph in flat if graph.radii is not None]
    return Graph.plain(
        np.concatenate([graph.positions for graph in flat]),
        np.concatenate(edges),
        radii=np.concatenate(radii) if len(radii) == len(flat) else None,
    )


def _between(values: Floats, ends: Ints, shares: Floats) -> Floats:
    return values[ends[:, 0]] + shares * (values[ends[:, 1]] - values[ends[:, 0]])


def _with_more_nodes(graph: Graph, points: Floats, radii: Floats | None, edges: Ints, parents: Ints) -> Graph:
    """With `points` as further nodes, and straight `edges` that each inherit from an edge of `graph`."""
    inherited = replace(graph, paths=None, lengths=None).take(np.arange(len(graph.positions)), parents)
    return replace(
        inherited,
        positions=np.concatenate([graph.positions, points]),
        labels=np.concatenate([graph.labels, np.full(len(points), "")]),
        radii=None if graph.radii is None or radii is None else np.concatenate([graph.radii, radii]),
        edges=edges,
        node_scores=None,
        boxes=None,
    )
