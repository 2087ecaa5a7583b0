"""Scans of Scienta Omicron's MATRIX, through access2theMatrix.

A scan has a file for each channel, such as NAME--4_1.Df_mtrx for the frequency shift in cycle 1 of run 4. The settings
of all scans are in NAME_0001.mtrx.
"""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions, Source, StackFile
from unraster.dataloading.afm.readers.channels import is_frequency_shift, no_frequency_shift
from unraster.dataloading.afm.readers.slices import Slice, SliceFormat
from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_METRE
from unraster.errors import InputError, require_extra

_IMAGE_FILE = re.compile(r".*--\d+_\d+\.(?P<channel>\w+)_mtrx")  # a spectrum's channel is like I(V)
_FEEDBACK_ON = "the settings have the feedback loop on. It is read as a scan at constant height all the same."


@FORMATS.register("omicron")
class OmicronFormat(SliceFormat):
    """The trace that was scanned forwards and upwards. The file of any channel stands for its whole scan."""

    suffixes = (".df_mtrx",)

    def matches(self, path: Path) -> bool:
        return path.suffix.lower().endswith("mtrx")

    def select_files(self, files: Sequence[Path]) -> list[Path]:
        return [file for file in files if _IMAGE_FILE.fullmatch(file.name)]

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        named = self.select_files(source.slice_files)
        if not named:
            raise InputError(
                f"{source.path} is no image of Omicron's MATRIX. Give files that are called like NAME--4_1.Df_mtrx, "
                "as it saved them."
            )
        if missing := [file for file in named if not file.is_file()]:
            raise InputError(f"{missing[0]} does not exist. Give a file or a folder of stacks.")
        scans = {file.with_suffix(""): _list_channels(file) for file in named}.values()
        shifts = tuple(file for channels in scans for name, file in channels.items() if is_frequency_shift(name))
        if not shifts:
            raise no_frequency_shift(source.path, sorted({name for channels in scans for name in channels}))
        return super().open(Source(source.path, shifts), options)

    def order_files(self, source: Source, heights: NDArray[np.float64] | None) -> NDArray[np.int64]:
        """In the order of scanning, as the files cannot be renamed."""
        runs, cycles = np.array([re.findall(r"\d+", file.stem)[-2:] for file in source.slice_files], int).T
        return np.lexsort((cycles, runs))

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        require_extra("instruments", "access2thematrix")
        rows, settings = _load_image(path)
        z_file = _list_channels(path).get("Z")
        height = np.nanmedian(_load_image(z_file)[0]) if z_file else np.nan
        image = Slice(
            name=path.name,
            image=rows.T,
            size=np.array([settings["XYScanner.Width"], settings["XYScanner.Height"]]) * ANGSTROMS_PER_METRE,
            centre=np.array([settings["XYScanner.X_Offset"], settings["XYScanner.Y_Offset"]]) * ANGSTROMS_PER_METRE,
            angle=-settings.get("XYScanner.Angle", 0),
            measured_height=float(height) * ANGSTROMS_PER_METRE,
            note=_FEEDBACK_ON if settings.get("Regulator.Feedback_Loop_Enabled") else "",
        )
        return [image]


def _list_channels(path: Path) -> dict[str, Path]:
    """Return the file of each channel of the scan that `path` belongs to."""
    files = sorted(path.parent.glob(f"{glob.escape(path.stem)}.*_mtrx"))
    return {name["channel"]: file for file in files if (name := _IMAGE_FILE.fullmatch(file.name))}


def _load_image(path: Path) -> tuple[NDArray[np.float64], dict[str, Any]]:
    """Return the (lines, columns) image from the bottom up, with NaN where it was not scanned, and the settings."""
    from access2thematrix import MtrxData

    settings_file = path.with_name(f"{path.name.rpartition('--')[0]}_0001.mtrx")
    if not settings_file.is_file():
        raise InputError(f"{settings_file} is missing, which has the settings of the scans beside it. Copy it too.")
    scan = MtrxData()
    traces, message = scan.open(str(path))
    if not traces:
        raise InputError(f"{path} cannot be read as a scan of Omicron's MATRIX ({message}) Check that it is whole.")
    if scan.param["BREF"] != path.name:  # the library would go on with the settings of the last scan
        raise InputError(f"{path} is not listed in {settings_file.name}. Give it the name that MATRIX gave it.")
    settings = {key.removeprefix("EEPA::"): value[0] for key, value in scan.param.items() if key.startswith("EEPA::")}
    rows = scan.scan[0]  # forward/up; `select_image` fails where the settings have no angle
    unscanned = settings["XYScanner.Lines"] - len(rows)
    return np.pad(rows, ((0, unscanned), (0, 0)), constant_values=np.nan), settings
