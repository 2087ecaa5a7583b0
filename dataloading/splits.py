"""The seeded split into training and validation samples."""

import numpy as np
from numpy.typing import NDArray

from ..runtime.seeding import Stream, derive


def split_by_group(groups: NDArray[np.integer], share: float, most: int, seed: int) -> NDArray[np.bool_]:
    """Mark about `share` of the samples, and at most `most`, for validation, with no group on both sides.

    There must be two groups or more. Each side gets at least one, even if that one is larger than `most`.
    """
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    room = min(most, round(share * len(groups)))
    held_out = np.zeros(len(sizes), bool)
    for group in np.argsort(derive(seed, Stream.SPLIT, np.arange(len(sizes))), kind="stable"):
        if sizes[group] <= min(room, len(groups) - 1):
            held_out[group] = True
            room -= sizes[group]
        if room == 0:
            break
    if not held_out.any() or held_out.all():
        held_out = np.arange(len(sizes)) == sizes.argmin()
    return held_out[group_of]
