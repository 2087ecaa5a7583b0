"""Scores of multi-label answers, a row at a time."""

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Floats, Mask


def row_f1(predicted: Mask, true: Mask, unknown: NDArray[np.integer]) -> Floats:
    """(rows,) from (rows, classes). `unknown` counts true labels that are no class. Two empty sets agree."""
    sizes = predicted.sum(-1) + true.sum(-1) + unknown
    return np.where(sizes > 0, 2 * (predicted & true).sum(-1) / np.maximum(sizes, 1), 1.0)
