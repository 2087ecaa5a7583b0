"""How much of each network lies near the other, whatever is connected to what (Wiedemann et al., 1998)."""

import numpy as np

from unraster.graphs.polylines import TINY
from unraster.metrics.shortest_paths import CurveNetwork


def coverage(predicted: CurveNetwork, truth: CurveNetwork, tolerance: float, samples: int = 1) -> dict[str, float]:
    """Return the shares of predicted length (correctness) and of true length (completeness) near the other network.

    Curves are sampled `samples` times per `tolerance`. Two empty graphs score 1, and one empty graph 0.
    """
    if not len(predicted.lengths) and not len(truth.lengths):
        return {"correctness": 1.0, "completeness": 1.0}
    return {
        "correctness": _share_near(predicted, truth, tolerance, samples),
        "completeness": _share_near(truth, predicted, tolerance, samples),
    }


def _share_near(network: CurveNetwork, other: CurveNetwork, tolerance: float, samples: int) -> float:
    locations = network.sample_evenly(tolerance / samples)
    weights = (network.lengths / np.bincount(locations.edges, minlength=len(network.lengths)))[locations.edges]
    near = other.snap_points(network.coordinates(locations), tolerance).keep_nearest().point_indices
    return float(weights[near].sum() / max(weights.sum(), TINY))
