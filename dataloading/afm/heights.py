"""From the slices that a file has to those that a model takes: the farthest first, and evenly spaced."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unraster.dataloading.afm.image_ops import normalise_slices
from unraster.dataloading.afm.readers.base import BadPixels, StackFile
from unraster.errors import InputError, OptionName, flag_name

# Lengths are in angstrom.
_USUAL_STEP = 0.1
_MIN_STEP, _MAX_STEP = 0.005, 1.0  # beyond these, the unit is surely another
_SAME_HEIGHT = 0.005  # slices that are off by less need no resampling
_NOTABLE_SHORTFALL = 0.05  # of a stack's span of heights
_MIN_SLICES = 3
_ORDER_CHECK_SAMPLES = 8
_REVERSED_SHARPNESS = 2.5  # a stack is reversed if its far slices are this many times sharper than its near ones
_DETAIL_SIZE = 0.5  # anything finer is mostly noise


class HeightSpec(NamedTuple):
    """The heights that a model takes, and what the user has said of a file's."""

    slices: int | None = None  # None for as many as the file has
    step_range: tuple[float, float] | None = None  # the least and the greatest step that the model was trained on
    z_step: float | None = None
    order: str | None = None
    option_name: OptionName = flag_name  # how messages spell `z_step` and `order`
    takes_few_slices: bool = False  # whether the model has learned from one or two


class HeightResampler:
    """Works out the height of each slice of a file, and interpolates its stacks at the heights of a `HeightSpec`."""

    def __init__(self, file: StackFile, spec: HeightSpec, pixel_size: float) -> None:
        self.slices = spec.slices or file.slices
        if file.slices < min(_MIN_SLICES, self.slices) and not spec.takes_few_slices:
            raise InputError(
                f"{file.path} has {file.slices} height(s), and the model needs a series of about {self.slices}. "
                "Give a folder or a file with all the heights of one scan. `unraster identify` takes a single image."
            )
        self._heights, self.notes = find_heights(file, spec, pixel_size)

        spanning_steps = self._heights.max(1) / max(self.slices - 1, 1)  # with which the slices would span each stack
        if spec.step_range and spec.takes_few_slices:  # it has learned from short series that were spread out
            self._steps = spanning_steps.clip(max=spec.step_range[1])
        elif spec.step_range:
            self._steps = spanning_steps.clip(*spec.step_range)
        elif self.slices == file.slices:  # a model of unknown step takes a stack of its own length as it is
            self._steps = spanning_steps
        else:
            self._steps = spanning_steps.clip(_USUAL_STEP, _USUAL_STEP)
        self.step_range = float(self._steps.min()), float(self._steps.max())
        self.is_identity = (
            self.slices == file.slices and np.abs(self._targets(slice(None)) - self._heights).max() < _SAME_HEIGHT
        )
        shortfall = (self._steps - spanning_steps).max() * (self.slices - 1)
        if shortfall > _NOTABLE_SHORTFALL:
            self.notes.append(
                f"{file.path} spans {shortfall:.2g} angstrom less than the model takes: its farthest slice is repeated."
            )

    def resample(self, stacks: Tensor, indices: NDArray[np.int64]) -> Tensor:
        """Interpolate the normalised stacks (B, heights, x, y) of the samples `indices` at the model's heights.

        The nearest slice, which shows the most, is always kept. Slices that were scanned at one height are averaged.
        """
        weights = []
        for heights, targets in zip(self._heights[indices], self._targets(indices), strict=True):
            distinct, height_index = np.unique(heights.round(3), return_inverse=True)
            averaging = (height_index == np.arange(len(distinct))[:, None]) / np.bincount(height_index)[:, None]
            weights.append([np.interp(targets, distinct, column) for column in averaging.T])
        return (torch.tensor(np.array(weights)).float().mT @ stacks.flatten(2)).unflatten(2, stacks.shape[2:])

    def model_heights(self, index: int) -> NDArray[np.float64]:
        """Return the height above the nearest slice that each resampled slice of a sample shows."""
        return self._targets(np.array([index]))[0].clip(max=self._heights[index].max())

    def _targets(self, indices: NDArray[np.int64] | slice) -> NDArray[np.float64]:
        return self._steps[indices, None] * np.arange(self.slices)[::-1]


