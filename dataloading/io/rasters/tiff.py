"""TIFF stacks, as microscopes and ImageJ write them, through tifffile. GeoTIFFs and plain 2D TIFFs go to GDAL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints
from unraster.dataloading.io.rasters.base import (
    IMAGE_FORMATS,
    LENGTH_UNITS,
    MAX_RANDOM_ACCESS_VALUES,
    Pixels,
    Raster,
    window,
)
from unraster.dataloading.io.rasters.gdal import GeoTiffRaster
from unraster.errors import InputError, require_extra
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, Affine


@dataclass
class _OpenStack:
    """An open file, and the box of whole chunks that was decoded last. Where a page is one chunk, that saves much."""

    array: Any  # a zarr array, with the file's order of axes
    low: Ints
    high: Ints
    values: NDArray[Any]  # (C, [z,] y, x)


@IMAGE_FORMATS.register(".tif")
@IMAGE_FORMATS.register(".tiff")
class TiffStackRaster(Raster):
    """A TIFF of several pages or of volumetric tiles, with the voxel size that ImageJ or OME metadata records."""

    max_values = MAX_RANDOM_ACCESS_VALUES

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with _open_tiff(path) as file:
            series = file.series[0]
            names, shape = series.axes, series.shape  # C and S name channels
            z_axes = [axis for axis, name in enumerate(names) if name not in "CSYX" and shape[axis] > 1]
            if len(z_axes) > 1 or (len(file.series) > 1 and not file.is_ome):
                raise InputError(f"{path} holds several volumes (axes {names}). Save each in a file of its own.")
            self._xyz_axes = [names.index("X"), names.index("Y"), *z_axes]  # their indices among the file's axes
            self.size = np.array(shape)[self._xyz_axes]
            self.channels = math.prod(shape) // math.prod(self.size.tolist())
            self.dtype = series.dtype
            self.affine = _read_affine(file, self.axes)

    @classmethod
    def from_file(cls, path: Path, bands: Sequence[int], palette: bool) -> Raster:
        return cls(path) if _is_stack(path) else GeoTiffRaster(path, bands, palette)

    def open_file(self) -> _OpenStack:
        require_extra("volumes", "zarr", "imagecodecs")
        import zarr

        origin = np.zeros_like(self.size)
        return _OpenStack(zarr.open(_open_tiff(self.path).aszarr(level=0), mode="r"), origin, origin, np.empty(0))

    def read_window(self, low: Ints, high: Ints) -> Pixels:
        stack = self.file
        if not (stack.values.size and (stack.low <= low).all() and (high <= stack.high).all()):
            stack.values = np.empty(0)  # free the old chunks first
            chunk = np.array(stack.array.chunks)[self._xyz_axes]
            stack.low = low // chunk * chunk
            stack.high = np.minimum((high + chunk - 1) // chunk * chunk, self.size)
            zyx_axes = self._xyz_axes[::-1]
            slices = dict(zip(zyx_axes, window(stack.low, stack.high), strict=True))
            values = stack.array[tuple(slices.get(axis, slice(None)) for axis in range(stack.array.ndim))]
            values = np.moveaxis(values, zyx_axes, range(-self.axes, 0))
            stack.values = values.reshape(-1, *values.shape[-self.axes :])
        return Pixels(stack.values[:, *window(low - stack.low, high - stack.low)].copy(), None)


def _open_tiff(path: Path) -> Any:
    require_extra("maps", "tifffile")
    import tifffile

    file = tifffile.TiffFile(path)
    if file.is_shaped and len(file.series) > 1:  # a stack that was written a slice at a time
        file.close()
        return tifffile.TiffFile(path, is_shaped=False)
    return file


def _is_stack(path: Path) -> bool:
    with _open_tiff(path) as file:
        series = file.series[0]
        has_pages = any(name not in "YXS" and size > 1 for name, size in zip(series.axes, series.shape, strict=True))
        return not file.is_geotiff and (has_pages or file.is_imagej or file.is_ome)


def _read_affine(file: Any, axes: int) -> Affine:
    spacing = np.ones(3)
    spelled_units: list[str] = []
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")[0]
        if "PhysicalSizeX" in pixels.attrib:
            spacing = np.array([float(pixels.get(f"PhysicalSize{axis}", 1)) for axis in "XYZ"])
            spelled_units = [pixels.get(f"PhysicalSize{axis}Unit", "um") for axis in "XYZ"]
    elif metadata := file.imagej_metadata:
        spacing = np.array([*(1 / np.array(file.pages.first.resolution)), metadata.get("spacing", 1.0)])
        spelled_units = [metadata.get(key, metadata.get("unit")) for key in ("unit", "yunit", "zunit")]
    spacing = spacing[:axes]
    units = [LENGTH_UNITS[unit] for unit in spelled_units[:axes] if unit in LENGTH_UNITS]
    if len(units) == axes:  # give all axes the unit of x
        return Affine.from_spacing(
            spacing * [METRES_PER_UNIT[unit] / METRES_PER_UNIT[units[0]] for unit in units], units[0]
        )
    return Affine.identity(axes) if np.ptp(spacing) == 0 else Affine.from_spacing(spacing, "unknown")
