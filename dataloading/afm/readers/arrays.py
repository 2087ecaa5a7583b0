"""Measured stacks, which are small enough to hold: arrays, and folders of pictures."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.readers.base import (
    MIN_SIDE,
    MOST_VALUES,
    BadPixels,
    ReadOptions,
    StackFile,
    require_within_limits,
)
from unraster.dataloading.io.array_files import require_loadable
from unraster.errors import InputError, format_list


class HeldStacks(StackFile):
    def __init__(
        self,
        path: Path,
        values: NDArray[Any],
        spacing: Any = None,
        heights: Any = None,
        atoms: NDArray[Any] | None = None,
    ) -> None:
        """`values` are (samples, x, y, heights)."""
        if values.dtype.kind not in "uif" or min(values.shape[1:3]) < MIN_SIDE or not values.size:
            raise InputError(
                f"{path} holds {values.dtype} of {values.shape[1:]}. A stack is numbers, {MIN_SIDE} or more a side."
            )
        require_within_limits(path, len(values), values.shape[1:])
        if bad := [sample for sample, stack in enumerate(values) if not np.isfinite(stack).all()]:
            raise BadPixels(path, bad)
        self.path, self._spacing, self._heights, self._atoms = path, spacing, heights, atoms
        self._values: NDArray[Any] | None = values
        self.read_again: Callable[[], HeldStacks] | None = None  # after `close`
        self.samples, self.shape, self.slices = len(values), values.shape[1:3], values.shape[3]
        self.order_is_certain = heights is not None

    def close(self) -> None:
        if self.read_again:
            self._values = None

    def windows(self) -> Frame | None:
        return (
            None
            if self._spacing is None
            else Frame(np.zeros((self.samples, 2)), np.tile(self._spacing, (self.samples, 1)))
        )

    def heights(self) -> NDArray[np.float64] | None:
        return None if self._heights is None else np.tile(self._heights, (self.samples, 1))

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        if self._values is None and self.read_again:
            self._values = self.read_again()._values
        assert self._values is not None
        stacks = self._values[indices].astype(np.float64)
        # Without the offset first: a frequency in hertz would lose its shift in float32.
        return _despiked((stacks - stacks.mean((1, 2), keepdims=True)).astype(np.float32))

    def atom_rows(self) -> int:
        return super().atom_rows() if self._atoms is None else self._atoms.shape[1]

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        assert self._atoms is not None
        return self._atoms[indices].astype(np.float32)


def _despiked(stacks: NDArray[np.float32]) -> NDArray[np.float32]:
    """One pixel of a tip crash would set its whole slice's contrast."""

    def middle(values: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
        last, places = values.shape[axis] - 1, np.arange(values.shape[axis])
        before, after = values.take(np.abs(places - 1), axis), values.take(last - np.abs(last - places - 1), axis)
        return np.clip(values, np.minimum(before, after), np.maximum(before, after))

    smooth = middle(middle(stacks, 1), 2)
    reach = np.ptp(smooth, axis=(1, 2), keepdims=True)
    return np.where((np.abs(stacks - smooth) > reach) & (reach > 0), smooth, stacks)


def of_array(
    path: Path, values: NDArray[Any], options: ReadOptions, lengths: Any = None, atoms: NDArray[Any] | None = None
) -> HeldStacks:
    """The last three axes are a stack's. Before them may stand one for the samples, and then one for the tips."""
    tip = options.tip
    if values.ndim == 5 and tip >= values.shape[1]:
        raise InputError(f"{path} has {values.shape[1]} tip(s), so data.tip is at most {values.shape[1] - 1}.")
    values = values[:, tip] if values.ndim == 5 else values[None] if values.ndim == 3 else values
    if values.ndim != 4:
        raise InputError(f"{path} has the shape {values.shape}. A stack is (x, y, heights), or (heights, x, y).")
    axes = options.axes or _usual_axes(path, values.shape[1:])
    values = values.transpose(0, *(1 + axes.index(axis) for axis in "xyz"))
    if atoms is not None and (atoms := atoms.reshape(-1, *atoms.shape[-2:])).shape[::2] != (len(values), 5):
        raise InputError(
            f"{path}: xyz has the shape {atoms.shape}. Give x, y, z, charge and atomic number for each atom."
        )
    spacing = None if lengths is None else np.array(lengths, float) / values.shape[1:3]
    stacks = HeldStacks(path, values, spacing, atoms=atoms)
    if axes != "xyz" and not options.axes:
        stacks.notes = [
            f"{path} has its heights first, and its axes are taken to be (z, x, y). If they are (z, y, x), as a stack "
            "of images has them, the molecule comes out mirrored: give --axes zyx."
        ]
    return stacks


def _usual_axes(path: Path, shape: tuple[int, ...]) -> str:
    """The heights are last, unless only the first axis can be them. An .npz is a layout that has them last."""
    first, middle, last = shape
    if last <= min(first, middle) or middle < first:
        return "xyz"
    if first < MIN_SIDE or middle == last or 2 * first <= min(middle, last):
        return "zxy"
    if first == middle or path.suffix.lower() == ".npz":
        return "xyz"
    raise InputError(
        f"{path} has the shape {shape}, whose heights could be the first axis or the last. Say which with --axes xyz, "
        "zxy or zyx; to train or evaluate, with data.axes."
    )


def read_array(path: Path, options: ReadOptions) -> HeldStacks:
    try:
        stacks = (
            of_array(path, np.load(path, mmap_mode="r"), options)
            if path.suffix.lower() == ".npy"
            else _read_npz(path, options)
        )
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as arrays of numbers ({error!r}). Save it again with NumPy.") from None
    stacks.read_again = partial(read_array, path, options)
    return stacks


def _read_npz(path: Path, options: ReadOptions) -> HeldStacks:
    require_loadable(path)
    with np.load(path) as file:
        names = {name.lower(): name for name in file}
        if "data" not in names and len(names) != 1:
            raise InputError(
                f"{path} holds {format_list(list(file))}. Call the stack `data`, and its size lengthX and lengthY."
            )
        lengths = [file[names[key]].item() for key in ("lengthx", "lengthy")] if "lengthx" in names else None
        return of_array(path, file[names.get("data") or next(iter(file))], options, lengths, file.get("xyz"))


def read_slice(source: Path | IO[bytes], name: object, slices: int) -> NDArray[Any]:
    """(x, y) from a picture in which y points up, of a stack of so many `slices`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(source, formats=("PNG", "TIFF")) as image,
        ):
            require_within_limits(name, 1, (*image.size, slices))
            if getattr(image, "n_frames", 1) > 1:
                raise InputError(f"{name} has several pages. Save the stack as .npy, or as a picture for each slice.")
            values = np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA") else image)
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} declares more than the {MOST_VALUES:,} values that a stack may have. Cut it up."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a picture ({error}). Check that it is whole.") from None
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(f"{name} is in colour, which hides the values. Export it in shades of grey.")
    return np.rot90(values if values.ndim == 2 else values[..., 0], -1)


def number_order(files: Sequence[Path]) -> NDArray[np.int64] | None:
    """By the last number in each name, which may be a height such as 4.6. None unless they rise in even steps."""
    for pattern in (r"\d+(?:\.\d+)?", r"\d+"):
        numbers = [float(each) for file in files for each in re.findall(pattern, file.stem)[-1:]]
        steps = np.diff(np.sort(numbers))
        if len(files) == 1 or (len(numbers) == len(files) and steps.all() and np.allclose(steps, steps[0])):
            return np.argsort(numbers or [0])
    return None


def unnumbered(path: Path, files: Sequence[Path]) -> InputError:
    return InputError(
        f"{path}: the last number in each name must tell its slice, with none missing or twice, but does not in "
        f"{format_list([each.name for each in files], 12)}. Keep one whole stack in a folder, and number its slices."
    )


def read_pictures(path: Path, files: Sequence[Path]) -> HeldStacks:
    if (order := number_order(files)) is None:
        raise unnumbered(path, files)
    files = [files[each] for each in order]
    slices = [read_slice(file, file, len(files)) for file in files]
    if odd := [file.name for file, each in zip(files, slices, strict=True) if each.shape != slices[0].shape]:
        raise InputError(
            f"{path}: {format_list(odd)} differ in size from {files[0].name}. Keep only the slices of one stack."
        )
    return HeldStacks(path, np.stack(slices, -1)[None])
