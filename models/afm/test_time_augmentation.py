"""Test-time augmentation: rotated and mirrored views of a stack, and merging the graphs that are found in them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unraster.array_types import Floats
from unraster.graphs.graph import Graph

_MERGE_RADIUS = 0.45  # angstrom: less than half of the shortest bond
_AXIS_WEIGHTS = (1, 1, 0.5)  # in that distance, as views differ more in depth than across
_AGREEMENT = "agreement"


class View(NamedTuple):
    """One of the eight symmetries of a square."""

    flips: tuple[int, ...]  # the axes that are reversed
    transposed: bool  # after that

    def apply(self, images: Tensor) -> Tensor:
        """Return this view of (B, heights, x, y) stacks."""
        flipped = images.flip([2 + axis for axis in self.flips])
        return (flipped.mT if self.transposed else flipped).contiguous()

    def invert(self, graph: Graph, extent: Floats) -> Graph:
        """Move a graph of this view back onto the image. `extent` is from the image's first pixel to its last."""
        positions = graph.positions[:, [1, 0, 2]] if self.transposed else graph.positions.copy()
        for axis in self.flips:
            positions[:, axis] = extent[axis] - positions[:, axis]
        return replace(graph, positions=positions)


VIEWS = [
    # The four rotations.
    View((), transposed=False),
    View((0, 1), transposed=False),
    View((0,), transposed=True),
    View((1,), transposed=True),
    # Their mirror images.
    View((), transposed=True),
    View((0, 1), transposed=True),
    View((0,), transposed=False),
    View((1,), transposed=False),
]


def merge_views(views: Sequence[Graph]) -> Graph:
    """Merge the scored graphs that several views of one image gave.

    A node scores its mean over all views, with 0 where it is missing. An edge scores its mean over the views that have
    both of its ends. Labels are voted on, and `discount_disagreement` uses the winner's share.
    """
    sizes = [len(view.positions) for view in views]
    if not sum(sizes):
        return views[0]
    positions, labels, scores, edge_scores = (
        np.concatenate([getattr(view, name) for view in views])
        for name in ("positions", "labels", "node_scores", "edge_scores")
    )
    edges = np.concatenate([view.edges + start for view, start in zip(views, np.cumsum([0, *sizes]), strict=False)])
    view_of_node = np.repeat(np.arange(len(views)), sizes).tolist()
    clusters = _cluster_nodes(positions, scores, view_of_node)
    count = int(clusters.max()) + 1

    total_scores = np.bincount(clusters, scores, count)
    centres = np.stack([np.bincount(clusters, scores * axis, count) for axis in positions.T], 1) / total_scores[:, None]
    names, name_indices = np.unique(labels, return_inverse=True)
    votes = np.bincount(clusters * len(names) + name_indices, scores, count * len(names)).reshape(count, -1)
    agreement = {_AGREEMENT: votes.max(1) / total_scores}

    in_view = np.zeros((count, len(views)), bool)
    in_view[clusters, view_of_node] = True
    pairs, pair_of_edge = np.unique(np.sort(clusters[edges], 1), axis=0, return_inverse=True)
    pair_scores = np.bincount(pair_of_edge.ravel(), edge_scores, len(pairs)) / in_view[pairs].all(1).sum(1)
    return Graph(centres, names[votes.argmax(1)], pairs, total_scores / len(views), pair_scores, agreement)


def discount_disagreement(graph: Graph) -> Graph:
    """Lower the scores of merged nodes on whose label the views differ. Thresholds apply to the scores before this."""
    if _AGREEMENT not in graph.attributes:
        return graph
    return replace(graph, node_scores=graph.node_scores * graph.attributes[_AGREEMENT], attributes={})


def _cluster_nodes(positions: NDArray[Any], scores: NDArray[Any], view_of_node: list[int]) -> NDArray[np.int64]:
    """Number each node's cluster. The best free node starts one, and takes the best free node near it in each view."""
    from unraster.graphs.kdtree import KDTree

    points = positions * _AXIS_WEIGHTS
    nearby = KDTree(points).query_ball_point(points, _MERGE_RADIUS)
    clusters = np.full(len(scores), -1)
    count = 0
    for seed in np.argsort(-scores, kind="stable").tolist():
        if clusters[seed] >= 0:
            continue
        free = [node for node in nearby[seed] if clusters[node] < 0]
        free.sort(key=lambda node: (scores[node], node == seed))
        best_of_view = {view_of_node[node]: node for node in free}  # the last one wins
        clusters[list(best_of_view.values())] = count
        count += 1
    return clusters
