"""Radar and optical images of the same ground: finding them, and reading both on the radar's grid."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.configs.matching import PairData
from unraster.dataloading.io.folders import find_images, subfolder
from unraster.dataloading.io.rasters import SUFFIXES, Raster, files_in, open_raster, stem_of, window
from unraster.errors import InputError, format_list, raise_faults, suggest_name
from unraster.graphs.coordinates import crs as geography


class PairFiles(NamedTuple):
    name: str
    sar: Path
    optical: Path
    group: str  # a city or a scene, which a split keeps on one side
    points: Path | None = None  # where to sample
    tiles: bool = False  # of a city, each of which meets only some of the other sensor's


class _Apart(InputError):
    """Two images that share too little ground."""


def find_pairs(path: Path, names: Sequence[str] = ()) -> list[PairFiles]:
    if not path.is_dir():
        raise InputError(f"{path} is not a folder. Give one that holds sar/ and optical/.")
    faults: list[str] = []
    found = _somatch(path, faults) or _sen12ms(path) or _side_by_side(path, faults)
    if unknown := set(names) - (groups := {each.group for each in found}):
        raise InputError(
            f"{path} has no pair called {min(unknown)!r}. {suggest_name(min(unknown), sorted(groups)[:20])}"
        )
    raise_faults([] if names else faults, 30)
    if not found:
        raise InputError(
            f"{path} holds no pair. Put the images in sar/ and optical/ under the same names, or call them sar.tif "
            "and optical.tif."
        )
    return [each for each in found if not names or each.group in names]


def _side_by_side(path: Path, faults: list[str]) -> list[PairFiles]:
    folders = subfolder(path, ("sar", "s1")), subfolder(path, ("optical", "opt", "s2"))
    if not (folders[0] and folders[1]):
        files = {stem_of(file).lower(): file for file in files_in(path, SUFFIXES)}
        return (
            [PairFiles(path.name, files["sar"], files["optical"], path.name)]
            if {"sar", "optical"} <= set(files)
            else []
        )
    sar, optical = find_images(folders[0]), find_images(folders[1])
    for name in sorted(sar.keys() ^ optical.keys()):
        lone, other = (sar[name], folders[1]) if name in sar else (optical[name], folders[0])
        faults.append(f"{lone[0]} has no partner of that name in {other}. Add one, or remove it.")
    return [PairFiles(name, sar[name][0], optical[name][0], name) for name in sar if name in optical]


def _somatch(path: Path, faults: list[str]) -> list[PairFiles]:
    found = []
    for city in sorted(path.glob("PRISM/*/")):
        optical = sorted(city.glob("PSM*/*_3035.tif"))
        sar = sorted((path / "TSX" / city.name).glob("dims*/*/*/IMAGEDATA/*_3035.tif"))
        points = city / f"{city.name}_geometry.geojson"
        if not (optical and sar):
            faults.append(f"{city} lacks its PRISM or its TSX image. Add it, or list the other cities as data.names.")
        for one, other in ((one, other) for one in sar for other in optical):
            found.append(
                PairFiles(
                    f"{city.name}/{one.stem}/{other.stem}",
                    one,
                    other,
                    city.name,
                    points if points.is_file() else None,
                    len(sar) * len(optical) > 1,
                )
            )
    return found


def _sen12ms(path: Path) -> list[PairFiles]:
    found = []
    for sar in sorted([*path.glob("s1_*/*_s1_*.tif"), *path.glob("*/s1_*/*_s1_*.tif")]):
        optical = sar.parents[1] / sar.parent.name.replace("s1_", "s2_") / sar.name.replace("_s1_", "_s2_")
        found.append(PairFiles(sar.stem, sar, optical, re.sub(r"_p\d+$", "", sar.stem)))
    return found


def open_pairs(found: Sequence[PairFiles], data: PairData, channels: Sequence[int] | None = None) -> list[Pair]:
    """One error lists all that cannot be used. Without `channels`, the first pair says how many there are."""
    pairs, faults, apart = [], [], {}
    for files in found:
        try:
            pairs.append(pair := Pair(files, data))
            channels = channels or pair.channels
            if list(pair.channels) != list(channels):
                raise InputError(
                    f"{files.sar} and {files.optical} have {format_list(pair.channels)} bands, and the model takes "
                    f"{format_list(channels)}. Pick bands with data.sar_bands and data.optical_bands; one may be repeated."
                )
        except InputError as error:
            if files.tiles and isinstance(error, _Apart):
                apart[files.group] = str(error)
            else:
                faults.append(str(error))
    faults += [apart[group] for group in apart.keys() - {pair.files.group for pair in pairs}]
    raise_faults(faults, 30)
    if (
        sum(4 * each.channels * each.size.prod() for pair in pairs for each in (pair.sar, pair.optical))
        <= data.cache_mb << 20
    ):
        for pair in pairs:
            pair.hold()
    return pairs


class Pair:
    """Places are (x, y) in the radar image's pixels. Values are float32, radar in decibels, and NaN where unknown."""

    def __init__(self, files: PairFiles, data: PairData) -> None:
        self.files, self._data = files, data
        self.sar, self.optical = open_raster(files.sar, data.sar_bands), open_raster(files.optical, data.optical_bands)
        self.channels, self._held = (self.sar.channels, self.optical.channels), dict[Raster, Floats]()
        self._placed = all(each.affine.unit != "pixel" for each in (self.sar, self.optical))
        if self.sar.axes != 2 or self.optical.axes != 2:
            raise InputError(f"{files.sar} or {files.optical} is a stack of pages. Save it as one image with bands.")
        if not self._placed and (self.sar.size != self.optical.size).any():
            raise InputError(
                f"{files.sar} and {files.optical} differ in size, and do not both say where they lie. "
                "Georeference both, or resample one onto the other's grid."
            )
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * self.optical.size - 0.5
        outline = self._moved(corners, self.optical, self.sar) + 0.5
        self.low = np.maximum(outline.min(0).round(), 0).astype(np.int64)
        self.high = np.minimum(outline.max(0).round(), self.sar.size).astype(np.int64)
        if (self.high - self.low < data.search).any():
            width, height = np.maximum(self.high - self.low, 0)
            raise _Apart(
                f"{files.sar} and {files.optical} share {width} x {height} pixels, and data.search is {data.search}. "
                "Check that they show the same ground, or train with a smaller search."
            )
        self.decibels = self._in_decibels() if data.sar_decibels is None else data.sar_decibels

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_held": {}}

    def hold(self) -> None:
        self._held = {each: self._values(each, 0 * each.size, each.size) for each in (self.sar, self.optical)}

    @cached_property
    def points(self) -> Floats | None:
        """Those of its GeoJSON file, which is in the images' CRS unless its numbers are degrees."""
        if not self.files.points:
            return None
        try:
            features = json.loads(self.files.points.read_bytes())["features"]
            points = np.array([each["geometry"]["coordinates"][:2] for each in features], float).reshape(-1, 2)
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self.files.points} is not a GeoJSON collection of points. Mend or remove it.") from None
        if (np.abs(points) <= 180).all() and self.sar.affine.crs:
            points = geography.transformed(points, geography.LON_LAT, self.sar.affine.crs)
        return self.sar.affine.to_pixels(points)

    def in_optical(self, places: Floats) -> Floats:
        return self._moved(places, self.sar, self.optical)

    def patch(self, raster: Raster, centre: Floats, side: int, axes: Floats | None = None) -> Tensor:
        """(C, side, side). The columns of `axes` are the steps to the patch's next column and row."""
        frame = centre + np.eye(3, 2, -1) @ (np.eye(2) if axes is None else axes.T)
        centre, *beside = frame if raster is self.sar else self.in_optical(frame)
        steps, half = np.array(beside) - centre, (side - 1) / 2
        if (
            np.abs(steps - np.eye(2)).max() * side < 0.01
            and np.abs(centre - half - (corner := (centre - half).round())).max() < 0.01
        ):
            return torch.from_numpy(self._window(raster, corner.astype(np.int64), corner.astype(np.int64) + side))
        pool = max(1, int(np.linalg.norm(steps, axis=1).min() + 0.01))  # finer pixels are averaged, not skipped
        reach = np.abs(steps).sum(0) * half + 2 * pool
        low, high = np.floor(centre - reach).astype(np.int64), np.ceil(centre + reach).astype(np.int64) + 1
        source = torch.from_numpy(self._window(raster, low, high))[None]
        source = functional.avg_pool2d(source, pool) if pool > 1 else source
        along = np.arange(side) - half
        places = centre - low + along[:, None] * steps[0] + along[:, None, None] * steps[1]
        grid = torch.from_numpy((2 * places + 1) / pool / source.shape[:1:-1] - 1).float()
        return functional.grid_sample(source, grid[None], align_corners=False)[0]

    def levelled(self, raster: Raster, values: Tensor, reach: int | None = None) -> Tensor:
        """For a network: through the sensor's range if it has one; else standardised, whole or within `reach`."""
        if span := self._data.sar_range if raster is self.sar else self._data.optical_range:
            return ((values - span[0]) / (span[1] - span[0])).clamp(0, 1).nan_to_num(0)

        def mean(each: Tensor) -> Tensor:
            if reach is None:
                return each.nanmean((1, 2), keepdim=True)
            sums = torch.stack([each.nan_to_num(0), each.isfinite().float()])
            for size in ((1, 2 * reach + 1), (2 * reach + 1, 1)):
                sums = functional.avg_pool2d(sums, size, 1, (size[0] // 2, size[1] // 2))
            return sums[0] / sums[1]

        deviations = values - mean(values)
        return (deviations / (mean(deviations.square()).sqrt() + 1e-6)).nan_to_num(0).clamp(-4, 4)

    def _moved(self, pixels: Floats, source: Raster, target: Raster) -> Floats:
        if not self._placed:
            return pixels
        world, (one, other) = source.affine.to_world(pixels), (source.affine.crs, target.affine.crs)
        try:
            return target.affine.to_pixels(
                geography.transformed(world, one, other) if one and other and one != other else world
            )
        except geography.GeographyError as error:
            raise InputError(f"{source.path}: {error}.") from None

    def _in_decibels(self) -> bool:
        """Amplitudes and intensities are hardly ever negative; in decibels, much of any scene is."""
        for share in (0.5, 0.2, 0.8):
            low = (self.low + share * (self.high - self.low) - 256).astype(np.int64).clip(0)
            values, known = self.sar.read(low, np.minimum(low + 512, self.sar.size))
            if ((values if known is None else values[:, known]) < 0).sum() > 0.01 * values.size:
                return True
        return False

    def _values(self, raster: Raster, low: Ints, high: Ints) -> Floats:
        values, known = raster.read(low, high)
        values = np.where(True if known is None else known, values.astype(np.float32), np.float32(np.nan))
        if raster is self.sar and not self.decibels:
            return 10 * np.log10(np.where(values > 0, values, np.float32(np.nan)))
        return values

    def _window(self, raster: Raster, low: Ints, high: Ints) -> Floats:
        found = np.full((raster.channels, *(high - low)[::-1]), np.nan, np.float32)
        start, end = np.maximum(low, 0), np.minimum(high, raster.size)
        if (start < end).all():
            held = self._held.get(raster)
            inside = self._values(raster, start, end) if held is None else held[:, *window(start, end)]
            found[:, *window(start - low, end - low)] = inside
        return found
