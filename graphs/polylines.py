"""The polylines of a graph's edges, stored end to end so that no operation loops over them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unraster.array_types import Floats, Ints, Mask


def runs(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths laid end to end: each item's run, and its place in that run."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def norms(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def project(points: Floats, starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """For each point and its segment: the share of the way at which they are nearest, and the step to there."""
    spans, offsets = ends - starts, points - starts
    shares = np.einsum("...i,...i", offsets, spans) / np.maximum(np.einsum("...i,...i", spans, spans), 1e-300)
    shares = shares.clip(0, 1)
    return shares, shares[..., None] * spans - offsets


@dataclass(frozen=True, eq=False)
class Polylines:
    """E polylines, each from its edge's source to its target, both included."""

    points: Floats  # (P, D)
    counts: Ints  # (E,) points of each path; two or more
    radii: Floats | None = None  # (P,)

    @cached_property
    def last(self) -> Ints:
        return np.cumsum(self.counts) - 1

    @cached_property
    def first(self) -> Ints:
        return self.last - self.counts + 1

    @cached_property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def segments(self) -> Ints:
        """The points at which a segment begins."""
        return np.flatnonzero(self.owners[1:] == self.owners[:-1])

    @cached_property
    def inner(self) -> Mask:
        inner = np.ones(len(self.points), bool)
        inner[self.first] = inner[self.last] = False
        return inner

    @cached_property
    def _odometer(self) -> Floats:
        """Distance along all paths in turn, with a gap after each."""
        steps = np.ones(len(self.points))
        steps[self.segments + 1] = norms(self.points[self.segments + 1] - self.points[self.segments])
        return np.cumsum(steps)

    @cached_property
    def along(self) -> Floats:
        """(P,) from the path's first point."""
        return self._odometer - self._odometer[self.first][self.owners]

    @property
    def lengths(self) -> Floats:
        return self.along[self.last]

    def at(self, paths: Ints, along: ArrayLike) -> Floats:
        """(n, D) points at these distances along these paths, held within their ends."""
        if not len(paths):
            return self.points[:0]
        readings = self._odometer[self.first[paths]] + np.clip(along, 0, self.lengths[paths])
        return np.stack([np.interp(readings, self._odometer, axis) for axis in self.points.T], 1)

    def directions(self, paths: Ints, along: Floats) -> Floats:
        """(n, D) unit vectors of the segments there."""
        found = np.searchsorted(self._odometer, self._odometer[self.first[paths]] + along, "right") - 1
        found = found.clip(self.first[paths], self.last[paths] - 1)
        spans = self.points[found + 1] - self.points[found]
        return spans / np.maximum(norms(spans), 1e-300)[:, None]

    def means(self, values: Floats) -> Floats:
        """(E,) averages by length of `values` (P,), which change linearly between points."""
        at = self.segments
        weights = self.along[at + 1] - self.along[at] + 1e-12
        sums = np.bincount(self.owners[at], weights * (values[at] + values[at + 1]) / 2, len(self.counts))
        return sums / np.bincount(self.owners[at], weights, len(self.counts))

    def select(self, paths: Ints, backwards: Mask | None = None) -> Polylines:
        owners, places = runs(self.counts[paths])
        rows = self.first[paths][owners] + places
        if backwards is not None:
            rows = np.where(backwards[owners], self.last[paths][owners] - places, rows)
        return Polylines(self.points[rows], self.counts[paths], None if self.radii is None else self.radii[rows])

    def keeping(self, points: Mask) -> Polylines:
        """Without the inner points that are not marked."""
        kept = points | ~self.inner
        counts = np.bincount(self.owners[kept], minlength=len(self.counts))
        return Polylines(self.points[kept], counts, None if self.radii is None else self.radii[kept])

    def smoothed(self, rounds: int) -> Polylines:
        """Each round averages every inner point with its two neighbours."""
        points, inner = self.points.copy(), self.inner[1:-1, None]
        for _ in range(rounds):
            points[1:-1] += inner * (points[:-2] + points[2:] - 2 * points[1:-1]) / 4
        return Polylines(points, self.counts, self.radii)

    def simplified(self, tolerance: float) -> Polylines:
        """Douglas and Peucker (1973), with all open stretches split at once in each round."""
        kept, low, high = ~self.inner, self.first, self.last
        while (wide := high - low > 1).any():
            low, high = low[wide], high[wide]
            stretch, place = runs(high - low - 1)
            rows = low[stretch] + 1 + place
            errors = norms(project(self.points[rows], self.points[low[stretch]], self.points[high[stretch]])[1])
            starts = np.flatnonzero(place == 0)
            worst = np.maximum.reduceat(errors, starts)
            middle = np.maximum.reduceat(np.where(errors == worst[stretch], rows, -1), starts)
            split = worst > tolerance
            kept[middle[split]] = True
            low, high = np.concatenate([low[split], middle[split]]), np.concatenate([middle[split], high[split]])
        return self.keeping(kept)

    def split(self, values: NDArray) -> list[list]:
        """`values` (P, ...) as a list for each path."""
        flat = values.tolist()
        return [flat[first : last + 1] for first, last in zip(self.first.tolist(), self.last.tolist(), strict=True)]
