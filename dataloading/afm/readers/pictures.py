"""Stacks that are folders of PNG or TIFF pictures, one for each height."""

import warnings
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL.Image import DecompressionBombWarning

from unraster.dataloading.afm.readers.base import (
    FORMATS,
    ReadOptions,
    Source,
    StackFile,
    StackFormat,
    require_within_limits,
)
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.series import order_slice_files
from unraster.dataloading.io.pillow import open_pillow_image
from unraster.errors import InputError, format_list


@FORMATS.register("png")
class PngFormat(StackFormat):
    """Greyscale pictures whose names are numbered in the order of their heights."""

    suffixes: ClassVar[tuple[str, ...]] = (".png",)
    one_file_per_height = True
    priority = -1  # pictures beside other data are only previews of it

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        files = [source.slice_files[index] for index in order_slice_files(source)]
        slices = [read_slice(file, file, len(files)) for file in files]
        if differing := [
            file.name for file, image in zip(files, slices, strict=True) if image.shape != slices[0].shape
        ]:
            raise InputError(
                f"{source.path}: {format_list(differing)} differ in size from {files[0].name}. "
                "Keep only the slices of one stack."
            )
        return InMemoryStacks(source.path, np.stack(slices, -1)[None])


@FORMATS.register("tiff")
class TiffFormat(PngFormat):
    """The same as TIFF files of one page each."""

    suffixes = (".tif", ".tiff")
    priority = -2


def read_slice(picture: Path | IO[bytes], name: object, slices: int) -> NDArray[Any]:
    """Return the (x, y) values of a picture in which y points up. `slices` is its stack's, for the size limit."""
    with (
        warnings.catch_warnings(action="ignore", category=DecompressionBombWarning),  # our own limit follows
        open_pillow_image(picture, ("PNG", "TIFF"), name) as image,
    ):
        require_within_limits(name, 1, (*image.size, slices))
        if getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{name} has several pages. Save the stack as .npy, or as a picture for each slice.")
        values = np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA") else image)
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(f"{name} is in colour, which hides the values. Export it in shades of grey.")
    return np.rot90(values if values.ndim == 2 else values[..., 0], -1)
