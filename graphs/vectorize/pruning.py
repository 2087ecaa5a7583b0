"""From all the links between near points to the few that trace curves: no short loops, and no spurs."""

import heapq

import numpy as np
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.topology import components, sparse


def without_short_loops(graph: Graph, costs: Floats, shortest: Floats) -> Mask:
    """The edges to keep: cheapest first, each whose ends the ones before it do not join within its `shortest`.

    Edges are straight, and each pair of nodes has at most one. Whatever was connected stays so.
    """
    nodes, edges, lengths = len(graph.positions), graph.edges, graph.polylines.lengths + 1e-9
    order = np.argsort(costs, kind="stable")
    kept = np.zeros(len(edges), bool)
    if not len(edges):
        return kept
    ranks = minimum_spanning_tree(sparse(edges[order], np.arange(1.0, len(edges) + 1), nodes)).data
    kept[order[ranks.astype(np.int64) - 1]] = True

    # Nearly all other edges have a short way round in that tree, which can be seen for all of them at once.
    tree = sparse(edges[kept], lengths[kept], nodes)
    roots = np.unique(components(edges[kept], nodes), return_index=True)[1]
    depths, parents, _ = dijkstra(tree, directed=False, indices=roots, min_only=True, return_predecessors=True)
    others = order[~kept[order]]
    others = others[~_near_in_tree(edges[others], depths, parents, shortest[others])]

    both_ways = (tree + tree.T).tocsr()
    starts, targets, steps = (each.data for each in (both_ways.indptr, both_ways.indices, both_ways.data))
    added: dict[int, list[tuple[int, float]]] = {}

    def joined(source: int, target: int, limit: float) -> bool:
        queue, seen = [(0.0, source)], set()
        while queue:
            walked, node = heapq.heappop(queue)
            if node not in seen:
                seen.add(node)
                row = slice(starts[node], starts[node + 1])
                for other, step in (*zip(targets[row], steps[row], strict=True), *added.get(node, ())):
                    if other not in seen and walked + step <= limit:
                        if other == target:
                            return True
                        heapq.heappush(queue, (walked + step, other))
        return False

    for edge, (source, target), length in zip(others, edges[others].tolist(), lengths[others].tolist(), strict=True):
        if not joined(source, target, float(shortest[edge])):
            kept[edge] = True
            added.setdefault(source, []).append((target, length))
            added.setdefault(target, []).append((source, length))
    return kept


def _near_in_tree(pairs: Ints, depths: Floats, parents: Ints, limits: Floats) -> Mask:
    """Climb from the deeper end of each pair until both meet, or the way has grown too long."""
    near, open_, (one, other) = np.zeros(len(pairs), bool), np.arange(len(pairs)), pairs.T
    budget = depths[one] + depths[other] - limits
    while len(open_):
        deeper = depths[one] > depths[other]
        one, other = parents[np.where(deeper, one, other)], np.where(deeper, other, one)
        within = depths[one] + depths[other] >= budget
        near[open_[within & (one == other)]] = True
        going = within & (one != other)
        open_, one, other, budget = open_[going], one[going], other[going], budget[going]
    return near


def without_spurs(graph: Graph, gains: Floats, tolls: Floats) -> Mask:
    """The edges that are worth keeping, where each brings its gain and a side branch pays its node's toll.

    This is the strong pruning of Johnson et al. (2000). A loss is borne if enough lies beyond it. The best branch at
    a node is the curve's own continuation and pays nothing, so a forked tip keeps one prong. Loops are left alone.
    """
    nodes, ends = len(graph.positions), graph.edges.ravel()
    numbers = np.arange(len(ends)) // 2
    # Sums stand in for adjacency lists: at a leaf, they name its one edge and its one neighbour.
    arrays = (
        graph.degrees,
        *(np.bincount(ends, each, nodes).astype(np.int64) for each in (numbers, graph.edges[:, ::-1].ravel())),
    )
    degree, edge_of, neighbour = (each.data for each in arrays)
    gain, toll = np.asarray(gains, np.float64).data, np.asarray(tolls, np.float64).data
    best, sides, best_child = [0.0] * nodes, [0.0] * nodes, [-1] * nodes
    kept, spur, peeled = np.ones(len(graph.edges), bool), np.zeros(nodes, bool), []

    def side_branch(node: int, child: int, worth: float) -> None:
        if worth > toll[node]:
            sides[node] += worth - toll[node]
        elif child >= 0:
            spur[child] = True

    # The worst leaf goes first, so that a tree's last node is one that is worth keeping.
    leaves = [(gain[edge_of[leaf]], leaf) for leaf in (arrays[0] == 1).nonzero()[0].tolist()]
    heapq.heapify(leaves)
    while leaves:
        worth, leaf = heapq.heappop(leaves)
        if not degree[leaf]:
            continue
        edge, node = edge_of[leaf], neighbour[leaf]
        degree[leaf], degree[node] = 0, degree[node] - 1
        edge_of[node], neighbour[node] = edge_of[node] - edge, neighbour[node] - leaf
        if worth <= 0:
            kept[edge] = False
        elif degree[node]:
            peeled.append((leaf, node, edge))
            if worth > best[node]:
                worth, best[node], leaf, best_child[node] = best[node], worth, best_child[node], leaf
            if leaf >= 0:
                side_branch(node, leaf, worth)
        if degree[node] == 1:
            heapq.heappush(leaves, (best[node] + sides[node] + gain[edge_of[node]], node))
    for node in ((arrays[0] > 0) & (np.asarray(best_child) >= 0)).nonzero()[0].tolist():
        side_branch(node, best_child[node], best[node])

    gone = spur.data
    for leaf, node, edge in reversed(peeled):
        if gone[leaf] or gone[node]:
            gone[leaf], kept[edge] = True, False
    return kept


def without_specks(graph: Graph, gains: Floats, least: Floats | float) -> Mask:
    """The edges of the connected parts whose gains add up to `least`, which may differ from edge to edge."""
    part = components(graph.edges, len(graph.positions))[graph.edges[:, 0]]
    return np.bincount(part, gains)[part] >= least
