"""A photograph, upright: whole, or fitted into a square."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from unraster.array_types import Floats
from unraster.errors import InputError
from unraster.graphs.graph import Graph

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM")
_MEAN, _DEVIATION = np.array([[123.7, 116.3, 103.5], [58.4, 57.1, 57.4]], np.float32)  # ImageNet's


class Fit(NamedTuple):
    """Where a photograph lies in its square, whose coordinates run from 0 to 1."""

    size: Floats  # (2,) its own pixels
    corner: Floats
    span: Floats

    def into_square(self, pixels: Floats) -> Floats:
        return (pixels + 0.5) / self.size * self.span + self.corner

    def out_of_square(self, graph: Graph) -> Graph:
        return graph.mapped(lambda points: ((points - self.corner) / self.span).clip(0, 1) * self.size - 0.5)


@contextmanager
def _opened(path: Path | Image.Image) -> Iterator[Image.Image]:
    if isinstance(path, Image.Image):
        yield path
        return
    try:
        with Image.open(path, formats=_FORMATS) as image:
            # Pillow gives 16-bit colour as its top bytes, which of a 12-bit camera's are nearly black.
            deep = np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 8)) > 8
            if deep or image.mode.startswith(("I", "F")) or any(";16B" in str(tile.args) for tile in image.tile):
                raise InputError(f"{path} has more than 8 bits a channel. Save it as an ordinary JPEG or PNG.")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as a photograph ({error}). Check that it is whole.") from None


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Asking a PNG for its EXIF would decode it.
    on_its_side = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
    return (image.height, image.width) if on_its_side else image.size


def photo_size(path: Path) -> tuple[int, int]:
    with _opened(path) as image:
        return _upright_size(image)


def read_upright(path: Path) -> Image.Image:
    with _opened(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def normalised(image: Image.Image) -> Tensor:
    """(3, H, W), as networks that learned from ImageNet take it."""
    return torch.from_numpy((np.asarray(image) - _MEAN) / _DEVIATION).permute(2, 0, 1)


def photo_of(values: np.ndarray) -> Image.Image:
    if values.dtype != np.uint8 or values.shape[2:] not in ((), (3,), (4,)) or values.ndim < 2:
        raise InputError(f"The array is {values.dtype} of {values.shape}. Give a photograph as uint8 (y, x, 3).")
    return Image.fromarray(values)


def read_square(
    path: Path | Image.Image, side: int, share: float = 1.0, place: Floats | float = 0.0
) -> tuple[Tensor, Fit]:
    """(3, side, side), normalised. Its longer side fills `share`, with `place` of the rest before it."""
    with _opened(path) as image:
        size = np.array(_upright_size(image), float)
        width, height = span = np.round(size * side * share / size.max()).astype(int).clip(1)
        image.draft("RGB", (int(span.max()),) * 2)
        small = ImageOps.exif_transpose(image).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    left, top = corner = np.round((side - span) * place).astype(int)
    square = np.zeros((side, side, 3), np.float32)
    square[top : top + height, left : left + width] = normalised(small).permute(1, 2, 0).numpy()
    return torch.from_numpy(square).permute(2, 0, 1), Fit(size, corner / side, span / side)


def as_seen(square: Tensor) -> Floats:
    """(side, side, 3) from 0 to 1, to be drawn."""
    return ((square.permute(1, 2, 0).cpu().numpy() * _DEVIATION + _MEAN) / 255).clip(0, 1)
