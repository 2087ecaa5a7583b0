"""Reading patches of a radar and an optical image, both on the radar image's pixel grid."""

import json
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.configs.matching import PairData, Sensor
from unraster.dataloading.io.rasters import Raster, open_raster, window
from unraster.dataloading.matching.layouts import PairFiles
from unraster.errors import InputError, format_list, raise_faults
from unraster.graphs.coordinates import crs as geography

_IDENTITY = np.eye(2)
_GRID_TOLERANCE = 0.01  # pixels; a patch that lies this near to an image's own grid is not resampled
_MIN_VALID_SHARE = 0.9  # of a patch's pixels, for it to be worth matching
_MAX_DEVIATIONS = 4  # standardised values are clipped here
_PROBE_SIDE = 512  # pixels of each window that is read to tell decibels from intensities


class _NoOverlapError(InputError):
    """Two images share too little ground for a search window."""


def open_pairs(pair_files: Sequence[PairFiles], data: PairData, channels: Sequence[int] = ()) -> list[Pair]:
    """Open the pairs, or raise one InputError that lists all that cannot be used.

    Each must have `channels` radar and optical bands, or by default as many as the first pair.
    """
    pairs, faults, overlap_faults = [], [], {}
    for files in pair_files:
        try:
            pair = Pair(files, data)
        except InputError as error:
            if files.tiled and isinstance(error, _NoOverlapError):  # a fault only if no tiles of the city overlap
                overlap_faults[files.group] = str(error)
            else:
                faults.append(str(error))
            continue
        pairs.append(pair)
        channels = channels or pair.channels
        if pair.channels != tuple(channels):
            faults.append(
                f"{files.sar} and {files.optical} have {format_list(pair.channels)} bands, and the model takes "
                f"{format_list(channels)}. Pick bands with data.sar_bands and data.optical_bands; one may be repeated."
            )
    usable_groups = {pair.files.group for pair in pairs}
    raise_faults(faults + [fault for group, fault in overlap_faults.items() if group not in usable_groups], 30)
    values = sum(raster.channels * raster.size.prod() for pair in pairs for raster in pair.rasters.values())
    if values * np.float32().nbytes <= data.cache_mb << 20:
        for pair in pairs:
            pair.load_into_memory()
    return pairs


