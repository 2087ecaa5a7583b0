"""Finding and removing the sideways drift between the slices of a measured series. Lengths are in angstrom."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

_DETAIL, _BACKGROUND = 0.3, 2.5  # the widths of the Gaussians between which features are compared
_OUTLINE = 1.0  # the blur that turns the contrast into a molecule's outline
_USUAL_DRIFT = 4.0  # from one slice to the next. On a lattice many shifts fit, and this favours the shortest.


def estimate_drift(slices: NDArray[np.floating], pixel_size: float, reference: int) -> NDArray[np.float64]:
    """Return how far the features of each slice of (heights, x, y) lie from those of slice `reference`: (heights, 2).

    The slices are in the order of their heights, so that each resembles its neighbours.
    """
    detail = _blur(slices, _DETAIL / pixel_size) - _blur(slices, _BACKGROUND / pixel_size)
    # Between distant heights the contrast inverts, but the outline of where there is any stays.
    outline = _blur(np.abs(detail), _OUTLINE / pixel_size)
    shape = [fft.next_fast_len(side + round(_USUAL_DRIFT / pixel_size), real=True) for side in slices.shape[1:]]
    spectra = fft.rfft2(np.stack([_standardise(detail), _standardise(outline)]), shape)
    correlations = fft.irfft2((spectra[:, 1:] * spectra[:, :-1].conj()).sum(0), shape)
    lags_x, lags_y = (fft.fftfreq(side, 1 / (side * pixel_size)) for side in shape)
    distances = np.hypot(lags_x[:, None], lags_y)

    steps = np.zeros((len(slices), 2))
    for number, correlation in enumerate(correlations, 1):
        i, j = np.unravel_index(np.argmax(correlation - 0.5 * (distances / _USUAL_DRIFT) ** 2), shape)
        along_x = correlation[:, j].take([i - 1, i, i + 1], mode="wrap")
        along_y = correlation[i].take([j - 1, j, j + 1], mode="wrap")
        steps[number] = lags_x[i] + pixel_size * _vertex(*along_x), lags_y[j] + pixel_size * _vertex(*along_y)
    drift = steps.cumsum(0)
    return drift - drift[reference]


def remove_drift(slices: NDArray[np.floating], drift: NDArray[np.float64], pixel_size: float) -> NDArray[np.float32]:
    """Shift each slice of (heights, x, y) back by its `drift` (heights, 2). What moves in continues the border."""
    pairs = zip(slices, drift / pixel_size, strict=True)
    return np.array([ndimage.shift(image, -shift, mode="nearest") for image, shift in pairs], np.float32)


def _blur(slices: NDArray[np.floating], pixels: float) -> NDArray[np.floating]:
    return ndimage.gaussian_filter(slices, pixels, mode="nearest", axes=(1, 2))


def _standardise(slices: NDArray[np.floating]) -> NDArray[np.floating]:
    centred = slices - slices.mean((1, 2), keepdims=True)
    return centred / (np.linalg.norm(centred, axis=(1, 2), keepdims=True) + 1e-12)


def _vertex(before: float, at: float, after: float) -> float:
    """Return where the parabola through three evenly spaced values peaks, in steps from the middle one."""
    curvature = before - 2 * at + after
    return float(np.clip((before - after) / (2 * curvature), -1, 1)) if curvature < 0 else 0.0
