"""A series of Nanonis scans, with a file for each height."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.arrays import HeldStacks, number_order, unnumbered
from unraster.errors import InputError, format_list, raise_faults

_ANGSTROMS = 1e10  # in a metre
_MOST_DRIFT = 0.005  # angstrom from one scan to the next; a smaller change of Z is no step
_MOST_SHIFT = 0.5  # of the side, by which the windows of one series may differ


def read_nanonis(path: Path, files: Sequence[Path], scan_pass: int | None) -> HeldStacks:
    """The frame is the first scan's own: x along its lines, and y up."""
    scans, faults = [], []
    for file in files:
        try:
            scans.append(_nanonis_scan(file, scan_pass))
        except InputError as error:
            faults.append(str(error))
    raise_faults(faults, 30)
    images, sizes, recorded, places = zip(*scans, strict=True)
    if odd := [
        file.name
        for file, image, size in zip(files, images, sizes, strict=True)
        if image.shape != images[0].shape or not np.allclose(size, sizes[0])
    ]:
        raise InputError(
            f"{path}: {format_list(odd)} differ in size from {files[0].name}. Give only the scans of one series."
        )
    if odd := [
        file.name
        for file, (*centre, angle) in zip(files, np.array(places) - places[0], strict=True)
        if np.hypot(*centre) > _MOST_SHIFT * sizes[0].min() or abs((angle + 180) % 360 - 180) > 1
    ]:
        raise InputError(
            f"{path}: {format_list(odd)} were scanned at another place or angle than {files[0].name}. "
            "Give only the scans of one series."
        )
    # The Z channel is what was measured. The header has the height at which the file was saved.
    drift = _MOST_DRIFT * len(files)
    heights = next((each for each in np.array(recorded).T if np.isfinite(each).all() and np.ptp(each) > drift), None)
    if (order := number_order(files)) is None:  # which is what --order speaks of
        if heights is None:
            raise unnumbered(path, files)
        order = np.argsort(-heights)
    spacing = sizes[0] / images[0].shape
    shifts = _in_scan_frame(np.array(places)[:, :2] - places[0][:2], places[0][2])
    stack = np.stack([_shifted(images[each], shifts[each] / spacing) for each in order], -1)
    stacks = HeldStacks(path, stack[None], spacing, None if heights is None else heights[order])
    if (farthest := np.hypot(*shifts.T).max()) > spacing.min() / 2:
        stacks.notes = [
            f"{path}: the scan window moves by up to {farthest:.2g} angstrom (SCAN_OFFSET). Each slice is shifted into "
            f"the window of {files[0].name}."
        ]
    return stacks


def _in_scan_frame(steps: NDArray[np.float64], degrees: float) -> NDArray[np.float64]:
    """(N, 2) steps on the sample, along the axes of a scan that is turned clockwise by `degrees`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return steps @ np.array([[cos, sin], [-sin, cos]])


def _shifted(image: NDArray[np.float32], pixels: NDArray[np.float64]) -> NDArray[np.floating]:
    """Its border continues into the part of the window that it did not cover."""
    if not pixels.any():
        return image
    from scipy import ndimage

    return ndimage.shift(image.astype(np.float64), pixels, order=1, mode="nearest")


def _of_one_pass(path: Path, channels: dict[str, NDArray[Any]], wanted: int | None) -> dict[str, NDArray[Any]]:
    """The channels, by the letters of their names. Those of a multi-pass scan begin with [P1], [P2] and so on."""
    passes = {name: int(match[1]) if (match := re.match(r"\[P(\d+)\]", name)) else None for name in channels}
    numbers = sorted({number for number in passes.values() if number})
    if wanted not in numbers and len(numbers) > (wanted is None):
        raise InputError(
            f"{path} is a multi-pass scan, with the passes {', '.join(f'[P{each}]' for each in numbers)}. Say which is "
            f"the image at constant height, as in --override data.scan_pass {numbers[-1]}."
        )
    chosen = [name for name, number in passes.items() if wanted is None or number in (None, wanted)]
    return {re.sub(r"^\[p\d+\]|[^a-z]", "", name.lower()): channels[name] for name in chosen}


def _nanonis_scan(
    path: Path, scan_pass: int | None
) -> tuple[NDArray[np.float32], NDArray[np.float64], tuple[float, float], list[float]]:
    """The frequency shift as (x, y); its size; its height by the Z channel and the header; its x, y and angle."""
    from nanonispy2.read import Scan

    class EitherWay(Scan):
        def start_byte(self) -> int:
            """The library refuses a name in .SXM, so it gets the true name only now that it starts to read."""
            self.fname = str(path)
            return int(super().start_byte())

        def _load_data(self) -> dict[str, NDArray[Any]]:
            """The library takes every channel to have both directions, and leaves the backward one mirrored."""
            (columns, rows), channels, found, place = self.header["scan_pixels"], self.header["data_info"], {}, 0
            values = np.fromfile(self.fname, self.data_format, offset=self.byte_offset)
            for name, direction in zip(channels["Name"], channels["Direction"], strict=True):
                image = values[place : place + rows * columns].reshape(rows, columns)
                found[name] = image[:, ::-1] if direction.lower() in ("backward", "bwd") else image
                place += rows * columns * (2 if direction.lower() == "both" else 1)
            return found

    try:
        with warnings.catch_warnings(action="ignore"):
            scan = EitherWay(str(path.with_suffix(".sxm")))
        header, channels = scan.header, _of_one_pass(path, scan.signals, scan_pass)
        upwards, size = header["scan_dir"].lower() == "up", header["scan_range"] * _ANGSTROMS
        heights = (
            np.median(channels.get("z", np.nan)) * _ANGSTROMS,
            float(header.get("z-controller>z (m)", "nan")) * _ANGSTROMS,
        )
        place = [*(header["scan_offset"] * _ANGSTROMS), float(header.get("scan_angle", 0))]
    except InputError:
        raise
    except Exception as error:  # the library has errors of its own, and lets others through
        raise InputError(f"{path} cannot be read as a Nanonis scan ({error!r}). Check that it is whole.") from None
    if not (name := next((name for name in channels if re.search("freq.*shift|^df$", name)), None)):
        raise InputError(
            f"{path} has no frequency shift among its channels: {format_list(list(channels))}. Record that one."
        )
    if header.get("z-controller", {}).get("on", ["0"])[0].strip() == "1":
        raise InputError(f"{path} was scanned with the feedback on. Give scans at constant height.")
    if not np.isfinite(channels[name]).all():
        raise InputError(f"{path} was stopped before its last line. Leave it out.")
    return channels[name][:: 1 if upwards else -1].T.astype(np.float32), size, heights, place
