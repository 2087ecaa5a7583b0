"""Recall at K of a scene graph's (subject, predicate, object) triplets, of detected boxes.

Only the best predicate of each pair counts, which is known as the graph constraint.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats
from unraster.graphs.graph import Graph, edge_labels_or_blank
from unraster.metrics.box_map import iou

RECALL_KS = (20, 50, 100)
MIN_IOU = 0.5  # of a predicted box with the true one


class TripletRanks(NamedTuple):
    """How early each of an image's E true triplets is found."""

    predicates: NDArray[np.str_]  # (E,)
    ranks: Floats  # (E,) of the first prediction that matches it, from 0; infinite if none of the best 100 does


def rank_triplets(predicted: Graph, truth: Graph) -> TripletRanks:
    """Rank the predicted triplets by the product of their scores, and find each true triplet among them.

    All three labels must be right, and both boxes overlap by half. An ordered pair offers only its best predicate.
    """
    assert truth.boxes is not None
    true_predicates = edge_labels_or_blank(truth)
    if predicted.boxes is None or not len(predicted.edges):
        return TripletRanks(true_predicates, np.full(len(true_predicates), np.inf))
    predicates = edge_labels_or_blank(predicted)
    scores = np.ones(len(predicates)) if predicted.edge_scores is None else predicted.edge_scores
    if predicted.node_scores is not None:
        scores = scores * predicted.node_scores[predicted.edges].prod(1)
    order = np.lexsort((predicates, -scores))
    best_of_pairs = np.sort(np.unique(predicted.edges[order], axis=0, return_index=True)[1])
    order = order[best_of_pairs][: max(RECALL_KS)]

    same_object = (iou(truth.boxes, predicted.boxes) >= MIN_IOU) & (truth.labels[:, None] == predicted.labels)
    same_ends = same_object[truth.edges[:, None], predicted.edges[order]].all(2)
    matches = same_ends & (true_predicates[:, None] == predicates[order])
    return TripletRanks(true_predicates, np.where(matches, np.arange(len(order)), np.inf).min(1))


def compute_recalls(images: Sequence[TripletRanks]) -> dict[str, float]:
    """Return R@K, the mean recall of the images that have a triplet, and mR@K, which averages that by predicate."""
    by_predicate = defaultdict(list)
    for predicates, ranks in images:
        for predicate in set(predicates.tolist()):
            by_predicate[predicate].append(ranks[predicates == predicate])
    scores = {f"R@{k}": _recall_at(k, [image.ranks for image in images]) for k in RECALL_KS}
    return scores | {f"mR@{k}": _mean([_recall_at(k, ranks) for ranks in by_predicate.values()]) for k in RECALL_KS}


def _recall_at(k: int, ranks_by_image: list[Floats]) -> float:
    return _mean([float((ranks < k).mean()) for ranks in ranks_by_image if len(ranks)])


def _mean(values: list[float]) -> float:
    """The sum is exact, so that the order of the images does not show. With nothing to find, the score is 1."""
    return math.fsum(values) / len(values) if values else 1.0
