"""Cleaning a traced network: one node for each junction, at the place that its branches point to, and few bends.

A traced curve is unreliable near a node. So each node has a zone, a radius within which its branches are ignored.
"""

from dataclasses import replace

import numpy as np

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import contract_chains, label_components

_ANCHOR_WEIGHT = 0.05  # holds a node in place, against a branch's 1. It matters only along nearly parallel branches.
_MAX_MARGIN = 0.4  # the fraction of a path that may be ignored at each end

# In zone radii:
_DIRECTION_LENGTH = 3  # of the piece of a branch that gives its direction
_MAX_SHIFT = 2  # of a node, towards where its branches point
_MAX_SPREAD = 1.5  # of junctions around the one node into which they merge


def simplify_graph(graph: Graph, blur: float, smoothing: int, tolerance: float) -> Graph:
    """Return a clean copy of a graph that has only junctions and ends as nodes.

    A node's zone is its radius, but at least `blur`. Paths are smoothed for `smoothing` rounds, and keep the bends
    that stand out by `tolerance`. Both lengths are in the graph's unit.
    """
    if not len(graph.edges):
        return graph
    zones = np.maximum(_node_radii(graph), blur)
    graph = replace(graph, paths=graph.polylines.smooth(smoothing))
    intersections = _intersect_branches(graph, _ignored_margins(graph, zones, blur), zones)
    graph, zones = _merge_junctions(graph, zones, intersections)

    margins = _ignored_margins(graph, zones, blur)
    positions = _intersect_branches(graph, margins, zones)
    paths = graph.polylines
    paths = paths.keep_bends((_distances_to_ends(graph) >= margins[paths.line_indices]).all(1))
    paths.points[paths.ends] = positions[graph.edges]
    graph = replace(graph, positions=positions, paths=paths)
    if paths.radii is not None:
        graph = _with_branch_radii(graph, paths.radii)

    paths = graph.polylines.simplify(tolerance)
    is_collapsed_loop = (graph.edges[:, 0] == graph.edges[:, 1]) & (paths.counts <= 3)
    graph = replace(graph, paths=paths).edge_subgraph(~is_collapsed_loop)
    return contract_chains(graph) if (graph.degrees == 2).any() else graph


def _distances_to_ends(graph: Graph) -> Floats:
    """For each point of the paths, the distances (P, 2) along its path to the source and to the target."""
    paths = graph.polylines
    return np.stack([paths.arc_lengths, paths.lengths[paths.line_indices] - paths.arc_lengths], 1)


def _node_radii(graph: Graph) -> Floats:
    """Each node's radius. Thinning leads a square end into one of its corners, so a tip takes that of its shaft."""
    paths = graph.polylines
    if graph.radii is None or paths.radii is None:
        return np.zeros(len(graph.positions))
    end_nodes = graph.edges[paths.line_indices]
    points, ends = ((_distances_to_ends(graph) <= 2 * paths.radii[:, None]) & (graph.degrees[end_nodes] == 1)).nonzero()
    radii = graph.radii.copy()
    np.maximum.at(radii, end_nodes[points, ends], paths.radii[points])
    return radii


def _ignored_margins(graph: Graph, zones: Floats, blur: float) -> Floats:
    """The length (E, 2) that is ignored at each end of a path. The middle of even a short path is kept."""
    return np.minimum(2 * zones[graph.edges] - blur / 2, _MAX_MARGIN * graph.polylines.lengths[:, None])


def _merge_junctions(graph: Graph, zones: Floats, intersections: Floats) -> tuple[Graph, Floats]:
    """Merge the forks into which thinning splits a crossing, and return the graph and its nodes' zones."""
    lengths = graph.polylines.lengths
    source, target = graph.edges.T
    both_zones = zones[source] + zones[target]
    zones_overlap = lengths < both_zones
    same_aim = (lengths < 4 * both_zones) & (norms(intersections[source] - intersections[target]) < both_zones / 2)
    merge = (graph.degrees[graph.edges] > 2).all(1) & (zones_overlap | same_aim) & (source != target)

    # A whole mesh of nearby junctions is not one junction.
    group, centres = _group_nodes(graph, merge, intersections)
    too_wide = group[norms(intersections - centres[group]) > _MAX_SPREAD * zones]
    merge &= ~np.isin(group[source], too_wide)

    group, centres = _group_nodes(graph, merge, intersections)
    first_nodes = np.unique(group, return_index=True)[1]
    merged = replace(graph, edges=first_nodes[group[graph.edges]]).take(first_nodes, (~merge).nonzero()[0])
    positions = np.where(np.bincount(group)[:, None] > 1, centres, merged.positions)
    return replace(merged, positions=positions), zones[first_nodes]


def _group_nodes(graph: Graph, edges: Mask, positions: Floats) -> tuple[Ints, Floats]:
    """Group the nodes that the marked edges join, and return each node's group and each group's mean position."""
    group = label_components(graph.edges[edges], len(positions))
    sums = np.stack([np.bincount(group, coordinates) for coordinates in positions.T], 1)
    return group, sums / np.bincount(group)[:, None]


def _intersect_branches(graph: Graph, margins: Floats, zones: Floats) -> Floats:
    """For each node, the least-squares intersection (N, D) of the lines along which its branches come in."""
    paths = graph.polylines
    identity = np.eye(graph.axes)
    nodes = graph.edges.ravel()  # each end of an edge is one branch
    edges: Ints = np.arange(len(nodes)) // 2
    at_target = np.arange(len(nodes)) % 2 == 1
    lengths = paths.lengths[edges]

    def points_from_node(distances: Floats) -> Floats:
        return paths.points_at(edges, np.where(at_target, lengths - distances, distances))

    full_spans = _DIRECTION_LENGTH * zones[nodes]
    inner = points_from_node(margins.ravel())
    outer = points_from_node(np.minimum(margins.ravel() + full_spans, lengths - margins[:, ::-1].ravel()))
    spans = norms(outer - inner)
    directions = (outer - inner) / np.maximum(spans, 1e-12)[:, None]
    # These project onto the plane across each branch. A short branch has an uncertain direction, and counts less.
    projections = identity - directions[:, :, None] * directions[:, None]
    projections *= np.minimum(spans / full_spans, 1)[:, None, None] ** 2

    matrices = np.tile(_ANCHOR_WEIGHT * identity, (len(zones), 1, 1))
    right_sides = np.zeros((len(zones), graph.axes, 1))
    np.add.at(matrices, nodes, projections)
    np.add.at(right_sides, nodes, projections @ (inner - graph.positions[nodes])[..., None])
    shifts = np.linalg.solve(matrices, right_sides)[..., 0]
    return graph.positions + shifts * np.minimum(1, _MAX_SHIFT * zones / np.maximum(norms(shifts), 1e-12))[:, None]


def _with_branch_radii(graph: Graph, path_radii: Floats) -> Graph:
    """Give each node the radius of its thickest branch, since a junction is wider than that and a tip narrower."""
    paths = graph.polylines
    first, last = paths.ends[paths.counts > 2].T
    path_radii = path_radii.copy()
    path_radii[first] = path_radii[first + 1]
    path_radii[last] = path_radii[last - 1]
    node_radii = np.zeros(len(graph.positions))
    np.maximum.at(node_radii, graph.edges, path_radii[paths.ends])
    return replace(
        graph, radii=node_radii, edge_radii=paths.average(path_radii), paths=replace(paths, radii=path_radii)
    )