def find_heights(file: StackFile, spec: HeightSpec, pixel_size: float) -> tuple[NDArray[np.float64], list[str]]:
    """Return the (samples, slices) heights above each stack's nearest slice, and notes on what had to be assumed."""
    if spec.z_step and not _MIN_STEP <= spec.z_step <= _MAX_STEP:
        raise InputError(
            f"{file.path}: a step of {spec.z_step:g} between heights is not {_MIN_STEP:g} to {_MAX_STEP:g} "
            f"angstrom. Give {spec.option_name('z_step')} in angstrom: 10 pm is 0.1."
        )
    heights = file.heights()
    assumptions = []
    if heights is not None and _MIN_STEP < np.median(np.ptp(heights, axis=1)) / max(file.slices - 1, 1) < _MAX_STEP:
        doubtful_order = not file.order_is_certain and heights[0, 0] < heights[0, -1]
    else:
        doubtful_order = True
        step = float(np.clip(_USUAL_STEP, *(spec.step_range or (_MIN_STEP, _MAX_STEP))))
        heights = np.tile(-np.arange(file.slices, dtype=float), (file.samples, 1)) * step
        if not spec.z_step:
            assumptions.append(f"{step:.3g} angstrom apart ({spec.option_name('z_step')})")
        if not spec.order:
            assumptions.append(f"the farthest first ({spec.option_name('order')})")

    if spec.z_step:
        heights = spec.z_step * heights.argsort(1).argsort(1).astype(float)
    if spec.order == "far-first":
        heights = np.sort(heights)[:, ::-1]
    elif spec.order:
        heights = np.sort(heights)
    elif doubtful_order:
        _check_order(file, heights[0], pixel_size, spec.option_name("order"))
    notes = []
    if assumptions and file.slices > 1:
        notes.append(f"{file.path} records no heights. Its slices are taken to be {', and '.join(assumptions)}.")
    return heights - heights.min(1, keepdims=True), notes


def _check_order(file: StackFile, heights: NDArray[np.float64], pixel_size: float, option: str) -> None:
    """Refuse stacks that are far sharper where they should be far, as atoms show only near the sample."""
    if file.slices < _MIN_SLICES:
        return
    third = file.slices // 3
    ratios = []
    for index in range(min(file.samples, _ORDER_CHECK_SAMPLES)):
        try:
            stack = torch.from_numpy(file.pixels(np.array([index]))[0][..., np.argsort(-heights)]).permute(2, 0, 1)
        except BadPixels:  # which are reported where all of them can be
            continue
        sharpness = _sharpness(normalise_slices(stack[None])[0], pixel_size)
        ratios.append(float(sharpness[:third].mean() / sharpness[-third:].mean()))
    if ratios and np.median(ratios) > _REVERSED_SHARPNESS:
        first = "farthest" if heights[0] > heights[-1] else "nearest"
        raise InputError(
            f"{file.path} should have its {first} slice first, but looks the other way round. "
            f"Say which it is: {option} near-first or {option} far-first."
        )


def _sharpness(slices: Tensor, pixel_size: float) -> Tensor:
    """Return, for each slice of (heights, x, y), the share of its variance that is detail of an angstrom or two."""
    cell = int(np.clip(round(_DETAIL_SIZE / pixel_size), 1, min(slices.shape[1:]) // 8))
    smooth = functional.avg_pool2d(functional.avg_pool2d(slices, cell), 2, 1)
    detail = smooth[:, 1:-1, 1:-1] - functional.avg_pool2d(smooth, 3, 1)
    return (detail.var((1, 2)) + 1e-9) / (smooth.var((1, 2)) + 1e-6)
