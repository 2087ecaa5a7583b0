"""Pruning the edges between nearby points down to curves. Each function returns a mask (E,) of the edges to keep."""

import heapq

import numpy as np
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.topology import adjacency_matrix, label_components

_NO_CHILD = -1


def prune_short_loops(graph: Graph, costs: Floats, min_detours: Floats) -> Mask:
    """Mark the edges of a greedy spanner, which has no short loops. Whatever was connected stays so.

    Edges are taken in order of `costs` (E,), except those whose ends are already joined by a path of at most their
    `min_detours` (E,). All edges must be straight, and no two parallel.
    """
    num_nodes = len(graph.positions)
    edges = graph.edges
    keep = np.zeros(len(edges), bool)
    if not len(edges):
        return keep
    lengths = graph.polylines.lengths + 1e-9  # SciPy takes a weight of 0 for no edge
    order = np.argsort(costs, kind="stable")
    tree_ranks = minimum_spanning_tree(adjacency_matrix(edges[order], np.arange(1.0, len(edges) + 1), num_nodes)).data
    keep[order[tree_ranks.astype(np.int64) - 1]] = True

    # Nearly all other edges have a short detour in that tree, which can be checked for all of them at once.
    tree = adjacency_matrix(edges[keep], lengths[keep], num_nodes)
    roots = np.unique(label_components(edges[keep], num_nodes), return_index=True)[1]
    depths, parents, _ = dijkstra(tree, directed=False, indices=roots, min_only=True, return_predecessors=True)
    undecided = order[~keep[order]]
    undecided = undecided[~_are_near_in_tree(edges[undecided], depths, parents, min_detours[undecided])]

    # Memoryviews are indexed several times faster than arrays.
    both_ways = (tree + tree.T).tocsr()
    row_starts = both_ways.indptr.data
    tree_neighbours = both_ways.indices.data
    tree_lengths = both_ways.data.data
    added: dict[int, list[tuple[int, float]]] = {}  # by node, the neighbours and lengths of edges beyond the tree

    def has_path_within(source: int, target: int, limit: float) -> bool:
        queue = [(0.0, source)]
        visited = set()
        while queue:
            distance, node = heapq.heappop(queue)
            if node in visited:
                continue
            visited.add(node)
            row = slice(row_starts[node], row_starts[node + 1])
            for neighbour, step in (*zip(tree_neighbours[row], tree_lengths[row], strict=True), *added.get(node, ())):
                if neighbour not in visited and distance + step <= limit:
                    if neighbour == target:
                        return True
                    heapq.heappush(queue, (distance + step, neighbour))
        return False

    for edge, (source, target), length in zip(
        undecided, edges[undecided].tolist(), lengths[undecided].tolist(), strict=True
    ):
        if not has_path_within(source, target, float(min_detours[edge])):
            keep[edge] = True
            added.setdefault(source, []).append((target, length))
            added.setdefault(target, []).append((source, length))
    return keep


def _are_near_in_tree(pairs: Ints, depths: Floats, parents: Ints, limits: Floats) -> Mask:
    """Climb from the deeper node of each pair until both meet, or the path has grown beyond the pair's limit."""
    near = np.zeros(len(pairs), bool)
    active = np.arange(len(pairs))
    one, other = pairs.T
    min_depth_sums = depths[one] + depths[other] - limits
    while len(active):
        deeper = depths[one] > depths[other]
        one, other = parents[np.where(deeper, one, other)], np.where(deeper, other, one)
        within_limit = depths[one] + depths[other] >= min_depth_sums
        near[active[within_limit & (one == other)]] = True
        go_on = within_limit & (one != other)
        active, min_depth_sums = active[go_on], min_depth_sums[go_on]
        one, other = one[go_on], other[go_on]
    return near


def prune_side_branches(graph: Graph, gains: Floats, branch_costs: Floats) -> Mask:
    """Mark the edges worth keeping, where each earns its `gains` (E,) and a side branch pays `branch_costs` (N,).

    This is the strong pruning of Johnson et al. (2000): an edge of negative gain stays if enough lies beyond it.
    The best branch at a node continues the curve and pays nothing, so a forked tip keeps one prong. Loops stay.
    """
    num_nodes = len(graph.positions)
    ends = graph.edges.ravel()
    degrees = graph.degrees
    keep = np.ones(len(graph.edges), bool)

    # The loops below use memoryviews, which are indexed several times faster than the arrays behind them.
    degree = degrees.data
    cut = np.zeros(num_nodes, bool).data  # the nodes whose edge towards the root goes
    gain = np.asarray(gains, np.float64).data
    branch_cost = np.asarray(branch_costs, np.float64).data
    # Sums stand in for adjacency lists: at a leaf, they are its one edge and its one neighbour.
    edge_sum = np.bincount(ends, np.arange(len(ends)) // 2, num_nodes).astype(np.int64).data
    neighbour_sum = np.bincount(ends, graph.edges[:, ::-1].ravel(), num_nodes).astype(np.int64).data

    best_child = [_NO_CHILD] * num_nodes
    best_value = [0.0] * num_nodes  # of the branch through that child
    side_value = [0.0] * num_nodes  # of all other branches, after their costs
    peeled = []

    def add_side_branch(node: int, child: int, value: float) -> None:
        if value > branch_cost[node]:
            side_value[node] += value - branch_cost[node]
        else:
            cut[child] = True

    # Leaves are peeled off worst first, so that a tree's last node is one that is worth keeping.
    leaves: list[tuple[float, int]] = [(gain[edge_sum[leaf]], leaf) for leaf in (degrees == 1).nonzero()[0].tolist()]
    heapq.heapify(leaves)
    while leaves:
        value, leaf = heapq.heappop(leaves)
        if not degree[leaf]:
            continue
        edge = edge_sum[leaf]
        parent = neighbour_sum[leaf]
        degree[leaf] = 0
        degree[parent] -= 1
        edge_sum[parent] -= edge
        neighbour_sum[parent] -= leaf
        if value <= 0:
            keep[edge] = False
        elif degree[parent]:
            peeled.append((leaf, parent, edge))
            if value > best_value[parent]:
                if best_child[parent] != _NO_CHILD:
                    add_side_branch(parent, best_child[parent], best_value[parent])
                best_child[parent] = leaf
                best_value[parent] = value
            else:
                add_side_branch(parent, leaf, value)
        if degree[parent] == 1:
            heapq.heappush(leaves, (best_value[parent] + side_value[parent] + gain[edge_sum[parent]], parent))

    # What is left lies on or between loops, where even the best branch is a side branch.
    for node in ((degrees > 0) & (np.asarray(best_child) != _NO_CHILD)).nonzero()[0].tolist():
        add_side_branch(node, best_child[node], best_value[node])

    for leaf, parent, edge in reversed(peeled):
        if cut[leaf] or cut[parent]:
            cut[leaf] = True
            keep[edge] = False
    return keep


def prune_small_components(graph: Graph, gains: Floats, min_gain: Floats | float) -> Mask:
    """Mark the edges of the connected components whose `gains` (E,) add up to `min_gain`, a number or (E,)."""
    component = label_components(graph.edges, len(graph.positions))[graph.edges[:, 0]]
    return np.bincount(component, gains)[component] >= min_gain
