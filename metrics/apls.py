"""SpaceNet's average path length similarity, APLS (Van Etten et al., 2018)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unraster.array_types import Floats, Ints
from unraster.graphs.polylines import norms
from unraster.metrics.shortest_paths import CurveNetwork, Locations, SnappedPoints, split_into_blocks

SPACENET_SNAP = 5.0  # metres
_MAX_SOURCES = 5000  # a 2048 m city tile has about 2000 control points
_MIN_PATH_LENGTH = 0.001
_MIN_CUT_EDGE = 0.75  # of the spacing: a shorter edge has control points only at its ends


class Apls(NamedTuple):
    """The two directions of APLS, each from 0 to 1."""

    onto_predicted: float  # how well the prediction has the true paths
    onto_truth: float  # how well the truth has the predicted paths

    @property
    def total(self) -> float:
        """The APLS itself, which is the harmonic mean of both directions."""
        return harmonic_mean(self.onto_predicted, self.onto_truth)


def harmonic_mean(one: float, other: float) -> float:
    """Return the harmonic mean of two scores, or 0 if both are 0."""
    return 2 * one * other / (one + other) if one + other else 0.0


def default_snap(unit: str | None, pixel_size: float, axes: int) -> float:
    """Return the usual snap distance in `unit`: three voxels, or five pixels.

    For a flat image in metres it is SpaceNet's 5 m, but held between 5 and 20 pixels.
    """
    if axes == 3:
        return 3 * pixel_size
    if unit == "m":
        return float(np.clip(SPACENET_SNAP, 5 * pixel_size, 20 * pixel_size))
    return 5 * pixel_size


def apls(
    predicted: CurveNetwork, truth: CurveNetwork, snap: float = 5.0, spacing: float = 50.0, curve: float = 0.0
) -> Apls:
    """Compare the shortest paths between control points in both networks. Two empty graphs score 1, and one 0.

    Control points lie at most `spacing` apart, and move up to `snap` onto the other network; both are in the graphs'
    unit. An edge that is longer than its bounding box's diagonal by less than the share `curve` has none within it.
    """
    if not len(predicted.lengths) and not len(truth.lengths):
        return Apls(1.0, 1.0)
    return Apls(
        onto_predicted=_score_one_way(truth, predicted, snap, spacing, curve),
        onto_truth=_score_one_way(predicted, truth, snap, spacing, curve),
    )


def _score_one_way(source: CurveNetwork, other: CurveNetwork, snap: float, spacing: float, curve: float) -> float:
    controls = _control_points(source, spacing, curve)
    snapped = other.snap_points(source.coordinates(controls), snap).keep_nearest()
    cost = num_paths = 0.0
    for lengths, other_lengths, _ in path_length_tables(source, controls, other, snapped):
        counted = np.isfinite(lengths) & (lengths >= _MIN_PATH_LENGTH)
        cost += float(length_errors(lengths[counted], other_lengths[counted]).sum())
        num_paths += counted.sum()
    if not num_paths:  # small rings have one control point each, and so no path
        return len(snapped.point_indices) / max(len(controls.edges), 1)
    return float(1 - cost / num_paths)


def _control_points(network: CurveNetwork, spacing: float, curve: float) -> Locations:
    lengths = network.lengths
    is_cut = lengths >= _MIN_CUT_EDGE * spacing
    if curve and len(lengths):
        points, first = network.paths.points, network.paths.first
        diagonals = norms(np.maximum.reduceat(points, first) - np.minimum.reduceat(points, first))
        is_cut &= np.abs(diagonals - lengths) >= curve * lengths
    num_parts = np.ceil(lengths / spacing).astype(np.int64).clip(min=2)
    return network.nodes_and_cuts(np.where(is_cut, num_parts, 1))


def length_errors(lengths: Floats, other_lengths: Floats) -> Floats:
    """Return the relative error of each path's length, at most 1."""
    return np.minimum(1, np.abs(lengths - other_lengths) / lengths)


def path_length_tables(
    source: CurveNetwork, controls: Locations, other: CurveNetwork, snapped: SnappedPoints
) -> Iterator[tuple[Floats, Floats, Ints]]:
    """Yield the lengths of the paths between n control points in `source`, and between their partners in `other`.

    Each item is a block of rows of both tables, (rows, n), and the indices of those rows. A missing path is infinite.
    All pairs would take quadratic time, so on a huge graph paths start from only an even selection of the points.
    """
    count = len(controls.edges)
    partners = np.full(count, -1)
    partners[snapped.point_indices] = np.arange(len(snapped.point_indices))
    stride = max(math.ceil(count / _MAX_SOURCES), 1)
    starts = np.argsort(controls.edges, kind="stable")[::stride]
    blocks = list(split_into_blocks(starts, max(count, len(other.graph.positions))))
    bar_format = "{l_bar}{bar}| [{remaining}]"
    for rows in tqdm(blocks, "Comparing paths", bar_format=bar_format, delay=5, mininterval=2, leave=False):
        with_partner = (partners[rows] >= 0).nonzero()[0]
        other_starts = snapped.locations.select(partners[rows[with_partner]])
        other_lengths = np.full((len(rows), count), np.inf)
        other_lengths[with_partner[:, None], snapped.point_indices] = other.path_lengths(
            other_starts, snapped.locations
        )
        yield source.path_lengths(controls.select(rows), controls), other_lengths, rows
