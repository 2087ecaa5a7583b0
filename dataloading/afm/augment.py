"""Batched augmentation of AFM stacks: random crops that move each graph with its image, and noise."""

import functools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unraster.configs.afm.schema import AugmentConfig
from unraster.dataloading.afm.batch import GraphBatch
from unraster.dataloading.afm.image_ops import is_on_image, pixel_ramps, warp
from unraster.runtime.device import constant_tensor

_DRAW_WIDTHS = (1, 1, 2, 1, 1, 1, 1, 2, 1, 1, 2)  # how many numbers each field of `AugmentDraws` takes
RANDOM_NUMBERS = sum(_DRAW_WIDTHS)
_NOISE_STARTS = 1 << 16
# Normalising a blank scan blows its noise up to a deviation of 1.6, or its slope to a height of 3.
_BLANK_NOISE, _BLANK_SLOPE = 2, 3


class AugmentDraws(NamedTuple):
    """All randomness of a batch's augmentation. Each field is uniform in [0, 1), and (B,) unless noted."""

    angle: Tensor
    mirror: Tensor
    crop_position: Tensor  # (B, 2)
    blank: Tensor
    noise_seed: Tensor
    background: Tensor
    noise_level: Tensor
    blank_slope: Tensor  # (B, 2)
    scale: Tensor
    artifact_seed: Tensor
    kept_slices: Tensor  # (B, 2)

    @classmethod
    def from_uniform(cls, numbers: Tensor) -> AugmentDraws:
        """Name the columns of (B, RANDOM_NUMBERS) uniform numbers."""
        return cls(*(columns.squeeze(1) for columns in numbers.split(_DRAW_WIDTHS, 1)))


def crop_randomly(
    images: Tensor, graphs: GraphBatch, pixel_size: float, draws: AugmentDraws, config: AugmentConfig
) -> tuple[Tensor, GraphBatch]:
    """Mirror, rotate, scale and crop each image of (B, heights, x, y) together with its graph.

    A graph that fits the crop, with a margin, lies anywhere in it. On a larger one the crop lies anywhere, and the
    nodes outside it are masked.
    """
    if config.window is None and not (config.rotate or config.mirror or config.scale):
        return images, graphs
    shape = (images.shape[2], images.shape[3])
    if config.window is not None:
        side = round(config.window / pixel_size)
        shape = (side, side)
    angle = 2 * math.pi * draws.angle * config.rotate
    cos, sin = angle.cos(), angle.sin()
    handedness = 1 - 2 * ((draws.mirror < 0.5) & config.mirror)
    rotation = torch.stack([cos, -sin * handedness, sin, cos * handedness], -1).view(-1, 2, 2)
    scale = (config.scale * (2 * draws.scale[:, None, None] - 1)).exp()  # a scanner's calibration is never exact
    forward, backward = rotation * scale, rotation / scale

    # An empty graph is cropped as if it had one node, in the middle of its image.
    middle = (constant_tensor(images.shape[2:], images.device) - 1) / 2
    anchors = torch.cat([graphs.positions[..., :2] / pixel_size, middle.expand(len(images), 1, 2)], 1) @ forward.mT
    absent = torch.cat([~graphs.mask, graphs.mask.any(1, keepdim=True)], 1)[..., None]
    margin = config.margin / pixel_size
    # The crop's corner when the graph touches its low edges, and when it touches its high ones.
    flush_low = anchors.masked_fill(absent, torch.inf).amin(1) - margin
    flush_high = anchors.masked_fill(absent, -torch.inf).amax(1) + margin - (constant_tensor(shape, images.device) - 1)
    corner = torch.lerp(flush_low, flush_high, draws.crop_position)[:, None]

    crops = warp(images, backward.mT, (corner @ backward)[:, 0], shape)
    positions = torch.cat([(anchors[:, :-1] - corner) * pixel_size, graphs.positions[..., 2:]], -1)
    return crops, graphs._replace(positions=positions, mask=graphs.mask & is_on_image(positions, shape, pixel_size))


def add_noise(
    images: Tensor, graphs: GraphBatch, draws: AugmentDraws, config: AugmentConfig
) -> tuple[Tensor, GraphBatch]:
    """Add noise and an offset to each slice of normalised (B, heights, x, y). A few samples become blank scans."""
    if not (config.noise or config.background or config.blank_share):
        return images, graphs
    blank = draws.blank < config.blank_share
    noise = draw_normal(draws.noise_seed, images[0].numel()).view_as(images)
    # In a crowded scan, the background near a molecule is not that of the border. It drifts from slice to slice.
    offset_step = config.background * draws.background[:, None] ** 2 / images.shape[1] ** 0.5
    offsets = noise[:, :, 0, 0].cumsum(1) * offset_step
    deviation = draws.noise_level * torch.where(blank, _BLANK_NOISE, config.noise)
    slope = (2 * _BLANK_SLOPE * draws.blank_slope - _BLANK_SLOPE) * blank[:, None]
    ramp_x, ramp_y = pixel_ramps(images)
    plane = slope[:, 0, None, None] * ramp_x + slope[:, 1, None, None] * ramp_y

    images = (images * ~blank[:, None, None, None]).add_(plane[:, None]).add_(offsets[..., None, None])
    return images.addcmul_(noise, deviation[:, None, None, None]), graphs._replace(mask=graphs.mask & ~blank[:, None])


def drop_slices(images: Tensor, draws: AugmentDraws, config: AugmentConfig) -> Tensor:
    """Keep only a few slices of some stacks of (B, heights, x, y), and interpolate the others, as prediction does."""
    if not config.drop_slices:
        return images
    slices = images.shape[1]
    happens, share = draws.kept_slices.unbind(1)
    kept = torch.where(happens < config.drop_slices, 1 + (share**2.2 * (slices - 1)).long(), slices)  # mostly few
    return (_interpolation_matrices(slices, images.device)[kept - 1] @ images.flatten(2)).view_as(images)


@functools.cache
def _interpolation_matrices(slices: int, device: torch.device) -> Tensor:
    """Return (kept - 1, slices, slices): the weights that fill a stack from evenly spread slices, the nearest too."""
    matrices = np.zeros((slices, slices, slices), np.float32)
    for count, matrix in enumerate(matrices, 1):
        kept = np.linspace(slices - 1, 0, count).round().astype(int)[::-1]
        matrix[:, kept] = np.transpose([np.interp(np.arange(slices), kept, row) for row in np.eye(count)])
    return torch.from_numpy(matrices).to(device)


def draw_normal(seeds: Tensor, length: int) -> Tensor:
    """Return (B, length) standard normal numbers for (B,) seeds in [0, 1).

    Each row is a stretch of one fixed noise, which is as good as a generator for each sample, and far quicker.
    """
    stretches = _fixed_noise(length + _NOISE_STARTS, seeds.device).unfold(0, length, 1)
    return stretches.index_select(0, (seeds * _NOISE_STARTS).long())


@functools.cache
def _fixed_noise(size: int, device: torch.device) -> Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(0)).to(device)
