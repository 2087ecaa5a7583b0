"""From the slices that a file has to those that a model takes: the farthest first, and evenly spaced."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unraster.dataloading.afm.image_ops import normalise_slices
from unraster.dataloading.afm.readers.base import BadPixels, StackFile
from unraster.errors import InputError

USUAL_STEP = 0.1  # angstrom
_STEPS = (0.005, 1.0)  # beyond these, the unit is surely another
_FEWEST_SLICES, _LOOKED_AT, _SHARPER = 3, 8, 2.5


class Wanted(NamedTuple):
    """What the model takes, and what the user has said of the file."""

    slices: int | None = None  # None for as many as the file has
    steps: tuple[float, float] | None = None  # the least and the greatest that the model was trained on
    z_step: float | None = None
    order: str | None = None


class Heights:
    def __init__(self, file: StackFile, wanted: Wanted, pixel_size: float) -> None:
        self.slices, self.notes = wanted.slices or file.slices, list[str]()
        if file.slices < min(_FEWEST_SLICES, self.slices):
            raise InputError(
                f"{file.path} has {file.slices} height(s), and the model needs a series of about {self.slices}. "
                "Give a folder or a file with all the heights of one scan."
            )
        if wanted.z_step and not _STEPS[0] <= wanted.z_step <= _STEPS[1]:
            raise InputError(
                f"{file.path}: a step of {wanted.z_step:g} between heights is not {_STEPS[0]:g} to {_STEPS[1]:g} "
                "angstrom. Give --z-step, or data.z_step, in angstrom: 10 pm is 0.1."
            )
        recorded, certain = file.heights(), file.order_is_certain
        if (
            recorded is not None
            and not _STEPS[0] < np.median(np.ptp(recorded, axis=1)) / max(file.slices - 1, 1) < _STEPS[1]
        ):
            recorded, certain = None, False
        unknown_step = float(np.clip(USUAL_STEP, *(wanted.steps or _STEPS)))
        falling = np.tile(-np.arange(file.slices, dtype=float), (file.samples, 1))
        heights = falling * unknown_step if recorded is None else recorded
        if wanted.z_step:
            heights = wanted.z_step * heights.argsort(1).argsort(1).astype(float)
        if wanted.order:
            heights = np.sort(heights)[:, :: -1 if wanted.order == "far-first" else 1]
        elif not certain and (recorded is None or recorded[0, 0] < recorded[0, -1]):
            _require_order(file, heights[0], pixel_size)
        self._heights = heights - heights.min(1, keepdims=True)
        own = self._heights.max(1) / max(self.slices - 1, 1)
        # A model of unknown step takes a stack of its own length as it is.
        self._steps = own.clip(
            *(wanted.steps or ((0, np.inf) if self.slices == file.slices else (USUAL_STEP, USUAL_STEP)))
        )
        self.as_stored = self.slices == file.slices and np.abs(self._levels(slice(None)) - self._heights).max() < 0.005
        self.steps = float(self._steps.min()), float(self._steps.max())
        if recorded is None and not (wanted.z_step and wanted.order):
            assumed = [f"{unknown_step:.3g} angstrom apart (--z-step)"] * (not wanted.z_step) + [
                "the farthest first (--order)"
            ] * (not wanted.order)
            self.notes.append(f"{file.path} records no heights. Its slices are taken to be {', and '.join(assumed)}.")
        if (short := (self._steps - own).max() * (self.slices - 1)) > 0.05:
            self.notes.append(
                f"{file.path} spans {short:.2g} angstrom less than the model takes: its farthest slice is repeated."
            )

    def resampled(self, stacks: Tensor, indices: NDArray[np.int64]) -> Tensor:
        """Of normalised (B, heights, x, y). The nearest slice, which shows the most, is always kept."""
        weights = []
        for heights, levels in zip(self._heights[indices], self._levels(indices), strict=True):
            distinct, owners = np.unique(heights.round(3), return_inverse=True)
            means = (owners == np.arange(len(distinct))[:, None]) / np.bincount(owners)[:, None]  # of repeated scans
            weights.append([np.interp(levels, distinct, column) for column in means.T])
        return (torch.tensor(np.array(weights)).float().mT @ stacks.flatten(2)).unflatten(2, stacks.shape[2:])

    def _levels(self, indices: NDArray[np.int64] | slice) -> NDArray[np.float64]:
        return self._steps[indices, None] * np.arange(self.slices)[::-1]


def _require_order(file: StackFile, heights: NDArray[np.float64], pixel_size: float) -> None:
    """Atoms show only near the sample. A stack that is far sharper where it should be far is the other way round."""
    if file.slices < _FEWEST_SLICES:
        return
    ratios, third = [], file.slices // 3
    for index in range(min(file.samples, _LOOKED_AT)):
        try:
            stack = torch.from_numpy(file.pixels(np.array([index]))[0][..., np.argsort(-heights)]).permute(2, 0, 1)
        except BadPixels:  # which are reported where all of them can be
            continue
        sharpness = _sharpness(normalise_slices(stack[None])[0], pixel_size)
        ratios.append(float(sharpness[:third].mean() / sharpness[-third:].mean()))
    if ratios and np.median(ratios) > _SHARPER:
        first = "farthest" if heights[0] > heights[-1] else "nearest"
        raise InputError(
            f"{file.path} should have its {first} slice first, but looks the other way round. "
            "Say which it is: --order near-first or --order far-first; to train or evaluate, data.order."
        )


def _sharpness(slices: Tensor, pixel_size: float) -> Tensor:
    """Each slice's share of detail of an angstrom or two. Finer detail is mostly noise."""
    cell = int(np.clip(round(0.5 / pixel_size), 1, min(slices.shape[1:]) // 8))
    smooth = functional.avg_pool2d(functional.avg_pool2d(slices, cell), 2, 1)
    detail = smooth[:, 1:-1, 1:-1] - functional.avg_pool2d(smooth, 3, 1)
    return (detail.var((1, 2)) + 1e-9) / (smooth.var((1, 2)) + 1e-6)
