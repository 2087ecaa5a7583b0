"""A Gaussian blur as a matrix, which on small images is quicker than a filter and can resample too."""

import numpy as np
from numpy.typing import NDArray


def blur_matrix(outputs: NDArray[np.float64], inputs: NDArray[np.float64], width: float) -> NDArray[np.float32]:
    """Return the (..., outputs, inputs) weights that blur along one axis by a Gaussian, and resample it."""
    distances = (outputs.clip(inputs.min(), inputs.max())[..., None] - inputs).astype(np.float32) / np.float32(width)
    weights = np.exp(np.maximum(-0.5 * distances**2, -20))  # smaller weights would give slow denormal numbers
    return weights / weights.sum(-1, keepdims=True)
