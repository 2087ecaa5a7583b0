"""Measured stacks, which are small enough to hold: arrays, folders of pictures, and series of Nanonis scans."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..errors import InputError, listing, refuse
from ..graphs.frame import Frame
from .stack_file import MIN_SIDE, BadPixels, StackFile

_ANGSTROMS = 1e10  # in a metre
_MOST_DRIFT = 0.005  # angstrom from one scan to the next; a smaller change of Z is no step
_MOST_SHIFT = 0.5  # of the side, by which a series may follow a molecule that drifts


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
        if (bad := ~np.isfinite(values).all((1, 2, 3))).any():
            raise BadPixels(path, np.flatnonzero(bad).tolist())
        self.path, self._values, self._spacing, self._heights, self._atoms = path, values, spacing, heights, atoms
        self.samples, self.shape, self.slices = len(values), values.shape[1:3], values.shape[3]
        self.order_is_certain = heights is not None

    def windows(self) -> Frame | None:
        return (
            None
            if self._spacing is None
            else Frame(np.zeros((self.samples, 2)), np.tile(self._spacing, (self.samples, 1)))
        )

    def heights(self) -> NDArray[np.float64] | None:
        return None if self._heights is None else np.tile(self._heights, (self.samples, 1))

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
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
    path: Path, values: NDArray[Any], tip: int, lengths: Any = None, atoms: NDArray[Any] | None = None
) -> HeldStacks:
    """Of the last three axes, the shortest is the heights, and the others are x and y in their order."""
    if values.ndim == 5 and tip >= values.shape[1]:
        raise InputError(f"{path} has {values.shape[1]} tip(s), so data.tip is at most {values.shape[1] - 1}.")
    values = values[:, tip] if values.ndim == 5 else values[None] if values.ndim == 3 else values
    if values.ndim != 4:
        raise InputError(f"{path} has the shape {values.shape}. A stack is (x, y, heights), or (heights, x, y).")
    if values.shape[1] < min(values.shape[2:]):
        values = np.moveaxis(values, 1, -1)
    if atoms is not None and (atoms := atoms.reshape(-1, *atoms.shape[-2:])).shape[::2] != (len(values), 5):
        raise InputError(
            f"{path}: xyz has the shape {atoms.shape}. Give x, y, z, charge and atomic number for each atom."
        )
    return HeldStacks(
        path, values, None if lengths is None else np.array(lengths, float) / values.shape[1:3], atoms=atoms
    )


def read_array(path: Path, tip: int) -> HeldStacks:
    try:
        if path.suffix.lower() == ".npy":
            return of_array(path, np.load(path, mmap_mode="r"), tip)
        with np.load(path) as file:
            names = {name.lower(): name for name in file}
            if "data" not in names and len(names) != 1:
                raise InputError(
                    f"{path} holds {listing(list(file))}. Call the stack `data`, and its size lengthX and lengthY."
                )
            lengths = [file[names[key]].item() for key in ("lengthx", "lengthy")] if "lengthx" in names else None
            return of_array(path, file[names.get("data") or next(iter(file))], tip, lengths, file.get("xyz"))
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as arrays of numbers ({error!r}). Save it again with NumPy.") from None


def read_slice(source: Path | IO[bytes], name: object) -> NDArray[Any]:
    """(x, y) from a picture in which y points up."""
    try:
        with Image.open(source, formats=("PNG", "TIFF")) as image:
            if getattr(image, "n_frames", 1) > 1:
                raise InputError(f"{name} has several pages. Save the stack as .npy, or as a picture for each slice.")
            values = np.asarray(image.convert("RGB") if image.mode in ("P", "LA", "RGBA") else image)
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{name} cannot be read as a picture ({error}). Check that it is whole.") from None
    if values.ndim == 3 and (values != values[..., :1]).any():
        raise InputError(f"{name} is in colour, which hides the values. Export it in shades of grey.")
    return np.rot90(values if values.ndim == 2 else values[..., 0], -1)


def _number_order(files: Sequence[Path]) -> NDArray[np.int64] | None:
    """By the last number in each name, which may be a height such as 4.6. None unless they rise in even steps."""
    for pattern in (r"\d+(?:\.\d+)?", r"\d+"):
        numbers = [float(each) for file in files for each in re.findall(pattern, file.stem)[-1:]]
        steps = np.diff(np.sort(numbers))
        if len(files) == 1 or (len(numbers) == len(files) and steps.all() and np.allclose(steps, steps[0])):
            return np.argsort(numbers or [0])
    return None


def _unnumbered(path: Path, files: Sequence[Path]) -> InputError:
    return InputError(
        f"{path}: the last number in each name must tell its slice, with none missing or twice, but does not in "
        f"{listing([each.name for each in files], 12)}. Keep one whole stack in a folder, and number its slices."
    )


def read_pictures(path: Path, files: Sequence[Path]) -> HeldStacks:
    if (order := _number_order(files)) is None:
        raise _unnumbered(path, files)
    files = [files[each] for each in order]
    slices = [read_slice(file, file) for file in files]
    if odd := [file.name for file, each in zip(files, slices, strict=True) if each.shape != slices[0].shape]:
        raise InputError(
            f"{path}: {listing(odd)} differ in size from {files[0].name}. Keep only the slices of one stack."
        )
    return HeldStacks(path, np.stack(slices, -1)[None])


def read_nanonis(path: Path, files: Sequence[Path]) -> HeldStacks:
    """A file for each height. The frame is the scan's own: x along its lines, and y up."""
    scans, faults = [], []
    for file in files:
        try:
            scans.append(_nanonis_scan(file))
        except InputError as error:
            faults.append(str(error))
    refuse(faults, 30)
    images, sizes, recorded, places = zip(*scans, strict=True)
    if odd := [
        file.name
        for file, image, size in zip(files, images, sizes, strict=True)
        if image.shape != images[0].shape or not np.allclose(size, sizes[0])
    ]:
        raise InputError(
            f"{path}: {listing(odd)} differ in size from {files[0].name}. Give only the scans of one series."
        )
    if odd := [
        file.name
        for file, (*centre, angle) in zip(files, np.array(places) - places[0], strict=True)
        if np.hypot(*centre) > _MOST_SHIFT * sizes[0].min() or abs((angle + 180) % 360 - 180) > 1
    ]:
        raise InputError(
            f"{path}: {listing(odd)} were scanned at another place or angle than {files[0].name}. "
            "Give only the scans of one series."
        )
    # The Z channel is what was measured. The header has the height at which the file was saved.
    drift = _MOST_DRIFT * len(files)
    heights = next((each for each in np.array(recorded).T if np.isfinite(each).all() and np.ptp(each) > drift), None)
    if (order := _number_order(files)) is None:  # which is what --order speaks of
        if heights is None:
            raise _unnumbered(path, files)
        order = np.argsort(-heights)
    stack = np.stack([images[each] for each in order], -1)
    return HeldStacks(path, stack[None], sizes[0] / images[0].shape, None if heights is None else heights[order])


