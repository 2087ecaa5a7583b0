"""Converting between pixel indices and positions in angstrom."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False)
class Frame:
    """Where an image lies: array axis k runs along world axis k. Leading axes hold several frames, and broadcast."""

    origin: NDArray[np.float64]  # (..., D): the centre of the first pixel
    spacing: NDArray[np.float64]  # (..., D): from one pixel to the next; negative where an axis runs backwards

    @classmethod
    def from_window(cls, first: ArrayLike, last: ArrayLike, shape: tuple[int, ...]) -> Frame:
        """Return the frame of an image of `shape`, given the centres (..., D) of its first and last pixel."""
        origin = np.asarray(first, np.float64)
        return cls(origin, (np.asarray(last, np.float64) - origin) / (np.array(shape) - 1))

    def to_world(self, pixels: ArrayLike) -> NDArray[np.float64]:
        """Return the positions of the pixel indices (..., D), which may be fractions."""
        return self.origin + np.asarray(pixels) * self.spacing

    def to_pixels(self, world: ArrayLike) -> NDArray[np.float64]:
        """Return the fractional pixel indices of the positions (..., D)."""
        return (np.asarray(world) - self.origin) / self.spacing

    def has_pixel_size(self, size: float | tuple[float, float]) -> bool:
        """Whether every axis steps by `size`, forwards or backwards, to within a thousandth."""
        return bool(np.allclose(np.abs(self.spacing), size, rtol=1e-3))

    def __getitem__(self, index: int | NDArray[np.int64]) -> Frame:
        return Frame(self.origin[index], self.spacing[index])
