"""Images and volumes on disk, read one window at a time so that their size does not matter.

Sizes and corners are (x, y[, z]), and arrays are indexed (channel, [z,] y, x).

Each format is one module here, as docs/how-to/add-a-format.md shows.
"""

from unraster.dataloading.io.rasters.base import (
    IMAGE_FORMATS,
    Pixels,
    Raster,
    WholeFileRaster,
    close_files,
    format_size,
    window,
)
from unraster.dataloading.io.rasters.files import SUFFIXES, files_in, open_image, open_raster, stem_of, suffix_of
from unraster.dataloading.io.rasters.views import ArrayRaster

__all__ = [
    "IMAGE_FORMATS",
    "SUFFIXES",
    "ArrayRaster",
    "Pixels",
    "Raster",
    "WholeFileRaster",
    "close_files",
    "files_in",
    "format_size",
    "open_image",
    "open_raster",
    "stem_of",
    "suffix_of",
    "window",
]
