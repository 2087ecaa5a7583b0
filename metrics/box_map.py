"""COCO's mean average precision and recall (mAP and mAR), for boxes in D = 2 or 3 dimensions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats, Mask
from unraster.graphs.graph import Graph, edge_labels_or_blank

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALL_STEPS = 100  # precision is averaged at the recalls 0, 0.01, ..., 1
_MAX_DETECTIONS = {2: 100, 3: 40}  # that count in a 2D or 3D image, unless it has more true boxes than that
_ROWS_PER_BLOCK = 64  # of the table of overlaps, which would not fit into memory for a large graph

# Relationformer's margins around an edge, as shares of the image's side.
_VESSEL_MARGIN = 0.1
_ROAD_MARGIN = 0.075  # only along an axis on which the edge is thinner than _THIN_ROAD_BOX
_THIN_ROAD_BOX = 0.2


class Boxes(NamedTuple):
    """The n boxes of one image."""

    corners: Floats  # (n, 2 D): the lowest corner, then the highest
    labels: NDArray[np.str_]  # (n,)
    scores: Floats | None  # (n,)


class BoxMatches(NamedTuple):
    """Which of an image's n best predicted boxes match a true one."""

    scores: Floats  # (n,)
    labels: NDArray[np.str_]  # (n,)
    hits: Mask  # (n, IoU thresholds)
    true_labels: NDArray[np.str_]  # of all true boxes


def node_boxes(graph: Graph, extent: float) -> Boxes:
    """Return the nodes' boxes; or if they have none, squares of a fifth of the image's side, as in Relationformer."""
    corners = graph.boxes
    if corners is None:
        corners = np.concatenate([graph.positions - extent / 10, graph.positions + extent / 10], 1)
    return Boxes(corners, graph.labels, graph.node_scores)


def edge_boxes(graph: Graph, extent: float) -> Boxes:
    """Return the box between each edge's ends, grown as Relationformer does in an image whose side is `extent`."""
    low = graph.positions[graph.edges].min(1)
    high = graph.positions[graph.edges].max(1)
    road_margins = np.where(high - low < _THIN_ROAD_BOX * extent, _ROAD_MARGIN, 0.0)
    margins = extent * (_VESSEL_MARGIN if graph.axes == 3 else road_margins)
    return Boxes(np.concatenate([low - margins, high + margins], 1), edge_labels_or_blank(graph), graph.edge_scores)


def iou(boxes: Floats, others: Floats) -> Floats:
    """Return the intersection over union (n, m) of boxes (n, 2 D) and (m, 2 D). Equal boxes without area give 1."""
    axes = boxes.shape[1] // 2
    intersections = np.ones((len(boxes), len(others)))
    for axis in range(axes):
        low = np.maximum(boxes[:, axis, None], others[:, axis])
        high = np.minimum(boxes[:, axes + axis, None], others[:, axes + axis])
        intersections *= (high - low).clip(0)
    areas = (boxes[:, axes:] - boxes[:, :axes]).prod(1)
    other_areas = (others[:, axes:] - others[:, :axes]).prod(1)
    unions = areas[:, None] + other_areas - intersections
    rows, columns = (unions == 0).nonzero()
    intersections[rows, columns] = (boxes[rows] == others[columns]).all(1)
    unions[rows, columns] = 1
    return intersections / unions


def match_boxes(predicted: Boxes, truth: Boxes) -> BoxMatches:
    """Match one image's boxes: best score first, each takes the free true box of its class that it overlaps most."""
    scores = np.ones(len(predicted.labels)) if predicted.scores is None else predicted.scores
    order = np.argsort(-scores, kind="stable")
    max_detections = _MAX_DETECTIONS[truth.corners.shape[1] // 2]
    if len(truth.labels) <= max_detections:
        order = order[:max_detections]
    classes = np.unique(np.concatenate([predicted.labels, truth.labels]), return_inverse=True)[1]
    true_classes = classes[len(scores) :]

    thresholds = np.arange(len(_IOU_THRESHOLDS))
    hits = np.zeros((len(order), len(thresholds)), bool)
    is_free = np.ones((len(truth.labels), len(thresholds)), bool)
    for start in range(0, len(order), _ROWS_PER_BLOCK):
        block = order[start : start + _ROWS_PER_BLOCK]
        block_ious = iou(predicted.corners[block], truth.corners) * (classes[block, None] == true_classes)
        for rank, ious in enumerate(block_ious, start):
            candidates = (ious >= _IOU_THRESHOLDS[0]).nonzero()[0]
            if len(candidates):
                free_ious = ious[candidates, None] * is_free[candidates]
                hits[rank] = free_ious.max(0) >= _IOU_THRESHOLDS - 1e-9
                is_free[candidates[free_ious.argmax(0)], thresholds] &= ~hits[rank]
    return BoxMatches(scores[order], predicted.labels[order], hits, truth.labels)


def average_precision(images: Sequence[BoxMatches]) -> tuple[float, float]:
    """Return mAP and mAR over all images pooled, averaged over the IoU thresholds and the classes in the truth."""
    scores, labels, hits, true_labels = map(np.concatenate, zip(*images, strict=True))
    if not len(true_labels):
        return (0.0, 0.0) if len(labels) else (1.0, 1.0)
    order = np.argsort(-scores, kind="stable")
    precisions = []
    recall_values = []
    for label, num_true in zip(*np.unique(true_labels, return_counts=True), strict=True):
        ranked = order[labels[order] == label]
        # Equal scores are one step of the curve, or their order in the file would matter.
        steps = np.diff(scores[ranked], append=-np.inf).nonzero()[0]
        for num_hits in hits[ranked].cumsum(0)[steps].T:  # one curve for each threshold
            precision = num_hits / (steps + 1)
            envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
            at_recalls = np.searchsorted(_RECALL_STEPS * num_hits, np.arange(_RECALL_STEPS + 1) * num_true)
            precisions.append(envelope[at_recalls].mean())
            recall_values.append(num_hits.max(initial=0) / num_true)
    return float(np.mean(precisions)), float(np.mean(recall_values))
