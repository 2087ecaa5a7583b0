"""Augmentation with the artefacts of a real microscope: noise, drift, a tilted background, streaks, spikes and gaps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from unraster.configs.afm.schema import AugmentConfig
from unraster.dataloading.afm.augment import draw_normal
from unraster.dataloading.afm.image_ops import normalise_slices, pixel_ramps

_CUTOUT_TRIES = 5  # for each slice
_CUTOUT_AREAS = (0.2, 3.5)  # the least and the greatest, in square angstroms
_SHARE_WITHOUT_CUTOUTS, _SHARE_WITHOUT_DRIFT, _SHARE_WITH_SPIKES = 0.3, 0.2, 0.1  # of the samples
_SPIKE_THRESHOLD, _SPIKE_HEIGHT = 3.6, 12  # in standard deviations of the pixel noise


class _SampleDraws(NamedTuple):
    """How strong each artefact is in a sample. Each field is (B, 1, 1, 1), uniform in [0, 1]."""

    gain_spread: Tensor  # between the slices
    gain: Tensor
    fading: Tensor  # of the contrast with height
    tilt: Tensor
    streaks: Tensor
    grain: Tensor
    drift: Tensor
    cutouts: Tensor


class _SliceDraws(NamedTuple):
    """Each field is (B, heights), standard normal. Those that hold for a whole stack use its first slice's number."""

    gain: Tensor
    slope_x: Tensor
    slope_y: Tensor
    drift_x: Tensor
    drift_y: Tensor
    renormalise: Tensor


class _CutoutDraws(NamedTuple):
    """Each field is (B, heights, tries), uniform in [0, 1]."""

    happens: Tensor
    area: Tensor
    aspect: Tensor
    x: Tensor
    y: Tensor
    fill: Tensor


def add_scan_artifacts(stacks: Tensor, pixel_size: float, seeds: Tensor, config: AugmentConfig) -> Tensor:
    """Add drift, gain, tilt, streaks, spikes and cutouts to normalised stacks of (B, heights, x, y).

    `seeds` is (B,) in [0, 1), and decides all that happens to a sample.
    """
    if not (config.grain or config.drift or config.tilt or config.cutouts):
        return stacks
    _, slices, rows, columns = stacks.shape
    for_samples, for_slices, for_cutouts, line_noise, pixel_noise = _draw_normal_arrays(
        seeds,
        (len(_SampleDraws._fields),),
        (slices, len(_SliceDraws._fields)),
        (slices, _CUTOUT_TRIES, len(_CutoutDraws._fields)),
        (slices, max(rows, columns)),
        (slices, rows, columns),
    )
    strength = _SampleDraws(*torch.special.ndtr(for_samples)[..., None, None, None].unbind(1))
    per_slice = _SliceDraws(*for_slices.unbind(-1))
    cutouts = _CutoutDraws(*torch.special.ndtr(for_cutouts).unbind(-1))

    drift_steps = torch.stack([per_slice.drift_x, per_slice.drift_y], -1)
    stacks = _add_drift(stacks, drift_steps, strength.drift.flatten(), config.drift / pixel_size)
    log_gain = 0.1 * per_slice.gain[..., None, None] * strength.gain_spread + 0.4 * (strength.gain - 0.5)
    stacks = stacks * log_gain.exp()

    # Far slices have less contrast, so whatever does not depend on the height shows more in them.
    farness = torch.linspace(1, 0, slices, device=stacks.device)[:, None, None]
    visibility = 1 + (2.5 * farness - 0.8) * (2 * strength.fading - 1).clamp(min=0)
    ramp_x, ramp_y = pixel_ramps(stacks)
    plane = per_slice.slope_x[:, :1, None, None] * ramp_x + per_slice.slope_y[:, :1, None, None] * ramp_y
    stacks = stacks + config.tilt * strength.tilt**3 * visibility * plane

    streaks = 2 * strength.streaks - 1  # its sign picks the axis that they run along
    grain = pixel_noise + _SPIKE_HEIGHT * (pixel_noise > _SPIKE_THRESHOLD) * (streaks.abs() < _SHARE_WITH_SPIKES)
    grain += 0.5 * streaks**4 * torch.where(streaks > 0, line_noise[..., :rows, None], line_noise[..., None, :columns])
    stacks = stacks.addcmul_(grain, config.grain * strength.grain**2 * visibility)

    cutout_probability = config.cutouts * (strength.cutouts.flatten() > _SHARE_WITHOUT_CUTOUTS)
    stacks = _add_cutouts(stacks, cutouts, cutout_probability, pixel_size)
    # A scan is normalised after all this has happened to it, and may be as tight as this crop or far wider.
    return torch.where(per_slice.renormalise[:, :1, None, None] > 0, normalise_slices(stacks), stacks)


def _draw_normal_arrays(seeds: Tensor, *shapes: tuple[int, ...]) -> list[Tensor]:
    """Return standard normal numbers of (B, *shape) for each shape."""
    sizes = [math.prod(shape) for shape in shapes]
    parts = draw_normal(seeds, sum(sizes)).split(sizes, 1)
    return [part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)]


def _add_drift(stacks: Tensor, steps: Tensor, strength: Tensor, max_pixels: float) -> Tensor:
    """Shift each slice against its neighbour by whole pixels. The nearest slice stays under its labels."""
    step_size = 0.55 * max_pixels * (strength - _SHARE_WITHOUT_DRIFT).clamp(min=0)[:, None, None]
    steps = (steps + 0.5 * steps[:, -1:]) * step_size  # the nearest slice's unused step gives all a common direction
    shifts = (steps.flip(1).cumsum(1) - steps[:, -1:]).flip(1).clamp(-max_pixels, max_pixels).round().long()
    _, _, rows, columns = stacks.shape
    source_rows = (torch.arange(rows, device=stacks.device) + shifts[..., :1]).clamp(0, rows - 1)
    source_columns = (torch.arange(columns, device=stacks.device) + shifts[..., 1:]).clamp(0, columns - 1)
    sources = source_rows[..., None] * columns + source_columns[:, :, None]
    return stacks.flatten(2).gather(2, sources.flatten(2)).view_as(stacks)


def _add_cutouts(stacks: Tensor, draws: _CutoutDraws, probability: Tensor, pixel_size: float) -> Tensor:
    """Fill small rectangles of each slice with one value. `probability` is (B,), for each try."""

    def covers(size: int, centre: Tensor, length: Tensor) -> Tensor:
        distances = (torch.arange(size, device=stacks.device) - size * centre[..., None]).abs()
        return (distances < length[..., None] / 2).float()

    least, most = _CUTOUT_AREAS
    side = (least * (most / least) ** draws.area).sqrt() / pixel_size * (draws.happens < probability[:, None, None])
    stretch = 10 ** (draws.aspect - 0.5)
    in_rows = covers(stacks.shape[2], draws.x, side * stretch)
    in_columns = covers(stacks.shape[3], draws.y, side / stretch)
    fill = stacks.mean((2, 3), keepdim=True) * draws.fill[..., :1, None]
    return torch.where(in_rows.mT @ in_columns > 0, fill, stacks)
