"""A graph as a space to travel in: places on its edges, and the shortest ways between them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms, project, runs
from unraster.graphs.topology import canonical, contracted, expanded, sparse

_ENTRIES = 2_000_000  # of a table of distances that is held at one time


class Places(NamedTuple):
    edges: Ints
    along: Floats  # from the edge's source

    def rows(self, rows: Ints | Mask | slice) -> Places:
        return Places(self.edges[rows], self.along[rows])

    def and_(self, others: Places) -> Places:
        return Places(np.concatenate([self.edges, others.edges]), np.concatenate([self.along, others.along]))


class Near(NamedTuple):
    """Pairs of a point and a place; each point's are together, nearest first."""

    points: Ints
    places: Places

    def nearest(self, allowed: Mask | None = None) -> Near:
        rows = np.arange(len(self.points)) if allowed is None else allowed.nonzero()[0]
        rows = rows[np.diff(self.points[rows], prepend=-1) != 0]
        return Near(self.points[rows], self.places.rows(rows))


class Routes:
    """Directions of edges are not heeded, and nodes without an edge are not places."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.with_edges(np.ones(len(graph.edges), bool))
        self.paths = self.graph.polylines
        self.lengths = self.paths.lengths

    @classmethod
    def along(cls, graph: Graph) -> Routes:
        """Between its junctions and ends, and the same however its file numbered or cut up its roads."""
        return cls(contracted(canonical(expanded(graph))))

    def nodes(self) -> Places:
        ends = np.unique(self.graph.edges.ravel(), return_index=True)[1]
        return Places(ends // 2, self.lengths[ends // 2] * (ends % 2))

    def cuts(self, parts: Ints) -> Places:
        """The places that cut each edge into so many equal parts."""
        edges, number = runs((parts - 1).clip(min=0))
        return Places(edges, (number + 1) * self.lengths[edges] / parts[edges])

    def middles(self, spacing: float) -> Places:
        """Places about `spacing` apart, with half of that at each end of an edge."""
        parts = np.round(self.lengths / spacing).astype(np.int64).clip(min=1)
        edges, number = runs(parts)
        return Places(edges, (number + 0.5) * self.lengths[edges] / parts[edges])

    def points(self, places: Places) -> Floats:
        return self.paths.at(*places)

    def directions(self, places: Places) -> Floats:
        return self.paths.directions(*places)

    def near(self, points: Floats, radius: float) -> Near:
        """For each point, the nearest place on every stretch of an edge that comes within `radius` of it."""
        paths = self.paths
        starts = paths.segments
        lengths = paths.along[starts + 1] - paths.along[starts]
        piece = max(2 * radius, float(lengths.mean()) / 4 if len(lengths) else 0)
        parts = np.ceil(lengths / piece).astype(np.int64)
        segment, number = runs(parts)
        starts = starts[segment]
        spans = paths.points[starts + 1] - paths.points[starts]
        middles = paths.points[starts] + spans * ((number + 0.5) / parts[segment])[:, None]
        pairs = KDTree(points).sparse_distance_matrix(KDTree(middles), radius + piece / 2, output_type="ndarray")
        rows, starts = pairs["i"], starts[pairs["j"]]
        shares, steps = project(points[rows], paths.points[starts], paths.points[starts + 1])
        distances = norms(steps)
        order = np.lexsort((starts, distances, rows))
        order = order[distances[order] <= radius]
        rows, starts, shares = rows[order], starts[order], shares[order]
        along = paths.along[starts] + shares * (paths.along[starts + 1] - paths.along[starts])
        return Near(rows, Places(paths.owners[starts], along))

    def distances(self, sources: Places, targets: Places, limit: float = np.inf) -> Floats:
        """(sources, targets) lengths of the shortest ways; infinite where there is none, and perhaps beyond `limit`."""
        if not len(sources.edges) or not len(targets.edges):
            return np.zeros((len(sources.edges), len(targets.edges)))
        ends = self.graph.edges
        nodes, rows = np.unique(ends[sources.edges], return_inverse=True)
        table = dijkstra(self._matrix, indices=nodes, limit=limit)
        nodes, columns = np.unique(ends[targets.edges], return_inverse=True)
        table = table[:, nodes]
        back, on = sources.along[:, None], (self.lengths[sources.edges] - sources.along)[:, None]
        to_nodes = np.minimum(table[rows[:, 0]] + back, table[rows[:, 1]] + on)
        result = np.minimum(
            to_nodes.take(columns[:, 0], 1) + targets.along,
            to_nodes.take(columns[:, 1], 1) + (self.lengths[targets.edges] - targets.along),
        )
        one, other = (sources.edges[:, None] == targets.edges).nonzero()
        result[one, other] = np.minimum(result[one, other], np.abs(sources.along[one] - targets.along[other]))
        return result

    def within(self, sources: Places, targets: Places, limit: float) -> list[Ints]:
        """For each source, the sorted targets that lie at most `limit` away by road."""
        points, tree = self.points(sources), KDTree(self.points(targets))
        found: list[Ints] = [np.zeros(0, np.int64)] * len(points)
        # Sources that lie together have the same few targets near them, so the work grows only with their number.
        order = KDTree(points, 16).indices
        for first in range(0, len(order), 64):
            rows = order[first : first + 64]
            middle = points[rows].mean(0)
            near = np.array(
                tree.query_ball_point(middle, limit + norms(points[rows] - middle).max() + 1e-6, return_sorted=True),
                np.int64,
            )
            for row, close in zip(
                rows, self.distances(sources.rows(rows), targets.rows(near), limit) <= limit, strict=True
            ):
                found[row] = near[close]
        return found

    @cached_property
    def _matrix(self) -> object:
        """Both ways round, and of parallel edges only the shortest."""
        pairs, lengths = np.concatenate([self.graph.edges, self.graph.edges[:, ::-1]]), np.tile(self.lengths, 2)
        order, nodes = np.argsort(lengths, kind="stable"), len(self.graph.positions)
        shortest = order[np.unique(pairs[order] @ (nodes, 1), return_index=True)[1]]
        return sparse(pairs[shortest], lengths[shortest] + 1e-12, nodes)


def in_blocks(rows: Ints, columns: int) -> Iterator[Ints]:
    """`rows` in parts whose tables of so many columns stay small."""
    size = max(1, _ENTRIES // max(columns, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))
