"""Nanonis .sxm scans, with a file or a pass for each height."""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions
from unraster.dataloading.afm.readers.channels import is_frequency_shift, no_frequency_shift
from unraster.dataloading.afm.readers.slices import Slice, SliceFormat, find_recorded_heights
from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_METRE
from unraster.errors import InputError

_PASS_MARK = re.compile(r"\[P(\d+)\]")
_FOLLOWS_CONTOUR = "the tip follows the contour that an earlier pass recorded, which is read as a constant height."


class _Pass(NamedTuple):
    """One pass over each line. An ordinary scan has a single one."""

    image: Slice
    has_feedback: bool


@FORMATS.register("nanonis")
class NanonisFormat(SliceFormat):
    """Constant-height scans of the frequency shift, with x along their lines and y up."""

    suffixes = (".sxm",)

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        try:
            passes = _read_passes(path)
        except InputError, ImportError:
            raise
        except Exception as error:  # the library has errors of its own, and lets others through
            raise InputError(f"{path} cannot be read as a Nanonis scan ({error!r}). Check that it is whole.") from None
        return _select_passes(path, passes, options.scan_pass)


def _select_passes(path: Path, passes: dict[int, _Pass], scan_pass: int | None) -> list[Slice]:
    """Return the pass `scan_pass`, or else all that were scanned without feedback, if they differ in height."""
    numbers = [scan_pass] if scan_pass and 0 not in passes else list(passes)
    images = [passes[number].image for number in numbers if number in passes and not passes[number].has_feedback]
    if numbers[0] not in passes or (len(images) > 1 and find_recorded_heights(images) is None):
        raise InputError(
            f"{path} is a multi-pass scan, with the passes {', '.join(f'[P{number}]' for number in passes)}. Say "
            f"which is the image at constant height, as in --override data.scan_pass {max(passes)}."
        )
    if not images:
        raise InputError(f"{path} was scanned with the feedback on. Give scans at constant height.")
    return images


def _read_passes(path: Path) -> dict[int, _Pass]:
    """Return the passes that have a frequency shift, by their numbers. That of an ordinary scan is 0."""
    header, channels = _load_sxm(path)
    channels_by_pass = _group_by_pass(channels)
    feedback_is_on = header.get("z-controller", {}).get("on", ["0"])[0].strip() == "1"
    passes = {}
    for number, images in channels_by_pass.items():
        shift = next((image for name, image in images.items() if is_frequency_shift(name)), None)
        if shift is None:
            continue
        lift = _find_lift(header, number, max(channels_by_pass))
        z = images.get("z", np.empty(0))
        z = z[np.isfinite(z)].astype(np.float64)
        # Passes differ in height by their lifts, even where the header has no height to add them to.
        saved_z = float(header.get("z-controller>z (m)", 0 if number else "nan"))
        image = Slice(
            name=f"{path.name} [P{number}]" if number else path.name,
            image=(shift if header["scan_dir"].lower() == "up" else shift[::-1]).T,
            size=header["scan_range"] * ANGSTROMS_PER_METRE,
            centre=header["scan_offset"] * ANGSTROMS_PER_METRE,
            angle=float(header.get("scan_angle", 0)),
            measured_height=float(np.median(z)) * ANGSTROMS_PER_METRE if z.size else np.nan,
            saved_height=(saved_z + (lift or 0)) * ANGSTROMS_PER_METRE,
            note=_FOLLOWS_CONTOUR if feedback_is_on else "",
        )
        passes[number] = _Pass(image, feedback_is_on and lift is None)
    if not passes:
        raise no_frequency_shift(path, list(channels))
    return passes


def _group_by_pass(channels: dict[str, NDArray[Any]]) -> dict[int, dict[str, NDArray[Any]]]:
    """Return each pass's channels, named by their lower-case letters alone. Passes are marked [P1], [P2] and so on."""
    groups: dict[int, dict[str, NDArray[Any]]] = {}
    for name, image in channels.items():
        number = int(mark[1]) if (mark := _PASS_MARK.search(name)) else 0
        groups.setdefault(number, {})[re.sub("[^a-z]", "", _PASS_MARK.sub("", name).lower())] = image
    return dict(sorted(groups.items()))


def _find_lift(header: dict[str, Any], number: int, passes: int) -> float | None:
    """Return the metres by which a pass is above the contour that it plays back, or None if it plays none back."""
    config = header.get("multipass-config", {})
    plays_back = config.get("Playback", ())
    if not number or len(plays_back) < 2 * passes:
        return None
    row = 2 * (number - 1)  # a pass has a row for each direction
    return float(config["Playback-Offset"][row]) if plays_back[row].strip() == "TRUE" else None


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
