"""Ordering the files of a stack that has one file for each height."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import Source
from unraster.errors import InputError, format_list


def order_slice_files(source: Source, heights: NDArray[np.float64] | None = None) -> NDArray[np.int64]:
    """Return the indices of `source.slice_files` in the order of the last number in each name, such as 7 or 4.6.

    That is the order which the option `order` describes. If the numbers do not rise in even steps, the files are
    ordered by their recorded `heights`, the farthest first. Without those, that is an InputError.
    """
    files = source.slice_files
    if len(files) == 1:
        return np.array([0])
    for pattern in (r"\d+(?:\.\d+)?", r"\d+"):
        numbers = _last_numbers(files, pattern)
        steps = np.diff(np.sort(numbers))
        if len(numbers) == len(files) and steps.all() and np.allclose(steps, steps[0]):
            return np.argsort(numbers)
    if heights is not None:
        return np.argsort(-heights)
    raise InputError(
        f"{source.path}: the last number in each name must tell its slice, with none missing or twice, but does not in "
        f"{format_list([file.name for file in files], 12)}. Keep one whole stack in a folder, and number its slices."
    )


def _last_numbers(files: Sequence[Path], pattern: str) -> list[float]:
    return [float(matches[-1]) for file in files if (matches := re.findall(pattern, file.stem))]
