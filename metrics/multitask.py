"""The scores of dense maps. Each is computed from sums, which are taken for one image and added over all."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from unraster.array_types import Floats, Ints, Mask
from unraster.configs.multitask import IGNORE_LABEL, MultitaskScore
from unraster.dataloading.multitask.labels import DenseMaps
from unraster.graphs.kdtree import KDTree
from unraster.graphs.vectorize.thinning import thin_image

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    from ignite.metrics import Metric

type Labels = NDArray[np.uint8]

_SALIENCY_THRESHOLDS = np.arange(1, 20) / 20
_BETA_SQUARED = 0.3  # of saliency's F-measure, which by convention favours precision
_MAX_DEPTH = 80.0  # metres; farther pixels are not scored


class DensePrediction(NamedTuple):
    """One photograph's decoded predictions and its labels, as (H, W) arrays, or (3, H, W) for normals."""

    path: Path
    predicted: DenseMaps
    true: DenseMaps


class Scorer(NamedTuple):
    """How one kind of map is scored."""

    sum_image: Callable[[Any, Any], Any]  # from an image's prediction and label to its sums
    compute_scores: Callable[[Any], Mapping[str, float]]  # from the sums to scores by name, the main one first


def create_scorer(name: str, channels: int, config: MultitaskScore) -> Scorer:
    """Create the scorer of the map `name`, for which the model gives `channels` channels."""
    match name:
        case "sal":
            return Scorer(saliency_sums, saliency_scores)
        case "normals":
            return Scorer(angle_sums, lambda sums: {"angle": sums[0] / sums[1]})
        case "depth":
            return Scorer(depth_sums, lambda sums: {"rmse": np.sqrt(sums[0] / sums[1])})
        case "edge":
            return Scorer(partial(edge_counts, tolerance=config.edge_reach, thresholds=config.edge_thresholds), ods_f)
    return Scorer(partial(confusion_matrix, classes=channels), mean_iou)


def create_metric(name: str, scorer: Scorer) -> Metric:
    """Create an Ignite metric of lists of `DensePrediction`, which gives the map's scores as `<name>_<score>`."""
    from unraster.metrics.pooled import SumMetric

    return SumMetric(
        lambda predictions: sum(scorer.sum_image(predicted[name], true[name]) for _, predicted, true in predictions),
        lambda sums: {f"{name}_{score}": value for score, value in scorer.compute_scores(sums).items()},
    )


def confusion_matrix(predicted: Labels, true: Labels, classes: int) -> Ints:
    """Count the labelled pixels of (H, W) class maps, by true class (row) and predicted class (column)."""
    valid_mask = true != IGNORE_LABEL
    cells = true[valid_mask].astype(np.int64) * classes + predicted[valid_mask]
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def mean_iou(confusion: Floats) -> dict[str, float]:
    """Return `miou`, the mean intersection over union of the classes that are in the labels or were predicted."""
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return {"miou": (confusion.diagonal() / np.maximum(unions, 1)).sum() / np.count_nonzero(unions)}


def saliency_sums(probs: Floats, true: Labels) -> Floats:
    """Return (5, thresholds) for (H, W) maps: true positive, predicted and true pixels, the IoU, and 1 for the image.

    Two empty masks have an IoU of 1. An image without labels gives zeros.
    """
    thresholds = len(_SALIENCY_THRESHOLDS)
    if (true == IGNORE_LABEL).all():
        return np.zeros((5, thresholds))
    thresholds_passed = np.searchsorted(_SALIENCY_THRESHOLDS, probs, "right")

    def count_positives(mask: Mask) -> Ints:
        histogram = np.bincount(thresholds_passed[mask], minlength=thresholds + 1)
        return histogram.sum() - histogram.cumsum()[:-1]

    true_positives, false_positives = count_positives(true == 1), count_positives(true == 0)
    salient = np.full(thresholds, (true == 1).sum())
    union = salient + false_positives
    iou = np.where(union > 0, true_positives / np.maximum(union, 1), 1)
    return np.stack([true_positives, true_positives + false_positives, salient, iou, np.ones(thresholds)])


def saliency_scores(sums: Floats) -> dict[str, float]:
    """Return `miou`, the images' mean IoU, and `maxf`, the F-measure of all pixels, each at its best threshold."""
    true_positives, predicted, true, iou, images = sums
    f_measure = (1 + _BETA_SQUARED) * true_positives / (_BETA_SQUARED * true + predicted)
    return {"miou": (iou / images).max(), "maxf": f_measure.max()}


def angle_sums(predicted: Floats, true: Floats) -> Floats:
    """Return the sum of the angles, in degrees, between (3, H, W) unit vectors, and the number of labelled pixels."""
    valid_mask = (true != 0).any(0)
    difference = np.linalg.norm(predicted - true, axis=0)[valid_mask]
    total = np.linalg.norm(predicted + true, axis=0)[valid_mask]
    return np.array([np.degrees(2 * np.arctan2(difference, total)).sum(dtype=float), valid_mask.sum()])


def depth_sums(predicted: Floats, true: Floats) -> Floats:
    """Return the sum of the squared errors of (H, W) depths in metres, and the number of scored pixels."""
    valid_mask = (true > 0) & (true < _MAX_DEPTH)
    return np.array([np.square(predicted - true)[valid_mask].sum(dtype=float), valid_mask.sum()])


def edge_counts(probs: Floats, true: Labels, tolerance: float, thresholds: int) -> Ints:
    """Return (3, thresholds) for (H, W) edge maps, after thinning: the matched, the predicted and the true pixels.

    Pixels are matched one to one within `tolerance`, which is a share of the image's diagonal.
    """
    true_pixels = KDTree(np.argwhere(thin_image(true == 1)))
    counts = []
    for threshold in np.arange(1, thresholds + 1) / (thresholds + 1):
        predicted_pixels = KDTree(np.argwhere(thin_image(probs >= threshold) & (true != IGNORE_LABEL)))
        matched = _count_matches(predicted_pixels, true_pixels, tolerance * np.hypot(*true.shape))
        counts.append([matched, predicted_pixels.n, true_pixels.n])
    return np.array(counts).T


def _count_matches(predicted: KDTree, true: KDTree, max_distance: float) -> int:
    pairs = predicted.sparse_distance_matrix(true, max_distance, output_type="ndarray")
    allowed = csr_array((np.ones(len(pairs), bool), (pairs["i"], pairs["j"])), (predicted.n, true.n))
    return int((maximum_bipartite_matching(allowed) >= 0).sum()) if len(pairs) else 0


def ods_f(counts: Floats) -> dict[str, float]:
    """Return `odsf`, the edges' F-measure at the optimal dataset scale: one threshold for all images."""
    matched, predicted, true = counts
    return {"odsf": (2 * matched / np.maximum(predicted + true, 1)).max() if true.any() else np.nan}
