"""Scans that were stopped part-way, and so lack lines at their top or their bottom."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import MIN_SIDE
from unraster.errors import InputError, format_list

_MIN_LINES = 0.8  # as a share of the median scan's; a shorter one would cost the others too much of their area
_MAX_FILL = 0.1  # the share of a scanned line that may have the value with which missing lines are filled


class FinishedPart(NamedTuple):
    """What can be used of a stack."""

    slices: list[int]
    lines: slice  # along y
    notes: list[str]


def find_finished_part(path: object, stack: NDArray[Any], names: Sequence[str]) -> FinishedPart:
    """Return the slices and the lines to keep of an (x, y, heights) stack in which missing lines are NaN.

    A slice that is much shorter than most is left out, and the rest are cut to the lines that all of them have.
    `path` and the slices' `names` are for messages.
    """
    is_whole = np.isfinite(stack).all(0)  # (y, heights)
    counts = is_whole.sum(0)
    kept = np.flatnonzero(counts >= _MIN_LINES * np.median(counts)).tolist()
    left_out = [name for index, name in enumerate(names) if index not in kept]
    incomplete = [names[index] for index in kept if counts[index] < len(is_whole)]
    lines = np.flatnonzero(is_whole[:, kept].all(1))
    if incomplete and len(lines) < MIN_SIDE:
        raise InputError(
            f"{path}: only {len(lines)} lines are whole in {format_list(incomplete)}, and a scan needs {MIN_SIDE}. "
            "Leave out what was stopped early."
        )
    if (np.diff(lines) > 1).any():
        raise InputError(
            f"{path}: there are NaN or infinite pixels inside {format_list(incomplete)}. Fill those pixels in."
        )
    notes = []
    if left_out:
        notes.append(f"{path}: too many lines are missing from {format_list(left_out)}, so it is read without.")
    if incomplete:
        notes.append(
            f"{path}: lines are missing from {format_list(incomplete)}, so only {len(lines)} of {len(is_whole)} lines "
            "are read."
        )
    return FinishedPart(kept, slice(int(lines[0]), int(lines[-1]) + 1), notes)


def mark_filled_lines(image: NDArray[Any]) -> NDArray[np.float64]:
    """Return an (x, y) image with NaN in the lines at either end that a program has filled with one value."""
    image = image.astype(np.float64)
    for lines in (image.T, image.T[::-1]):
        shares = (lines == lines[0, 0]).mean(1)
        filled = int((shares < 1).argmax())
        # The line after them may be unfinished. The flat background of a simulation goes on beyond that one.
        if 0 < filled < len(lines) - 1 and shares[filled + 1] < _MAX_FILL:
            lines[: filled + (shares[filled] > 0)] = np.nan
    return image
