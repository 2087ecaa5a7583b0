"""A file's stacks on the square pixels and at the heights that a model works with."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.heights import HeightResampler, HeightSpec
from unraster.dataloading.afm.image_ops import normalise_slices, resample
from unraster.dataloading.afm.readers.base import (
    MAX_PIXEL_SIZE,
    MAX_SIDE,
    MIN_PIXEL_SIZE,
    MIN_SIDE,
    BadPixels,
    StackFile,
)
from unraster.errors import InputError

_DEFAULT_PIXEL_SIZE = 0.125  # angstrom: what the field's simulators write, and their files then leave unsaid
_MAX_ROUNDING = 0.02  # pixels by which a stored window may be off over a whole image
_MAX_CHECKED_BYTES = 2 << 30  # larger files would keep a run waiting; their pixels are checked as they are read
_BLOCK_BYTES = 32 << 20


class SampleLocation(NamedTuple):
    """Where a sample is from."""

    path: Path
    number: int  # in that file
    origin: NDArray[np.float64]  # (2,) the centre of its first pixel, in angstrom


class Scans:
    """The stacks of a file, resampled where its pixels or heights are not the model's.

    `windows` places the file's pixels, and `frame` those that `read` gives. Without `pixel_size`, the first sample's
    is taken.
    """

    def __init__(self, file: StackFile, windows: Frame, pixel_size: float | None, height_spec: HeightSpec) -> None:
        sizes = np.abs(windows.spacing)
        require_plausible_pixels(file, windows)
        self.file = file
        self.windows = windows
        self.pixel_size = pixel_size or float(f"{sizes[0].min():.6g}")
        far_corner = windows.to_world(np.array(file.shape) - 1)
        extents = np.abs(far_corner - windows.origin)
        self.frame = Frame(np.minimum(windows.origin, far_corner), np.full_like(extents, self.pixel_size))
        # (samples, 2). A window that rounding has made a twentieth of a pixel too short keeps its last pixel.
        self.shapes = np.floor(extents / self.pixel_size + 0.05).astype(np.int64) + 1
        self.shape = (int(self.shapes[:, 0].max()), int(self.shapes[:, 1].max()))
        self.differ_in_size = bool((self.shapes != self.shape).any())
        out_of_range = ((self.shapes < MIN_SIDE) | (self.shapes > MAX_SIDE)).any(1)
        if out_of_range.any():
            sample = int(out_of_range.argmax())
            raise InputError(
                f"{file.path}: sample {sample} is {extents[sample, 0]:g} by {extents[sample, 1]:g} angstrom, but at "
                f"{self.pixel_size:g} angstrom a pixel a side must have {MIN_SIDE} to {MAX_SIDE} pixels. "
                "Check that its scan window is in angstrom, or cut the scan into parts."
            )
        self.heights = HeightResampler(file, height_spec, float(sizes[0].mean()))
        self._keeps_pixels = np.abs(windows.spacing / self.pixel_size - 1).max() * max(file.shape) < _MAX_ROUNDING
        self._is_identity = self._keeps_pixels and self.heights.is_identity

    def __len__(self) -> int:
        return self.file.samples

    @property
    def sample_bytes(self) -> int:
        """The size of one stack as `read` gives it."""
        dtype = self.file.dtype if self._is_identity else np.dtype(np.float32)
        return math.prod(self.shape) * self.heights.slices * dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        """The size of one stack as the file gives it."""
        return math.prod(self.file.shape) * self.file.slices * self.file.dtype.itemsize

    def read(self, indices: NDArray[np.int64], shape: tuple[int, int] | None = None) -> Tensor:
        """Return stacks of (B, heights, x, y), uint8 or float32, that still need `normalise_slices`.

        Where windows differ, a smaller scan's border is continued up to `shape`, by default that of the largest.
        """
        stacks = torch.from_numpy(self.file.pixels(indices)).permute(0, 3, 1, 2)
        if self._is_identity:
            return stacks
        # Normalised first: interpolation would leave rounding noise on a constant slice, for that to magnify.
        stacks = normalise_slices(stacks)
        if not self.heights.is_identity:
            stacks = self.heights.resample(stacks, indices)
        if self._keeps_pixels:
            return stacks
        windows = self.windows[indices]
        step = torch.tensor(self.pixel_size / windows.spacing).float()
        start = torch.tensor(windows.to_pixels(self.frame.origin[indices])).float()
        return resample(stacks, step, start, shape or self.shape)

    def locate(self, index: int) -> SampleLocation:
        """Return where sample `index` is from."""
        return SampleLocation(self.file.path, index, self.frame[index].origin)

    def split_into_blocks(self, indices: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """Split `indices` into pieces that are small enough to read at once."""
        size = max(1, _BLOCK_BYTES // max(self.sample_bytes, self.stored_bytes))
        return [indices[start : start + size] for start in range(0, len(indices), size)]

    def check_pixels(self) -> None:
        """Raise one `BadPixels` for all samples with NaN pixels, if the file is small enough to read through now."""
        if not self.file.may_hold_nan or len(self) * self.stored_bytes > _MAX_CHECKED_BYTES:
            return
        bad_samples = []
        for block in self.split_into_blocks(np.arange(len(self))):
            try:
                self.file.pixels(block)
            except BadPixels as error:
                bad_samples += error.samples
        if bad_samples:
            raise BadPixels(self.file.path, bad_samples)


def require_plausible_pixels(file: StackFile, windows: Frame) -> None:
    """Raise InputError if a sample's pixels are so large or so small that their unit cannot be the angstrom."""
    sizes = np.abs(windows.spacing)
    implausible = ((sizes < MIN_PIXEL_SIZE) | (sizes > MAX_PIXEL_SIZE)).any(1)
    if implausible.any():
        sample = int(implausible.argmax())
        raise InputError(
            f"{file.path}: the pixels of sample {sample} measure {sizes[sample].max():g}, not "
            f"{MIN_PIXEL_SIZE:g} to {MAX_PIXEL_SIZE:g} angstrom. Check that its scan window is in angstrom, or the "
            "pixel size that you gave: 0.01 nm is 0.1."
        )


def assume_windows(
    file: StackFile, pixel_size: float | Sequence[float] | None, origin: Sequence[float], *, origin_is_inherited: bool
) -> Frame:
    """Return a frame for each sample of a file that records no scan windows.

    The format's default window stands in for a pixel size that is not given. It also replaces an origin that is 0, or
    that is inherited from a run on other data.
    """
    default = file.default_window or Frame(np.zeros(2), np.full(2, _DEFAULT_PIXEL_SIZE))
    use_default_origin = file.default_window and (origin_is_inherited or not any(origin))
    return Frame(
        np.full((file.samples, 2), default.origin if use_default_origin else origin, np.float64),
        np.full((file.samples, 2), pixel_size or default.spacing, np.float64),
    )
