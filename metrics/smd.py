"""The street mover distance, SMD (Belli and Kipf, 2019), by an exact assignment."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from unraster.array_types import Floats
from unraster.metrics.shortest_paths import CurveNetwork, Locations

_NUM_POINTS = 100


def smd(predicted: CurveNetwork, truth: CurveNetwork, extent: float) -> float:
    """Return the least mean squared distance between points spread along both networks, with `extent` as the unit.

    Lower is better. It is 0 for two empty graphs, and 1 if only one is empty.
    """
    is_empty = [not network.lengths.any() for network in (predicted, truth)]
    if any(is_empty):
        return 0.0 if all(is_empty) else 1.0
    costs = cdist(_sample_points(predicted) / extent, _sample_points(truth) / extent, "sqeuclidean")
    return float(costs[linear_sum_assignment(costs)].mean())


def _sample_points(network: CurveNetwork) -> Floats:
    """Return points at equal steps along all edges in turn."""
    edge_ends = network.lengths.cumsum()
    edge_starts = edge_ends - network.lengths
    distances = (np.arange(_NUM_POINTS) + 0.5) * edge_ends[-1] / _NUM_POINTS
    edges = np.searchsorted(edge_ends, distances)
    return network.coordinates(Locations(edges, distances - edge_starts[edges]))
