"""Stacks as NumPy arrays: in .npy and .npz files, or given from Python."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, MIN_SIDE, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.io.array_files import require_loadable
from unraster.errors import InputError, format_list


@FORMATS.register("numpy")
class NumpyFormat(StackFormat):
    """A bare array, or an archive with the stack as `data`, and perhaps `lengthX`, `lengthY` and the atoms as `xyz`."""

    suffixes = (".npz", ".npy")

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        path = source.path
        try:
            if path.suffix.lower() == ".npy":
                return stacks_from_array(path, np.load(path, mmap_mode="r"), options)
            return _read_npz(path, options)
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{path} cannot be read as arrays of numbers ({error!r}). Save it again with NumPy."
            ) from None


def stacks_from_array(
    path: Path, values: NDArray[Any], options: ReadOptions, lengths: Any = None, atoms: NDArray[Any] | None = None
) -> InMemoryStacks:
    """Return the stacks of an array whose last three axes are a stack's, in the order that `options.axes` gives.

    Before them may stand an axis for the samples, and then one for the tips. `lengths` are the scan's sides in
    angstrom, and `path` is for messages.
    """
    if values.ndim == 3:
        values = values[None]
    elif values.ndim == 5:
        tips = values.shape[1]
        if options.tip >= tips:
            raise InputError(f"{path} has {tips} tip(s), so data.tip is at most {tips - 1}.")
        values = values[:, options.tip]
    elif values.ndim != 4:
        raise InputError(f"{path} has the shape {values.shape}. A stack is (x, y, heights), or (heights, x, y).")
    axes_option = options.option_name("axes")
    axes = options.axes or _guess_axes(path, values.shape[1:], axes_option)
    values = values.transpose(0, *(1 + axes.index(axis) for axis in "xyz"))
    if atoms is not None:
        atoms = atoms.reshape(-1, *atoms.shape[-2:])
        if atoms.shape[::2] != (len(values), 5):
            raise InputError(
                f"{path}: xyz has the shape {atoms.shape}. Give x, y, z, charge and atomic number for each atom."
            )
    spacing = None if lengths is None else np.array(lengths, float) / values.shape[1:3]
    stacks = InMemoryStacks(path, values, spacing, atoms=atoms)
    if axes != "xyz" and not options.axes:
        stacks.notes = [
            f"{path} has its heights first, and its axes are taken to be (z, x, y). If they are (z, y, x), as a stack "
            f"of images has them, the molecule comes out mirrored: give {axes_option} zyx."
        ]
    return stacks


def _guess_axes(path: Path, shape: tuple[int, ...], option: str) -> str:
    """The heights are last, unless only the first axis can be them. By custom, an .npz has them last."""
    first, middle, last = shape
    if last <= min(first, middle) or middle < first:
        return "xyz"
    if first < MIN_SIDE or middle == last or 2 * first <= min(middle, last):
        return "zxy"
    if first == middle or path.suffix.lower() == ".npz":
        return "xyz"
    raise InputError(
        f"{path} has the shape {shape}, whose heights could be the first axis or the last. "
        f"Say which with {option} xyz, zxy or zyx."
    )


def _read_npz(path: Path, options: ReadOptions) -> InMemoryStacks:
    require_loadable(path)
    with np.load(path) as file:
        names = {name.lower(): name for name in file}
        if "data" not in names and len(names) != 1:
            raise InputError(
                f"{path} holds {format_list(list(file))}. Call the stack `data`, and its size lengthX and lengthY."
            )
        lengths = [file[names[key]].item() for key in ("lengthx", "lengthy")] if "lengthx" in names else None
        return stacks_from_array(path, file[names.get("data") or next(iter(file))], options, lengths, file.get("xyz"))
