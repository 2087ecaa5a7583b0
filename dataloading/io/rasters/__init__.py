"""Images and volumes on disk, read one window at a time so that their size does not matter.

Sizes and corners are (x, y[, z]), and arrays are indexed (channel, [z,] y, x).

A new format is one new module in this package, with a reader that is registered under its suffix:

    @IMAGE_FORMATS.register(".pfm")
    class PfmRaster(WholeFileRaster):
        def read_array(self):
            return decode_pfm(self.path)  # (C, [z,] y, x)

Every command then finds such files, both as images and as masks. To read windows of files that are too large for
memory, derive from `Raster` instead. All modules here are imported together, so import a decoder inside its method.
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
