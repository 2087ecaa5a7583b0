"""Making one stack of images that were each scanned or saved by themselves."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.readers.base import ReadOptions, Source, StackFile, StackFormat, require_within_limits
from unraster.dataloading.afm.readers.in_memory import InMemoryStacks
from unraster.dataloading.afm.readers.series import find_heights_in_names, order_slice_files
from unraster.dataloading.afm.readers.unfinished import find_finished_part
from unraster.errors import InputError, format_list, raise_faults

_MAX_Z_DRIFT = 0.005  # angstrom from one scan to the next; a smaller change of Z is no step
_MAX_SHIFT = 0.5  # as a share of the side, by which the windows of one series may differ
_MAX_ANGLE = 1  # degrees by which they may differ
_SAME_LENGTH = 0.01  # lengths and their ratios that differ by a smaller share are the same, but for rounding
_MAX_CROP = 0.05  # the share of their width by which images of one series may differ, as when cropped by hand
_ONE_SERIES = "Give only the scans of one series."


class Slice(NamedTuple):
    """One image of a series, and what its file records. Lengths are in angstrom."""

    name: str  # for messages; a height in it is used where none is recorded
    image: NDArray[Any]  # (x, y) frequency shift, with y up; NaN where it was not scanned
    size: NDArray[np.float64] | None = None  # (2,) along x and y
    centre: NDArray[np.float64] | None = None  # (2,) on the sample
    angle: float = 0  # degrees clockwise
    measured_height: float = np.nan  # by the Z channel
    saved_height: float = np.nan  # by the header, which has the height at which the file was saved
    note: str = ""  # what had to be assumed or changed in reading it, as a sentence without the file's name


class SliceFormat(StackFormat):
    """A format whose files hold one image each, or a few. A subclass gives `suffixes` and `read`."""

    one_file_per_height = True

    @abstractmethod
    def read(self, path: Path, options: ReadOptions) -> list[Slice]:
        """Return the images of the frequency shift in one file, or raise an InputError that names it."""

    def open(self, source: Source, options: ReadOptions) -> StackFile:
        return self.stack(source, self.read_all(source.slice_files, options))

    def read_all(self, files: Sequence[Path], options: ReadOptions) -> list[list[Slice]]:
        """Return the images of each file, or raise one InputError for all files that cannot be read."""
        contents, faults = [], []
        for file in files:
            try:
                contents.append(self.read(file, options))
            except InputError as error:
                faults.append(str(error))
        raise_faults(list(dict.fromkeys(faults)), 30)
        return contents

    def order_files(self, source: Source, heights: NDArray[np.float64] | None) -> NDArray[np.int64]:
        """Return the indices of `source.slice_files` in the stack's order. `heights` has one for each file."""
        return order_slice_files(source, heights)

    def stack(self, source: Source, contents: list[list[Slice]]) -> InMemoryStacks:
        """Return the stack of `contents`, which has the images of each of `source.slice_files`."""
        slices = [image for images in contents for image in images]
        indices_by_file = np.split(np.arange(len(slices)), np.cumsum([len(images) for images in contents])[:-1])
        recorded = find_recorded_heights(slices)
        named = find_heights_in_names([image.name for image in slices]) if recorded is None else None
        # Named heights go by rising numbers, as all numbered files do, so that the option `order` means one thing.
        sort_keys = recorded if named is None else -named
        file_keys = None if sort_keys is None else sort_keys[[indices[0] for indices in indices_by_file]]
        order = np.concatenate([indices_by_file[file] for file in self.order_files(source, file_keys)])

        heights = recorded if named is None else named
        stacks = _join(source.path, [slices[index] for index in order], None if heights is None else heights[order])
        if named is not None:
            stacks.order_is_certain = False  # some labs count how far the tip has come down
            stacks.notes = [
                *stacks.notes,
                f"{source.path}: the heights are taken from the names, and run from {named.min():g} angstrom in "
                f"{slices[named.argmin()].name} to {named.max():g} in {slices[named.argmax()].name}.",
            ]
        return stacks


def find_recorded_heights(slices: Sequence[Slice]) -> NDArray[np.float64] | None:
    """Return the measured heights of `slices`, or else the saved ones. None if neither change by more than drift."""
    measured = np.array([image.measured_height for image in slices], np.float64)
    saved = np.array([image.saved_height for image in slices], np.float64)
    for heights in (measured, saved):
        if np.isfinite(heights).all() and np.ptp(heights) > _MAX_Z_DRIFT * len(slices):
            return heights
    return None


