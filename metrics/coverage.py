"""How much of each network lies near the other, whatever is connected to what (Wiedemann et al., 1998)."""

import numpy as np

from unraster.metrics.shortest_paths import Routes


def coverage(predicted: Routes, truth: Routes, tolerance: float, samples: int = 1) -> dict[str, float]:
    """Shares of length, from so many `samples` a tolerance. Two empty graphs score 1, and one empty graph 0."""
    if not len(predicted.lengths) and not len(truth.lengths):
        return {"correctness": 1.0, "completeness": 1.0}
    return {
        "correctness": _share_near(predicted, truth, tolerance, samples),
        "completeness": _share_near(truth, predicted, tolerance, samples),
    }


def _share_near(routes: Routes, other: Routes, tolerance: float, samples: int) -> float:
    places = routes.middles(tolerance / samples)
    weights = (routes.lengths / np.bincount(places.edges, minlength=len(routes.lengths)))[places.edges]
    near = other.near(routes.points(places), tolerance).nearest().points
    return float(weights[near].sum() / max(weights.sum(), 1e-300))
