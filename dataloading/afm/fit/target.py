"""A measured series as the fit sees it: a few of its slices, without drift or background. Lengths are in angstrom."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.blur import blur_matrix
from unraster.dataloading.afm.drift import estimate_drift, remove_drift
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.simulate.kernels import Floats32
from unraster.graphs.kdtree import KDTree

PIXEL_SIZE = 0.25
MAX_SLICES = 6  # more add time and little else
_NOISE_BLUR = 0.2  # the width of the Gaussian that takes out pixel noise
_BACKGROUND_BLUR = 2.0  # anything broader is background, which depends on the apex and the substrate
_SURROUNDINGS = (4.0, 6.0)  # the distances from a molecule between which the scan fades out
_MIN_RELIABILITY = 0.6  # the share of a slice's contrast that must be more than pixel noise


@dataclass(frozen=True, eq=False)
class Target:
    """The slices that a molecule is fitted to, on square pixels."""

    images: Floats32  # (K, x, y), the farthest first
    heights: NDArray[np.float64]  # (K,) above the nearest of them
    pixel_size: float
    origin: NDArray[np.float64]  # (2,) the first pixel's centre, in the scan's frame
    slice_numbers: NDArray[np.int64]  # (K,) in the scan's file
    blur: float = _NOISE_BLUR  # that the images have been given
    background_blur: float = _BACKGROUND_BLUR
    atoms: NDArray[np.float64] | None = None  # (N, 2) from the first pixel; if given, only their surroundings count

    @property
    def shape(self) -> tuple[int, int]:
        """The number of pixels along x and y."""
        return self.images.shape[1], self.images.shape[2]

    @property
    def size(self) -> NDArray[np.float64]:
        """The (2,) width and height."""
        return self.pixel_size * np.array(self.shape)

    @property
    def reference(self) -> int:
        """The index of the slice that the others were aligned with. It is a near one, as those show the most."""
        return _reference_index(len(self.heights))

    @cached_property
    def axes(self) -> list[NDArray[np.float64]]:
        """The pixels' coordinates along x and along y, from the first."""
        return [self.pixel_size * np.arange(side, dtype=np.float64) for side in self.shape]

    @cached_property
    def contrast(self) -> Floats32:
        """The images without their background, each of length 1."""
        return to_unit_length(self.remove_background(self.images))

    def remove_background(self, images: Floats32) -> Floats32:
        """Subtract a broad blur from images of (..., x, y) on these pixels, and fade out what does not count."""
        along_x, along_y = self._background_matrices
        contrast = images - along_x @ images @ along_y.T
        contrast *= self._weights
        return contrast

    def match_contrast(self, images: Floats32) -> Floats32:
        """Return simulated (K, x, y) images without their background, each scaled to be nearest to `contrast`."""
        simulated = to_unit_length(self.remove_background(images))
        return simulated * (simulated * self.contrast).sum((1, 2), keepdims=True).clip(min=0)

    def correlate(self, images: Floats32) -> float:
        """Return the mean correlation of (K, x, y) images with the slices, both without their background."""
        return float((to_unit_length(self.remove_background(images)) * self.contrast).sum((1, 2)).mean())

    def blurred_score(self, width: float) -> float:
        """Return the mean correlation of the slices with their own blur by a Gaussian of `width`."""
        along_x, along_y = (blur_matrix(axis, axis, width) for axis in self.axes)
        return self.correlate(along_x @ self.images @ along_y.T)

    def around(self, atoms: NDArray[np.float64]) -> Target:
        """Return only the surroundings of the (N, 2) `atoms`, which count from the first pixel."""
        start = np.maximum(np.floor((atoms.min(0) - _SURROUNDINGS[1]) / self.pixel_size), 0).astype(int)
        stop = np.ceil((atoms.max(0) + _SURROUNDINGS[1]) / self.pixel_size).astype(int) + 1
        images = self.images[:, start[0] : stop[0], start[1] : stop[1]].copy()
        corner = start * self.pixel_size
        return replace(self, images=images, origin=self.origin + corner, atoms=atoms - corner)

    def coarsen(self, pixel_size: float) -> Target:
        """Return the same slices on larger pixels, blurred to suit them."""
        extra_blur = 0.6 * pixel_size
        along_x, along_y = (blur_matrix(np.arange(0, axis[-1], pixel_size), axis, extra_blur) for axis in self.axes)
        images = along_x @ self.images @ along_y.T
        return replace(self, images=images, pixel_size=pixel_size, blur=float(np.hypot(self.blur, extra_blur)))

    @cached_property
    def _weights(self) -> Floats32:
        if self.atoms is None:
            return np.ones(self.shape, np.float32)
        distances, _ = KDTree(self.atoms).query(np.stack(np.meshgrid(*self.axes, indexing="ij"), -1))
        return np.interp(distances, _SURROUNDINGS, (1, 0)).astype(np.float32)

    @cached_property
    def _background_matrices(self) -> list[Floats32]:
        return [_local_line_matrix(axis, self.background_blur) for axis in self.axes]


