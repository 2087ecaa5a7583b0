"""Opening the scans that a user names, with what the user has said of their pixels and heights."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.options import IdentifyOptions
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.heights import HeightSpec, find_heights
from unraster.dataloading.afm.readers.arrays import stacks_from_array
from unraster.dataloading.afm.readers.base import ReadOptions, StackFile
from unraster.dataloading.afm.readers.sources import as_one_series, find_sources, open_source, split_into_groups
from unraster.dataloading.afm.scans import assume_windows, require_plausible_pixels
from unraster.errors import InputError, OptionName

_MIN_WIDTH, _MAX_WIDTH = 4.0, 200.0  # angstrom, of a scan that is fitted


class MeasuredScan(NamedTuple):
    """One stack on its own pixels. Lengths are in angstrom."""

    path: Path
    stack: NDArray[np.float32]  # (heights, x, y), in the file's order
    heights: NDArray[np.float64]  # above the nearest slice
    frame: Frame
    notes: list[str]  # on what had to be assumed


def open_inputs(paths: Sequence[Path], array: np.ndarray | None, options: ReadOptions) -> Iterator[StackFile]:
    """Yield each file of stacks in `paths`, or else the stacks of `array`."""
    if array is not None:
        yield stacks_from_array(Path("array"), array, options)
        return
    series = as_one_series(paths)
    sources = [series] if series else [source for path in paths for source in find_sources(path)]
    yield from (open_source(group, options) for source in sources for group in split_into_groups(source))


def find_windows(
    file: StackFile,
    size_x: float | None,
    size_y: float | None,
    option_name: OptionName,
    notes: list[str],
    origin: tuple[float, float] | None = None,
) -> Frame:
    """Return the frames of a file's samples: those that it records, or else those of the user's pixel sizes."""
    option = option_name("pixel_size")
    if size_y and not size_x:
        raise InputError(f"{option_name('pixel_size_y')} goes with {option}, which is then that along x. Give both.")
    sizes = (size_x, size_y or size_x) if size_x else None
    if (windows := file.windows()) is not None:
        if sizes and not windows.has_pixel_size(sizes):
            raise InputError(f"{file.path} records a scan size that {option} contradicts. Leave that out.")
        return windows
    if not sizes:
        if not file.default_window:
            raise InputError(f"{file.path} does not record how large its pixels are. Give {option}, in angstrom.")
        size = file.default_window.spacing[0]
        notes.append(f"{file.path} records no pixel size, so Graph-AFM's is taken: {size:.4f} ({option}).")
    return assume_windows(file, sizes, origin or (0, 0), origin_is_inherited=False)


def open_measured_scan(
    paths: Sequence[Path], array: np.ndarray | None, options: IdentifyOptions, option_name: OptionName
) -> MeasuredScan:
    """Return the one scan in `paths` or `array`, or raise InputError if there are several."""
    file, *others = islice(open_inputs(paths, array, ReadOptions(0, options.axes, options.scan_pass, option_name)), 2)
    if others:
        raise InputError(f"{file.path} and {others[0].path} are separate scans. Name one of them.")
    index = options.index or 0
    if index >= file.samples or (options.index is None and file.samples > 1):
        raise InputError(
            f"{file.path} has {file.samples} samples. Give {option_name('index')}, 0 to {file.samples - 1}."
        )
    notes = list(file.notes)
    windows = find_windows(file, options.pixel_size, options.pixel_size_y, option_name, notes)
    require_plausible_pixels(file, windows)
    frame = windows[index]
    sides = np.abs(frame.spacing) * file.shape
    if sides.min() < _MIN_WIDTH or sides.max() > _MAX_WIDTH:
        raise InputError(
            f"{file.path} is {sides[0]:g} by {sides[1]:g} angstrom, and a side must be {_MIN_WIDTH:g} to "
            f"{_MAX_WIDTH:g}. Check its pixel size, or cut out the molecule."
        )
    spec = HeightSpec(z_step=options.z_step, order=options.order, option_name=option_name)
    heights, height_notes = find_heights(file, spec, float(np.abs(frame.spacing).mean()))
    stack = np.moveaxis(file.pixels(np.array([index]))[0], -1, 0).astype(np.float32)
    file.close()
    return MeasuredScan(file.path, stack, heights[index], frame, notes + height_notes)
