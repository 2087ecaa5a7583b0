"""Recognising image files by their suffix, and opening each with its reader."""

import math
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from unraster.dataloading.io.rasters.base import IMAGE_FORMATS, Raster, format_size
from unraster.dataloading.io.rasters.views import StackedRaster
from unraster.errors import InputError
from unraster.graphs.read_errors import explain_read_errors


class _RegisteredSuffixes:
    """A view of the registry's names, so that it includes a format that a user's file registers later."""

    def __iter__(self) -> Iterator[str]:
        return iter(IMAGE_FORMATS.names())

    def __contains__(self, suffix: object) -> bool:
        return suffix in IMAGE_FORMATS.names()


SUFFIXES = _RegisteredSuffixes()


def suffix_of(path: Path) -> str:
    """Return the file's suffix in lower case. It has two parts where a format is so registered, as `.nii.gz` is."""
    two_parts = "".join(path.suffixes[-2:]).lower()
    return two_parts if two_parts in SUFFIXES else path.suffix.lower()


def stem_of(path: Path) -> str:
    """Return the file's name without its suffix, which may have two parts."""
    return path.name[: len(path.name) - len(suffix_of(path))]


def files_in(folder: Path, suffixes: Container[str]) -> list[Path]:
    """List the files in `folder` that have one of `suffixes`, sorted and without hidden ones."""
    return sorted(file for file in folder.iterdir() if suffix_of(file) in suffixes and not file.name.startswith("."))


def open_raster(path: Path, bands: Sequence[int] = (), *, palette: bool = True) -> Raster:
    """Open an image or a volume with the reader that its suffix picks.

    `bands` selects channels, counted from 1. Without `palette`, an image with a colour map gives its indices.
    """
    suffix = suffix_of(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if suffix not in SUFFIXES:
        raise InputError(f"{path} is not an image that can be read. Save it as one of {', '.join(SUFFIXES)}.")
    with explain_read_errors(path):
        raster = IMAGE_FORMATS.get(suffix).from_file(path, bands, palette)
    if raster.channels * math.prod(raster.size.tolist()) > raster.max_values:
        raise InputError(
            f"{path} declares {format_size(raster)} pixels in {raster.channels} band(s), and a {suffix} file may have "
            f"{raster.max_values:,} values. Check that it is whole, and cut it into tiles."
        )
    return StackedRaster([raster], bands) if bands and not raster.selects_bands else raster


def open_image(paths: Sequence[Path], bands: Sequence[int] = ()) -> Raster:
    """Open an image whose channels are in one file or in several. `bands` count from 1 through all the files."""
    if len(paths) == 1:
        return open_raster(paths[0], bands)
    return StackedRaster([open_raster(path) for path in paths], bands)
