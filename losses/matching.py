"""The losses of a matcher's heat map, which should peak at the template's position, and of the match filters."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.matching import FilterLossConfig, PairData
from unraster.dataloading.matching.dataset import TemplateBatch
from unraster.dataloading.matching.filter_dataset import FilterBatch
from unraster.losses.base import TaskLoss


class HeatMapLoss(TaskLoss):
    """The terms of `heat_map_losses` for a matcher's logits, and the `error` of their peaks in radar pixels."""

    gauges = ("error",)

    def counts(self, batch: TemplateBatch) -> Mapping[str, int]:
        terms = [name for name, weight in self.config.train.loss_weights.items() if weight]  # only these are logged
        return dict.fromkeys([*terms, *self.gauges], len(batch.offsets))

    def __call__(self, outputs: Tensor, batch: TemplateBatch) -> Mapping[str, Tensor]:
        stride = heat_map_stride(outputs, self.config.data)
        terms = heat_map_losses(outputs, batch.offsets / stride)
        offsets, _ = locate_peaks(outputs.detach(), stride)
        terms["error"] = (offsets - batch.offsets).norm(dim=1)
        return {name: values.sum() for name, values in terms.items()}


class FilterLoss(TaskLoss):
    """The weighted binary cross-entropy of (B,) logits that a match is good."""

    Config = FilterLossConfig

    def counts(self, batch: FilterBatch) -> Mapping[str, int]:
        return {"bce": len(batch.good)}

    def __call__(self, outputs: Tensor, batch: FilterBatch) -> Mapping[str, Tensor]:
        weights = 1 + (self.config.loss.positive_weight - 1) * batch.good
        return {"bce": functional.binary_cross_entropy_with_logits(outputs, batch.good, weights, reduction="sum")}


def heat_map_stride(logits: Tensor, data: PairData) -> float:
    """Return the radar pixels between the cells of a (B, cells, cells) heat map, which spans all possible offsets."""
    return data.max_offset / (logits.shape[-1] - 1)


def heat_map_losses(logits: Tensor, true_xy: Tensor) -> dict[str, Tensor]:
    """Return each term as (B,), for (B, cells, cells) logits and (B, 2) true positions in fractional cells."""
    cells = torch.arange(logits.shape[-1], device=logits.device)
    log_probs = logits.flatten(1).log_softmax(1).view_as(logits)
    column_weights, row_weights = (1 - (cells - true_xy[..., None]).abs()).clamp(min=0).unbind(1)
    bilinear_target = row_weights[:, :, None] * column_weights[:, None]
    # SOMatch's target is the one nearest cell, which weighs as much as all the others.
    nearest_column, nearest_row = (cells == (true_xy[..., None] + 0.5).floor()).unbind(1)
    one_hot = (nearest_row[:, :, None] & nearest_column[:, None]).float()
    return {
        "cross_entropy": -(bilinear_target * log_probs).sum((1, 2)),
        "mse": ((log_probs.exp() - one_hot).square() * (1 + one_hot * (len(cells) ** 2 - 2))).mean((1, 2)),
        "sparsity": logits.abs().sum((1, 2)),
    }


def locate_peaks(logits: Tensor, stride: float) -> tuple[Tensor, Tensor]:
    """Return the (B, 2) (x, y) offsets, in pixels, at which (B, cells, cells) heat maps peak, and (B,) scores.

    An offset is the centroid of the 3 x 3 cells around the highest one, and its score is their total probability.
    """
    cells = torch.arange(logits.shape[-1], device=logits.device)
    probs = logits.flatten(1).softmax(1).view_as(logits)
    peak = logits.flatten(1).argmax(1, keepdim=True)
    near_rows = (cells - peak // len(cells)).abs() <= 1
    near_columns = (cells - peak % len(cells)).abs() <= 1
    near_probs = probs * near_rows[:, :, None] * near_columns[:, None]
    scores = near_probs.sum((1, 2))
    x = (near_probs.sum(1) * cells).sum(1)
    y = (near_probs.sum(2) * cells).sum(1)
    return stride * torch.stack([x, y], 1) / scores[:, None], scores
