"""SpaceNet's average path length similarity (Van Etten et al., 2018). docs/graph_scores.md has the rules."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from unraster.array_types import Floats, Ints
from unraster.graphs.polylines import norms
from unraster.metrics.shortest_paths import Near, Places, Routes, in_blocks

SPACENET_SNAP = 5.0  # metres
MOST_SOURCES = 5000  # a 2048 m city tile has about 2000 control points


class Apls(NamedTuple):
    onto_predicted: float  # how well the true routes are matched
    onto_truth: float

    @property
    def total(self) -> float:
        """Their harmonic mean."""
        return 2 * self.onto_predicted * self.onto_truth / sum(self) if sum(self) else 0.0


def default_snap(unit: str | None, pixel_size: float, axes: int) -> float:
    """Five pixels, or three voxels. For a flat image in metres SpaceNet's 5 m, as long as that is 5 to 20 pixels."""
    if axes == 3:
        return 3 * pixel_size
    return float(np.clip(SPACENET_SNAP, 5 * pixel_size, 20 * pixel_size)) if unit == "m" else 5 * pixel_size


def apls(predicted: Routes, truth: Routes, snap: float = 5.0, spacing: float = 50.0, curve: float = 0.0) -> Apls:
    """Two empty graphs score 1, and one empty graph 0."""
    if not len(predicted.lengths) and not len(truth.lengths):
        return Apls(1.0, 1.0)
    return Apls(
        *(_one_way(one, other, snap, spacing, curve) for one, other in ((truth, predicted), (predicted, truth)))
    )


def _one_way(source: Routes, other: Routes, snap: float, spacing: float, curve: float) -> float:
    controls = _control_points(source, spacing, curve)
    costs = pairs = 0.0
    snapped = other.near(source.points(controls), snap).nearest()
    for lengths, others, _ in paired_lengths(source, controls, other, snapped):
        counted = np.isfinite(lengths) & (lengths >= 0.001)
        costs += length_errors(lengths[counted], others[counted]).sum()
        pairs += counted.sum()
    # Small rings have one control point each, and so no path.
    return float(1 - costs / pairs) if pairs else len(snapped.points) / max(len(controls.edges), 1)


def _control_points(routes: Routes, spacing: float, curve: float) -> Places:
    lengths, paths = routes.lengths, routes.paths
    parts = np.ceil(lengths / spacing).astype(np.int64).clip(min=2) * (lengths >= 0.75 * spacing)
    if curve and len(lengths):
        diagonals = norms(
            np.maximum.reduceat(paths.points, paths.first) - np.minimum.reduceat(paths.points, paths.first)
        )
        parts *= np.abs(diagonals - lengths) >= curve * lengths
    return routes.nodes().and_(routes.cuts(parts))


def length_errors(lengths: Floats, others: Floats) -> Floats:
    return np.minimum(1, np.abs(lengths - others) / lengths)


def paired_lengths(
    source: Routes, controls: Places, other: Routes, snapped: Near
) -> Iterator[tuple[Floats, Floats, Ints]]:
    """Blocks of rows of two tables: between the control points, and between their partners. Then which rows they are.

    All pairs would take quadratic time, so on a huge graph only an even selection of the points are starts.
    """
    count = len(controls.edges)
    partner = np.full(count, -1)
    partner[snapped.points] = np.arange(len(snapped.points))
    starts = np.argsort(controls.edges, kind="stable")[:: -(-count // MOST_SOURCES) or 1]
    blocks = list(in_blocks(starts, max(count, len(other.graph.positions))))
    for rows in tqdm(
        blocks, "Comparing paths", bar_format="{l_bar}{bar}| [{remaining}]", delay=5, mininterval=2, leave=False
    ):
        others = np.full((len(rows), count), np.inf)
        found = (partner[rows] >= 0).nonzero()[0]
        others[found[:, None], snapped.points] = other.distances(
            snapped.places.rows(partner[rows[found]]), snapped.places
        )
        yield source.distances(controls.rows(rows), controls), others, rows
