"""Rasters that have no file of their own: an array in memory, and a choice of other rasters' channels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints
from unraster.dataloading.io.rasters.base import Pixels, Raster, WholeFileRaster, require_bands
from unraster.errors import InputError


class ArrayRaster(WholeFileRaster):
    """A user's array of ([z,] y, x[, channels]), which has `axes` spatial axes."""

    def __init__(self, values: NDArray[Any], axes: int) -> None:
        if values.ndim not in (axes, axes + 1) or not values.size or values.dtype.kind not in "buif":
            layout = "z, y, x" if axes == 3 else "y, x"
            raise InputError(f"The array is {values.dtype} of {values.shape}. Give ({layout}[, channels]).")
        self._values = np.moveaxis(values, -1, 0) if values.ndim > axes else values[None]
        super().__init__(Path("array"))

    def read_array(self) -> NDArray[Any]:
        return self._values


class StackedRaster(Raster):
    """The channels of several rasters of one size, or only `bands` of them, which count from 1."""

    def __init__(self, parts: Sequence[Raster], bands: Sequence[int]) -> None:
        first = parts[0]
        super().__init__(first.path)
        for part in parts:
            if not np.array_equal(part.size, first.size):
                raise InputError(f"{part.path} is another channel of {self.path}, but differs in size. Resample it.")
        all_channels = sum(part.channels for part in parts)
        require_bands(self.path, bands, all_channels)
        self._parts = parts
        self._selected = [band - 1 for band in bands] or list(range(all_channels))
        self.size = first.size
        self.channels = len(self._selected)
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.affine = first.affine

    def open_file(self) -> None:
        """Open nothing, as each part opens its own file."""

    def read_window(self, low: Ints, high: Ints) -> Pixels:
        values, valid_masks = zip(*(part.read(low, high) for part in self._parts), strict=True)
        masks = [mask for mask in valid_masks if mask is not None]
        return Pixels(np.concatenate(values)[self._selected], np.all(masks, 0) if masks else None)
