"""Stacks as PNG, TIFF or JPEG pictures, with a file or a page for each height."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence

from unraster.dataloading.afm.readers.base import (
    FORMATS,
    MIN_SIDE,
    ReadOptions,
    Source,
    StackFile,
    require_within_limits,
)
from unraster.dataloading.afm.readers.colour_maps import to_values
from unraster.dataloading.afm.readers.margins import Box, find_scan, require_no_print
from unraster.dataloading.afm.readers.slices import Slice, SliceFormat
from unraster.dataloading.io.pillow import open_pillow_image
from unraster.errors import InputError

_GREY_MODES = ("L", "I", "F", "I;16", "I;16L", "I;16B")
_TIFF_SUBFILE_TYPE, _TIFF_PREVIEW = 254, 1  # a tag, and its bit for a small copy of another page


@FORMATS.register("png")
class PngFormat(SliceFormat):
    """Pictures with y up, whose names are numbered in order or have their heights. Margins are cut off."""

    suffixes: ClassVar[tuple[str, ...]] = (".png",)
    priority = -4  # pictures beside other data are only previews of it

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        """The images are still as in the file: (rows, columns), or with a third axis for RGBA."""
        with _open_picture(path, path) as picture:
            require_within_limits(path, 1, (*picture.size, _count_pages(picture)))
            pages = [_to_array(page) for page in _list_pages(picture)]
        if len(pages) == 1:
            return [Slice(path.name, pages[0])]
        return [Slice(f"page {number} of {path.name}", page) for number, page in enumerate(pages, 1)]

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        files = source.slice_files
        with _open_picture(files[0], files[0]) as first:
            require_within_limits(files[0], 1, (*first.size, len(files)))
        contents = self.read_all(files, options)
        for file, pages in zip(files, contents, strict=True):
            if len(pages) > 1 and len(files) > 1:
                raise InputError(f"{file} has several pages, and so is a stack by itself. Name it alone.")
        scans = iter(_extract_scans(files[0].parent, [page for pages in contents for page in pages]))
        return self.stack(source, [[next(scans) for _ in pages] for pages in contents])


@FORMATS.register("tiff")
class TiffFormat(PngFormat):
    """The same as TIFF files. One of several pages is a whole stack."""

    suffixes = (".tif", ".tiff")
    priority = -5

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        try:
            return super().open(source, options)
        except InputError as error:
            if not isinstance(error.__context__, Image.UnidentifiedImageError):
                raise
            # Pillow says no more of NumPy's default type than of a damaged file.
            raise InputError(f"{error} If it has 64 bits a pixel, save it with 32.") from None

    def is_one_series(self, files: Sequence[Path]) -> bool:
        return not all(map(_has_several_pages, files))


@FORMATS.register("jpeg")
class JpegFormat(PngFormat):
    """The same as JPEG files."""

    suffixes = (".jpg", ".jpeg")
    priority = -6


def read_slice(file: Path | IO[bytes], name: object, slices: int) -> NDArray[Any]:
    """Return the (x, y) values of a picture that is all scan, with y up. `slices` counts towards the size limit."""
    with _open_picture(file, name) as picture:
        require_within_limits(name, 1, (*picture.size, slices))
        pixels = _to_array(picture)
    return np.rot90(to_values(_drop_opacity(pixels), name)[0], -1)


@contextmanager
def _open_picture(file: Path | IO[bytes], name: object) -> Iterator[Image.Image]:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),  # our own limit follows
        open_pillow_image(file, ("PNG", "TIFF", "JPEG"), name) as picture,
    ):
        yield picture


def _count_pages(picture: Image.Image) -> int:
    return getattr(picture, "n_frames", 1)


def _list_pages(picture: Image.Image) -> Iterator[Image.Image]:
    """Yield the picture at each of its pages in turn, except the previews that some programs add to a TIFF."""
    for number, page in enumerate(ImageSequence.Iterator(picture)):
        if number == 0 or not getattr(page, "tag_v2", {}).get(_TIFF_SUBFILE_TYPE, 0) & _TIFF_PREVIEW:
            yield page


def _has_several_pages(path: Path) -> bool:
    try:
        with _open_picture(path, path) as picture:
            return sum(1 for _ in _list_pages(picture)) > 1
    except InputError:  # which is raised again when it is read
        return False


def _to_array(picture: Image.Image) -> NDArray[Any]:
    upright = ImageOps.exif_transpose(picture)
    return np.asarray(upright if upright.mode in _GREY_MODES else upright.convert("RGBA"))


def _drop_opacity(pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels if pixels.ndim == 2 else pixels[..., :3]


def _extract_scans(folder: Path, pages: list[Slice]) -> list[Slice]:
    """Return the pages without their margins, as (x, y) values.

    Pictures of one size are cut alike, as the margin cannot be seen where the scan has its colour.
    """
    boxes: dict[tuple[int, ...], list[Box]] = {page.image.shape[:2]: [] for page in pages}
    for page in pages:
        opacity = page.image[..., 3] if page.image.ndim == 3 else None
        if (levels := _to_levels(page.image)) is not None and (box := find_scan(levels, opacity, folder / page.name)):
            boxes[page.image.shape[:2]].append(box)
    return [_extract_scan(folder / page.name, page, boxes[page.image.shape[:2]]) for page in pages]


def _extract_scan(name: Path, page: Slice, boxes: list[Box]) -> Slice:
    pixels, notes = page.image, []
    if boxes:
        box = reduce(Box.intersect, boxes)
        rows, columns = pixels.shape[:2]
        pixels = pixels[box.slices]
        notes.append(
            f"a margin is cut off, of {box.left} pixels at the left, {columns - box.right} at the right, {box.top} at "
            f"the top and {rows - box.bottom} at the bottom. The scan is {pixels.shape[1]} x {len(pixels)} pixels."
        )
    elif (levels := _to_levels(pixels)) is not None:
        require_no_print(levels, name)
    if min(pixels.shape[:2]) < MIN_SIDE:
        raise InputError(f"{name} shows a scan of under {MIN_SIDE} pixels a side. Save the scan alone, and larger.")
    if pixels.ndim == 3 and not pixels[..., 3].all():
        raise InputError(f"{name} is transparent in places that are no margin. Save the scan alone, and opaque.")
    values, colour_map = to_values(_drop_opacity(pixels), name)
    if colour_map:
        notes.append(f"the colours are those of matplotlib's {colour_map}, and bright is taken to be high.")
    note = " ".join(notes[:1] + [later[0].upper() + later[1:] for later in notes[1:]])
    return page._replace(image=np.rot90(values, -1), note=note)


def _to_levels(pixels: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return (rows, columns, channels) from 0 to 255, or None for signed or fractional values, which no figure has."""
    if pixels.dtype.kind != "u":
        return None
    return np.atleast_3d(_drop_opacity(pixels) >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
