"""The APLS that Sat2Graph's program computes, which the city-scale papers report. Lengths are in metres.

That program first cuts all edges into hops of up to 2 m, and knows no locations other than the ends of those.
"""

from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.kdtree import KDTree
from unraster.metrics.apls import length_errors, path_length_tables
from unraster.metrics.shortest_paths import CurveNetwork, Locations, SnappedPoints
from unraster.metrics.topo import LARGE_TILE

SAT2GRAPH_SNAP = 10.0
_HOP = 2.0
_NUM_CANDIDATES = 10  # the nearest locations that a control point may snap to


class _Rules(NamedTuple):
    spacing: float  # between control points
    min_path_length: float
    border: float  # along the tile's sides, where there are no control points
    blocking_distance: float  # along the network, within which a location that is taken blocks the others


_LARGE_TILE_RULES = _Rules(spacing=50, min_path_length=100, border=100, blocking_distance=4 * _HOP)
_SMALL_TILE_RULES = _Rules(spacing=30, min_path_length=30, border=30, blocking_distance=3 * _HOP)


def apls_sat2graph(predicted: CurveNetwork, truth: CurveNetwork, low: Floats, high: Floats) -> float:
    """Return the mean of both directions, on the tile with the corners `low` and `high` (x, y).

    The tile's border is left out, unless that leaves no path to compare.
    """
    rules = _LARGE_TILE_RULES if (high - low).max() >= LARGE_TILE else _SMALL_TILE_RULES
    for border in (rules.border, -np.inf):
        onto_predicted = _score_one_way(truth, predicted, low + border, high - border, rules)
        onto_truth = _score_one_way(predicted, truth, low + border, high - border, rules)
        if onto_predicted is not None or onto_truth is not None:
            return ((onto_predicted or 0.0) + (onto_truth or 0.0)) / 2
    return float(predicted.lengths.any() == truth.lengths.any())


def _score_one_way(source: CurveNetwork, other: CurveNetwork, low: Floats, high: Floats, rules: _Rules) -> float | None:
    """Score the paths between the control points within a box; None if there is no path to compare."""
    controls = _control_points(source, rules)
    points = source.coordinates(controls)
    inside = ((points > low) & (points < high)).all(1)
    controls = controls.select(inside)
    snapped = _snap_one_to_one(points[inside], other, rules.blocking_distance)
    indices = np.arange(len(controls.edges))
    unmatched = ~np.isin(indices, snapped.point_indices)
    cost = num_paths = 0.0
    for lengths, other_lengths, rows in path_length_tables(source, controls, other, snapped):
        missing = (unmatched[rows, None] | unmatched) & (rows[:, None] != indices)
        counted = ~missing & np.isfinite(lengths) & (lengths > rules.min_path_length)
        cost += missing.sum() + length_errors(lengths[counted], other_lengths[counted]).sum()
        num_paths += missing.sum() + counted.sum()
    return float(1 - cost / num_paths) if num_paths else None


def _control_points(network: CurveNetwork, rules: _Rules) -> Locations:
    num_parts = (network.lengths // rules.spacing + 1).astype(np.int64)
    controls = network.nodes_and_cuts(np.where(network.lengths > 1.5 * rules.spacing, num_parts, 1))
    hop_lengths = (network.lengths / _count_hops(network))[controls.edges]
    controls = controls._replace(offsets=np.round(controls.offsets / np.maximum(hop_lengths, 1e-12)) * hop_lengths)
    # Of points so close that they would block each other's partners, only the first is kept.
    keep = np.zeros(len(controls.edges), bool)
    for point, neighbours in enumerate(network.reachable(controls, controls, rules.blocking_distance + 1e-6)):
        keep[point] = not keep[neighbours].any()
    return controls.select(keep)


def _count_hops(network: CurveNetwork) -> Ints:
    return (network.lengths // _HOP + 1).astype(np.int64)


def _snap_one_to_one(points: Floats, network: CurveNetwork, blocking_distance: float) -> SnappedPoints:
    """Let each point in turn take the nearest free end of a hop, which then blocks the ends around it."""
    hop_ends = network.nodes_and_cuts(_count_hops(network))
    tree = KDTree(network.coordinates(hop_ends))
    nearest_ends = tree.query(points, _NUM_CANDIDATES, distance_upper_bound=SAT2GRAPH_SNAP)[1]
    used_ends, candidates_by_point = np.unique(nearest_ends, return_inverse=True)
    is_free = used_ends < len(hop_ends.edges)  # the tree gives that index where it has too few neighbours
    locations = hop_ends.select(used_ends[is_free])
    blocked_by = network.reachable(locations, locations, blocking_distance)
    matches = {}
    for point, candidates in enumerate(candidates_by_point):
        free_candidates = candidates[is_free[candidates]]
        if len(free_candidates):
            matches[point] = free_candidates[0]
            is_free[blocked_by[free_candidates[0]]] = False
    taken = np.array(list(matches.values()), np.int64)
    return SnappedPoints(np.array(list(matches), np.int64), locations.select(taken))
