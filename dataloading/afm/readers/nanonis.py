"""A series of Nanonis .sxm scans, with a file for each height."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions, Source, StackFile, StackFormat
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.series import order_slice_files
from unraster.errors import InputError, format_list, raise_faults

_ANGSTROMS_PER_METRE = 1e10
_MAX_Z_DRIFT = 0.005  # angstrom from one scan to the next; a smaller change of Z is no step
_MAX_SHIFT = 0.5  # as a share of the side, by which the windows of one series may differ
_MAX_ANGLE = 1  # degrees by which they may differ


class _Scan(NamedTuple):
    """One file. Lengths are in angstrom."""

    name: str
    image: NDArray[np.float32]  # (x, y) frequency shift
    size: NDArray[np.float64]  # (2,)
    centre: NDArray[np.float64]  # (2,) on the sample
    angle: float  # degrees clockwise
    measured_height: float  # by the Z channel; NaN if there is none
    saved_height: float  # by the header, which has the height at which the file was saved


@FORMATS.register("nanonis")
class NanonisFormat(StackFormat):
    """Constant-height scans of the frequency shift. The stack has the first scan's frame: x along its lines, y up."""

    suffixes = (".sxm",)
    one_file_per_height = True

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        scans, faults = [], []
        for file in source.slice_files:
            try:
                scans.append(_read_scan(file, options.scan_pass))
            except InputError as error:
                faults.append(str(error))
        raise_faults(faults, 30)
        _require_one_series(source.path, scans)

        first = scans[0]
        heights = _find_heights(scans)
        order = order_slice_files(source, heights)
        spacing = first.size / first.image.shape
        shifts = _to_scan_axes(np.array([scan.centre - first.centre for scan in scans]), first.angle)
        stack = np.stack([_shift_image(scans[index].image, shifts[index] / spacing) for index in order], -1)
        stacks = InMemoryStacks(source.path, stack[None], spacing, None if heights is None else heights[order])
        if (farthest := np.hypot(*shifts.T).max()) > spacing.min() / 2:
            stacks.notes = [
                f"{source.path}: the scan window moves by up to {farthest:.2g} angstrom (SCAN_OFFSET). Each slice is "
                f"shifted into the window of {first.name}."
            ]
        return stacks


def _require_one_series(path: Path, scans: list[_Scan]) -> None:
    first = scans[0]

    def has_other_size(scan: _Scan) -> bool:
        return scan.image.shape != first.image.shape or not np.allclose(scan.size, first.size)

    def is_elsewhere(scan: _Scan) -> bool:
        rotation = (scan.angle - first.angle + 180) % 360 - 180
        return np.hypot(*(scan.centre - first.centre)) > _MAX_SHIFT * first.size.min() or abs(rotation) > _MAX_ANGLE

    cure = "Give only the scans of one series."
    if names := [scan.name for scan in scans if has_other_size(scan)]:
        raise InputError(f"{path}: {format_list(names)} differ in size from {first.name}. {cure}")
    if names := [scan.name for scan in scans if is_elsewhere(scan)]:
        raise InputError(
            f"{path}: {format_list(names)} were scanned at another place or angle than {first.name}. {cure}"
        )


def _find_heights(scans: list[_Scan]) -> NDArray[np.float64] | None:
    """Return the measured heights, or else the saved ones. None if neither change by more than drift."""
    measured = np.array([scan.measured_height for scan in scans], np.float64)
    saved = np.array([scan.saved_height for scan in scans])
    for heights in (measured, saved):
        if np.isfinite(heights).all() and np.ptp(heights) > _MAX_Z_DRIFT * len(scans):
            return heights
    return None


def _to_scan_axes(steps: NDArray[np.float64], degrees: float) -> NDArray[np.float64]:
    """Return (N, 2) steps on the sample along the axes of a scan that is rotated clockwise by `degrees`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return steps @ np.array([[cos, sin], [-sin, cos]])


def _shift_image(image: NDArray[np.float32], pixels: NDArray[np.float64]) -> NDArray[np.floating]:
    """The image's border continues into the part of the window that it did not cover."""
    if not pixels.any():
        return image
    from scipy import ndimage

    return ndimage.shift(image.astype(np.float64), pixels, order=1, mode="nearest")


