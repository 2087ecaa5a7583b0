"""Turned and mirrored views of one image, and the graph that they agree on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.graph import Graph

_SAME_NODE = 0.45  # world units: less than half of the shortest bond
_AGREEMENT = "agreement"


class View(NamedTuple):
    flips: tuple[int, ...]  # axes that are reversed
    swapped: bool  # after that

    def of(self, images: Any) -> Any:
        """Of a tensor (B, C, X, Y)."""
        flipped = images.flip([2 + axis for axis in self.flips])
        return (flipped.mT if self.swapped else flipped).contiguous()

    def undone(self, graph: Graph, extent: Floats) -> Graph:
        """`extent` is from the image's first pixel to its last."""
        positions = graph.positions[:, [1, 0, 2]] if self.swapped else graph.positions.copy()
        for axis in self.flips:
            positions[:, axis] = extent[axis] - positions[:, axis]
        return replace(graph, positions=positions)


# The four turns, then their mirror images.
VIEWS = [
    View(*each)
    for each in (
        ((), False),
        ((0, 1), False),
        ((0,), True),
        ((1,), True),
        ((), True),
        ((0, 1), True),
        ((0,), False),
        ((1,), False),
    )
]


def voted(views: Sequence[Graph]) -> Graph:
    """A node scores the mean of its scores in all views, with 0 where it is missing; an edge where both ends are."""
    from unraster.graphs.kdtree import KDTree

    sizes = [len(view.positions) for view in views]
    if not sum(sizes):
        return views[0]
    positions, labels, scores, edge_scores = (
        np.concatenate([getattr(view, name) for view in views])
        for name in ("positions", "labels", "node_scores", "edge_scores")
    )
    edges = np.concatenate([view.edges + start for view, start in zip(views, np.cumsum([0, *sizes]), strict=False)])
    places = positions * [1, 1, 0.5]  # views differ more in depth than across
    owners, view_of, count = np.full(len(scores), -1), np.repeat(np.arange(len(views)), sizes).tolist(), 0
    around = KDTree(places).query_ball_point(places, _SAME_NODE)
    for seed in np.argsort(-scores, kind="stable").tolist():
        if owners[seed] < 0:  # it takes the surest free node of each view
            free = sorted(
                (each for each in around[seed] if owners[each] < 0), key=lambda each: (scores[each], each == seed)
            )
            owners[list({view_of[each]: each for each in free}.values())] = count
            count += 1

    weights, (names, kinds) = np.bincount(owners, scores, count), np.unique(labels, return_inverse=True)
    ballots = np.bincount(owners * len(names) + kinds, scores, count * len(names)).reshape(count, -1)
    centres = np.stack([np.bincount(owners, scores * axis, count) for axis in positions.T], 1) / weights[:, None]
    present = np.zeros((count, len(views)), bool)
    present[owners, view_of] = True
    pairs, pair_of = np.unique(np.sort(owners[edges], 1), axis=0, return_inverse=True)
    pair_scores = np.bincount(pair_of.ravel(), edge_scores, len(pairs)) / present[pairs].all(1).sum(1)
    agreement = {_AGREEMENT: ballots.max(1) / weights}
    return Graph(centres, names[ballots.argmax(1)], pairs, weights / len(views), pair_scores, agreement)


def with_doubts(graph: Graph) -> Graph:
    """Whether a node is kept goes by its being there. What is reported also falls where views differ on its label."""
    if _AGREEMENT not in graph.attributes:
        return graph
    return replace(graph, node_scores=graph.node_scores * graph.attributes[_AGREEMENT], attributes={})
