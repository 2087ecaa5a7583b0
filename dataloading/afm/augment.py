"""Batched augmentation that moves each graph with its image."""

import functools
import math

import torch
from torch import Tensor

from unraster.configs.afm.schema import AugmentConfig
from unraster.dataloading.afm.batch import GraphBatch
from unraster.dataloading.afm.image_ops import warp
from unraster.runtime.device import constant_tensor

RANDOM_NUMBERS = 12  # for each sample: four for its view, six to disturb it, one for its scale and one to wear it
_NOISE_STARTS = 1 << 16


def on_image(positions: Tensor, shape: tuple[int, ...], pixel_size: float) -> Tensor:
    """Which of the positions (..., D) lie on some pixel."""
    pixels = positions[..., : len(shape)] / pixel_size
    return ((pixels >= -0.5) & (pixels <= constant_tensor(shape, positions.device) - 0.5)).all(-1)


def random_views(
    images: Tensor, graphs: GraphBatch, pixel_size: float, random: Tensor, config: AugmentConfig
) -> tuple[Tensor, GraphBatch]:
    """Mirror and turn each image (B, C, X, Y) with its graph, and look at both through a shifted window.

    A graph that fits the window, with a margin, lies anywhere in it. On a larger one the window lies anywhere, and
    the nodes outside it are masked. `random` is (B, RANDOM_NUMBERS) in [0, 1), and decides everything.
    """
    if config.window is None and not (config.rotate or config.mirror or config.scale):
        return images, graphs
    rows, columns = images.shape[2:] if config.window is None else [round(config.window / pixel_size)] * 2
    shape = rows, columns
    angle = 2 * math.pi * random[:, 0] * config.rotate
    cos, sin, hand = angle.cos(), angle.sin(), 1 - 2 * ((random[:, 1] < 0.5) & config.mirror)
    motion = torch.stack([cos, -sin * hand, sin, cos * hand], -1).view(-1, 2, 2)
    scale = (config.scale * (2 * random[:, 10, None, None] - 1)).exp()  # a scanner's calibration is never exact
    motion, back = motion * scale, motion / scale

    # An empty graph is looked at as if it had one node, in the middle of its image.
    middle = (constant_tensor(images.shape[2:], images.device) - 1) / 2
    anchors = torch.cat([graphs.positions[..., :2] / pixel_size, middle.expand(len(images), 1, 2)], 1) @ motion.mT
    absent = torch.cat([~graphs.mask, graphs.mask.any(1, keepdim=True)], 1)[..., None]
    margin = config.margin / pixel_size
    flush_low = anchors.masked_fill(absent, torch.inf).amin(1) - margin
    flush_high = anchors.masked_fill(absent, -torch.inf).amax(1) + margin - (constant_tensor(shape, images.device) - 1)
    corner = torch.lerp(flush_low, flush_high, random[:, 2:4])[:, None]

    views = warp(images, back.mT, (corner @ back)[:, 0], shape)
    positions = torch.cat([(anchors[:, :-1] - corner) * pixel_size, graphs.positions[..., 2:]], -1)
    return views, graphs._replace(positions=positions, mask=graphs.mask & on_image(positions, shape, pixel_size))


def disturb(images: Tensor, graphs: GraphBatch, random: Tensor, config: AugmentConfig) -> tuple[Tensor, GraphBatch]:
    """Add noise to normalised images (B, C, X, Y) and shift each slice's level. A few become blank scans."""
    if not (config.noise or config.background or config.blank_share):
        return images, graphs
    blank = random[:, 4] < config.blank_share
    noise = noise_stretches(random[:, 5], images[0].numel()).view_as(images)
    # In a crowded scan, the background near a molecule is not that of the border. It drifts from slice to slice.
    levels = noise[:, :, 0, 0].cumsum(1) * (config.background * random[:, 6:7] ** 2 / images.shape[1] ** 0.5)
    # Normalising a blank scan blows its noise up to a deviation of 1.6, or its slope to a height of 3.
    deviation = random[:, 7] * torch.where(blank, 2, config.noise)
    slope = (6 * random[:, 8:10] - 3) * blank[:, None]
    along_x, along_y = (torch.linspace(-1, 1, size, device=images.device) for size in images.shape[2:])
    plane = slope[:, 0, None, None] * along_x[:, None] + slope[:, 1, None, None] * along_y

    images = (images * ~blank[:, None, None, None]).add_(plane[:, None]).add_(levels[..., None, None])
    return images.addcmul_(noise, deviation[:, None, None, None]), graphs._replace(mask=graphs.mask & ~blank[:, None])


def noise_stretches(random: Tensor, length: int) -> Tensor:
    """(B, length) normal numbers. A stretch of one fixed noise is as good as a generator for each, and far quicker."""
    stretches = _noise(length + _NOISE_STARTS, random.device).unfold(0, length, 1)
    return stretches.index_select(0, (random * _NOISE_STARTS).long())


@functools.cache
def _noise(size: int, device: torch.device) -> Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(0)).to(device)
