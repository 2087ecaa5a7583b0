"""Stacks that are small enough to be read whole, as measured ones are."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.base import MIN_SIDE, BadPixels, StackFile, require_within_limits
from unraster.errors import InputError


class InMemoryStacks(StackFile):
    """Checks an array of (samples, x, y, heights), and gives its stacks without their offsets and spikes.

    `spacing` is the pixel size along x and y, and `heights` has one for each slice, both in angstrom. `atoms` is
    (samples, rows, 5), as `StackFile.atoms` gives it. Leave out what the file does not record.
    """

    def __init__(
        self,
        path: Path,
        values: NDArray[Any],
        spacing: ArrayLike | None = None,
        heights: ArrayLike | None = None,
        atoms: NDArray[Any] | None = None,
    ) -> None:
        if values.dtype.kind not in "uif" or min(values.shape[1:3]) < MIN_SIDE or not values.size:
            raise InputError(
                f"{path} holds {values.dtype} of {values.shape[1:]}. A stack is numbers, {MIN_SIDE} or more a side."
            )
        require_within_limits(path, len(values), values.shape[1:])
        if bad_samples := [sample for sample, stack in enumerate(values) if not np.isfinite(stack).all()]:
            raise BadPixels(path, bad_samples)
        self.path = path
        self.samples, self.shape, self.slices = len(values), values.shape[1:3], values.shape[3]
        self.order_is_certain = heights is not None
        self.first_pixel = (0, 0)  # its place in the scan, of which unfinished lines may have been cut off
        self.reopen: Callable[[], Any] | None = None  # reads the file again; without it, `close` keeps the values
        self._values: NDArray[Any] | None = values
        self._spacing, self._heights, self._atoms = spacing, heights, atoms

    def close(self) -> None:
        if self.reopen:
            self._values = None

    def windows(self) -> Frame | None:
        if self._spacing is None:
            return None
        spacing = np.full((self.samples, 2), self._spacing, np.float64)
        return Frame(spacing * self.first_pixel, spacing)

    def heights(self) -> NDArray[np.float64] | None:
        return None if self._heights is None else np.tile(self._heights, (self.samples, 1))

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        if self._values is None and self.reopen:
            self._values = self.reopen()._values
        assert self._values is not None
        stacks = self._values[indices].astype(np.float64)
        # Without the offset first: a frequency in hertz would lose its shift in float32.
        return _remove_spikes((stacks - stacks.mean((1, 2), keepdims=True)).astype(np.float32))

    def atom_rows(self) -> int:
        return super().atom_rows() if self._atoms is None else self._atoms.shape[1]

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        assert self._atoms is not None
        return self._atoms[indices].astype(np.float32)


def _remove_spikes(stacks: NDArray[np.float32]) -> NDArray[np.float32]:
    """Replace lone outliers by the median around them: one pixel of a tip crash would set its slice's contrast."""
    smooth = _median_of_three(_median_of_three(stacks, axis=1), axis=2)
    value_range = np.ptp(smooth, axis=(1, 2), keepdims=True)
    return np.where((np.abs(stacks - smooth) > value_range) & (value_range > 0), smooth, stacks)


def _median_of_three(values: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    """Apply a median filter of width 3 along `axis`, mirrored at the ends."""
    indices = np.arange(values.shape[axis])
    last = indices[-1]
    before = values.take(np.abs(indices - 1), axis)
    after = values.take(last - np.abs(last - indices - 1), axis)
    return np.clip(values, np.minimum(before, after), np.maximum(before, after))
