"""A raster as a model sees it: at the model's pixel size, with its channels, and normalised."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from unraster.array_types import Floats, Ints
from unraster.dataloading.io.rasters import Pixels, Raster, window
from unraster.graphs.graph import Graph

_ZOOM_TOLERANCE = 0.03  # a zoom nearer to 1 than this is not worth the blur of resampling
_STRIP_VALUES = 1 << 24  # stored values that are resampled at one time
_MAX_DEVIATIONS = 30  # normalised values are clipped to this
# The statistics of a large image are measured in so many windows along each axis, of this side; by number of axes.
_STATS_WINDOWS = {2: (4, 512), 3: (2, 128)}
_STATS_PIXELS = 60_000  # a window with more pixels is subsampled


class IntensityStats(NamedTuple):
    """The mean and standard deviation of each channel of an image."""

    mean: list[float]
    std: list[float]  # infinite for a blank channel, which is then normalised to 0
    eight_bit: bool  # made to be looked at, so that a value means much the same in any such image


def measure_intensity(raster: Raster) -> IntensityStats:
    """Measure a raster in evenly spread windows. Blank ones are left out, so that an empty margin changes nothing."""
    count, side = _STATS_WINDOWS[raster.axes]
    is_small = raster.size.prod() <= (count * side) ** raster.axes
    size = raster.size if is_small else np.minimum(raster.size, side)
    spread_starts = [np.unique(np.linspace(0, last, count + 2)[1:-1].astype(int)) for last in raster.size - size]
    samples = _sample_windows(raster, spread_starts, size)
    if not samples and not is_small:  # the content lies elsewhere
        all_starts = [np.arange(0, total, step) for total, step in zip(raster.size, size, strict=True)]
        samples = _sample_windows(raster, all_starts, size, max_windows=count)
    if not samples:
        return IntensityStats([0.0] * raster.channels, [np.inf] * raster.channels, eight_bit=False)
    values = np.concatenate(samples, 1).astype(np.float64)
    # A few hot pixels must not flatten all the rest.
    low, high = np.quantile(values, [1e-4, 1 - 1e-4], 1)[..., None]
    values = np.where(low < high, values.clip(low, high), values)
    std = values.std(1)
    eight_bit = raster.dtype == np.uint8 and bool(values.max() > 1)
    return IntensityStats(values.mean(1).tolist(), np.where(std > 0, std, np.inf).tolist(), eight_bit)


def _sample_windows(
    raster: Raster, starts: Sequence[Ints], size: Ints, max_windows: float = math.inf
) -> list[NDArray[Any]]:
    """Return (C, n) valid values of each window that is not blank. `starts` has the windows' starts along each axis."""
    samples: list[NDArray[Any]] = []
    for corner in itertools.product(*starts[::-1]):
        low = np.array(corner[::-1])
        values, valid_mask = raster.read(low, np.minimum(low + size, raster.size))
        values = values.reshape(len(values), -1) if valid_mask is None else values[:, valid_mask]
        if values.size and (values.min(1) < values.max(1)).any():
            odd_step = 1 + 2 * (values.shape[1] // _STATS_PIXELS)  # an even one would hit the same columns in each row
            samples.append(values[:, ::odd_step])
            if len(samples) >= max_windows:
                break
    return samples


class ResampledImage:
    """A raster that is resampled and normalised as it is read. Sizes and coordinates are (x, y[, z]).

    `zoom` (D,) is the number of resampled pixels to a stored one, and both grids begin at the same corner. `stats` are
    the raster's own, while `normalisation` is what its values are standardised by.
    """

    def __init__(
        self, raster: Raster, zoom: Floats, stats: IntensityStats, normalisation: IntensityStats, channels: int
    ) -> None:
        self.raster, self.stats, self.channels = raster, stats, channels
        size = np.where(abs(zoom - 1) < _ZOOM_TOLERANCE, raster.size, np.round(raster.size * zoom))
        self.size: Ints = size.astype(int).clip(1)
        self.zoom: Floats = self.size / raster.size
        per_channel = (-1, *[1] * raster.axes)
        self._mean = np.array(normalisation.mean, np.float32).reshape(per_channel)
        self._gain = (1 / np.array(normalisation.std)).astype(np.float32).reshape(per_channel)
        self._cached: Pixels | None = None

    @property
    def nbytes(self) -> int:
        """The memory that `cache` takes."""
        return np.float32().itemsize * self.channels * int(self.size.prod())

    def cache(self) -> None:
        """Keep the whole image in memory. What `read` returns stays the same, bit for bit."""
        self._cached = self.read_whole()

    def without_cache(self) -> ResampledImage:
        """Return a copy that is small enough to be sent to another process."""
        uncached = copy.copy(self)
        uncached._cached = None
        return uncached

    def denormalise(self, values: Floats) -> Floats:
        """Restore the stored colour balance of (C, [z,] y, x) values that were read, where that is possible."""
        return values / self._gain + self._mean if len(self._gain) == len(values) and self._gain.all() else values

    def from_stored(self, graph: Graph) -> Graph:
        """Map a graph from stored pixels times their spacing to resampled pixels."""
        spacing = self.raster.affine.spacing
        return graph.map_points(
            lambda points: (points / spacing + 0.5) * self.zoom - 0.5, float(np.mean(self.zoom / spacing))
        )

    def to_world(self, graph: Graph, *, in_pixels: bool = False) -> Graph:
        """Map a graph from resampled pixels to the raster's coordinates, or to its pixels, and record its source."""
        spacing, size = self.raster.affine.spacing, self.raster.size
        stored = graph.map_points(
            lambda points: ((points + 0.5) / self.zoom - 0.5).clip(0, size - 1) * spacing,
            float(np.mean(spacing / self.zoom)),
        )
        return self.raster.affine.map_from_image_frame(
            stored.with_attributes(source=str(self.raster.path)), in_pixels=in_pixels
        )

    def read_whole(self) -> Pixels:
        """Read the whole image, as `read` does a box."""
        return self.read(np.zeros_like(self.size), self.size)

    def read(self, low: Ints, high: Ints) -> Pixels:
        """Read a box within the image as float32 (C, [z,] y, x), with 0 at nodata. No value depends on the box."""
        if self._cached:
            values, valid_mask = self._cached
            box = window(low, high)
            return Pixels(values[:, *box], None if valid_mask is None else valid_mask[box])
        if (self.zoom == 1).all():
            return self._read_normalised(low, high)
        starts, matrices = zip(
            *map(_resampling_matrix, low, high, self.zoom, self.raster.size, strict=True), strict=True
        )
        start = np.array(starts)
        end = start + [matrix.shape[1] for matrix in matrices]
        # To bound memory, strips along the slowest axis are first resampled along the other axes.
        depth = max(1, _STRIP_VALUES // (self.raster.channels * int((end - start)[:-1].prod())))
        strips = []
        for first in range(start[-1], end[-1], depth):
            last = min(first + depth, end[-1])
            values, valid_mask = self._read_normalised(np.array([*start[:-1], first]), np.array([*end[:-1], last]))
            nodata = np.zeros_like(values[0]) if valid_mask is None else ~valid_mask
            layers: NDArray[np.floating] = np.concatenate([values, nodata[None].astype(values.dtype)])
            for axis, matrix in reversed(list(enumerate(matrices[:-1]))):
                layers = _multiply_along(matrix, layers, -1 - axis)
            strips.append(layers)
        layers = _multiply_along(matrices[-1], np.concatenate(strips, 1), 1)
        nodata = layers[-1]
        return Pixels(np.ascontiguousarray(layers[:-1]), nodata < 0.01 if nodata.any() else None)

    def _read_normalised(self, low: Ints, high: Ints) -> Pixels:
        values, valid_mask = self.raster.read(low, high)
        with np.errstate(over="ignore", invalid="ignore"):  # nodata may be the greatest float
            values = np.subtract(values, self._mean, dtype=np.float32)
            values *= self._gain
        if valid_mask is not None:
            values[:, ~valid_mask] = 0
        if len(values) != self.channels:  # grey to colour, or colour to grey
            values = values.mean(0, keepdims=True).repeat(self.channels, 0)
        return Pixels(values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS, out=values), valid_mask)


def _resampling_matrix(low: int, high: int, zoom: float, stored_size: int) -> tuple[int, csr_array]:
    """For one axis, return the first stored pixel that is needed, and the weights of an antialiased linear filter."""
    centres = (np.arange(low, high) + 0.5) / zoom - 0.5
    radius = max(1.0, 1 / zoom)
    taps = np.floor(centres - radius)[:, None].astype(int) + 1 + np.arange(int(np.ceil(2 * radius)))
    weights = (1 - abs(taps - centres[:, None]) / radius).clip(min=0)
    weights = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
    taps = taps.clip(0, stored_size - 1)
    row_starts = np.arange(0, taps.size + 1, taps.shape[1])
    return int(taps.min()), csr_array((weights.ravel(), taps.ravel() - taps.min(), row_starts))


def _multiply_along(matrix: csr_array, values: Floats, axis: int) -> Floats:
    moved = np.moveaxis(values, axis, 0)
    return np.moveaxis((matrix @ moved.reshape(len(moved), -1)).reshape(-1, *moved.shape[1:]), 0, axis)
