"""TOPO (Biagioni and Eriksson, 2012), with the settings of Sat2Graph's program. Lengths are in metres.

From seeds on the true roads, both networks are walked for some distance. As in the paper, the points that are sampled
on the way are called marbles in the prediction and holes in the truth, and a marble is right if it finds a hole.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.kdtree import KDTree
from unraster.metrics.shortest_paths import CurveNetwork, Locations

LARGE_TILE = 1100  # the side from which Sat2Graph's programs use their city-scale settings

_DEGREE = 111_111  # that program works in degrees
MATCH_RADIUS = _DEGREE * 1e-4
_SEED_SPACING = _DEGREE * 5e-4
_SAMPLE_SPACING = _DEGREE * 5e-5
_WALK_DISTANCE = _DEGREE * 3e-3  # half of this on a small tile
# Limits of 1 - |cos| between two directions: 16 and 45 degrees.
_SEED_ANGLE = 0.04
_SAMPLE_ANGLE = 0.29
_HIGH_PRECISION = 0.9  # a seed with this precision counts even beside a better one


def topo(predicted: CurveNetwork, truth: CurveNetwork, extent: float) -> tuple[float, float]:
    """Return TOPO's precision and recall, on a tile whose side is `extent`. Two empty graphs score 1."""
    seeds = _place_seeds(truth)
    if not len(seeds.edges):
        return (0.0, 0.0) if len(_place_seeds(predicted).edges) else (1.0, 1.0)
    near = predicted.snap_points(truth.coordinates(seeds), MATCH_RADIUS)
    seed_directions = truth.directions(seeds)[near.point_indices]
    parallel = _are_parallel(seed_directions, predicted.directions(near.locations), _SEED_ANGLE)
    matched_seeds, predicted_seeds = near.keep_nearest(parallel)
    if not len(matched_seeds):
        return 0.0, 0.0

    marbles = predicted.sample_evenly(_SAMPLE_SPACING)
    holes = truth.sample_evenly(_SAMPLE_SPACING)
    fits = _fit_marbles_to_holes(predicted, marbles, truth, holes)
    walk_distance = _WALK_DISTANCE if extent >= LARGE_TILE else _WALK_DISTANCE / 2
    marbles_by_seed = predicted.reachable(predicted_seeds, marbles, walk_distance)
    holes_by_seed = truth.reachable(seeds.select(matched_seeds), holes, walk_distance)
    seed_scores = [_score_seed(fits, *reached) for reached in zip(marbles_by_seed, holes_by_seed, strict=True)]
    precisions, recalls = np.array(seed_scores).T
    keep = _suppress_close_seeds(predicted, predicted_seeds, precisions)
    return float(precisions[keep].mean()), float(recalls[keep].sum() / len(seeds.edges))


def _place_seeds(network: CurveNetwork) -> Locations:
    lengths = network.lengths
    counts = np.where(lengths >= _SEED_SPACING / 2, np.maximum(lengths // _SEED_SPACING, 1), 0).astype(np.int64)
    if not counts.any():  # if all roads are short, those must do
        counts = (lengths > 0).astype(np.int64)
    return network.cuts(counts + 1)


def _are_parallel(directions: Floats, others: Floats, limit: float) -> Mask:
    return 1 - np.abs((directions * others).sum(1)) < limit


def _fit_marbles_to_holes(
    predicted: CurveNetwork, marbles: Locations, truth: CurveNetwork, holes: Locations
) -> csr_array:
    """Return which marbles are near and parallel to which holes, (marbles, holes)."""
    marble_tree = KDTree(predicted.coordinates(marbles))
    pairs = marble_tree.sparse_distance_matrix(KDTree(truth.coordinates(holes)), MATCH_RADIUS, output_type="ndarray")
    marble_directions = predicted.directions(marbles)[pairs["i"]]
    pairs = pairs[_are_parallel(marble_directions, truth.directions(holes)[pairs["j"]], _SAMPLE_ANGLE)]
    return csr_array((np.ones(len(pairs), bool), (pairs["i"], pairs["j"])), (len(marbles.edges), len(holes.edges)))


def _score_seed(fits: csr_array, marbles: Ints, holes: Ints) -> tuple[float, float]:
    """Return the precision and recall among the marbles and holes, both sorted, that one seed reaches."""
    rows = fits[marbles]
    local_holes = np.searchsorted(holes, rows.indices).clip(max=len(holes) - 1)
    is_reached = holes[local_holes] == rows.indices
    row_starts = np.concatenate([[0], is_reached.cumsum()])[rows.indptr].astype(np.int32)

    def count_matches(capacity: int) -> int:
        """Match the marbles to holes that each take `capacity` of them."""
        slots = (capacity * local_holes[is_reached, None] + np.arange(capacity)).ravel().astype(np.int32)
        shape = (len(marbles), capacity * len(holes))
        options = csr_array((np.ones(len(slots), bool), slots, capacity * row_starts), shape)
        return int(np.count_nonzero(maximum_bipartite_matching(options) >= 0))

    # For precision that program lays each true road once for each direction, so a hole takes two marbles.
    return count_matches(2) / len(marbles), count_matches(1) / len(holes)


def _suppress_close_seeds(predicted: CurveNetwork, seeds: Locations, precisions: Floats) -> Mask:
    """Mark the seeds to keep, so that one predicted road does not stand for two true ones side by side."""
    neighbours = predicted.reachable(seeds, seeds, 2 * MATCH_RADIUS)
    keep = np.zeros(len(precisions), bool)
    for seed in np.argsort(-precisions, kind="stable"):
        keep[seed] = precisions[seed] >= _HIGH_PRECISION or not keep[neighbours[seed]].any()
    return keep