def _join(path: Path, slices: list[Slice], heights: NDArray[np.float64] | None) -> InMemoryStacks:
    """The stack has the frame of the first slice that has the commonest number of pixels."""
    shapes = [image.image.shape for image in slices]
    reference = slices[shapes.index(max(shapes, key=shapes.count))]
    require_within_limits(path, 1, (*reference.image.shape, len(slices)))
    spacing = None if reference.size is None else reference.size / reference.image.shape
    notes = [f"{path}: {note}" for note in dict.fromkeys(image.note for image in slices) if note]
    stack = _match_pixels(path, slices, reference, notes)

    finished = find_finished_part(path, stack, [image.name for image in slices])
    if heights is None and (np.diff(finished.slices) > 1).any():
        short = [image.name for index, image in enumerate(slices) if index not in finished.slices]
        raise InputError(
            f"{path}: too many lines are missing from {format_list(short)}, and the heights of the others are not "
            "known. Move that away, and put the heights in the names, as in 120pm."
        )
    stack = stack[:, finished.lines, finished.slices]
    if spacing is not None:
        shifts = _find_shifts(path, [slices[index] for index in finished.slices], reference)
        for index, shift in enumerate(shifts):
            stack[..., index] = _shift_image(stack[..., index], shift / spacing)
        if (farthest := np.hypot(*shifts.T).max()) > spacing.min() / 2:
            notes.append(
                f"{path}: the scan window moves by up to {farthest:.2g} angstrom. Each slice is shifted into the "
                f"window of {reference.name}."
            )
    stacks = InMemoryStacks(path, stack[None], spacing, None if heights is None else heights[finished.slices])
    stacks.first_pixel = (0, finished.lines.start)
    stacks.notes = notes + finished.notes
    return stacks


def _match_pixels(path: Path, slices: list[Slice], reference: Slice, notes: list[str]) -> NDArray[np.float64]:
    """Return the (x, y, heights) stack on the pixels of `reference`, with NaN for the lines that a slice lacks."""
    if differing := [
        image.name for image in slices if not (_same_area(image, reference) or _is_crop(image, reference))
    ]:
        raise InputError(f"{path}: {format_list(differing)} differ in size from {reference.name}. {_ONE_SERIES}")
    shape = reference.image.shape
    images, resampled, cropped = [], [], []
    for image in slices:
        if image.image.shape == shape:
            images.append(image.image)
        elif _same_area(image, reference):
            images.append(_resample(image.image, shape))
            resampled.append(image.name)
        else:
            images.append(image.image)
            cropped.append(image.name)
    if resampled:
        notes.append(
            f"{path}: {format_list(resampled)} are resampled to the {shape[0]} x {shape[1]} pixels of "
            f"{reference.name}, whose area they are taken to show."
        )
    width = min(len(image) for image in images)
    if cropped:
        notes.append(
            f"{path}: {format_list(cropped)} differ in size from {reference.name}. All are taken to have one pixel "
            f"size and one top left corner, and are cut to what they share, {width} pixels in width."
        )
    stack = np.full((width, shape[1], len(images)), np.nan)
    for index, values in enumerate(images):
        top = values[:width, -shape[1] :]
        stack[:, shape[1] - top.shape[1] :, index] = top
    return stack


def _same_area(image: Slice, reference: Slice) -> bool:
    """Images that record no size are taken to show the same area if their sides are in the same proportion."""
    if image.size is not None and reference.size is not None:
        return bool(np.allclose(image.size, reference.size, rtol=_SAME_LENGTH))
    scale_x, scale_y = np.divide(image.image.shape, reference.image.shape)
    return bool(np.isclose(scale_x, scale_y, rtol=_SAME_LENGTH))


def _is_crop(image: Slice, reference: Slice) -> bool:
    """Whether the images differ only by where they end. An instrument's own scans, which have a centre, never do."""
    if image.centre is not None or not np.isclose(len(image.image), len(reference.image), rtol=_MAX_CROP):
        return False
    if image.size is None or reference.size is None:
        return True
    return bool(np.allclose(image.size / image.image.shape, reference.size / reference.image.shape, rtol=_SAME_LENGTH))


def _resample(image: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.float64]:
    from scipy import ndimage

    zoom = np.divide(shape, image.shape)
    return ndimage.zoom(image.astype(np.float64), zoom, order=1, mode="nearest", grid_mode=True)


def _find_shifts(path: Path, slices: list[Slice], reference: Slice) -> NDArray[np.float64]:
    """Return how far each window is from that of `reference` along the scan's axes, as (heights, 2) in angstrom."""
    if reference.centre is None or reference.size is None:
        return np.zeros((len(slices), 2))
    steps = np.array([image.centre for image in slices]) - reference.centre
    rotations = (np.array([image.angle for image in slices]) - reference.angle + 180) % 360 - 180
    is_elsewhere = (np.hypot(*steps.T) > _MAX_SHIFT * reference.size.min()) | (np.abs(rotations) > _MAX_ANGLE)
    if names := [slices[index].name for index in np.flatnonzero(is_elsewhere)]:
        raise InputError(
            f"{path}: {format_list(names)} were scanned at another place or angle than {reference.name}. {_ONE_SERIES}"
        )
    cos, sin = np.cos(np.radians(reference.angle)), np.sin(np.radians(reference.angle))
    return steps @ np.array([[cos, sin], [-sin, cos]])


def _shift_image(image: NDArray[np.float64], pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    """The image's border continues into the part of the window that it did not cover."""
    if not pixels.any():
        return image
    from scipy import ndimage

    return ndimage.shift(image, pixels, order=1, mode="nearest")
