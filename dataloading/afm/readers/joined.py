"""Several files of stacks, read as one."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.base import StackFile
from unraster.errors import InputError, format_list


class JoinedStacks(StackFile):
    """The samples of several files, one after the other. Only the files that were used last are kept open."""

    def __init__(self, path: Path, opened: Iterable[StackFile]) -> None:
        self._open_files: dict[StackFile, None] = {}  # the least recently used comes first
        self._max_open = min(256, os.sysconf("SC_OPEN_MAX") // 4) if hasattr(os, "sysconf") else 64
        self._files = files = [self._use(file) for file in opened]
        first = files[0]
        if differing := [file.path.name for file in files if (file.shape, file.slices) != (first.shape, first.slices)]:
            raise InputError(
                f"{path}: {format_list(differing)} differ from {first.path.name} in their numbers of pixels or slices. "
                "To learn from or score them together, give all the same."
            )
        self._ends = np.cumsum([file.samples for file in files])
        self._atom_rows: int | None = None
        self.path = path
        self.samples, self.shape, self.slices = int(self._ends[-1]), first.shape, first.slices
        self.dtype = np.result_type(*(file.dtype for file in files))
        self.default_window = first.default_window
        self.may_hold_nan = any(file.may_hold_nan for file in files)
        self.order_is_certain = all(file.order_is_certain for file in files)
        self.notes = next((file.notes for file in files if file.notes), ())

    def close(self) -> None:
        for file in self._open_files:
            file.close()
        self._open_files.clear()

    def windows(self) -> Frame | None:
        frames = [frame for file in self._files if (frame := self._use(file).windows()) is not None]
        if not frames:
            return None
        if len(frames) < len(self._files):
            raise InputError(f"{self.path}: some of its files record their scan size, and some do not. Add it to all.")
        origins = np.concatenate([frame.origin for frame in frames])
        return Frame(origins, np.concatenate([frame.spacing for frame in frames]))

    def heights(self) -> NDArray[np.float64] | None:
        recorded = [heights for file in self._files if (heights := self._use(file).heights()) is not None]
        return np.concatenate(recorded) if len(recorded) == len(self._files) else None

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        stacks = np.empty((len(indices), *self.shape, self.slices), self.dtype)
        for file, rows, file_indices in self._group_by_file(indices):
            stacks[rows] = file.pixels(file_indices)
        return stacks

    def atom_rows(self) -> int:
        if self._atom_rows is None:
            self._atom_rows = max(self._use(file).atom_rows() for file in self._files)
        return self._atom_rows

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        atoms = np.zeros((len(indices), self.atom_rows(), 5), np.float32)
        for file, rows, file_indices in self._group_by_file(indices):
            atoms[rows, : file.atom_rows()] = file.atoms(file_indices)
        return atoms

    def _group_by_file(
        self, indices: NDArray[np.int64]
    ) -> Iterator[tuple[StackFile, NDArray[np.bool_], NDArray[np.int64]]]:
        """Yield each file that is needed, a mask of the `indices` that are in it, and their indices there."""
        file_numbers = np.searchsorted(self._ends, indices, "right")
        for number in np.unique(file_numbers):
            file = self._use(self._files[number])
            rows = file_numbers == number
            yield file, rows, indices[rows] - self._ends[number] + file.samples

    def _use(self, file: StackFile) -> StackFile:
        """Return `file`, after closing the least recently used one if too many are open."""
        self._open_files.pop(file, None)
        self._open_files[file] = None
        if len(self._open_files) > self._max_open:
            oldest = next(iter(self._open_files))
            del self._open_files[oldest]
            oldest.close()
        return file
