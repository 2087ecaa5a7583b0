"""Batched augmentation that moves each graph with its image."""

import math

import torch
from torch import Tensor

from ..configs.afm import AugmentConfig
from ..graphs.graph import GraphBatch
from .images import warp

RANDOM_NUMBERS = 4


def on_image(positions: Tensor, shape: tuple[int, ...], pixel_size: float) -> Tensor:
    """Which of the positions (..., D) lie on some pixel."""
    pixels = positions[..., : len(shape)] / pixel_size
    return ((pixels >= -0.5) & (pixels <= positions.new_tensor(shape) - 0.5)).all(-1)


def random_views(
    images: Tensor, graphs: GraphBatch, pixel_size: float, random: Tensor, config: AugmentConfig
) -> tuple[Tensor, GraphBatch]:
    """Mirror and turn each image (B, C, X, Y) with its graph, and look at both through a shifted square window.

    A graph that fits the window, with a margin, lies anywhere in it. On a larger one the window lies anywhere, and
    the nodes outside it are masked. `random` is (B, RANDOM_NUMBERS) in [0, 1), and decides everything.
    """
    side = round(config.window / pixel_size)
    angle = 2 * math.pi * random[:, 0] * config.rotate
    cos, sin, hand = angle.cos(), angle.sin(), 1 - 2 * ((random[:, 1] < 0.5) & config.mirror)
    motion = torch.stack([cos, -sin * hand, sin, cos * hand], -1).view(-1, 2, 2)

    # An empty graph is looked at as if it had one node, in the middle of its image.
    middle = (random.new_tensor(images.shape[2:]) - 1) / 2
    anchors = torch.cat([graphs.positions[..., :2] / pixel_size, middle.expand(len(images), 1, 2)], 1) @ motion.mT
    absent = torch.cat([~graphs.mask, graphs.mask.any(1, keepdim=True)], 1)[..., None]
    margin = config.margin / pixel_size
    flush_low = anchors.masked_fill(absent, torch.inf).amin(1) - margin
    flush_high = anchors.masked_fill(absent, -torch.inf).amax(1) + margin - (side - 1)
    corner = torch.lerp(flush_low, flush_high, random[:, 2:4])[:, None]

    views = warp(images, motion.mT, (corner @ motion)[:, 0], (side, side))
    positions = torch.cat([(anchors[:, :-1] - corner) * pixel_size, graphs.positions[..., 2:]], -1)
    return views, graphs._replace(positions=positions, mask=graphs.mask & on_image(positions, (side, side), pixel_size))
