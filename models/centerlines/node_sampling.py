"""Evenly spaced nodes from many candidates, and the pairs of them that might be joined."""

import numpy as np

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.kdtree import KDTree


def spaced(points: Floats, priorities: Floats, distance: float) -> Mask:
    """As if points were taken in falling priority, each unless one within `distance` had been taken.

    Each round settles all points that no open one outranks, so there are only a few.
    """
    one, other = KDTree(points).query_pairs(distance, output_type="ndarray").T
    first = priorities[one] >= priorities[other]
    better, worse = np.where(first, one, other), np.where(first, other, one)
    kept = np.ones(len(points), bool)
    while len(better):
        outranked = np.zeros(len(points), bool)
        outranked[worse] = True
        kept[worse[~outranked[better]]] = False
        open_ = kept[better] & kept[worse]
        better, worse = better[open_], worse[open_]
    return kept


def near_pairs(points: Floats, reach: float, most: int) -> Ints:
    """(P, 2), smaller index first: each point with its `most` nearest within `reach`."""
    count = len(points)
    others = KDTree(points).query(points, most + 1, distance_upper_bound=reach)[1]
    one, slot = ((others < count) & (others != np.arange(count)[:, None])).nonzero()
    keys = np.sort(np.minimum(one, others[one, slot]) * count + np.maximum(one, others[one, slot]))
    return np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1)), 1)
