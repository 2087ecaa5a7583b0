"""A raster as a model sees it: at the model's pixel size, with its channels, and normalised."""

import copy
import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from unraster.array_types import Floats, Ints
from unraster.dataloading.io.rasters import Pixels, Raster, window
from unraster.graphs.graph import Graph

_SAME_SIZE = 0.03  # pixel sizes nearer than this are not worth the blur of resampling
_STRIP = 1 << 24  # stored values that are resampled at one time
_PROBES = {2: (4, 512), 3: (2, 128)}  # so many windows along each axis, of this side, give an image's levels


class Levels(NamedTuple):
    """Of each channel."""

    mean: list[float]
    deviation: list[float]
    eight_bit: bool  # made to be looked at, so that a level means much the same in any such image


def measure_levels(raster: Raster) -> Levels:
    """From evenly spread windows. Blank ones are left out, so that an empty margin changes nothing."""
    count, side = _PROBES[raster.axes]
    whole = raster.size.prod() <= (count * side) ** raster.axes
    size = raster.size if whole else np.minimum(raster.size, side)
    starts = [np.unique(np.linspace(0, room, count + 2)[1:-1].astype(int)) for room in raster.size - size]
    samples = _varied_values(raster, itertools.product(*starts[::-1]), size, enough=np.inf)
    if not samples and not whole:  # what there is to see lies elsewhere
        starts = [np.arange(0, total, each) for total, each in zip(raster.size, size, strict=True)]
        samples = _varied_values(raster, itertools.product(*starts[::-1]), size, enough=count)
    if not samples:
        return Levels([0.0] * raster.channels, [np.inf] * raster.channels, eight_bit=False)
    values = np.concatenate(samples, 1).astype(np.float64)
    # A few hot pixels must not flatten all the rest.
    low, high = np.quantile(values, [1e-4, 1 - 1e-4], 1)[..., None]
    values = np.where(low < high, values.clip(low, high), values)
    deviation = values.std(1)
    eight_bit = raster.dtype == np.uint8 and bool(values.max() > 1)
    return Levels(values.mean(1).tolist(), np.where(deviation > 0, deviation, np.inf).tolist(), eight_bit)


