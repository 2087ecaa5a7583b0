"""Recall at K of a scene graph's (subject, predicate, object) triplets, in the detection setting, and strictly."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats
from unraster.graphs.graph import Graph
from unraster.metrics.box_map import iou

KS = (20, 50, 100)


class Recalled(NamedTuple):
    """For each true triplet of an image."""

    predicates: NDArray[np.str_]
    ranks: Floats  # of the first prediction that finds it, from 0; infinite if none does


def recalled(predicted: Graph, truth: Graph) -> Recalled:
    """All three labels must be right, and both boxes overlap by half. A pair offers only its best predicate."""
    assert truth.boxes is not None
    predicates, offered = (
        np.full(len(g.edges), "") if g.edge_labels is None else g.edge_labels for g in (truth, predicted)
    )
    if predicted.boxes is None or not len(predicted.edges):
        return Recalled(predicates, np.full(len(predicates), np.inf))
    scores = np.ones(len(offered)) if predicted.edge_scores is None else predicted.edge_scores
    if predicted.node_scores is not None:
        scores = scores * predicted.node_scores[predicted.edges].prod(1)
    order = np.lexsort((offered, -scores))
    order = order[np.sort(np.unique(predicted.edges[order], axis=0, return_index=True)[1])][: max(KS)]
    same = (iou(truth.boxes, predicted.boxes) >= 0.5) & (truth.labels[:, None] == predicted.labels)
    found = same[truth.edges[:, None], predicted.edges[order]].all(2) & (predicates[:, None] == offered[order])
    return Recalled(predicates, np.where(found, np.arange(len(order)), np.inf).min(1))


def recalls(images: Sequence[Recalled]) -> dict[str, float]:
    """R@K is a mean over the images that have a triplet; mR@K is that for each predicate, averaged."""
    by_predicate = defaultdict(list)
    for predicates, ranks in images:
        for predicate in set(predicates.tolist()):
            by_predicate[predicate].append(ranks[predicates == predicate])

    def mean(values: list[float]) -> float:
        return math.fsum(values) / len(values) if values else 1.0

    def recall(groups: list[Floats], k: int) -> float:
        return mean([float((ranks < k).mean()) for ranks in groups if len(ranks)])

    plain = {f"R@{k}": recall([image.ranks for image in images], k) for k in KS}
    return plain | {f"mR@{k}": mean([recall(groups, k) for groups in by_predicate.values()]) for k in KS}
