"""Finding the scan in a figure: the rectangle that a margin of one colour surrounds, less any frame.

Pictures here are (rows, columns, channels) of levels from 0 to 255.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.errors import InputError

_SAME_LEVEL = 2
_TOLERANCES = (_SAME_LEVEL, 8, 24)  # tried in turn, as JPEG leaves ripples in the margin beside an edge
_UNIFORM_SHARE = 0.9  # of a line, for it to count as of one colour
_MAX_TICKS = 0.2  # the share of the line along a scan's edge that may be other than margin
_EDGE_STEP = 8  # levels; a margin that differs from the scan by less does no harm
_PRINT_STEP = 150  # levels from one pixel to the next, which letters and ticks have and no scan has
_MIN_FIGURE_SIDE = 100  # pixels; a smaller picture has no room for print, but may be a coarse scan with such steps
_MIN_PRINT = 20  # such steps; fewer may be hot pixels
_RULE_STEP = 25  # levels between a ruled line and what is beside it
_RULE_WIDTH = 3  # pixels
_FRAME_SHARE = 0.015  # of a side: the widest frame
_MAX_SECOND_PANEL = 0.3  # as a share of the scan's area; a colour bar is smaller
_MAX_ASPECT = 8  # of a scan; a colour bar is narrower
_CURE = "Save the scan alone, as matplotlib's imsave does, or crop the picture to it."


class Box(NamedTuple):
    """A rectangle of pixels, without the row `bottom` and the column `right`."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """What cuts it out of an array of (rows, columns, ...)."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def intersect(self, other: Box) -> Box:
        """Return the part that `other` covers too."""
        return Box(
            max(self.top, other.top),
            min(self.bottom, other.bottom),
            max(self.left, other.left),
            min(self.right, other.right),
        )


def find_scan(picture: NDArray[np.uint8], opacity: NDArray[np.uint8] | None, name: object) -> Box | None:
    """Return where the scan is in a picture that has a margin, or None if no margin can be seen.

    `opacity` is (rows, columns), if the picture has any. A figure of several panels, or with lines ruled over the
    scan, is an InputError that calls it `name`.
    """
    contrast = opacity if opacity is not None and not opacity.all() else _contrast_to_margin(picture)
    if contrast is None:
        return None
    for tolerance in _TOLERANCES:
        shape, second_area = _find_largest_shape(contrast > tolerance)
        box = _as_rectangle(shape)
        if box is None or not _has_sharp_edges(contrast, box, tolerance):
            continue
        height, width = shape[box.slices].shape
        if max(height, width) > _MAX_ASPECT * min(height, width):
            return None
        if second_area > _MAX_SECOND_PANEL * height * width:
            raise InputError(f"{name} is a figure with several panels. {_CURE}")
        grey = picture.mean(2)
        box = _remove_frame(grey, box)
        if _has_ruled_line(grey[box.slices]) or _has_ruled_line(grey[box.slices].T):
            raise InputError(f"{name} is a figure with a grid, or with panels that touch. {_CURE}")
        return box
    return None


def require_no_print(picture: NDArray[np.uint8], name: object) -> None:
    """Raise an InputError if a picture in which no scan was found has letters or ticks on a margin."""
    contrast = _contrast_to_margin(picture)
    if contrast is None or max(contrast.shape) < _MIN_FIGURE_SIDE:
        return
    left, right = contrast[:, :-2], contrast[:, 2:]  # two apart, as the edges of letters are smoothed
    is_print = (np.minimum(left, right) <= _TOLERANCES[-1]) & (np.maximum(left, right) > _PRINT_STEP)
    if is_print.sum() >= _MIN_PRINT and all(_is_uniform(side) for side in _sides(picture)):
        raise InputError(f"{name} is a figure, and the scan in it cannot be told from its margin. {_CURE}")


def _sides(picture: NDArray[np.generic]) -> list[NDArray[np.generic]]:
    return [picture[0], picture[-1], picture[:, 0], picture[:, -1]]


