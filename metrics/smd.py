"""The street mover distance (Belli and Kipf, 2019), by an exact assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from unraster.array_types import Floats
from unraster.metrics.shortest_paths import Places, Routes

POINTS = 100


def smd(predicted: Routes, truth: Routes, extent: float) -> float:
    """In squared shares of `extent`, and lower is better: 0 for two empty graphs, 1 if only one is empty."""
    empty = [not routes.lengths.any() for routes in (predicted, truth)]
    if any(empty):
        return 0.0 if all(empty) else 1.0
    costs = cdist(_cloud(predicted) / extent, _cloud(truth) / extent, "sqeuclidean")
    return float(costs[linear_sum_assignment(costs)].mean())


def _cloud(routes: Routes) -> Floats:
    """At equal steps along all edges in turn."""
    ends = routes.lengths.cumsum()
    marks = (np.arange(POINTS) + 0.5) * ends[-1] / POINTS
    edges = np.searchsorted(ends, marks)
    return routes.points(Places(edges, marks - (ends - routes.lengths)[edges]))
