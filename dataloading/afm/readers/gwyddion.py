"""Gwyddion's own files and its simple fields, through gwyfile and gsffile."""

import io
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import FORMATS, ReadOptions
from unraster.dataloading.afm.readers.channels import Channel, find_frequency_shifts
from unraster.dataloading.afm.readers.series import find_heights_in_names
from unraster.dataloading.afm.readers.slices import Slice, SliceFormat
from unraster.dataloading.afm.readers.unfinished import mark_filled_lines
from unraster.dataloading.afm.readers.units import ANGSTROMS_PER_UNIT
from unraster.errors import InputError, format_list, require_extra

_GWY_START = b"GWYPGwyContainer\0"  # followed by the length of the rest
_RENAME = "If one of them is it, call it df in Gwyddion and save it again."


@FORMATS.register("gsf")
class SimpleFieldFormat(SliceFormat):
    """One channel in a file."""

    suffixes = (".gsf",)
    priority = -1  # beside an instrument's own files, these are exports

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        require_extra("instruments", "gsffile")
        from gsffile import read_gsf

        try:
            rows, header = read_gsf(path)
        except (OSError, ValueError, KeyError, OverflowError, MemoryError) as error:
            raise _unreadable(path, error) from None
        find_frequency_shifts(path, [Channel(header.get("Title", ""), header.get("ZUnits", ""))], _RENAME)
        return [_to_slice(path.name, rows, header.get("XReal"), header.get("YReal"), header.get("XYUnits", ""))]


@FORMATS.register("gwy")
class GwyFormat(SliceFormat):
    """Any number of channels in a file. Several of the frequency shift are a series if their titles have heights."""

    suffixes = (".gwy",)
    priority = -2  # a simple field beside it is the channel that was picked from it

    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        require_extra("instruments", "gwyfile")
        try:
            return _read_gwy(path)
        except InputError, ImportError:
            raise
        except Exception as error:  # the library checks nothing, so a damaged file fails in many ways
            raise _unreadable(path, error) from None


def _read_gwy(path: Path) -> list[Slice]:
    import gwyfile

    contents = path.read_bytes()
    start = len(_GWY_START)
    if not contents.startswith(_GWY_START):
        raise ValueError("it does not begin as one does")
    if len(contents) < start + 4 + struct.unpack_from("<I", contents, start)[0]:
        raise ValueError("it ends too soon")  # where the library may never return
    container = gwyfile.load(io.BytesIO(contents))

    keys = [key for key in container if re.fullmatch(r"/\d+/data", key)]
    channels = [Channel(str(container.get(f"{key}/title", "")), _unit(container[key], "si_unit_z")) for key in keys]
    found = find_frequency_shifts(path, channels, _RENAME)
    titles = [channels[index].name for index in found]
    if len(found) > 1 and find_heights_in_names(titles) is None:
        raise InputError(
            f"{path} has several images of the frequency shift: {format_list(titles)}. Delete all but one in "
            "Gwyddion, or put each one's height in its title, as in df 120pm."
        )
    names = [f"{path.name} ({title})" for title in titles] if len(found) > 1 else [path.name]
    fields = [container[keys[index]] for index in found]
    return [
        _to_slice(name, field.data, field.xreal, field.yreal, _unit(field, "si_unit_xy"))
        for name, field in zip(names, fields, strict=True)
    ]


def _unit(field: Any, key: str) -> str:
    return str(field.get(key, {}).get("unitstr", ""))


def _to_slice(name: str, rows: NDArray[Any], width: float | None, height: float | None, unit: str) -> Slice:
    """Gwyddion's first row is the top one, and it has already turned backward scans round."""
    is_sized = width and height and unit in ANGSTROMS_PER_UNIT
    size = np.array([width, height], np.float64) * ANGSTROMS_PER_UNIT[unit] if is_sized else None
    return Slice(name, mark_filled_lines(np.rot90(rows, -1)), size)


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} cannot be read as a Gwyddion file ({error!r}). Check that it is whole.")