def _nanonis_scan(path: Path) -> tuple[NDArray[np.float32], NDArray[np.float64], tuple[float, float], list[float]]:
    """The frequency shift as (x, y); its size; its height by the Z channel and the header; its x, y and angle."""
    from nanonispy2.read import Scan

    class EitherWay(Scan):
        def _load_data(self) -> dict[str, NDArray[Any]]:
            """The library takes every channel to have both directions, and leaves the backward one mirrored."""
            (columns, rows), channels, found, place = self.header["scan_pixels"], self.header["data_info"], {}, 0
            values = np.fromfile(self.fname, self.data_format, offset=self.byte_offset)
            for name, direction in zip(channels["Name"], channels["Direction"], strict=True):
                image = values[place : place + rows * columns].reshape(rows, columns)
                found[re.sub("[^a-z]", "", name.lower())] = (
                    image[:, ::-1] if direction.lower() in ("backward", "bwd") else image
                )
                place += rows * columns * (2 if direction.lower() == "both" else 1)
            return found

    try:
        with warnings.catch_warnings(action="ignore"):
            scan = EitherWay(str(path))
        header, channels = scan.header, scan.signals
        upwards, size = header["scan_dir"].lower() == "up", header["scan_range"] * _ANGSTROMS
        heights = (
            np.median(channels.get("z", np.nan)) * _ANGSTROMS,
            float(header.get("z-controller>z (m)", "nan")) * _ANGSTROMS,
        )
        place = [*(header["scan_offset"] * _ANGSTROMS), float(header.get("scan_angle", 0))]
    except Exception as error:  # the library has errors of its own, and lets others through
        raise InputError(f"{path} cannot be read as a Nanonis scan ({error!r}). Check that it is whole.") from None
    if not (name := next((name for name in channels if re.search("freq.*shift|^df$", name)), None)):
        raise InputError(
            f"{path} has no frequency shift among its channels: {listing(list(channels))}. Record that one."
        )
    if header.get("z-controller", {}).get("on", ["0"])[0].strip() == "1":
        raise InputError(f"{path} was scanned with the feedback on. Give scans at constant height.")
    if not np.isfinite(channels[name]).all():
        raise InputError(f"{path} was stopped before its last line. Leave it out.")
    return channels[name][:: 1 if upwards else -1].T.astype(np.float32), size, heights, place
