"""Reading 8-bit photographs upright, whole or letterboxed into a square, and normalising them as for ImageNet."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from unraster.array_types import Floats
from unraster.dataloading.io.pillow import open_pillow_image
from unraster.errors import InputError
from unraster.graphs.graph import Graph

_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM")
_IMAGENET_MEAN = np.array([123.7, 116.3, 103.5], np.float32)
_IMAGENET_STD = np.array([58.4, 57.1, 57.4], np.float32)
_FIRST_SIDEWAYS_ORIENTATION = 5  # EXIF orientations from this one on swap width and height


class Letterbox(NamedTuple):
    """Where a photograph lies in its letterbox square, whose coordinates run from 0 to 1. All fields are (x, y)."""

    size: Floats  # of the upright photograph, in its pixels
    corner: Floats  # its top left corner in the square
    span: Floats  # its width and height in the square

    def to_square(self, pixels: Floats) -> Floats:
        """Convert (..., 2) points from the photograph's pixels to the square's coordinates."""
        return (pixels + 0.5) / self.size * self.span + self.corner

    def to_photo(self, graph: Graph) -> Graph:
        """Convert a graph from the square's coordinates to the photograph's pixels, clipped to the photograph."""
        return graph.map_points(lambda points: ((points - self.corner) / self.span).clip(0, 1) * self.size - 0.5)


def photo_size(path: Path) -> tuple[int, int]:
    """Return the width and height of the upright photograph, without decoding it."""
    with _open_photo(path) as image:
        return _upright_size(image)


def read_photo(path: Path) -> Image.Image:
    """Read a photograph as RGB, rotated as its EXIF orientation says."""
    with _open_photo(path) as image:
        return ImageOps.exif_transpose(image).convert("RGB")


def read_letterboxed(
    path: Path | Image.Image, side: int, share: float = 1.0, place: Floats | float = 0.0
) -> tuple[Tensor, Letterbox]:
    """Letterbox a photograph into a normalised float32 tensor of (3, side, side), and say where it lies in that.

    Its longer side fills `share` of the square. `place` runs from 0 for the top left to 1 for the bottom right, and may
    be an (x, y) pair. The padding is 0, which is the mean colour.
    """
    with _open_photo(path) as image:
        size = np.array(_upright_size(image), float)
        span = np.round(size * side * share / size.max()).astype(int).clip(1)
        width, height = span
        longer_side = int(span.max())
        image.draft("RGB", (longer_side, longer_side))  # a JPEG is then decoded at a fraction of its size
        resized = ImageOps.exif_transpose(image).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    corner = np.round((side - span) * place).astype(int)
    left, top = corner
    square = np.zeros((side, side, 3), np.float32)
    square[top : top + height, left : left + width] = normalise_photo(resized).permute(1, 2, 0).numpy()
    return torch.from_numpy(square).permute(2, 0, 1), Letterbox(size, corner / side, span / side)


def photo_from_array(values: np.ndarray) -> Image.Image:
    """Convert a user's uint8 array of (y, x), (y, x, 3) or (y, x, 4) to a Pillow image."""
    if values.dtype != np.uint8 or values.shape[2:] not in ((), (3,), (4,)) or values.ndim < 2:
        raise InputError(f"The array is {values.dtype} of {values.shape}. Give a photograph as uint8 (y, x, 3).")
    return Image.fromarray(values)


def normalise_photo(image: Image.Image) -> Tensor:
    """Convert an RGB image to float32 (3, H, W), normalised with ImageNet's mean and standard deviation."""
    return torch.from_numpy((np.asarray(image) - _IMAGENET_MEAN) / _IMAGENET_STD).permute(2, 0, 1)


def denormalise_photo(square: Tensor) -> Floats:
    """Convert a normalised (3, H, W) tensor back to (H, W, 3) colours from 0 to 1, for drawing."""
    return ((square.permute(1, 2, 0).cpu().numpy() * _IMAGENET_STD + _IMAGENET_MEAN) / 255).clip(0, 1)


@contextmanager
def _open_photo(source: Path | Image.Image) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    with open_pillow_image(source, _PILLOW_FORMATS) as image:
        # Pillow gives 16-bit colour as its top bytes, which from a 12-bit camera are nearly black.
        tiff_bits = np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 8))
        is_16_bit_png = any(";16B" in str(tile.args) for tile in getattr(image, "tile", ()))
        if tiff_bits > 8 or is_16_bit_png or image.mode.startswith(("I", "F")):
            raise InputError(f"{source} has more than 8 bits a channel. Save it as an ordinary JPEG or PNG.")
        yield image


def _upright_size(image: Image.Image) -> tuple[int, int]:
    # Without the first test, asking a PNG for its EXIF would decode it.
    if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) >= _FIRST_SIDEWAYS_ORIENTATION:
        return image.height, image.width
    return image.size
