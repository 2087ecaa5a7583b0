"""Building a graph from a file that lists only lines, and no nodes."""

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines


def join_by_index(points: Floats, radii: Floats | None, indices: Ints, counts: Ints) -> tuple[Graph, Ints]:
    """Build a graph from lines that run through `points` (P, D), with their optional `radii` (P,).

    `indices` lists the points of one line after the other, and `counts` says how many each line has. The lines' ends,
    shared points and unused points become nodes. Return the graph, and for each edge the line that it is a part of.
    """
    lines = Polylines(points[indices], counts.astype(np.int64))
    is_node = np.bincount(indices, minlength=len(points)) != 1
    is_node[indices[~lines.inner]] = True
    # A node in the middle of a line is visited twice: it ends one edge, and begins the next.
    visits = np.repeat(np.arange(len(indices)), np.where(is_node[indices] & lines.inner, 2, 1))
    visited = indices[visits]
    ends = is_node[visited].nonzero()[0].reshape(-1, 2)
    paths = Polylines(points[visited], ends[:, 1] - ends[:, 0] + 1, None if radii is None else radii[visited])
    graph = Graph.from_edges(
        points[is_node],
        (np.cumsum(is_node) - 1)[visited[ends]],
        paths=paths if paths.inner.any() else None,
        radii=None if radii is None else radii[is_node],
    )
    return graph, lines.line_indices[visits[ends[:, 0]]]


def join_by_position(lines: Polylines, isolated: Floats | None = None) -> tuple[Graph, Ints]:
    """Build a graph from lines that meet wherever they have the same point, and from `isolated` points (n, D).

    Lines that cross between their points stay apart, as at a bridge. Return the graph, and for each edge its line.
    """
    starts = lines.segment_starts
    is_repeat = np.zeros(len(lines.points), bool)
    is_repeat[starts + 1] = (lines.points[starts + 1] == lines.points[starts]).all(1)
    is_repeat[lines.last - 1] |= is_repeat[lines.last]  # a line's end stays, so its twin goes instead
    lines = lines.keep_bends(~is_repeat)

    points = lines.points if isolated is None else np.concatenate([lines.points, isolated])
    # Adding turns -0.0 into 0.0.
    _, first_uses, inverse = np.unique(points + 0.0, axis=0, return_index=True, return_inverse=True)
    distinct = np.sort(first_uses)  # in the order of the file
    indices = np.searchsorted(distinct, first_uses[inverse[: len(lines.points)]])
    return join_by_index(points[distinct], None, indices, lines.counts)
