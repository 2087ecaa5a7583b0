"""The losses of a heat map that should peak at one place."""

import torch
from torch import Tensor


def heat_map_losses(logits: Tensor, cells_xy: Tensor) -> dict[str, Tensor]:
    """(B,) of each, for (B, N, N) logits and true places (B, 2) in cells, which may lie between them."""
    cells = torch.arange(logits.shape[-1], device=logits.device)
    log_chances = logits.flatten(1).log_softmax(1).view_as(logits)
    columns, rows = (1 - (cells - cells_xy[..., None]).abs()).clamp(min=0).unbind(1)
    # SOMatch's target is the one nearest cell, which weighs as much as all the others.
    hot_columns, hot_rows = (cells == (cells_xy[..., None] + 0.5).floor()).unbind(1)
    hot = (hot_rows[:, :, None] & hot_columns[:, None]).float()
    return {
        "cross_entropy": -(rows[:, :, None] * columns[:, None] * log_chances).sum((1, 2)),
        "mse": ((log_chances.exp() - hot).square() * (1 + hot * (len(cells) ** 2 - 2))).mean((1, 2)),
        "sparsity": logits.abs().sum((1, 2)),
    }
