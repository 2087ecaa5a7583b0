"""Centre lines that each run from the inlet to one outlet, as VMTK writes them, made into one tree."""

import numpy as np
from scipy.spatial import KDTree

from .graph import Graph

_TOGETHER = 0.25  # of the radius


def welded(graph: Graph) -> Graph:
    """A line's first stretch is dropped where an earlier line already runs. Any other graph is given back as it is."""
    paths = graph.paths
    if paths is None or paths.radii is None or len(graph.edges) < 2 or graph.degrees.max() > 1:
        return graph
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
    return Graph.plain(paths.points, np.concatenate(edges), radii=paths.radii, attributes=graph.attributes).subgraph(
        kept
    )
