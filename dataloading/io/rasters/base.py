"""The base classes of the image readers, and their registry."""

import atexit
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Ints, Mask
from unraster.errors import InputError, format_list
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, Affine
from unraster.graphs.read_errors import explain_read_errors
from unraster.registry import Registry

# A name is a suffix in lower case, of one or two parts: ".png" or ".nii.gz".
IMAGE_FORMATS: Registry[type[Raster]] = Registry("image format", package="unraster.dataloading.io.rasters")

# Limits on pixels times bands. Nobody makes huge files in a format that must be decoded from its start.
MAX_SEQUENTIAL_VALUES = 2**33
MAX_RANDOM_ACCESS_VALUES = 2**37

# Units of length as file headers spell them, and as `Affine` does.
LENGTH_UNITS = {
    **{unit: unit for unit in METRES_PER_UNIT},
    **dict.fromkeys(("micron", "microns", "µm", "μm", "\\u00B5m"), "um"),
    "meter": "m",
}


class Pixels(NamedTuple):
    """The contents of a window of a raster."""

    values: NDArray[Any]  # (C, [z,] y, x), in the raster's dtype
    valid_mask: Mask | None  # ([z,] y, x), False at nodata; None if every pixel is valid


class Raster(ABC):
    """An image or a volume that is read one window at a time.

    A reader's `__init__` sets `size`, `channels`, `dtype` and `affine` from the file's header. It must not keep an open
    file in an attribute, as rasters are sent to other processes: `self.file` opens one when it is needed.
    """

    size: Ints  # (x, y[, z]), in pixels
    channels: int
    dtype: np.dtype[Any]
    affine: Affine  # from pixels to the world

    max_values = MAX_SEQUENTIAL_VALUES  # a file that declares more is refused
    selects_bands: ClassVar[bool] = False  # whether `from_file` applies `bands` itself
    is_lossy: ClassVar[bool] = False  # whether compression blurs values, so that a mask must be thresholded
    nodata_is_transparency: ClassVar[bool] = False  # if so, a mask may be strokes on a transparent background

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def from_file(cls, path: Path, bands: Sequence[int], palette: bool) -> Raster:
        """Create the reader for `open_raster`. Override it only to use that function's other arguments."""
        return cls(path)

    @abstractmethod
    def open_file(self) -> Any:
        """Open the file, and return whatever `read_window` needs as `self.file`."""

    @abstractmethod
    def read_window(self, low: Ints, high: Ints) -> Pixels:
        """Decode the box from the corner `low` up to but excluding `high`. Any exception becomes an InputError."""

    @property
    def file(self) -> Any:
        """The result of `open_file`, which each process keeps for the few rasters that it has read last."""
        return _open_cached(self, os.getpid())

    @property
    def axes(self) -> int:
        """The number of spatial axes: 2 for an image and 3 for a volume."""
        return len(self.size)

    def read(self, low: Ints | None = None, high: Ints | None = None) -> Pixels:
        """Read the box from `low` up to but excluding `high`, both (x, y[, z]), or else everything.

        NaN and infinite values count as nodata. The arrays may be cached, so do not write to them.
        """
        with explain_read_errors(self.path):
            if low is None or high is None or (high - low == self.size).all():
                values, valid = _read_whole_cached(self)
            else:
                values, valid = self.read_window(low, high)
        if values.dtype.kind == "f":
            finite = np.isfinite(values).all(0)
            valid = finite if valid is None else valid & finite
        return Pixels(values, None if valid is None or valid.all() else valid)


class WholeFileRaster(Raster):
    """A raster that is decoded all at once. To give it a pixel size, set `affine` after this class's `__init__`."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.channels, *shape = self.file.shape
        self.size = np.array(shape[::-1])
        self.dtype = self.file.dtype
        self.affine = Affine.identity(self.axes)

    @abstractmethod
    def read_array(self) -> NDArray[Any]:
        """Decode `self.path` into an array of (C, y, x), or of (C, z, y, x) for a volume."""

    def open_file(self) -> NDArray[Any]:
        values = self.read_array()
        if values.ndim not in (3, 4):
            raise InputError(f"{self.path} is read as an array of {values.shape}, not of (channels, [z,] y, x).")
        return values

    def read_window(self, low: Ints, high: Ints) -> Pixels:
        return Pixels(self.file[:, *window(low, high)], None)


@functools.lru_cache(maxsize=4)
def _open_cached(raster: Raster, process_id: int) -> Any:
    """The process is part of the cache's key, as a forked worker must not share its parent's position in a file."""
    return raster.open_file()


@functools.lru_cache(maxsize=1)
def _read_whole_cached(raster: Raster) -> Pixels:
    """A small image is read twice in a row: for its intensity statistics, and then for the model."""
    return raster.read_window(np.zeros_like(raster.size), raster.size)


@atexit.register  # rasterio prints errors for files that are still open while Python shuts down
def close_files() -> None:
    """Close the files that were read last, and free their cached pixels."""
    _open_cached.cache_clear()
    _read_whole_cached.cache_clear()


def window(low: Ints, high: Ints) -> tuple[slice, ...]:
    """Return the slices, in the order ([z,] y, x), of the box between the (x, y[, z]) corners `low` and `high`."""
    return tuple(map(slice, low[::-1].tolist(), high[::-1].tolist(), strict=True))


def format_size(raster: Raster) -> str:
    """Return the raster's size for a message, as in `640 x 480`."""
    return " x ".join(map(str, raster.size))


def require_bands(path: Path, bands: Sequence[int], count: int) -> None:
    """Raise an InputError unless a file with `count` bands has all of `bands`, which count from 1."""
    if max(bands, default=0) > count:
        raise InputError(f"{path} has {count} band(s), but data.bands asks for {format_list(bands)}.")
