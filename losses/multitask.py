"""The loss of each kind of dense map, as a sum over its labelled pixels."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.multitask import CLASS_MAPS, IGNORE_LABEL, MultitaskLossConfig
from unraster.dataloading.multitask.dataset import DenseBatch
from unraster.losses.base import TaskLoss
from unraster.runtime.device import constant_tensor

_MIN_SALIENCY_WEIGHT = 0.05  # or a crop of only one class would have no loss


@dataclass(frozen=True)
class MultitaskSpec:
    """What a model and its loss must know of the data."""

    outputs: Mapping[str, int]  # the number of channels, by the map's name
    crop: tuple[int, int]  # the height and width of the training images, in pixels
    class_weights: tuple[float, ...] = ()  # for the loss of `semseg`
    fetch_pretrained: bool = False  # False where a checkpoint is about to fill the model


class MultitaskLoss(TaskLoss):
    """One term for each map of the batch, named after it. The outputs have the size of the labels."""

    Config = MultitaskLossConfig

    def counts(self, batch: DenseBatch) -> Mapping[str, Tensor]:
        return {name: labelled_pixels(name, labels).sum() for name, labels in batch.labels.items()}

    def __call__(self, outputs: Mapping[str, Tensor], batch: DenseBatch) -> Mapping[str, Tensor]:
        class_weights = constant_tensor(self.spec.class_weights, self.device)
        return {
            name: dense_loss(name, output, batch.labels[name], self.config.loss.edge_weight, class_weights)
            for name, output in outputs.items()
        }


def labelled_pixels(name: str, labels: Tensor) -> Tensor:
    """Return a (B, H, W) mask of the pixels that have a label, for labels of (B, H, W) or normals of (B, 3, H, W)."""
    if name == "normals":
        return (labels != 0).any(1)
    return labels > 0 if name == "depth" else labels != IGNORE_LABEL


def dense_loss(
    name: str, outputs: Tensor, labels: Tensor, edge_weight: float, class_weights: Tensor | None = None
) -> Tensor:
    """Return the loss of the map `name`, summed over the labelled pixels of (B, channels, H, W) outputs."""
    if name in CLASS_MAPS:
        weights = class_weights if name == "semseg" else None
        losses = functional.cross_entropy(outputs, labels.long(), weights, ignore_index=IGNORE_LABEL, reduction="none")
        return losses.sum()  # on a GPU, cross_entropy's own sum has no deterministic kernel
    loss_mask = labelled_pixels(name, labels)
    if name == "normals":
        lengths = (outputs.square().sum(1, keepdim=True) + 1e-12).sqrt()
        return ((outputs / lengths - labels).abs().sum(1) * loss_mask).sum()
    if name == "depth":
        return ((outputs[:, 0] - labels).abs() * loss_mask).sum()

    positive = labels == 1
    if name == "sal":
        # Each class weighs the other's share. That is taken within an image, so that a batch may be cut up freely.
        share = positive.sum((1, 2), keepdim=True) / loss_mask.sum((1, 2), keepdim=True).clamp(min=1)
        positive_weight = 1 - share.clamp(_MIN_SALIENCY_WEIGHT, 1 - _MIN_SALIENCY_WEIGHT)
        logits = outputs[:, 1] - outputs[:, 0]
    else:
        positive_weight = torch.full((), edge_weight, device=labels.device)
        logits = outputs[:, 0]
    weights = torch.where(positive, positive_weight, 1 - positive_weight) * loss_mask
    return functional.binary_cross_entropy_with_logits(logits, positive.float(), weights, reduction="sum")
