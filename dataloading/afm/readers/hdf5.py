"""An HDF5 file of AFM stacks, read a few samples at a time."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.base import (
    FORMATS,
    MIN_SIDE,
    BadPixels,
    ReadOptions,
    Source,
    StackFile,
    StackFormat,
    require_within_limits,
)
from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.errors import InputError, format_list

_MAX_TIPS = 4
_MAX_ATOM_ROWS = 100_000  # for a sample
_GRAPH_AFM_SHAPE = (128, 128)
_GRAPH_AFM_WINDOW = Frame.from_window((2, 2), (18, 18), _GRAPH_AFM_SHAPE)  # which its files do not record
LAYOUTS = {
    "x": "(samples, tips, x, y, heights), with x and y of 16 or more",
    "xyz": "(samples, atoms, 5), with columns x, y, z, charge and atomic number",
    "sw": "(samples, 2, 3), the centres of the first and the last pixel",
}


@FORMATS.register("hdf5")
class Hdf5Format(StackFormat):
    """Our own layout, with the datasets in `LAYOUTS`, and Graph-AFM's, which has them in a group for each part."""

    suffixes = (".h5", ".hdf5")

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        if source.is_group:
            return Hdf5Stacks(source.path.parent, source.path.name, options.tip)
        return Hdf5Stacks(source.path, None, options.tip)


def list_groups(path: Path) -> list[str]:
    """Return the names of the groups at the top of an HDF5 file."""
    with open_hdf5(path) as file:
        return [name for name in file if isinstance(file.get(name), h5py.Group)]


class _Handles(NamedTuple):
    process: int  # that has opened them; a forked one must open its own
    group: h5py.Group
    datasets: dict[str, h5py.Dataset]


class Hdf5Stacks(StackFile):
    """The stacks at the top of an HDF5 file, or in one of its groups. Each process opens the file for itself."""

    def __init__(self, file: Path, group: str | None = None, tip: int = 0) -> None:
        self.path = file / group if group else file
        self._file, self._group, self._tip = file, group, tip
        self._handles: _Handles | None = None
        x = self._dataset("x")
        if x.ndim != 5 or x.shape[1] > _MAX_TIPS or min(x.shape[2:4]) < MIN_SIDE or x.shape[4] == 0:
            raise self._wrong_shape("x")
        if len(x) == 0:
            raise InputError(f"{self.path}: x holds no samples. Give a file with stacks in it.")
        if tip >= x.shape[1]:
            raise InputError(f"{self.path}: x has {x.shape[1]} tip(s), so data.tip is at most {x.shape[1] - 1}.")
        require_within_limits(self.path, len(x), x.shape[2:])
        self.samples, self.shape, self.slices = len(x), x.shape[2:4], x.shape[4]
        self.dtype = np.dtype(np.uint8 if x.dtype == np.uint8 else np.float32)
        self.may_hold_nan = x.dtype.kind == "f"
        if x.name.endswith("X") and self.shape == _GRAPH_AFM_SHAPE:
            self.default_window = _GRAPH_AFM_WINDOW

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handles": None}

    def close(self) -> None:
        self._handles = None  # h5py closes a file when nothing refers to it any more

    def heights(self) -> NDArray[np.float64] | None:
        if self.windows() is None or self._dataset("sw").shape[2] == 2:
            return None
        first, last = self._read("sw", np.arange(self.samples), np.dtype(np.float64))[..., 2].T
        return np.linspace(first, last, self.slices, axis=1) if (np.abs(first - last) > 0).all() else None

    def windows(self) -> Frame | None:
        if "sw" not in self._open().group:
            return None
        if self._dataset("sw").shape not in ((self.samples, 2, 3), (self.samples, 2, 2)):
            raise self._wrong_shape("sw")
        corners = self._read("sw", np.arange(self.samples), np.dtype(np.float64))[..., :2]
        bad = ~np.isfinite(corners).all((1, 2)) | (corners[:, 0] == corners[:, 1]).any(1)
        if bad.any():
            raise InputError(
                f"{self.path}: sw is empty or not finite in sample {format_list(np.flatnonzero(bad).tolist())}. "
                f"It should be {LAYOUTS['sw']}."
            )
        return Frame.from_window(corners[:, 0], corners[:, 1], self.shape)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        stacks = self._read("x", indices, self.dtype)[:, self._tip]
        if self.may_hold_nan and (bad := ~np.isfinite(stacks).all((1, 2, 3))).any():
            raise BadPixels(self.path, indices[bad].tolist())
        return stacks

    def atom_rows(self) -> int:
        xyz = self._dataset("xyz")
        if xyz.ndim != 3 or len(xyz) != self.samples or xyz.shape[2] != 5:
            raise self._wrong_shape("xyz")
        if xyz.shape[1] > _MAX_ATOM_ROWS:
            raise InputError(
                f"{self.path}: xyz has {xyz.shape[1]:,} rows for a sample, and may have {_MAX_ATOM_ROWS:,}. "
                "Leave out the padding and the substrate."
            )
        return int(xyz.shape[1])

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        return self._read("xyz", indices, np.dtype(np.float32))

    def _open(self) -> _Handles:
        if self._handles is None or self._handles.process != os.getpid():
            file = open_hdf5(self._file)
            if self._group and self._group not in file:
                raise InputError(f"{self._file} has no group {self._group!r}; it holds: {format_list(list(file))}.")
            self._handles = _Handles(os.getpid(), file[self._group or "/"], {})
        return self._handles

    def _dataset(self, name: str) -> h5py.Dataset:
        _, group, datasets = self._open()
        if name not in datasets:
            dataset = group.get(name, group.get(name.upper()))
            if not isinstance(dataset, h5py.Dataset):
                raise InputError(
                    f"{self.path} has no dataset {name!r}; it holds: {format_list(list(group)) or 'nothing'}. "
                    f"Store {name!r} at the top of the file, as {LAYOUTS[name]}."
                )
            if dataset.dtype.kind not in "uif":
                raise InputError(f"{self.path}: {name} holds {dataset.dtype}. Store it as numbers: {LAYOUTS[name]}.")
            datasets[name] = dataset
        return datasets[name]

    def _wrong_shape(self, name: str) -> InputError:
        samples = "" if name == "x" else f", for the {self.samples} samples of x"
        shape = self._dataset(name).shape
        return InputError(f"{self.path}: {name} has shape {shape}. Store it as {LAYOUTS[name]}{samples}.")

    def _read(self, name: str, indices: NDArray[np.int64], dtype: np.dtype[Any]) -> NDArray[Any]:
        dataset = self._dataset(name)
        rows = np.empty((len(indices), *dataset.shape[1:]), dtype)
        # Each run of neighbours is one read. h5py's own lists of indices must be sorted, and are slow.
        starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1).tolist()
        for start, end in zip(starts, [*starts[1:], len(indices)], strict=True):
            first = int(indices[start])
            try:
                rows[start:end] = dataset[first : first + end - start]
            except OSError as error:
                if end - start > 1:  # read them one by one, so that the error names the very sample
                    for index in indices[start:end]:
                        self._read(name, index[None], dtype)
                raise InputError(
                    f"{self.path}: {name} is damaged in sample {first} ({error}). Copy or write the file again."
                ) from None
        return rows