class Pair:
    """A radar and an optical image of the same ground, which they share from the pixel `low` up to `high`.

    Positions are (x, y) in the radar image's pixels. Values are float32, with radar in decibels and NaN for nodata.
    """

    def __init__(self, files: PairFiles, data: PairData) -> None:
        self.files, self._data = files, data
        self.sar = open_raster(files.sar, data.sar_bands)
        self.optical = open_raster(files.optical, data.optical_bands)
        self.rasters: dict[Sensor, Raster] = {"sar": self.sar, "optical": self.optical}
        self.channels = (self.sar.channels, self.optical.channels)
        self._cache: dict[Sensor, Floats] = {}
        self._georeferenced = self.sar.affine.unit != "pixel" and self.optical.affine.unit != "pixel"
        if self.sar.axes != 2 or self.optical.axes != 2:
            raise InputError(f"{files.sar} or {files.optical} is a stack of pages. Save it as one image with bands.")
        if not self._georeferenced and (self.sar.size != self.optical.size).any():
            raise InputError(
                f"{files.sar} and {files.optical} differ in size, and do not both say where they lie. "
                "Georeference both, or resample one onto the other's grid."
            )
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * self.optical.size - 0.5
        outline = self._convert_pixels(corners, self.optical, self.sar) + 0.5
        self.low = np.maximum(outline.min(0).round(), 0).astype(np.int64)
        self.high = np.minimum(outline.max(0).round(), self.sar.size).astype(np.int64)
        if (self.high - self.low < data.search).any():
            width, height = np.maximum(self.high - self.low, 0)
            raise _NoOverlapError(
                f"{files.sar} and {files.optical} share {width} x {height} pixels, and data.search is {data.search}. "
                "Check that they show the same ground, or train with a smaller search."
            )
        self.in_decibels = self._looks_like_decibels() if data.sar_decibels is None else data.sar_decibels

    def __getstate__(self) -> dict[str, object]:
        """Leave the cached images out, as every batch that a loader worker sends names its pairs."""
        return vars(self) | {"_cache": {}}

    def load_into_memory(self) -> None:
        """Read both images whole, so that patches no longer come from the files."""
        for sensor, raster in self.rasters.items():
            self._cache[sensor] = self._read_file(sensor, np.zeros_like(raster.size), raster.size)

    @cached_property
    def points(self) -> Floats | None:
        """The (N, 2) places to sample at, if the pair has a file of them. That is in degrees or in the images' CRS."""
        if not self.files.points:
            return None
        try:
            features = json.loads(self.files.points.read_bytes())["features"]
            points = np.array([feature["geometry"]["coordinates"][:2] for feature in features], float).reshape(-1, 2)
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self.files.points} is not a GeoJSON collection of points. Mend or remove it.") from None
        if (np.abs(points) <= 180).all() and self.sar.affine.crs:
            points = geography.transform_points(points, geography.LON_LAT, self.sar.affine.crs)
        return self.sar.affine.to_pixels(points)

    def to_optical_pixels(self, positions: Floats) -> Floats:
        """Convert (N, 2) positions from the radar image's pixels to the optical image's."""
        return self._convert_pixels(positions, self.sar, self.optical)

    def read_matcher_inputs(
        self, search_centre: Floats, template_centre: Floats, axes: Floats = _IDENTITY
    ) -> tuple[Tensor, Tensor] | None:
        """Return a normalised search window and template, each (C, H, W), or None if one is blank or lacks data."""
        search = self.read_patch("sar", search_centre, self._data.search, axes)
        template = self.read_patch("optical", template_centre, self._data.template, axes)
        if not (_is_usable(search) and _is_usable(template)):
            return None
        return self.normalise("sar", search), self.normalise("optical", template)

    def read_patch(self, sensor: Sensor, centre: Floats, side: int, axes: Floats = _IDENTITY) -> Tensor:
        """Return a (C, side, side) patch. The columns of the 2 x 2 `axes` are the steps to its next column and row."""
        anchors = np.vstack([centre, centre + axes.T])
        if sensor == "optical":
            anchors = self.to_optical_pixels(anchors)
        # From here on, positions are in the pixels of the sensor's own image.
        centre, steps = anchors[0], anchors[1:] - anchors[0]
        half = (side - 1) / 2
        corner = (centre - half).round().astype(np.int64)
        off_grid = max(np.abs(steps - _IDENTITY).max() * side, np.abs(centre - half - corner).max())
        if off_grid < _GRID_TOLERANCE:
            return self._read_window(sensor, corner, corner + side)

        # Pixels that are finer than the patch's are averaged, not skipped.
        pool = max(1, int(np.linalg.norm(steps, axis=1).min() + _GRID_TOLERANCE))
        radius = np.abs(steps).sum(0) * half + 2 * pool
        low = np.floor(centre - radius).astype(np.int64)
        high = np.ceil(centre + radius).astype(np.int64) + 1
        source = self._read_window(sensor, low, high)[None]
        if pool > 1:
            source = functional.avg_pool2d(source, pool)
        offsets = np.arange(side) - half
        positions = centre - low + offsets[:, None] * steps[0] + offsets[:, None, None] * steps[1]
        grid = torch.from_numpy((2 * positions + 1) / pool / (source.shape[3], source.shape[2]) - 1).float()
        return functional.grid_sample(source, grid[None], align_corners=False)[0]

    def normalise(self, sensor: Sensor, patch: Tensor, radius: int | None = None) -> Tensor:
        """Scale a (C, H, W) patch by the sensor's range in the config, or else standardise each band. NaN becomes 0.

        With `radius`, a pixel is standardised by those within that many pixels of it, and not by the whole patch.
        """
        if bounds := self._data.sar_range if sensor == "sar" else self._data.optical_range:
            low, high = bounds
            return ((patch - low) / (high - low)).clamp(0, 1).nan_to_num(0)
        centred = patch - _nanmean(patch, radius)
        deviation = _nanmean(centred.square(), radius).sqrt()
        return (centred / (deviation + 1e-6)).nan_to_num(0).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def _convert_pixels(self, pixels: Floats, source: Raster, target: Raster) -> Floats:
        if not self._georeferenced:
            return pixels
        world = source.affine.to_world(pixels)
        if source.affine.crs and target.affine.crs and source.affine.crs != target.affine.crs:
            try:
                world = geography.transform_points(world, source.affine.crs, target.affine.crs)
            except geography.GeographyError as error:
                raise InputError(f"{source.path}: {error}.") from None
        return target.affine.to_pixels(world)

    def _looks_like_decibels(self) -> bool:
        """Amplitudes and intensities are hardly ever negative; in decibels, much of any scene is."""
        for along_diagonal in (0.5, 0.2, 0.8):
            low = (self.low + along_diagonal * (self.high - self.low) - _PROBE_SIDE // 2).astype(np.int64).clip(0)
            values, valid_mask = self.sar.read(low, np.minimum(low + _PROBE_SIDE, self.sar.size))
            valid_values = values if valid_mask is None else values[:, valid_mask]
            if (valid_values < 0).sum() > 0.01 * values.size:
                return True
        return False

    def _read_window(self, sensor: Sensor, low: Ints, high: Ints) -> Tensor:
        """Return the pixels from `low` up to `high`, with NaN outside the image."""
        raster, (width, height) = self.rasters[sensor], high - low
        values = np.full((raster.channels, height, width), np.nan, np.float32)
        start, end = np.maximum(low, 0), np.minimum(high, raster.size)
        if (start < end).all():
            inside = self._cache[sensor][:, *window(start, end)] if self._cache else self._read_file(sensor, start, end)
            values[:, *window(start - low, end - low)] = inside
        return torch.from_numpy(values)

    def _read_file(self, sensor: Sensor, low: Ints, high: Ints) -> Floats:
        stored, valid_mask = self.rasters[sensor].read(low, high)
        values = stored.astype(np.float32)
        if valid_mask is not None:
            values = np.where(valid_mask, values, np.float32(np.nan))
        if sensor == "sar" and not self.in_decibels:
            return 10 * np.log10(np.where(values > 0, values, np.float32(np.nan)))
        return values


def _is_usable(patch: Tensor) -> bool:
    """Whether a patch has little nodata and is not blank, as the margin is of a scene that declares no nodata."""
    band = patch[0]
    values = band[band.isfinite()]
    return len(values) >= _MIN_VALID_SHARE * band.numel() and bool(values.std() > 0)


def _nanmean(patch: Tensor, radius: int | None) -> Tensor:
    """Return each band's mean without its NaNs: of the whole patch, or within `radius` of each pixel."""
    if radius is None:
        return patch.nanmean((1, 2), keepdim=True)
    side = 2 * radius + 1
    means = torch.stack([patch.nan_to_num(0), patch.isfinite().float()])
    means = functional.avg_pool2d(means, (1, side), stride=1, padding=(0, radius))
    mean, valid_share = functional.avg_pool2d(means, (side, 1), stride=1, padding=(radius, 0))
    return mean / valid_share
