"""Reading label masks: which pixels are foreground (the network), and which are ignored as not labelled."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Mask
from unraster.dataloading.io.rasters import Raster, format_size, open_raster
from unraster.errors import InputError, format_list
from unraster.graphs.coordinates.affine import Affine
from unraster.graphs.graph import Graph

IGNORE_BLOCK_PIXELS = 4  # the side, in pixels, of the blocks that are ignored as a whole
MAX_FOREGROUND_SHARE = 0.6  # a mask with a greater share of foreground has probably been inverted

_MAX_PIXELS = 2**33  # a mask is read whole
_MAX_CLASSES = 32  # a mask with more values, of which the greatest is near white, has soft edges
_MAX_MIDTONE_SHARE = 0.2  # of a soft mask's pixels; with more it is an image
_MIN_SLENDERNESS = 30  # the outline squared over the area, which is 16 for a square and 30 for a stroke of 5 by 1
_UNIQUE_CHUNK = 1 << 24  # pixels that are searched for their values at once, to limit memory
_GREY_TO_RGB = 0x010101  # a grey level times this is its colour as 0xRRGGBB

type MaskValues = Sequence[int | str]  # grey levels or palette indices, and colours as in "#ff8000"


class LabelImage(NamedTuple):
    """A mask as two boolean arrays of ([z,] y, x)."""

    foreground: Mask  # the foreground, without ignored pixels
    ignored: Mask | None  # None if no pixel is


def open_mask(path: Path, values: MaskValues) -> Raster:
    """Open a mask. One with a colour map gives its indices, unless one of the `values` to look for is a colour."""
    return open_raster(path, palette=any(isinstance(value, str) for value in values))


def require_same_size(mask: Raster, image: Raster) -> None:
    """Raise an InputError unless `mask` has as many pixels along each axis as its `image`."""
    if not np.array_equal(mask.size, image.size):
        is_transposed = sorted(mask.size) == sorted(image.size)
        cure = "Its axes look swapped: transpose it." if is_transposed else "Resample the mask onto that grid."
        raise InputError(
            f"{mask.path} is {format_size(mask)}, but its image {image.path} is {format_size(image)}. {cure}"
        )


def read_mask(
    raster: Raster, classes: MaskValues, ignored: MaskValues, keys: tuple[str, str], *, predicted: bool = False
) -> LabelImage:
    """Read the pixels whose values are in `classes` as foreground, and those in `ignored` or at nodata as ignored.

    Without `classes` the mask must be binary, though it may have soft edges. `keys` are what messages call the two
    settings. These describe true masks, so a `predicted` mask of white on black is read without them.
    """
    _require_readable(raster)
    values, valid = raster.read()
    if raster.is_lossy:
        values = _binarise_lossy(raster, values, classes, ignored)
    # `codes` has one number for each pixel: 0xRRGGBB in a coloured mask, and else the stored value.
    coloured = len(values) == 3 and not all(np.array_equal(values[0], channel) for channel in values[1:])
    codes = values[0]
    if coloured:
        red, green, blue = values
        codes = red.astype(np.uint32) << 16 | green.astype(np.uint32) << 8 | blue
    codes, ignore_mask = _interpret_nodata(raster, codes, valid)

    black_is_foreground = _has_value(np.zeros(1, int), classes, coloured=coloured).all()
    if predicted and not black_is_foreground and ((codes == 0) | (codes == 255)).all():
        classes = ignored = ()
    if ignored and (has_ignored_value := _has_value(codes, ignored, coloured=coloured)).any():
        ignore_mask = has_ignored_value if ignore_mask is None else ignore_mask | has_ignored_value

    labelled = codes if ignore_mask is None else codes[~ignore_mask]
    if not classes:
        foreground = codes > _find_threshold(raster, labelled, coloured, keys)
    elif black_is_foreground and len(classes) == 1 and not coloured and _is_soft(raster, _nonzero_values(labelled)):
        foreground = codes <= _find_threshold(raster, labelled, coloured, keys)
    else:
        foreground = _has_value(codes, classes, coloured=coloured)
    return LabelImage(foreground if ignore_mask is None else foreground & ~ignore_mask, ignore_mask)


def pool_ignored_pixels(ignored: Mask | None) -> Mask | None:
    """Max-pool a mask of ignored pixels into blocks of `IGNORE_BLOCK_PIXELS` pixels a side, and dilate it by one block.

    The margin is needed as a curve that runs into ignored pixels seems to end before them.
    """
    if ignored is None:
        return None
    from scipy.ndimage import maximum_filter

    for axis, size in enumerate(ignored.shape):
        ignored = np.logical_or.reduceat(ignored, np.arange(0, size, IGNORE_BLOCK_PIXELS), axis)
    return maximum_filter(ignored, size=3)


def remove_ignored_parts(graph: Graph, ignored_blocks: Mask | None, affine: Affine) -> Graph:
    """Cut away what lies on ignored blocks of an image. The graph is in the world coordinates of its `affine`."""
    if ignored_blocks is None:
        return graph
    from unraster.graphs.topology import contract_chains, subdivide_edges

    dense = subdivide_edges(affine.map_to_image_frame(graph), float(affine.spacing.min()))
    blocks_xy = ((dense.positions / affine.spacing + 0.5) // IGNORE_BLOCK_PIXELS).astype(int)
    blocks_xy = blocks_xy.clip(0, np.array(ignored_blocks.shape[::-1]) - 1)
    is_labelled = ~ignored_blocks[*blocks_xy.T[::-1]]
    return affine.map_from_image_frame(contract_chains(dense.subgraph(is_labelled)))


def _require_readable(raster: Raster) -> None:
    if raster.channels not in (1, 3) or (raster.channels == 3 and raster.dtype != np.uint8):
        raise InputError(f"{raster.path} has {raster.channels} bands. A mask has one, or is 8-bit colour.")
    if math.prod(raster.size.tolist()) > _MAX_PIXELS:
        raise InputError(
            f"{raster.path} is {format_size(raster)}, and a mask may have {_MAX_PIXELS:,} pixels. Cut it into tiles."
        )


def _binarise_lossy(raster: Raster, values: NDArray[Any], classes: MaskValues, ignored: MaskValues) -> NDArray[Any]:
    """Return (1, y, x) of 0 and 255. Only black and white survive lossy compression."""
    if 0 < values.max() < 128 or set(classes) - {0, 255} or ignored:
        raise InputError(
            f"{raster.path} is a JPEG or the like, which blurs the values of classes. Save the mask as PNG."
        )
    brightest = values.max(0, keepdims=True)
    _require_few_midtones(raster, brightest, 255)
    return np.where(brightest >= 128, np.uint8(255), np.uint8(0))


def _interpret_nodata(raster: Raster, codes: NDArray[Any], valid: Mask | None) -> tuple[NDArray[Any], Mask | None]:
    """Return the codes and the ignored pixels. Nodata is not ignored where it is only how the background was saved."""
    if valid is None:
        return codes, None
    if raster.nodata_is_transparency and len(opaque_codes := np.unique(codes[valid])) == 1:
        (code,) = opaque_codes
        # Opaque black may be strokes, or the labelled part of a tile that has no foreground.
        is_strokes = _is_slender(valid) if code == 0 else valid.mean() < MAX_FOREGROUND_SHARE
        if is_strokes:
            return np.where(valid, np.maximum(code, 1), 0), None
    if not codes[~valid].any() and codes[valid].all():
        return codes, None
    return codes, ~valid


def _is_slender(region: Mask) -> bool:
    outline = sum(np.count_nonzero(np.diff(region, axis=axis)) for axis in range(region.ndim))
    return bool(outline**2 > _MIN_SLENDERNESS * np.count_nonzero(region))


def _has_value(codes: NDArray[Any], values: MaskValues, *, coloured: bool) -> Mask:
    """Mark the pixels that have one of `values`. A grey may be given as a level or a colour, however it is stored."""
    matches = np.zeros(codes.shape, bool)
    for value in values:
        colour = int(value[1:], 16) if isinstance(value, str) else value * _GREY_TO_RGB
        if coloured:
            matches |= codes == colour
        elif colour % _GREY_TO_RGB == 0:
            matches |= codes == colour // _GREY_TO_RGB
    return matches


def _nonzero_values(codes: NDArray[Any]) -> NDArray[Any]:
    chunks = np.split(codes.ravel(), range(_UNIQUE_CHUNK, codes.size, _UNIQUE_CHUNK))
    return np.unique(np.concatenate([np.unique(chunk[chunk != 0]) for chunk in chunks]))


def _is_soft(raster: Raster, nonzero_values: NDArray[Any]) -> bool:
    """Whether the values are probabilities or anti-aliased edges, and not classes."""
    if raster.dtype.kind == "f":
        return len(nonzero_values) > 1 and nonzero_values.max() <= 1
    return len(nonzero_values) > _MAX_CLASSES and nonzero_values.max() > 0.75 * np.iinfo(raster.dtype).max


def _find_threshold(raster: Raster, codes: NDArray[Any], coloured: bool, keys: tuple[str, str]) -> float:
    """Return the value that separates the two tones of a binary or soft mask. A mask of classes is an InputError."""
    values = _nonzero_values(codes)
    if len(values) <= 1 and (values > 0).all():
        return 0
    if not coloured and _is_soft(raster, values):
        white = float(values.max())
        _require_few_midtones(raster, codes, white)
        return white / 2
    classes_key, ignored_key = keys
    names = [f"#{value:06x}" if coloured else f"{value:g}" for value in values.tolist()]
    raise InputError(
        f"{raster.path} has the values {format_list(names)} beside 0. Say which are the network with {classes_key}, "
        f"and which mean 'not labelled' with {ignored_key}."
    )


def _require_few_midtones(raster: Raster, values: NDArray[Any], white: float) -> None:
    if np.count_nonzero((values > white / 4) & (values < 3 * white / 4)) > _MAX_MIDTONE_SHARE * values.size:
        raise InputError(f"{raster.path} has many grey levels, like an image and unlike a mask. Threshold it first.")
