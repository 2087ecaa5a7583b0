"""The polylines of a graph's edges, stored end to end so that no operation loops over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unraster.array_types import Floats, Ints, Mask

TINY = 1e-300  # a floor for divisors that may be zero


def enumerate_runs(counts: Ints) -> tuple[Ints, Ints]:
    """Lay runs of these lengths end to end, and return each item's run and its index within that run.

    For [2, 3] that is [0, 0, 1, 1, 1] and [0, 1, 0, 1, 2].
    """
    run_indices = np.repeat(np.arange(len(counts)), counts)
    return run_indices, np.arange(len(run_indices)) - (np.cumsum(counts) - counts)[run_indices]


def norms(vectors: Floats) -> Floats:
    """Return the Euclidean lengths (...) of vectors (..., D)."""
    return np.sqrt(_dot(vectors, vectors))


def project_onto_segments(points: Floats, starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """Project each point onto its own segment; all three arguments are (..., D).

    Return the fraction (...) of the segment at which it is nearest, and the vector (..., D) from the point to there.
    """
    spans = ends - starts
    offsets = points - starts
    fractions = (_dot(offsets, spans) / np.maximum(_dot(spans, spans), TINY)).clip(0, 1)
    return fractions, fractions[..., None] * spans - offsets


def _dot(vectors: Floats, others: Floats) -> Floats:
    return np.einsum("...i,...i", vectors, others)


@dataclass(frozen=True, eq=False)
class Polylines:
    """E polylines with P points in all. Each runs from its edge's source to its target, and includes both."""

    points: Floats  # (P, D)
    counts: Ints  # (E,) the number of points of each line; two or more
    radii: Floats | None = None  # (P,)

    @cached_property
    def first(self) -> Ints:
        """The index of each line's first point, (E,)."""
        return self.last - self.counts + 1

    @cached_property
    def last(self) -> Ints:
        """The index of each line's last point, (E,)."""
        return np.cumsum(self.counts) - 1

    @property
    def ends(self) -> Ints:
        """The indices of each line's first and last point, (E, 2)."""
        return np.stack([self.first, self.last], 1)

    @cached_property
    def inner(self) -> Mask:
        """Which points are bends, and not the end of a line, (P,)."""
        inner = np.ones(len(self.points), bool)
        inner[self.first] = inner[self.last] = False
        return inner

    @cached_property
    def line_indices(self) -> Ints:
        """The line that each point belongs to, (P,)."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def segment_starts(self) -> Ints:
        """The indices of the points at which a segment begins, (P - E,). It ends at the next point."""
        return np.flatnonzero(self.line_indices[1:] == self.line_indices[:-1])

    @cached_property
    def arc_lengths(self) -> Floats:
        """The distance of each point along its line, (P,)."""
        return self._running_length - self._running_length[self.first][self.line_indices]

    @property
    def lengths(self) -> Floats:
        """The length of each line, (E,)."""
        return self.arc_lengths[self.last]

    @property
    def segment_lengths(self) -> Floats:
        """The length of each segment, (P - E,)."""
        return np.diff(self.arc_lengths)[self.segment_starts]

    @cached_property
    def _running_length(self) -> Floats:
        """The distance along all lines in turn, (P,). A gap of 1 between lines keeps their ends apart."""
        starts = self.segment_starts
        steps = np.ones(len(self.points))
        steps[starts + 1] = norms(self.points[starts + 1] - self.points[starts])
        return np.cumsum(steps)

    def points_at(self, lines: Ints, distances: ArrayLike) -> Floats:
        """Return the points (n, D) at `distances` (n,) along `lines` (n,), clamped to the lines' ends."""
        if not len(lines):
            return self.points[:0]
        running = self._running_length[self.first[lines]] + np.clip(distances, 0, self.lengths[lines])
        return np.stack([np.interp(running, self._running_length, coordinates) for coordinates in self.points.T], 1)

    def directions_at(self, lines: Ints, distances: Floats) -> Floats:
        """Return the unit tangents (n, D) at `distances` (n,) along `lines` (n,)."""
        running = self._running_length[self.first[lines]] + distances
        starts = np.searchsorted(self._running_length, running, "right") - 1
        starts = starts.clip(self.first[lines], self.last[lines] - 1)
        spans = self.points[starts + 1] - self.points[starts]
        return spans / np.maximum(norms(spans), TINY)[:, None]

    def average(self, values: Floats) -> Floats:
        """Return each line's mean (E,), by length, of `values` (P,) that change linearly between its points."""
        starts = self.segment_starts
        lines = self.line_indices[starts]
        weights = self.segment_lengths + 1e-12
        sums = np.bincount(lines, weights * (values[starts] + values[starts + 1]) / 2, len(self.counts))
        return sums / np.bincount(lines, weights, len(self.counts))

    def take_points(self, points: Ints | Mask, counts: Ints) -> Polylines:
        """Return new lines of `counts` points each, which run through the selected points."""
        return Polylines(self.points[points], counts, None if self.radii is None else self.radii[points])

    def select(self, lines: Ints, reverse: Mask | None = None) -> Polylines:
        """Return the lines at these indices, in this order. `reverse` marks those of them that are turned round."""
        new_lines, ranks = enumerate_runs(self.counts[lines])
        points = self.first[lines][new_lines] + ranks
        if reverse is not None:
            points = np.where(reverse[new_lines], self.last[lines][new_lines] - ranks, points)
        return self.take_points(points, self.counts[lines])

    def keep_bends(self, keep: Mask) -> Polylines:
        """Return the lines without those bends that `keep` (P,) does not mark. The lines' ends always stay."""
        keep = keep | ~self.inner
        return self.take_points(keep, np.bincount(self.line_indices[keep], minlength=len(self.counts)))

    def smooth(self, rounds: int) -> Polylines:
        """Return smoother lines: each round averages every bend with its two neighbours."""
        points = self.points.copy()
        is_bend = self.inner[1:-1, None]
        for _ in range(rounds):
            points[1:-1] += is_bend * (points[:-2] + points[2:] - 2 * points[1:-1]) / 4
        return Polylines(points, self.counts, self.radii)

    def simplify(self, tolerance: float) -> Polylines:
        """Return the lines with fewer bends, by Douglas and Peucker (1973). Each round splits all lines at once."""
        keep = ~self.inner
        starts, ends = self.first, self.last
        while (has_bends := ends - starts > 1).any():
            starts, ends = starts[has_bends], ends[has_bends]
            chords, ranks = enumerate_runs(ends - starts - 1)
            bends = starts[chords] + 1 + ranks
            errors = norms(
                project_onto_segments(self.points[bends], self.points[starts[chords]], self.points[ends[chords]])[1]
            )
            first_of_chord = np.flatnonzero(ranks == 0)
            max_errors = np.maximum.reduceat(errors, first_of_chord)
            farthest = np.maximum.reduceat(np.where(errors == max_errors[chords], bends, -1), first_of_chord)
            split = max_errors > tolerance
            keep[farthest[split]] = True
            starts = np.concatenate([starts[split], farthest[split]])
            ends = np.concatenate([farthest[split], ends[split]])
        return self.keep_bends(keep)

    def split(self, values: NDArray) -> list[list]:
        """Return `values` (P, ...) as a Python list for each line."""
        flat = values.tolist()
        return [flat[first : last + 1] for first, last in zip(self.first.tolist(), self.last.tolist(), strict=True)]
