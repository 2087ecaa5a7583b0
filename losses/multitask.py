"""The loss of each kind of map, as a sum over its known pixels."""

import torch
from torch import Tensor
from torch.nn import functional

from unraster.configs.multitask import IGNORE


def known(name: str, labels: Tensor) -> Tensor:
    """(B, H, W)"""
    if name == "normals":
        return (labels != 0).any(1)
    return labels > 0 if name == "depth" else labels != IGNORE


def map_loss(
    name: str, outputs: Tensor, labels: Tensor, edge_weight: float, class_weights: Tensor | None = None
) -> Tensor:
    """`outputs` are (B, channels, H, W)."""
    if name in ("semseg", "human_parts"):
        weights = class_weights if name == "semseg" else None
        # Summed afterwards: on a GPU, its own sum has no deterministic kernel.
        return functional.cross_entropy(outputs, labels.long(), weights, ignore_index=IGNORE, reduction="none").sum()
    valid = known(name, labels)
    if name == "normals":
        lengths = (outputs.square().sum(1, keepdim=True) + 1e-12).sqrt()
        return ((outputs / lengths - labels).abs().sum(1) * valid).sum()
    if name == "depth":
        return ((outputs[:, 0] - labels).abs() * valid).sum()
    positive = labels == 1
    if name == "sal":  # each class weighs the other's share: of its image, so that a batch may be cut up freely
        share = positive.sum((1, 2), keepdim=True) / valid.sum((1, 2), keepdim=True).clamp(min=1)
        weight = 1 - share.clamp(0.05, 0.95)  # or a crop of one class would teach nothing
        logits = outputs[:, 1] - outputs[:, 0]
    else:
        weight, logits = torch.full((), edge_weight, device=labels.device), outputs[:, 0]
    weights = torch.where(positive, weight, 1 - weight) * valid
    return functional.binary_cross_entropy_with_logits(logits, positive.float(), weights, reduction="sum")