def _is_uniform(line: NDArray[np.generic]) -> bool:
    """Whether a line of (pixels, ...) is of one colour, but for what little may cross it."""
    values = line.reshape(len(line), -1).astype(float)
    return bool((np.abs(values - np.median(values, 0)).max(1) <= _SAME_LEVEL).mean() >= _UNIFORM_SHARE)


def _contrast_to_margin(picture: NDArray[np.uint8]) -> NDArray[np.uint8] | None:
    """Return how far each pixel is from the margin's colour: any colour all round, or white or black at one side."""
    colours = [np.median(side.astype(float), 0) for side in _sides(picture) if _is_uniform(side)]
    if len(colours) < 4 or np.ptp(colours, axis=0).max() > _SAME_LEVEL:
        colours = [colour for colour in colours if colour.max() <= _SAME_LEVEL or colour.min() >= 255 - _SAME_LEVEL]
    if not colours:
        return None
    return np.abs(picture - colours[0].astype(np.int16)).max(2).astype(np.uint8)


def _find_largest_shape(mask: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], int]:
    """Return the largest connected part of `mask` with its holes filled, and the area of the second largest."""
    from scipy import ndimage

    labels, _ = ndimage.label(ndimage.binary_fill_holes(mask))
    areas = np.bincount(labels.ravel(), minlength=3)[1:]
    return labels == 1 + areas.argmax(), int(np.sort(areas)[-2])


def _as_rectangle(shape: NDArray[np.bool_]) -> Box | None:
    """Return the box of a shape without the ticks that stick out of it, or None if it is round, as a molecule is."""
    widths, heights = shape.sum(1), shape.sum(0)
    rows, columns = np.flatnonzero(widths > widths.max() / 2), np.flatnonzero(heights > heights.max() / 2)
    # Two corners of a tilted scan may have the margin's colour.
    if not rows.size or shape[np.ix_(rows[[0, -1]], columns[[0, -1]])].sum() < 2:
        return None
    return Box(int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1)


def _has_sharp_edges(contrast: NDArray[np.uint8], box: Box, tolerance: int) -> bool:
    """Whether the margin reaches up to `box` and ends there with a step, wherever that is inside the picture."""
    across_rows, across_columns = contrast[:, box.left : box.right], contrast[box.top : box.bottom].T
    edges = (
        (across_rows, box.top),
        (across_rows[::-1], len(across_rows) - box.bottom),
        (across_columns, box.left),
        (across_columns[::-1], len(across_columns) - box.right),
    )
    steps = []
    for lines, margin in edges:
        if margin == 0:
            continue
        outside, first, second, _, fourth = lines.take(margin + np.arange(-1, 4), 0, mode="clip").astype(int)
        if (outside > tolerance).mean() > _MAX_TICKS:
            return False
        # A slope that has run into white or black goes on rising inside, and a step does not.
        steps.append(np.maximum(first, second) - outside - np.maximum(fourth - second, 0))
    return bool(steps) and bool(np.median(np.concatenate(steps)) > _EDGE_STEP)


def _remove_frame(grey: NDArray[np.float64], box: Box) -> Box:
    """Move each edge of `box` inwards past the last sharp step that runs along it, which is a frame's inner side."""
    scan = grey[box.slices]
    depth = max(_RULE_WIDTH, round(_FRAME_SHARE * max(scan.shape)))
    widths = []
    for lines in (scan, scan[::-1], scan.T, scan.T[::-1]):
        steps = np.abs(np.median(np.diff(lines[: depth + 1], axis=0), 1))
        sharp = np.flatnonzero(steps > _EDGE_STEP)
        widths.append(int(sharp[-1]) + 2 if sharp.size else 0)  # with the line that is blended with the frame
    return Box(box.top + widths[0], box.bottom - widths[1], box.left + widths[2], box.right - widths[3])


def _has_ruled_line(rows: NDArray[np.float64]) -> bool:
    """Whether a row is of one colour, and most of it differs sharply from the rows nearby."""
    steps = np.median(np.abs(rows[_RULE_WIDTH:] - rows[:-_RULE_WIDTH]), 1)
    return any(
        _is_uniform(rows[index]) or _is_uniform(rows[index + _RULE_WIDTH])
        for index in np.flatnonzero(steps > _RULE_STEP)
    )
