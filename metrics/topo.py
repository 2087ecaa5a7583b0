"""TOPO (Biagioni and Eriksson, 2012), with the settings of Sat2Graph's program. Lengths are in metres."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.kdtree import KDTree
from unraster.metrics.shortest_paths import Places, Routes

_DEGREE = 111_111  # that program works in degrees
SEED_SPACING, SAMPLE_SPACING, MATCH, RADIUS = (_DEGREE * each for each in (5e-4, 5e-5, 1e-4, 3e-3))
_SEED_ANGLE, _SAMPLE_ANGLE = 0.04, 0.29  # of 1 - |cos|
_SMALL_TILE = 1100
_SURE = 0.9


def topo(predicted: Routes, truth: Routes, extent: float) -> tuple[float, float]:
    """Precision and recall. `extent` is the tile's side. Two empty graphs score 1."""
    seeds = _seeds(truth)
    if not len(seeds.edges):
        return (1.0, 1.0) if not len(_seeds(predicted).edges) else (0.0, 0.0)
    near = predicted.near(truth.points(seeds), MATCH)
    paired, partners = near.nearest(
        _alike(truth.directions(seeds)[near.points], predicted.directions(near.places), _SEED_ANGLE)
    )
    if not len(paired):
        return 0.0, 0.0

    marbles, holes = predicted.middles(SAMPLE_SPACING), truth.middles(SAMPLE_SPACING)
    pairs = KDTree(predicted.points(marbles)).sparse_distance_matrix(
        KDTree(truth.points(holes)), MATCH, output_type="ndarray"
    )
    pairs = pairs[_alike(predicted.directions(marbles)[pairs["i"]], truth.directions(holes)[pairs["j"]], _SAMPLE_ANGLE)]
    fits = csr_array((np.ones(len(pairs), bool), (pairs["i"], pairs["j"])), (len(marbles.edges), len(holes.edges)))
    radius = RADIUS if extent >= _SMALL_TILE else RADIUS / 2
    reached = zip(
        predicted.within(partners, marbles, radius), truth.within(seeds.rows(paired), holes, radius), strict=True
    )
    precisions, recalls = np.array([_local_scores(fits, *each) for each in reached]).T
    kept = _distinct(predicted, partners, precisions)
    return float(precisions[kept].mean()), float(recalls[kept].sum() / len(seeds.edges))


def _seeds(routes: Routes) -> Places:
    count = np.maximum(routes.lengths // SEED_SPACING, 1).astype(np.int64) * (routes.lengths >= SEED_SPACING / 2)
    return routes.cuts((count if count.any() else routes.lengths > 0) + 1)  # if all roads are short, those must do


def _alike(directions: Floats, others: Floats, limit: float) -> Mask:
    return 1 - np.abs((directions * others).sum(1)) < limit


def _local_scores(fits: csr_array, marbles: Ints, holes: Ints) -> tuple[float, float]:
    """For precision that program lays each true road once for each direction, so a hole takes two marbles."""
    rows = fits[marbles]
    slots = np.searchsorted(holes, rows.indices).clip(max=len(holes) - 1)
    inside = holes[slots] == rows.indices
    starts = np.concatenate([[0], inside.cumsum()])[rows.indptr].astype(np.int32)

    def matches(room: int) -> int:
        places = (room * slots[inside, None] + np.arange(room)).ravel().astype(np.int32)
        local = csr_array((np.ones(len(places), bool), places, room * starts), (len(marbles), room * len(holes)))
        return int(np.count_nonzero(maximum_bipartite_matching(local) >= 0))

    return matches(2) / len(marbles), matches(1) / len(holes)


def _distinct(predicted: Routes, starts: Places, precisions: Floats) -> Mask:
    """One predicted road must not stand for two true ones side by side."""
    kept, rivals = np.zeros(len(precisions), bool), predicted.within(starts, starts, 2 * MATCH)
    for start in np.argsort(-precisions, kind="stable"):
        kept[start] = precisions[start] >= _SURE or not kept[rivals[start]].any()
    return kept
