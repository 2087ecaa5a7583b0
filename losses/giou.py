"""How well two boxes overlap, as a loss can use it."""

import functools

import torch
from torch import Tensor


def giou(centres: Tensor, sizes: Tensor, other_centres: Tensor, other_sizes: Tensor) -> Tensor:
    """Generalised intersection over union (Rezatofighi et al., 2019) of boxes (..., D), pair by pair, in any D."""
    lows = torch.stack([centres - sizes / 2, other_centres - other_sizes / 2])
    highs = torch.stack([centres + sizes / 2, other_centres + other_sizes / 2])
    shared, hull = _volume((highs.amin(0) - lows.amax(0)).clamp(min=0)), _volume(highs.amax(0) - lows.amin(0))
    union = _volume(sizes) + _volume(other_sizes) - shared
    return shared / union - (hull - union) / hull


def _volume(sides: Tensor) -> Tensor:
    """`prod` would stall a GPU in its backward pass, to look for zeros."""
    return functools.reduce(torch.mul, sides.unbind(-1))
