"""Merging curves that a file gives twice: both directions of a two-way road, and the trunk of VMTK's centre lines."""

from dataclasses import replace

import numpy as np

from unraster.array_types import Floats, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import Polylines
from unraster.graphs.topology import contract_chains, sort_by_position

_SAME_PLACE = 0.25  # points of two lines coincide within this fraction of the vessel's radius


def merge_duplicate_curves(graph: Graph) -> Graph:
    """Return the graph undirected, in canonical order, and with each curve only once. Unknown radii become 0."""
    if graph.radii is not None:
        graph = replace(graph, radii=np.nan_to_num(graph.radii))
    graph = sort_by_position(replace(merge_shared_trunks(graph), directed=False))
    # In that order, a repeated edge directly follows its original.
    paths = graph.polylines
    candidates = 1 + np.flatnonzero((np.diff(graph.edges, axis=0) == 0).all(1) & (np.diff(paths.counts) == 0))
    later = paths.select(candidates)
    earlier = paths.select(candidates - 1)
    differs = ~np.isclose(later.points, earlier.points, rtol=1e-12, atol=1e-9).all(1)
    repeated = candidates[np.bincount(later.line_indices, differs, len(candidates)) == 0]
    return graph.take(np.arange(len(graph.positions)), np.delete(np.arange(len(graph.edges)), repeated))


def merge_shared_trunks(graph: Graph) -> Graph:
    """Merge separate lines that each run from one inlet to an outlet into a tree. Return any other graph itself."""
    if graph.radii is None or len(graph.edges) < 2 or graph.degrees.max() > 2:
        return graph
    paths = contract_chains(graph).polylines
    at_inlet = _find_inlet_ends(paths)
    if not at_inlet.any():
        return graph
    paths = paths.select(np.arange(len(paths.counts)), reverse=at_inlet[:, 1] & ~at_inlet[:, 0])
    assert paths.radii is not None

    # Each line adds its points from where it leaves the lines before it.
    keep = np.zeros(len(paths.points), bool)
    edges = []
    for first, last in paths.ends:
        points = np.arange(first, last + 1)
        tree_points = keep.nonzero()[0]
        gaps, closest = KDTree(paths.points[tree_points]).query(paths.points[points])
        num_shared = np.count_nonzero(np.logical_and.accumulate(gaps <= _SAME_PLACE * paths.radii[points]))
        keep[points[num_shared:]] = True
        branch = np.concatenate([tree_points[closest[num_shared - 1 : num_shared]], points[num_shared:]])
        edges.append(np.stack([branch[:-1], branch[1:]], 1))
    tree = Graph.from_edges(paths.points, np.concatenate(edges), radii=paths.radii, attributes=graph.attributes)
    return contract_chains(tree.subgraph(keep))


def _find_inlet_ends(paths: Polylines) -> Mask:
    """Mark the ends (E, 2) that coincide with another line's end, and still do so one radius further in."""
    assert paths.radii is not None
    ends = paths.ends.ravel()
    radii = paths.radii[ends]

    def has_twin(points: Floats) -> Mask:
        return KDTree(points).query_ball_point(points, _SAME_PLACE * radii, return_length=True) > 1

    inwards = np.tile([1, -1], len(paths.counts))
    further_in = paths.points_at(paths.line_indices[ends], paths.arc_lengths[ends] + inwards * radii)
    return (has_twin(paths.points[ends]) & has_twin(further_in)).reshape(-1, 2)