def prepare_target(stack: NDArray[np.floating], heights: NDArray[np.float64], frame: Frame) -> Target | None:
    """Choose and align the slices of a stack of (heights, x, y) to fit to. Return None if none shows more than noise.

    The `heights` may be in any order.
    """
    origin, spacing = frame.origin, frame.spacing
    stack = (stack - stack.mean((1, 2), keepdims=True)).astype(np.float32)
    axes = [start + step * np.arange(side) for start, step, side in zip(origin, spacing, stack.shape[1:], strict=True)]
    along_x, along_y = (
        blur_matrix(np.arange(axis.min(), axis.max() + 1e-6, PIXEL_SIZE), axis, max(_NOISE_BLUR, abs(step) / 2))
        for axis, step in zip(axes, spacing, strict=True)
    )
    corner = np.array([axis.min() for axis in axes])
    whole = Target(along_x @ stack @ along_y.T, heights, PIXEL_SIZE, corner, np.arange(len(stack)))

    # Reversing the sign of every other pixel leaves white noise as strong as it was, and cancels all else.
    checkerboard = (1 - 2 * (np.indices(stack.shape[1:]).sum(0) % 2)).astype(np.float32)
    signal = whole.remove_background(whole.images).var((1, 2))
    noise = whole.remove_background(along_x @ (checkerboard * stack) @ along_y.T).var((1, 2))
    is_reliable = (noise < (1 - _MIN_RELIABILITY) * signal) & (signal > 1e-8 * stack.var((1, 2)))
    usable = np.array([number for number in np.argsort(-heights, kind="stable") if is_reliable[number]], np.int64)
    if not len(usable):
        return None
    chosen = np.unique(np.linspace(len(usable) - 1, 0, MAX_SLICES).round().astype(int))
    drift = estimate_drift(whole.images[usable], PIXEL_SIZE, reference=chosen[_reference_index(len(chosen))])
    images = remove_drift(whole.images[usable[chosen]], drift[chosen], PIXEL_SIZE)
    numbers = usable[chosen]
    return Target(images, heights[numbers] - heights[numbers].min(), PIXEL_SIZE, corner, numbers)


def to_unit_length(images: Floats32) -> Floats32:
    """Scale each image of (..., x, y) so that its squares sum to 1, unless it is all 0."""
    lengths = np.linalg.norm(images, axis=(-2, -1), keepdims=True)
    return np.divide(images, np.maximum(lengths, 1e-20), dtype=np.float32)


def _reference_index(slices: int) -> int:
    return slices * 2 // 3


def _local_line_matrix(axis: NDArray[np.float64], width: float) -> Floats32:
    """Return weights that fit a line to each point's surroundings. Unlike a blur, they keep a slope up to the edge."""
    weights = blur_matrix(axis, axis, width)
    centres = weights @ axis
    offsets = axis - centres[:, None]
    slopes = weights * offsets / (weights * offsets**2).sum(1, keepdims=True)
    return (weights + slopes * (axis - centres)[:, None]).astype(np.float32)
