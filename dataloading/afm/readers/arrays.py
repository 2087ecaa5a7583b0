"""Stacks as NumPy arrays: in .npy and .npz files, or given from Python."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, MIN_SIDE, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.unfinished import find_finished_part
from unraster.dataloading.io.array_files import require_loadable
from unraster.errors import InputError, format_list


@FORMATS.register("numpy")
class NumpyFormat(StackFormat):
    """A bare array, or an archive with the stack as `data`, and perhaps `lengthX`, `lengthY`, `heights` and `xyz`."""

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
    path: Path,
    values: NDArray[Any],
    options: ReadOptions,
    lengths: Any = None,
    atoms: NDArray[Any] | None = None,
    heights: NDArray[Any] | None = None,
) -> InMemoryStacks:
    """Return the stacks of an array whose last three axes are a stack's, in the order that `options.axes` gives.

    Before them may stand an axis for the samples, and then one for the tips. An array of two axes is a stack of one
    height. `lengths` are the scan's sides and `heights` has one for each slice, in angstrom. `path` is for messages.
    """
    values, notes = _arrange_axes(path, values, options)
    if atoms is not None:
        atoms = atoms.reshape(-1, *atoms.shape[-2:])
        if atoms.shape[::2] != (len(values), 5):
            raise InputError(
                f"{path}: xyz has the shape {atoms.shape}. Give x, y, z, charge and atomic number for each atom."
            )
    if heights is not None:
        heights = heights.ravel()
        if len(heights) != values.shape[3] or heights.dtype.kind not in "uif" or not np.isfinite(heights).all():
            raise InputError(
                f"{path}: heights must have a number in angstrom for each of its {values.shape[3]} slices."
            )
        heights = heights.astype(np.float64)
    spacing = None if lengths is None else np.array(lengths, float) / values.shape[1:3]

    first_line = 0
    if atoms is None and _has_unscanned_line(values):
        finished = find_finished_part(path, values[0], [f"slice {index}" for index in range(values.shape[3])])
        if heights is None and (np.diff(finished.slices) > 1).any():
            raise InputError(f"{path}: a slice amid the stack lacks many lines. Save it as .npz with its `heights`.")
        values = values[:, :, finished.lines, finished.slices]
        heights = None if heights is None else heights[finished.slices]
        first_line = finished.lines.start
        notes += finished.notes
    stacks = InMemoryStacks(path, values, spacing, heights, atoms)
    stacks.first_pixel, stacks.notes = (0, first_line), notes
    return stacks


def _arrange_axes(path: Path, values: NDArray[Any], options: ReadOptions) -> tuple[NDArray[Any], list[str]]:
    """Return `values` as (samples, x, y, heights), and a note if the order of x and y is in doubt."""
    option = options.option_name("axes")
    axes, doubt = options.axes, ""
    if values.ndim == 2:
        if not axes and path.suffix.lower() != ".npz":
            doubt = "is one image, and its axes are taken to be (x, y). If they are (y, x), as an image has them"
        axes = axes or "xyz"
        values = np.expand_dims(values, axes.index("z"))
    if values.ndim == 3:
        values = values[None]
    elif values.ndim == 5:
        tips = values.shape[1]
        if options.tip >= tips:
            raise InputError(f"{path} has {tips} tip(s), so data.tip is at most {tips - 1}.")
        values = values[:, options.tip]
    elif values.ndim != 4:
        raise InputError(f"{path} has the shape {values.shape}. A stack is (x, y, heights), or (heights, x, y).")
    if not axes:
        axes = _guess_axes(path, values.shape[1:], option)
        if axes != "xyz":
            doubt = (
                "has its heights first, and its axes are taken to be (z, x, y). If they are (z, y, x), as a stack of "
                "images has them"
            )
    notes = [f"{path} {doubt}, the molecule comes out mirrored: give {option} zyx."] if doubt else []
    return values.transpose(0, *(1 + axes.index(axis) for axis in "xyz")), notes


def _has_unscanned_line(values: NDArray[Any]) -> bool:
    """Whether (samples, x, y, heights) is a single scan that was stopped, and so has a whole line of NaN."""
    return len(values) == 1 and values.dtype.kind == "f" and values.size > 0 and bool(np.isnan(values).all(1).any())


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
        values = file[names.get("data") or next(iter(file))]
        heights = file[names["heights"]] if "heights" in names else None
        return stacks_from_array(path, values, options, lengths, file.get("xyz"), heights)
