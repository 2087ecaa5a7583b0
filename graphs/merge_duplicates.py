"""Curves that a file gives twice, made one: the directions of a two-way road, and the trunk of VMTK's centre lines."""

from dataclasses import replace

import numpy as np

from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.topology import canonical, contracted

_TOGETHER = 0.25  # of the radius


def as_network(graph: Graph) -> Graph:
    """Undirected, in canonical order, and with each curve once."""
    radii = None if graph.radii is None else np.nan_to_num(graph.radii)  # 0 stands for one that is not known
    graph = canonical(replace(welded(replace(graph, radii=radii)), directed=False))
    paths = graph.polylines
    alike = 1 + np.flatnonzero((np.diff(graph.edges, axis=0) == 0).all(1) & (np.diff(paths.counts) == 0))
    later, earlier = paths.select(alike), paths.select(alike - 1)
    same = np.isclose(later.points, earlier.points, rtol=1e-12, atol=1e-9).all(1)
    repeated = alike[np.bincount(later.owners, ~same, len(alike)) == 0]
    return graph.take(np.arange(len(graph.positions)), np.delete(np.arange(len(graph.edges)), repeated))


def welded(graph: Graph) -> Graph:
    """Lines that each run from the inlet to one outlet, as a tree. Any other graph is given back as it is."""
    if graph.radii is None or len(graph.edges) < 2 or graph.degrees.max() > 2:
        return graph
    paths = contracted(graph).polylines
    assert paths.radii is not None
    tips = np.stack([paths.first, paths.last], 1)
    at_inlet = (
        KDTree(paths.points[tips.ravel()]).query_ball_point(
            paths.points[tips], _TOGETHER * paths.radii[tips], return_length=True
        )
        > 1
    )
    # Lines that merely meet there part at once.
    inward = paths.at(paths.owners[tips.ravel()], (paths.along[tips] + (1, -1) * paths.radii[tips]).ravel())
    alongside = KDTree(inward).query_ball_point(inward, _TOGETHER * paths.radii[tips.ravel()], return_length=True) > 1
    if not (at_inlet := at_inlet & alongside.reshape(-1, 2)).any():
        return graph
    paths = paths.select(np.arange(len(tips)), at_inlet[:, 1] & ~at_inlet[:, 0])
    assert paths.radii is not None
    kept, edges = np.zeros(len(paths.points), bool), []
    for first, last in zip(paths.first, paths.last, strict=True):
        rows, earlier = np.arange(first, last + 1), kept.nonzero()[0]
        distances, nearest = KDTree(paths.points[earlier]).query(paths.points[rows])
        shared = np.count_nonzero(np.logical_and.accumulate(distances <= _TOGETHER * paths.radii[rows]))
        kept[rows[shared:]] = True
        line = np.concatenate([earlier[nearest[shared - 1 : shared]], rows[shared:]])
        edges.append(np.stack([line[:-1], line[1:]], 1))
    return contracted(
        Graph.plain(paths.points, np.concatenate(edges), radii=paths.radii, attributes=graph.attributes).subgraph(kept)
    )
