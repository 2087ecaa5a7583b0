"""What the names of a stack's files tell, where it has one file for each height: their order, and their heights."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import Source
from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_UNIT
from unraster.errors import InputError, format_list

_MAX_STEP = 1.0  # angstrom; lengths that lie further apart are not heights, but perhaps the sizes of the scans
_LENGTH = re.compile(
    r"(?P<minus>-|\N{MINUS SIGN}|minus|(?<![a-yA-Y])m)?(?P<number>\d+(?:[.,p]\d+)?)[ _]?"
    rf"(?P<unit>{'|'.join(ANGSTROMS_PER_UNIT)})(?:strom)?(?![a-z])"
)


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
        f"{format_list([file.name for file in files], 12)}. Keep one whole stack in a folder, and number its slices "
        "or put their heights in their names, as in 120pm."
    )


def find_heights_in_names(names: Sequence[str]) -> NDArray[np.float64] | None:
    """Return the height in angstrom that each of `names` has in it, such as 85pm, z-0.3A or 0p12nm, or else None.

    Of several lengths in a name, the height is the last that is different in all names.
    """
    if len(names) < 2:
        return None
    for matches in zip(*(list(_LENGTH.finditer(name))[::-1] for name in names), strict=False):
        numbers = np.array([float(re.sub("[,p]", ".", match["number"])) for match in matches])
        heights = numbers * [ANGSTROMS_PER_UNIT[match["unit"]] for match in matches]
        if not all(map(_hyphen_joins_words, matches)):
            heights *= [-1 if match["minus"] else 1 for match in matches]
        steps = np.diff(np.sort(heights))
        if steps.all() and np.median(steps) < _MAX_STEP:
            return heights
    return None


def _hyphen_joins_words(length: re.Match[str]) -> bool:
    """As in scan-100pm. After z, as in dz-100pm, it is a minus."""
    return length["minus"] == "-" and bool(re.search(r"[a-yA-Y\d]$", length.string[: length.start()]))


def _last_numbers(files: Sequence[Path], pattern: str) -> list[float]:
    return [float(matches[-1]) for file in files if (matches := re.findall(pattern, file.stem))]
