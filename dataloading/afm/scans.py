"""A file's stacks on the square pixels and at the heights that a model works with."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.heights import Heights, Wanted
from unraster.dataloading.afm.image_ops import normalise_slices, resample
from unraster.dataloading.afm.readers.base import MIN_SIDE, BadPixels, StackFile
from unraster.errors import InputError

MAX_SIDE = 2048
DEFAULT_PIXEL_SIZE = 0.125  # what the field's simulators write, and their files then leave unsaid
PIXEL_SIZES = (0.01, 1.0)  # angstrom; beyond these, the unit is surely another
_CHECK_BYTES = 2 << 30  # larger files would keep a run waiting; their pixels are checked as they are read
_BLOCK_BYTES = 32 << 20


class Scans:
    """`frame` places the images that `read` gives; they are resampled only if the file's pixels are another size."""

    def __init__(
        self, file: StackFile, windows: Frame, pixel_size: float | None = None, wanted: Wanted | None = None
    ) -> None:
        sizes = np.abs(windows.spacing)
        if (odd := ((sizes < PIXEL_SIZES[0]) | (sizes > PIXEL_SIZES[1])).any(1)).any():
            raise InputError(
                f"{file.path}: the pixels of sample {odd.argmax()} measure {sizes[odd.argmax()].max():g}, not "
                f"{PIXEL_SIZES[0]:g} to {PIXEL_SIZES[1]:g} angstrom. Check that its scan window is in angstrom."
            )
        self.file = file
        self.windows = windows
        self.pixel_size = pixel_size or float(f"{sizes[0].min():.6g}")
        # Stored windows are rounded. Over a whole image they may be off by a fiftieth of a pixel.
        self._same_pixels = np.abs(windows.spacing / self.pixel_size - 1).max() * max(file.shape) < 0.02
        far_corner = windows.to_world(np.array(file.shape) - 1)
        extents = np.abs(far_corner - windows.origin)
        self.frame = Frame(np.minimum(windows.origin, far_corner), np.full_like(extents, self.pixel_size))
        self.shapes = np.floor(extents / self.pixel_size + 0.05).astype(np.int64) + 1
        self.shape = (int(self.shapes[:, 0].max()), int(self.shapes[:, 1].max()))
        self.differ_in_size = bool((self.shapes != self.shape).any())
        if (bad := ((self.shapes < MIN_SIDE) | (self.shapes > MAX_SIDE)).any(1)).any():
            sample = int(bad.argmax())
            raise InputError(
                f"{file.path}: sample {sample} is {extents[sample, 0]:g} by {extents[sample, 1]:g} angstrom, but at "
                f"{self.pixel_size:g} angstrom a pixel a side must have {MIN_SIDE} to {MAX_SIDE} pixels. "
                "Check that its scan window is in angstrom, or cut the scan into parts."
            )
        self.heights = Heights(file, wanted or Wanted(), float(sizes[0].mean()))
        self._as_stored = self._same_pixels and self.heights.as_stored

    def __len__(self) -> int:
        return self.file.samples

    @property
    def sample_bytes(self) -> int:
        return (
            self.shape[0] * self.shape[1] * self.heights.slices * (self.file.dtype.itemsize if self._as_stored else 4)
        )

    def read(self, indices: NDArray[np.int64], shape: tuple[int, int] | None = None) -> Tensor:
        """(B, heights, x, y), uint8 or float32, for `normalise_slices`.

        Where windows differ, a smaller scan's border is continued up to `shape`, by default that of the largest.
        """
        stacks = torch.from_numpy(self.file.pixels(indices)).permute(0, 3, 1, 2)
        if self._as_stored:
            return stacks
        # Normalised first: interpolation would leave rounding noise on a constant slice, for that to magnify.
        stacks, windows = normalise_slices(stacks), self.windows[indices]
        if not self.heights.as_stored:
            stacks = self.heights.resampled(stacks, indices)
        if self._same_pixels:
            return stacks
        step, start = self.pixel_size / windows.spacing, windows.to_pixels(self.frame.origin[indices])
        return resample(stacks, torch.tensor(step).float(), torch.tensor(start).float(), shape or self.shape)

    def blocks(self, indices: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """`indices` in pieces that are small enough to read at once."""
        size = max(1, _BLOCK_BYTES // max(self.sample_bytes, self.stored_bytes))
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def check_pixels(self) -> None:
        """Name all samples with NaN pixels, if the file is small enough to read through now."""
        if self.file.can_hold_nan and len(self) * self.stored_bytes <= _CHECK_BYTES:
            bad = []
            for block in self.blocks(np.arange(len(self))):
                try:
                    self.file.pixels(block)
                except BadPixels as found:
                    bad += found.samples
            if bad:
                raise BadPixels(self.file.path, bad)

    @property
    def stored_bytes(self) -> int:
        return self.file.shape[0] * self.file.shape[1] * self.file.slices * self.file.dtype.itemsize


def assumed_windows(
    file: StackFile, pixel_size: float | Sequence[float] | None, origin: Sequence[float], *, inherited: bool
) -> Frame:
    """For a file that records none. Its layout's custom stands in for a size that is not given.

    So it does for an origin of 0, and for one that is `inherited` from a run on other data.
    """
    usual = file.usual_window or Frame(np.zeros(2), np.full(2, DEFAULT_PIXEL_SIZE))
    first = usual.origin if file.usual_window and (inherited or not any(origin)) else origin
    spacing = pixel_size or usual.spacing
    return Frame(*(np.full((file.samples, 2), each, np.float64) for each in (first, spacing)))
