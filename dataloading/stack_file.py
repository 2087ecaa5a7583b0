"""An HDF5 file of AFM stacks, read a few samples at a time. docs/data.md gives the layout."""

import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, listing
from ..graphs.frame import Frame

MIN_SIDE = 16
LAYOUTS = {
    "x": "(samples, 1, x, y, heights), with x and y of 16 or more",
    "xyz": "(samples, atoms, 5), with columns x, y, z, charge and atomic number",
    "sw": "(samples, 2, 3), the centres of the first and the last pixel",
}


class StackFile:
    """Safe to hand to loader workers: each process opens the file for itself."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._handles: tuple[int, h5py.File, dict[str, h5py.Dataset]] | None = None
        x = self._dataset("x")
        if x.ndim != 5 or x.shape[1] != 1 or min(x.shape[2:4]) < MIN_SIDE or x.shape[4] == 0:
            raise self._wrong_shape("x")
        if len(x) == 0:
            raise InputError(f"{path}: x holds no samples. Give a file with stacks in it.")
        self.samples: int = len(x)
        self.shape: tuple[int, int] = x.shape[2:4]
        self.slices: int = x.shape[4]
        self.dtype = np.dtype(np.uint8 if x.dtype == np.uint8 else np.float32)
        self.can_hold_nan = x.dtype.kind == "f"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handles": None}

    def require_slices(self, slices: int) -> None:
        if self.slices != slices:
            raise InputError(
                f"{self.path}: x has {self.slices} heights, but the training stacks have {slices}. "
                f"Store {slices} heights as its last axis, the farthest first."
            )

    def windows(self) -> Frame | None:
        """One frame a sample, in angstrom, or None if the file records none."""
        if "sw" not in self._open()[0]:
            return None
        if self._dataset("sw").shape not in ((self.samples, 2, 3), (self.samples, 2, 2)):
            raise self._wrong_shape("sw")
        corners = self._read("sw", np.arange(self.samples), np.dtype(np.float64))[..., :2]
        if (bad := ~(np.isfinite(corners).all((1, 2)) & (corners[:, 0] != corners[:, 1]).all(1))).any():
            raise InputError(
                f"{self.path}: sw is empty or not finite in sample {listing(np.flatnonzero(bad).tolist())}. "
                f"It should be {LAYOUTS['sw']}."
            )
        return Frame.from_window(corners[:, 0], corners[:, 1], self.shape)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """(B, x, y, heights), as uint8 if they are stored so and else as float32."""
        stacks = self._read("x", indices, self.dtype)[:, 0]
        if self.can_hold_nan and (bad := ~np.isfinite(stacks).all((1, 2, 3))).any():
            raise BadPixels(self.path, indices[bad].tolist())
        return stacks

    def atom_rows(self) -> int:
        """How many rows `xyz` has for each sample."""
        xyz = self._dataset("xyz")
        if xyz.ndim != 3 or len(xyz) != self.samples or xyz.shape[2] != 5:
            raise self._wrong_shape("xyz")
        return int(xyz.shape[1])

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """(B, atom_rows, 5)."""
        return self._read("xyz", indices, np.dtype(np.float32))

    def _open(self) -> tuple[h5py.File, dict[str, h5py.Dataset]]:
        if self._handles is None or self._handles[0] != os.getpid():
            if not self.path.is_file():
                found = "is a folder" if self.path.is_dir() else "does not exist"
                raise InputError(f"{self.path} {found}. Give the path of an HDF5 file of stacks.")
            try:
                # Locks fail on many cluster file systems, and a reader needs none.
                self._handles = os.getpid(), h5py.File(self.path, "r", locking=False), {}
            except OSError as error:
                cure = (
                    "Store the stacks in an HDF5 file."
                    if "signature" in str(error)
                    else "If it was cut short, copy it again."
                )
                raise InputError(f"{self.path} cannot be read as HDF5: {error}. {cure}") from None
        return self._handles[1:]

    def _dataset(self, name: str) -> h5py.Dataset:
        file, datasets = self._open()
        if name not in datasets:
            found = file.get(name)
            if not isinstance(found, h5py.Dataset):
                raise InputError(
                    f"{self.path} has no dataset {name!r}; it holds: {listing(list(file)) or 'nothing'}. "
                    f"Store {name!r} at the top of the file, as {LAYOUTS[name]}."
                )
            if found.dtype.kind not in "uif":
                raise InputError(f"{self.path}: {name} holds {found.dtype}. Store it as numbers: {LAYOUTS[name]}.")
            datasets[name] = found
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


class BadPixels(InputError):
    """Carries its samples, so that a check of a whole file can name them all at once."""

    def __init__(self, path: Path, samples: list[int]) -> None:
        super().__init__(path, samples)
        self.path, self.samples = path, samples

    def __str__(self) -> str:
        return (
            f"{self.path}: x has NaN or infinite pixels in sample {listing(self.samples)}. "
            "Fill those pixels in, or remove the samples."
        )