def _select_pass(path: Path, channels: dict[str, NDArray[Any]], scan_pass: int | None) -> dict[str, NDArray[Any]]:
    """Return one pass's channels, named by their lower-case letters alone. Passes are marked [P1], [P2] and so on."""
    passes = {name: int(match[1]) if (match := re.match(r"\[P(\d+)\]", name)) else None for name in channels}
    numbers = sorted({number for number in passes.values() if number})
    is_ambiguous = scan_pass is None and len(numbers) > 1
    is_missing = scan_pass is not None and numbers and scan_pass not in numbers
    if is_ambiguous or is_missing:
        raise InputError(
            f"{path} is a multi-pass scan, with the passes {', '.join(f'[P{number}]' for number in numbers)}. Say "
            f"which is the image at constant height, as in --override data.scan_pass {numbers[-1]}."
        )
    selected = [name for name, number in passes.items() if scan_pass is None or number in (None, scan_pass)]
    return {re.sub(r"^\[p\d+\]|[^a-z]", "", name.lower()): channels[name] for name in selected}


def _load_sxm(path: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the header, and each channel's (lines, columns) image as if it was scanned forwards."""
    from nanonispy2.read import Scan

    class AnyDirectionScan(Scan):
        def start_byte(self) -> int:
            """The library refuses a name in .SXM, so it gets the true name only now that it starts to read."""
            self.fname = str(path)
            return int(super().start_byte())

        def _load_data(self) -> dict[str, NDArray[Any]]:
            """The library takes every channel to have both directions, and leaves the backward one mirrored."""
            columns, rows = self.header["scan_pixels"]
            info = self.header["data_info"]
            values = np.fromfile(self.fname, self.data_format, offset=self.byte_offset)
            channels = {}
            start = 0
            for name, direction in zip(info["Name"], info["Direction"], strict=True):
                image = values[start : start + rows * columns].reshape(rows, columns)
                channels[name] = image[:, ::-1] if direction.lower() in ("backward", "bwd") else image
                start += rows * columns * (2 if direction.lower() == "both" else 1)
            return channels

    with warnings.catch_warnings(action="ignore"):
        scan = AnyDirectionScan(str(path.with_suffix(".sxm")))
    return scan.header, scan.signals


def _read_scan(path: Path, scan_pass: int | None) -> _Scan:
    try:
        header, channels = _load_sxm(path)
        channels = _select_pass(path, channels, scan_pass)
        is_upwards = header["scan_dir"].lower() == "up"
        size = header["scan_range"] * _ANGSTROMS_PER_METRE
        centre = header["scan_offset"] * _ANGSTROMS_PER_METRE
        angle = float(header.get("scan_angle", 0))
        measured_height = float(np.median(channels.get("z", np.nan)) * _ANGSTROMS_PER_METRE)
        saved_height = float(header.get("z-controller>z (m)", "nan")) * _ANGSTROMS_PER_METRE
    except InputError, ImportError:
        raise
    except Exception as error:  # the library has errors of its own, and lets others through
        raise InputError(f"{path} cannot be read as a Nanonis scan ({error!r}). Check that it is whole.") from None
    image = next((image for name, image in channels.items() if re.search("freq.*shift|^df$", name)), None)
    if image is None:
        raise InputError(
            f"{path} has no frequency shift among its channels: {format_list(list(channels))}. Record that one."
        )
    if header.get("z-controller", {}).get("on", ["0"])[0].strip() == "1":
        raise InputError(f"{path} was scanned with the feedback on. Give scans at constant height.")
    if not np.isfinite(image).all():
        raise InputError(f"{path} was stopped before its last line. Leave it out.")
    if not is_upwards:
        image = image[::-1]
    return _Scan(path.name, image.T.astype(np.float32), size, centre, angle, measured_height, saved_height)
