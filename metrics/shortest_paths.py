"""A graph as a network to travel on: locations on its edges, and the shortest paths between them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import enumerate_runs, norms, project_onto_segments
from unraster.graphs.topology import adjacency_matrix, contract_chains, expand_bends, sort_by_position

_MAX_TABLE_ENTRIES = 2_000_000  # of a table of distances that is held at one time
_SOURCES_PER_BLOCK = 64


class Locations(NamedTuple):
    """n locations on the edges of a network."""

    edges: Ints  # (n,)
    offsets: Floats  # (n,) distances along those edges, from their sources

    def select(self, rows: Ints | Mask) -> Locations:
        """Return the locations at these rows."""
        return Locations(self.edges[rows], self.offsets[rows])


class SnappedPoints(NamedTuple):
    """n pairs of a point and a location near it. The pairs of one point follow each other, nearest first."""

    point_indices: Ints  # (n,)
    locations: Locations

    def keep_nearest(self, allowed: Mask | None = None) -> SnappedPoints:
        """Return each point's nearest pair; with `allowed` (n,), the nearest among the pairs that it marks."""
        rows = np.arange(len(self.point_indices)) if allowed is None else allowed.nonzero()[0]
        rows = rows[np.diff(self.point_indices[rows], prepend=-1) != 0]
        return SnappedPoints(self.point_indices[rows], self.locations.select(rows))


