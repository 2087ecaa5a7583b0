"""What any file of AFM stacks gives, whatever its layout. docs/data.md describes the layouts."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.errors import InputError, format_list

MIN_SIDE = 16
MOST_STACKS, MOST_VALUES, MOST_ATOM_ROWS = 5_000_000, 2**27, 100_000  # in a file; in a stack; for a sample


class ReadOptions(NamedTuple):
    """What the user has said of how to read files: the keys of these names in `data`."""

    tip: int = 0
    axes: str | None = None
    scan_pass: int | None = None


def require_within_limits(path: object, samples: int, shape: Sequence[int]) -> None:
    """Check the size that a file declares, before anything is read. `shape` is that of one stack."""
    if samples > MOST_STACKS:
        raise InputError(
            f"{path} declares {samples:,} stacks, and a file may hold {MOST_STACKS:,}. Check that it is whole, and "
            "split it into several files."
        )
    if math.prod(shape) > MOST_VALUES:
        raise InputError(
            f"{path} declares a stack of {' x '.join(map(str, shape))}, and one may have {MOST_VALUES:,} values. Check "
            "that it is whole, and cut the scan into parts."
        )


class StackFile(ABC):
    """Safe to hand to loader workers."""

    path: Path
    samples: int
    shape: tuple[int, int]
    slices: int
    dtype: np.dtype[Any] = np.dtype(np.float32)
    can_hold_nan = False  # that opening it has not found
    usual_window: Frame | None = None  # of one sample, where the layout records none but has a custom
    order_is_certain = False  # by the heights that an instrument has recorded
    notes: Sequence[str] = ()  # what had to be assumed or changed in reading it

    def close(self) -> None:
        """Give up the open file or the pixels that are held. They are taken up again when they are needed."""

    def windows(self) -> Frame | None:
        """One frame a sample, in angstrom, or None if the file records none."""
        return None

    def heights(self) -> NDArray[np.float64] | None:
        """(samples, slices) angstrom from any origin, or None if the file records none."""
        return None

    @abstractmethod
    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """(B, x, y, heights), of `dtype`."""

    def atom_rows(self) -> int:
        """How many rows of atoms each sample has."""
        raise InputError(f"{self.path} holds no atoms to learn from or to score against. It can only be predicted on.")

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """(B, atom_rows, 5): x, y, z, charge and atomic number, which is 0 in padding."""
        raise NotImplementedError


class JoinedStacks(StackFile):
    """The samples of several files, one after the other. Only the files that were used last are kept open."""

    def __init__(self, path: Path, opened: Iterable[StackFile]) -> None:
        self._open: dict[StackFile, None] = {}  # the one that was used longest ago comes first
        self._most_open = min(256, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "sysconf") else 64
        parts = [self._used(part) for part in opened]
        first = parts[0]
        if odd := [part.path.name for part in parts if (part.shape, part.slices) != (first.shape, first.slices)]:
            raise InputError(
                f"{path}: {format_list(odd)} differ from {first.path.name} in their numbers of pixels or slices. "
                "To learn from or score them together, give all the same."
            )
        self.path, self._parts, self._ends = path, parts, np.cumsum([part.samples for part in parts])
        self.samples, self.shape, self.slices = int(self._ends[-1]), first.shape, first.slices
        self.dtype, self.usual_window = np.result_type(*(part.dtype for part in parts)), first.usual_window
        self.can_hold_nan = any(part.can_hold_nan for part in parts)
        self.order_is_certain = all(part.order_is_certain for part in parts)
        self.notes = next((part.notes for part in parts if part.notes), ())
        self._atom_rows: int | None = None

    def windows(self) -> Frame | None:
        frames = [frame for part in map(self._used, self._parts) if (frame := part.windows()) is not None]
        if 0 < len(frames) < len(self._parts):
            raise InputError(f"{self.path}: some of its files record their scan size, and some do not. Add it to all.")
        return (
            Frame(*(np.concatenate([getattr(each, key) for each in frames]) for key in ("origin", "spacing")))
            if frames
            else None
        )

    def heights(self) -> NDArray[np.float64] | None:
        found = [each for part in map(self._used, self._parts) if (each := part.heights()) is not None]
        return np.concatenate(found) if len(found) == len(self._parts) else None

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        stacks = np.empty((len(indices), *self.shape, self.slices), self.dtype)
        for part, rows, own in self._shares(indices):
            stacks[rows] = part.pixels(own)
        return stacks

    def atom_rows(self) -> int:
        if self._atom_rows is None:
            self._atom_rows = max(part.atom_rows() for part in map(self._used, self._parts))
        return self._atom_rows

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        atoms = np.zeros((len(indices), self.atom_rows(), 5), np.float32)
        for part, rows, own in self._shares(indices):
            atoms[rows, : part.atom_rows()] = part.atoms(own)
        return atoms

    def _shares(self, indices: NDArray[np.int64]) -> Iterator[tuple[StackFile, NDArray[np.bool_], NDArray[np.int64]]]:
        owners = np.searchsorted(self._ends, indices, "right")
        for each in np.unique(owners):
            part = self._used(self._parts[each])
            yield part, owners == each, indices[owners == each] - self._ends[each] + part.samples

    def _used(self, part: StackFile) -> StackFile:
        self._open[part] = self._open.pop(part, None)
        if len(self._open) > self._most_open:
            del self._open[oldest := next(iter(self._open))]
            oldest.close()
        return part


class BadPixels(InputError):
    """Carries its samples, so that a check of a whole file can name them all at once."""

    def __init__(self, path: Path, samples: list[int]) -> None:
        super().__init__(path, samples)
        self.path, self.samples = path, samples

    def __str__(self) -> str:
        return (
            f"{self.path}: x has NaN or infinite pixels in sample {format_list(self.samples)}. "
            "Fill those pixels in, or remove the samples."
        )
