"""COCO's mean average precision and recall, for boxes of two or three axes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats, Mask
from unraster.graphs.graph import Graph

OVERLAPS = np.linspace(0.5, 0.95, 10)
_MOST = {2: 100, 3: 40}  # detections of an image that count, unless it has more true boxes than that


class Boxes(NamedTuple):
    corners: Floats  # (n, 2 D)
    labels: NDArray[np.str_]
    scores: Floats | None


class Detections(NamedTuple):
    """One image's matches."""

    scores: Floats
    labels: NDArray[np.str_]
    hits: Mask  # (n, overlaps)
    true_labels: NDArray[np.str_]


def node_boxes(graph: Graph, extent: float) -> Boxes:
    """A node without a box of its own is a square of a fifth of `extent`, as Relationformer scores it."""
    around = np.concatenate([graph.positions - extent / 10, graph.positions + extent / 10], 1)
    return Boxes(around if graph.boxes is None else graph.boxes, graph.labels, graph.node_scores)


def edge_boxes(graph: Graph, extent: float) -> Boxes:
    """The box between an edge's ends, grown as Relationformer does it for 20 cities (2D) and for vessels (3D)."""
    low, high = graph.positions[graph.edges].min(1), graph.positions[graph.edges].max(1)
    growth = extent * (0.1 if graph.axes == 3 else 0.075 * (high - low < 0.2 * extent))
    labels = np.full(len(low), "") if graph.edge_labels is None else graph.edge_labels
    return Boxes(np.concatenate([low - growth, high + growth], 1), labels, graph.edge_scores)


def iou(boxes: Floats, others: Floats) -> Floats:
    """(n, m). A box without area overlaps only its like."""
    axes = boxes.shape[1] // 2
    shared = np.ones((len(boxes), len(others)))
    for low in range(axes):
        high = low + axes
        shared *= (
            np.minimum(boxes[:, high, None], others[:, high]) - np.maximum(boxes[:, low, None], others[:, low])
        ).clip(0)
    own, other = ((each[:, axes:] - each[:, :axes]).prod(1) for each in (boxes, others))
    union = own[:, None] + other - shared
    one, two = (union == 0).nonzero()
    shared[one, two], union[one, two] = (boxes[one] == others[two]).all(1), 1
    return shared / union


def detect(predicted: Boxes, truth: Boxes) -> Detections:
    """In falling order of score, each takes the free true box of its class that it overlaps most."""
    scores = np.ones(len(predicted.labels)) if predicted.scores is None else predicted.scores
    most = _MOST[truth.corners.shape[1] // 2]
    order = np.argsort(-scores, kind="stable")[: most if len(truth.labels) <= most else None]
    hits, free = np.zeros((len(order), len(OVERLAPS)), bool), np.ones((len(truth.labels), len(OVERLAPS)), bool)
    classes = np.unique(np.concatenate([predicted.labels, truth.labels]), return_inverse=True)[1]
    true_classes, columns = classes[len(scores) :], np.arange(len(OVERLAPS))
    for first in range(0, len(order), 64):
        rows = order[first : first + 64]
        for row, overlaps in enumerate(
            iou(predicted.corners[rows], truth.corners) * (classes[rows, None] == true_classes), first
        ):
            if len(options := (overlaps >= OVERLAPS[0]).nonzero()[0]):
                open_ = overlaps[options, None] * free[options]
                hits[row] = open_.max(0) >= OVERLAPS - 1e-9
                free[options[open_.argmax(0)], columns] &= ~hits[row]
    return Detections(scores[order], predicted.labels[order], hits, truth.labels)


def average_precision(images: Sequence[Detections]) -> tuple[float, float]:
    """mAP and mAR, over all images pooled and the classes that are in the truth."""
    scores, labels, hits, true_labels = map(np.concatenate, zip(*images, strict=True))
    if not len(true_labels):
        return (0.0, 0.0) if len(labels) else (1.0, 1.0)
    order = np.argsort(-scores, kind="stable")
    precisions, recalls = [], []
    for label, count in zip(*np.unique(true_labels, return_counts=True), strict=True):
        own = order[labels[order] == label]
        # Equal scores are one step of the curve, or their order in the file would matter.
        steps = np.diff(scores[own], append=-np.inf).nonzero()[0]
        for found in hits[own].cumsum(0)[steps].T:
            envelope = np.append(np.maximum.accumulate((found / (steps + 1))[::-1])[::-1], 0)
            precisions.append(envelope[np.searchsorted(100 * found, np.arange(101) * count)].mean())
            recalls.append(found.max(initial=0) / count)
    return float(np.mean(precisions)), float(np.mean(recalls))
