"""The sample-wise F1 score of multi-label predictions."""

import numpy as np

from unraster.array_types import Floats, Ints, Mask


def row_f1(predicted: Mask, true: Mask, num_unknown: Ints) -> Floats:
    """Return the F1 of each row of two masks of (rows, classes). Two empty rows score 1.

    `num_unknown` counts each row's true labels that have no column, and so are missed.
    """
    sizes = predicted.sum(-1) + true.sum(-1) + num_unknown
    return np.where(sizes > 0, 2 * (predicted & true).sum(-1) / np.maximum(sizes, 1), 1.0)
