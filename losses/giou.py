"""Generalised intersection over union, which has a gradient also for boxes that do not overlap."""

import functools

import torch
from torch import Tensor


def giou(centres: Tensor, sizes: Tensor, other_centres: Tensor, other_sizes: Tensor) -> Tensor:
    """Return the generalised IoU (Rezatofighi et al., 2019) of pairs of axis-aligned boxes, in (-1, 1].

    All arguments have the same shape (..., D) and unit, for any number of axes D. The result is (...).
    """
    lows = torch.stack([centres - sizes / 2, other_centres - other_sizes / 2])
    highs = torch.stack([centres + sizes / 2, other_centres + other_sizes / 2])
    intersection = _volume((highs.amin(0) - lows.amax(0)).clamp(min=0))
    hull = _volume(highs.amax(0) - lows.amin(0))
    union = _volume(sizes) + _volume(other_sizes) - intersection
    return intersection / union - (hull - union) / hull


def _volume(sides: Tensor) -> Tensor:
    """`prod` would stall a GPU in its backward pass, to look for zeros."""
    return functools.reduce(torch.mul, sides.unbind(-1))
