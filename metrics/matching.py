"""The scores of a matcher and of the match filters, as Ignite metrics."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from unraster.array_types import Floats
from unraster.dataloading.matching.results import Match
from unraster.metrics.pooled import SumMetric


def create_matcher_metric(tolerance: float) -> SumMetric:
    """Create a metric of lists of `Match`, with distances in radar pixels.

    It gives the mean `error`, the share of matches `within` the tolerance, and the `centre_error` of a matcher that
    always guesses the search window's centre.
    """

    def sum_errors(matches: Sequence[Match]) -> Floats:
        errors = np.array([match.error for match in matches])
        centre_errors = np.linalg.norm([match.location.shift for match in matches], axis=1)
        return np.array([len(errors), errors.sum(), (errors <= tolerance).sum(), centre_errors.sum()])

    def compute_means(sums: Floats) -> dict[str, float]:
        count, error, within, centre_error = sums
        return {"error": error / count, "within": within / count, "centre_error": centre_error / count}

    return SumMetric(sum_errors, compute_means)


def create_filter_metric(threshold: float) -> SumMetric:
    """Create a metric of `FilterTask.predictions`: the accuracy, precision, recall and F1 of finding good matches."""

    def count_outcomes(predictions: Mapping[str, Tensor]) -> list[int]:
        outcomes = 2 * predictions["good"].long() + (predictions["chance"] >= threshold)
        return outcomes.bincount(minlength=4).tolist()

    def compute_scores(counts: Floats) -> dict[str, float]:
        true_negatives, false_positives, false_negatives, true_positives = counts
        return {
            "accuracy": (true_negatives + true_positives) / counts.sum(),
            "precision": true_positives / max(true_positives + false_positives, 1),
            "recall": true_positives / max(true_positives + false_negatives, 1),
            "f1": 2 * true_positives / max(2 * true_positives + false_positives + false_negatives, 1),
        }

    return SumMetric(count_outcomes, compute_scores)
