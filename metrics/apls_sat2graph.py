"""The APLS that Sat2Graph's program computes, which the city-scale papers report. Lengths are in metres."""

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.kdtree import KDTree
from unraster.metrics.apls import length_errors, paired_lengths
from unraster.metrics.shortest_paths import Near, Routes

_HOP, SAT2GRAPH_SNAP, _CANDIDATES = 2.0, 10.0, 10
_SMALL_TILE = 1100


def apls_sat2graph(predicted: Routes, truth: Routes, low: Floats, high: Floats) -> float:
    """`low` and `high` are the tile's corners. If its border leaves no pair to judge, the border is judged too."""
    for with_border in (False, True):
        ways = [_one_way(*graphs, low, high, with_border) for graphs in ((truth, predicted), (predicted, truth))]
        if ways != [None, None]:
            return sum(each or 0.0 for each in ways) / 2
    return float(predicted.lengths.any() == truth.lengths.any())


def _one_way(source: Routes, other: Routes, low: Floats, high: Floats, with_border: bool) -> float | None:
    spacing, shortest, border, hops = (50, 100, 100, 4) if (high - low).max() >= _SMALL_TILE else (30, 30, 30, 3)
    parts = (source.lengths // spacing + 1).astype(np.int64) * (source.lengths > 1.5 * spacing)
    controls = source.nodes().and_(source.cuts(parts))
    step = (source.lengths / _hops(source))[controls.edges]
    controls = controls._replace(along=np.round(controls.along / np.maximum(step, 1e-12)) * step)
    # Points so close that they would block each other's partners are one.
    kept = np.zeros(len(step), bool)
    for point, rivals in enumerate(source.within(controls, controls, hops * _HOP + 1e-6)):
        kept[point] = not kept[rivals].any()
    controls = controls.rows(kept)
    points = source.points(controls)
    inside = np.flatnonzero(((points > low + border) & (points < high - border)).all(1) | with_border)
    controls, snapped = controls.rows(inside), _snapped(points[inside], other, hops)
    lost = ~np.isin(np.arange(len(inside)), snapped.points)
    costs = pairs = 0.0
    for lengths, others, rows in paired_lengths(source, controls, other, snapped):
        missing = (lost[rows, None] | lost) & (rows[:, None] != np.arange(len(lost)))
        counted = ~missing & np.isfinite(lengths) & (lengths > shortest)
        costs += missing.sum() + length_errors(lengths[counted], others[counted]).sum()
        pairs += missing.sum() + counted.sum()
    return float(1 - costs / pairs) if pairs else None


def _hops(routes: Routes) -> Ints:
    return (routes.lengths // _HOP + 1).astype(np.int64)


def _snapped(points: Floats, other: Routes, hops: int) -> Near:
    """Each point in turn takes the nearest free stop of the other graph, which blocks those within `hops`."""
    stops = other.nodes().and_(other.cuts(_hops(other)))
    nearest = KDTree(other.points(stops)).query(points, _CANDIDATES, distance_upper_bound=SAT2GRAPH_SNAP)[1]
    wanted, nearest = np.unique(nearest, return_inverse=True)
    offered = stops.rows(wanted[wanted < len(stops.edges)])
    blocks = other.within(offered, offered, hops * _HOP)
    free, taken = wanted < len(stops.edges), {}
    for point, options in enumerate(nearest):
        if len(options := options[free[options]]):
            taken[point] = options[0]
            free[blocks[options[0]]] = False
    return Near(np.array(list(taken), np.int64), offered.rows(np.array(list(taken.values()), np.int64)))
