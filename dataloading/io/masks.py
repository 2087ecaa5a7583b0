"""Which pixels of a label image are the network, and which say nothing."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Mask
from unraster.dataloading.io.rasters import Raster, open_raster
from unraster.errors import InputError, format_list
from unraster.graphs.coordinates.affine import Affine
from unraster.graphs.graph import Graph

_MOST_CLASSES = 32  # a mask with more values, nearly all close to black or white, has soft edges
_SLENDER = 30  # the square of the outline over the area: 16 for a square, and 30 for a stroke of 5 by 1
_STRIP = 1 << 24
_GREY = 0x010101
BLOCK = 4  # pixels along each axis that are ignored together
MOST_MASK_PIXELS = 2**33  # a mask is read whole
MOSTLY = 0.6  # a mask that marks more of its image than this has probably been inverted

type Values = Sequence[int | str]  # grey levels or indices, and colours as in "#ff8000"


class LabelImage(NamedTuple):
    network: Mask
    ignored: Mask | None


def open_mask(path: Path, values: Values) -> Raster:
    """Of an image with a colour map the indices count, unless one of the `values` that matter is a colour."""
    return open_raster(path, palette=any(isinstance(value, str) for value in values))


def require_same_size(mask: Raster, image: Raster) -> None:
    if not np.array_equal(mask.size, image.size):
        own, other = (" x ".join(map(str, raster.size)) for raster in (mask, image))
        turned = sorted(mask.size) == sorted(image.size)
        cure = "Its axes look swapped: transpose it." if turned else "Resample the mask onto that grid."
        raise InputError(f"{mask.path} is {own}, but {image.path}, which it belongs to, is {other}. {cure}")


def read_mask(
    raster: Raster, classes: Values, ignored: Values, keys: tuple[str, str], *, predicted: bool = False
) -> LabelImage:
    """Without `classes`, the mask must be of two kinds of pixel. `keys` name the two settings, for messages.

    The settings tell of true masks, so a `predicted` one of white on black is read without them.
    """
    if raster.channels not in (1, 3) or (raster.channels == 3 and raster.dtype != np.uint8):
        raise InputError(f"{raster.path} has {raster.channels} bands. A mask has one, or is 8-bit colour.")
    if math.prod(raster.size.tolist()) > MOST_MASK_PIXELS:
        raise InputError(
            f"{raster.path} is {' x '.join(map(str, raster.size))}, and a mask may have {MOST_MASK_PIXELS:,} pixels. "
            "Cut it into tiles."
        )
    values, known = raster.read()
    if raster.path.suffix.lower() in (".jpg", ".jpeg"):
        if 0 < values.max() < 128 or set(classes) - {0, 255} or ignored:
            raise InputError(f"{raster.path} is a JPEG, which blurs the values of classes. Save the mask as PNG.")
        _require_two_tones(raster, values.max(0), 255)
        values = (values.max(0, keepdims=True) > 127) * np.uint8(255)
    coloured = len(values) == 3 and not (np.array_equal(values[0], values[1]) and np.array_equal(values[0], values[2]))
    codes = values[0].astype(np.uint32) << 16 | values[1].astype(np.uint32) << 8 | values[2] if coloured else values[0]
    # Masks are often saved with their background as nodata, or transparent.
    if known is not None and raster.path.suffix.lower() == ".png":
        strokes = np.unique(codes[known])
        if len(strokes) == 1 and (known.mean() < MOSTLY if strokes[0] else _is_slender(known)):
            codes, known = np.where(known, np.maximum(strokes[0], 1), 0), None
    if known is not None and not codes[~known].any() and codes[known].all():
        known = None
    on_white = bool(classes) and _is_any(np.zeros(1, int), classes, coloured=coloured).all()
    if predicted and not on_white and ((codes == 0) | (codes == 255)).all():
        classes = ignored = ()
    unknown = None if known is None else ~known
    if ignored and (marked := _is_any(codes, ignored, coloured=coloured)).any():
        unknown = marked if unknown is None else unknown | marked
    labelled = codes if unknown is None else codes[~unknown]
    if not classes:
        network = codes > _threshold(raster, labelled, coloured, keys)
    elif on_white and len(classes) == 1 and not coloured and _is_soft(raster, _values_in(labelled)):
        network = codes <= _threshold(raster, labelled, coloured, keys)
    else:
        network = _is_any(codes, classes, coloured=coloured)
    return LabelImage(network if unknown is None else network & ~unknown, unknown)


def in_blocks(ignored: Mask | None) -> Mask | None:
    """The blocks of pixels that are ignored, with a margin, as a curve that runs into them seems to end before."""
    if ignored is None:
        return None
    from scipy.ndimage import maximum_filter

    for axis, size in enumerate(ignored.shape):
        ignored = np.logical_or.reduceat(ignored, np.arange(0, size, BLOCK), axis)
    return maximum_filter(ignored, 3)


def labelled_part(graph: Graph, ignored_blocks: Mask | None, affine: Affine) -> Graph:
    """What of `graph`, which is in an image's coordinates, does not lie on its ignored pixels."""
    if ignored_blocks is None:
        return graph
    from unraster.graphs.topology import contracted, subdivided

    dense = subdivided(affine.located(graph), float(affine.spacing.min()))
    blocks = ((dense.positions / affine.spacing + 0.5) // BLOCK).astype(int)
    kept = ~ignored_blocks[*blocks.clip(0, np.array(ignored_blocks.shape[::-1]) - 1).T[::-1]]
    return affine.placed(contracted(dense.subgraph(kept)))


def _is_slender(marked: Mask) -> bool:
    """Black on a transparent ground may be strokes, or the labelled part of a tile that has none."""
    outline = sum(np.count_nonzero(np.diff(marked, axis=axis)) for axis in range(marked.ndim))
    return bool(outline**2 > _SLENDER * np.count_nonzero(marked))


def _is_any(codes: NDArray[Any], wanted: Values, *, coloured: bool) -> Mask:
    """A grey may be named by its level or as a colour, whichever way the file holds it."""
    found = np.zeros(codes.shape, bool)
    for value in wanted:
        colour = int(value[1:], 16) if isinstance(value, str) else value * _GREY
        if coloured:
            found |= codes == colour
        elif colour % _GREY == 0:
            found |= codes == colour // _GREY
    return found


def _values_in(codes: NDArray[Any]) -> NDArray[Any]:
    """All but 0."""
    strips = np.split(flat := codes.ravel(), range(_STRIP, len(flat), _STRIP))
    return np.unique(np.concatenate([np.unique(strip[strip != 0]) for strip in strips]))


def _is_soft(raster: Raster, seen: NDArray[Any]) -> bool:
    if raster.dtype.kind == "f":
        return len(seen) > 1 and seen.max() <= 1
    return len(seen) > _MOST_CLASSES and seen.max() > 0.75 * np.iinfo(raster.dtype).max


def _threshold(raster: Raster, codes: NDArray[Any], coloured: bool, keys: tuple[str, str]) -> float:
    if len(seen := _values_in(codes)) <= 1 and (seen > 0).all():
        return 0
    if not coloured and _is_soft(raster, seen):
        _require_two_tones(raster, codes, top := float(seen.max()))
        return top / 2
    names = [f"#{value:06x}" if coloured else f"{value:g}" for value in seen.tolist()]
    raise InputError(
        f"{raster.path} has the values {format_list(names)} beside 0. Say which are the network with {keys[0]}, and which "
        f"mean 'not labelled' with {keys[1]}."
    )


def _require_two_tones(raster: Raster, values: NDArray[Any], top: float) -> None:
    if np.count_nonzero((values > top / 4) & (values < 3 * top / 4)) > 0.2 * values.size:
        raise InputError(f"{raster.path} has many grey levels, like an image and unlike a mask. Threshold it first.")
