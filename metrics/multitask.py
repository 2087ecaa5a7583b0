"""Scores of maps. Each has a tally of one image, and scores that follow from the sum of those."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from unraster.array_types import Floats, Ints, Mask
from unraster.configs.multitask import IGNORE
from unraster.graphs.kdtree import KDTree
from unraster.graphs.vectorize.thinning import thin_image

_SALIENCY_THRESHOLDS = np.arange(1, 20) / 20
_FARTHEST = 80.0  # metres
type Labels = NDArray[np.uint8]


def confusion(predicted: Labels, true: Labels, classes: int) -> Ints:
    known = true != IGNORE
    return np.bincount(true[known].astype(np.int64) * classes + predicted[known], minlength=classes**2).reshape(
        classes, -1
    )


def mean_iou(counts: Floats) -> dict[str, float]:
    """Over the classes that are in the truth or were predicted."""
    unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
    return {"miou": (counts.diagonal() / np.maximum(unions, 1)).sum() / np.count_nonzero(unions)}


def saliency_tally(chances: Floats, true: Labels) -> Floats:
    """For each threshold: hits, predicted and true pixels, the IoU, and 1 for the image. Two empty masks agree."""
    passed = np.searchsorted(_SALIENCY_THRESHOLDS, chances, "right")
    hits, false = (np.bincount(passed[true == value], minlength=20)[::-1].cumsum()[::-1][1:] for value in (1, 0))
    size = np.full(len(hits), (true == 1).sum())
    iou = np.where(size + false > 0, hits / np.maximum(size + false, 1), 1)
    return np.stack([hits, hits + false, size, iou, np.ones(len(hits))]) * (true != IGNORE).any()


def saliency_scores(sums: Floats) -> dict[str, float]:
    hits, predicted, true, iou, images = sums
    return {"miou": (iou / images).max(), "maxf": (1.3 * hits / (0.3 * true + predicted)).max()}


def angle_tally(predicted: Floats, true: Floats) -> Floats:
    """Of (3, H, W) unit vectors: the sum of their angles in degrees, and their count."""
    known = (true != 0).any(0)
    apart, together = (np.linalg.norm(each, axis=0)[known] for each in (predicted - true, predicted + true))
    return np.array([np.degrees(2 * np.arctan2(apart, together)).sum(dtype=float), known.sum()])


def depth_tally(predicted: Floats, true: Floats) -> Floats:
    known = (true > 0) & (true < _FARTHEST)
    return np.array([np.square(predicted - true)[known].sum(dtype=float), known.sum()])


def edge_tally(chances: Floats, true: Labels, reach: float, thresholds: int) -> Ints:
    """For each threshold: matched, predicted and true pixels. Both are thinned; `reach` is a share of the diagonal."""
    truth, counts = KDTree(np.argwhere(thin_image(true == 1))), []
    for threshold in np.arange(1, thresholds + 1) / (thresholds + 1):
        lines = thin_image(chances >= threshold) & (true != IGNORE)
        counts.append([_matched(lines, truth, reach * np.hypot(*true.shape)), lines.sum(), truth.n])
    return np.array(counts).T


def _matched(lines: Mask, truth: KDTree, pixels: float) -> int:
    points = KDTree(np.argwhere(lines))
    pairs = points.sparse_distance_matrix(truth, pixels, output_type="ndarray")
    allowed = csr_array((np.ones(len(pairs), bool), (pairs["i"], pairs["j"])), (points.n, truth.n))
    return int((maximum_bipartite_matching(allowed) >= 0).sum()) if len(pairs) else 0


def ods_f(sums: Floats) -> dict[str, float]:
    """The F measure at the one threshold that is best for the whole set."""
    matched, predicted, true = sums
    return {"odsf": (2 * matched / np.maximum(predicted + true, 1)).max() if true.any() else np.nan}