def _varied_values(raster: Raster, corners: Any, size: Ints, enough: float) -> list[NDArray[Any]]:
    samples: list[NDArray[Any]] = []
    for corner in corners:
        low = np.array(corner[::-1])
        values, known = raster.read(low, np.minimum(low + size, raster.size))
        values = values.reshape(len(values), -1) if known is None else values[:, known]
        if values.size and (values.min(1) < values.max(1)).any():
            samples.append(values[:, :: 1 + 2 * (values.shape[1] // 60_000)])
            if len(samples) >= enough:
                break
    return samples


class Canvas:
    """`zoom` (D,) is the number of canvas pixels to a stored one. Both grids begin at the same corner."""

    def __init__(self, raster: Raster, zoom: Floats, own: Levels, levels: Levels, channels: int) -> None:
        self.raster, self.own_levels, self.channels = raster, own, channels
        self.size: Ints = (
            np.where(abs(zoom - 1) < _SAME_SIZE, raster.size, np.round(raster.size * zoom)).astype(int).clip(1)
        )
        self.zoom: Floats = self.size / raster.size
        shape = (-1, *[1] * raster.axes)
        self._mean = np.array(levels.mean, np.float32).reshape(shape)
        self._gain = (1 / np.array(levels.deviation)).astype(np.float32).reshape(shape)
        self._held: Pixels | None = None

    @property
    def bytes(self) -> int:
        return 4 * self.channels * int(self.size.prod())

    def hold(self) -> None:
        """Keep all of it in memory. What is read stays the same, bit for bit."""
        self._held = self.read(0 * self.size, self.size)

    def unheld(self) -> Canvas:
        """The same, but light enough to be sent to another process."""
        light = copy.copy(self)
        light._held = None
        return light

    def in_colour(self, values: Floats) -> Floats:
        """What was read, with the balance between channels that it was stored with."""
        return values / self._gain + self._mean if len(self._gain) == len(values) and self._gain.all() else values

    def from_stored(self, graph: Graph) -> Graph:
        """From stored pixels times their spacing, to canvas pixels."""
        spacing = self.raster.affine.spacing
        return graph.mapped(
            lambda points: (points / spacing + 0.5) * self.zoom - 0.5, float(np.mean(self.zoom / spacing))
        )

    def placed(self, graph: Graph, *, in_pixels: bool = False) -> Graph:
        """From canvas pixels to the raster's own coordinates, and marked with where it is from."""
        spacing, size = self.raster.affine.spacing, self.raster.size
        stored = graph.mapped(
            lambda points: ((points + 0.5) / self.zoom - 0.5).clip(0, size - 1) * spacing,
            float(np.mean(spacing / self.zoom)),
        )
        return self.raster.affine.placed(stored.described(source=str(self.raster.path)), in_pixels=in_pixels)

    def read(self, low: Ints, high: Ints) -> Pixels:
        """float32, and 0 at nodata. The box lies within the canvas. No value depends on the box it is read in."""
        if self._held:
            values, known = self._held
            return Pixels(values[:, *window(low, high)], None if known is None else known[window(low, high)])
        if (self.zoom == 1).all():
            return self._normalised(low, high)
        starts, weights = zip(*map(_tent_weights, low, high, self.zoom, self.raster.size, strict=True), strict=True)
        start, end = np.array(starts), np.array(starts) + [each.shape[1] for each in weights]
        depth = max(1, _STRIP // (self.raster.channels * int((end - start)[:-1].prod())))
        strips = []
        for first in range(start[-1], end[-1], depth):
            strip = self._normalised(np.array([*start[:-1], first]), np.array([*end[:-1], min(first + depth, end[-1])]))
            missing = np.zeros_like(strip.values[0]) if strip.known is None else ~strip.known
            values = np.concatenate([strip.values, missing[None]])
            for axis, matrix in reversed(list(enumerate(weights[:-1]))):
                values = _along(matrix, values, -1 - axis)
            strips.append(values)
        values = _along(weights[-1], np.concatenate(strips, 1), 1)
        return Pixels(np.ascontiguousarray(values[:-1]), values[-1] < 0.01 if values[-1].any() else None)

    def _normalised(self, low: Ints, high: Ints) -> Pixels:
        values, known = self.raster.read(low, high)
        with np.errstate(over="ignore", invalid="ignore"):  # nodata may be the greatest float
            values = np.subtract(values, self._mean, dtype=np.float32)
            values *= self._gain
        if known is not None:
            values[:, ~known] = 0
        if len(values) != self.channels:  # grey to colour, or colour to grey
            values = values.mean(0, keepdims=True).repeat(self.channels, 0)
        return Pixels(values.clip(-30, 30, out=values), known)


def _tent_weights(low: int, high: int, zoom: float, stored: int) -> tuple[int, csr_array]:
    """The first stored pixel that is needed, and the matrix that interpolates linearly, or averages when shrinking."""
    centres, reach = (np.arange(low, high) + 0.5) / zoom - 0.5, max(1.0, 1 / zoom)
    taps = np.floor(centres - reach)[:, None].astype(int) + 1 + np.arange(int(np.ceil(2 * reach)))
    weights = (1 - abs(taps - centres[:, None]) / reach).clip(min=0)
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    taps = taps.clip(0, stored - 1)
    rows = np.arange(0, taps.size + 1, taps.shape[1])
    return int(taps.min()), csr_array((weights.ravel(), taps.ravel() - taps.min(), rows))


def _along(matrix: csr_array, values: Floats, axis: int) -> Floats:
    moved = np.moveaxis(values, axis, 0)
    return np.moveaxis((matrix @ moved.reshape(len(moved), -1)).reshape(-1, *moved.shape[1:]), 0, axis)