class CurveNetwork:
    """The curves of a graph. The edges' directions and the isolated nodes are ignored."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.without_isolated_nodes()
        self.paths = self.graph.polylines
        self.lengths = self.paths.lengths

    @classmethod
    def from_graph(cls, graph: Graph) -> CurveNetwork:
        """Return the network between a graph's junctions and ends, the same however its file ordered or cut it."""
        return cls(contract_chains(sort_by_position(expand_bends(graph))))

    def cuts(self, num_parts: Ints) -> Locations:
        """Return the locations that cut each edge into `num_parts` (E,) equal parts. There are none for 0 or 1."""
        edges, ranks = enumerate_runs((num_parts - 1).clip(min=0))
        return Locations(edges, (ranks + 1) * self.lengths[edges] / num_parts[edges])

    def nodes_and_cuts(self, num_parts: Ints) -> Locations:
        """Return the location of each node, followed by those that cut each edge into `num_parts` (E,) parts."""
        edges, at_target = np.divmod(np.unique(self.graph.edges.ravel(), return_index=True)[1], 2)
        offsets = np.where(at_target, self.lengths[edges], 0.0)
        cuts = self.cuts(num_parts)
        return Locations(np.concatenate([edges, cuts.edges]), np.concatenate([offsets, cuts.offsets]))

    def sample_evenly(self, spacing: float) -> Locations:
        """Return locations about `spacing` apart, with half of that at each end of an edge, and at least one on it."""
        num_parts = np.round(self.lengths / spacing).astype(np.int64).clip(min=1)
        edges, ranks = enumerate_runs(num_parts)
        return Locations(edges, (ranks + 0.5) * self.lengths[edges] / num_parts[edges])

    def coordinates(self, locations: Locations) -> Floats:
        """Return the points (n, D) at these locations."""
        return self.paths.points_at(locations.edges, locations.offsets)

    def directions(self, locations: Locations) -> Floats:
        """Return the unit tangents (n, D) at these locations."""
        return self.paths.directions_at(locations.edges, locations.offsets)

    def snap_points(self, points: Floats, radius: float) -> SnappedPoints:
        """Pair each of `points` (n, D) with its nearest location on every segment that comes within `radius` of it."""
        paths = self.paths
        # The k-d tree holds the middles of pieces of the segments, so that a long segment is found from anywhere.
        lengths = paths.segment_lengths
        piece_length = max(2 * radius, float(lengths.mean()) / 4 if len(lengths) else 0)
        num_pieces = np.ceil(lengths / piece_length).astype(np.int64)
        segments, ranks = enumerate_runs(num_pieces)
        starts = paths.segment_starts[segments]
        spans = paths.points[starts + 1] - paths.points[starts]
        middles = paths.points[starts] + spans * ((ranks + 0.5) / num_pieces[segments])[:, None]
        pairs = KDTree(points).sparse_distance_matrix(KDTree(middles), radius + piece_length / 2, output_type="ndarray")

        point_indices = pairs["i"]
        starts = starts[pairs["j"]]
        fractions, gaps = project_onto_segments(points[point_indices], paths.points[starts], paths.points[starts + 1])
        gap_lengths = norms(gaps)
        order = np.lexsort((starts, gap_lengths, point_indices))
        order = order[gap_lengths[order] <= radius]
        starts = starts[order]
        arc_lengths = paths.arc_lengths
        offsets = arc_lengths[starts] + fractions[order] * (arc_lengths[starts + 1] - arc_lengths[starts])
        return SnappedPoints(point_indices[order], Locations(paths.line_indices[starts], offsets))

    def path_lengths(self, sources: Locations, targets: Locations, limit: float = np.inf) -> Floats:
        """Return the shortest paths' lengths (sources, targets): infinite without one, and perhaps beyond `limit`."""
        if not len(sources.edges) or not len(targets.edges):
            return np.zeros((len(sources.edges), len(targets.edges)))
        source_nodes, rows = np.unique(self.graph.edges[sources.edges], return_inverse=True)
        target_nodes, columns = np.unique(self.graph.edges[targets.edges], return_inverse=True)
        between_nodes = dijkstra(self._adjacency, indices=source_nodes, limit=limit)[:, target_nodes]
        # A path leaves a source's edge by either end, and enters a target's edge by either end.
        to_nodes = np.minimum(
            between_nodes[rows[:, 0]] + sources.offsets[:, None],
            between_nodes[rows[:, 1]] + (self.lengths[sources.edges] - sources.offsets)[:, None],
        )
        lengths = np.minimum(
            to_nodes.take(columns[:, 0], 1) + targets.offsets,
            to_nodes.take(columns[:, 1], 1) + (self.lengths[targets.edges] - targets.offsets),
        )
        # Or it stays on the edge that both are on.
        source, target = (sources.edges[:, None] == targets.edges).nonzero()
        direct = np.abs(sources.offsets[source] - targets.offsets[target])
        lengths[source, target] = np.minimum(lengths[source, target], direct)
        return lengths

    def reachable(self, sources: Locations, targets: Locations, limit: float) -> list[Ints]:
        """Return for each source the sorted indices of the targets that a path of at most `limit` leads to."""
        source_points = self.coordinates(sources)
        target_tree = KDTree(self.coordinates(targets))
        reached: list[Ints] = [np.zeros(0, np.int64)] * len(source_points)
        # Sources that lie together have the same few targets near them, so the work grows only with their number.
        order = KDTree(source_points, leafsize=16).indices
        for start in range(0, len(order), _SOURCES_PER_BLOCK):
            block = order[start : start + _SOURCES_PER_BLOCK]
            centre = source_points[block].mean(0)
            radius = limit + norms(source_points[block] - centre).max() + 1e-6
            candidates = np.array(target_tree.query_ball_point(centre, radius, return_sorted=True), np.int64)
            in_reach = self.path_lengths(sources.select(block), targets.select(candidates), limit) <= limit
            for source, row in zip(block, in_reach, strict=True):
                reached[source] = candidates[row]
        return reached

    @cached_property
    def _adjacency(self) -> csr_array:
        """The edges' lengths, both ways round, and of parallel edges only the shortest."""
        num_nodes = len(self.graph.positions)
        pairs = np.concatenate([self.graph.edges, self.graph.edges[:, ::-1]])
        lengths = np.tile(self.lengths, 2)
        order = np.argsort(lengths, kind="stable")
        shortest = order[np.unique(pairs[order] @ (num_nodes, 1), return_index=True)[1]]
        return adjacency_matrix(pairs[shortest], lengths[shortest] + 1e-12, num_nodes)


def split_into_blocks(rows: Ints, num_columns: int) -> Iterator[Ints]:
    """Split `rows` into blocks, so that a table of one block by `num_columns` stays small."""
    size = max(1, _MAX_TABLE_ENTRIES // max(num_columns, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))
