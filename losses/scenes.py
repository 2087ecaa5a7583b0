"""The criterion of the scene-graph model. Every term is a sum, to be divided by the true objects."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from unraster.configs.scenes import SceneLoss
from unraster.graphs.tensor_ops import pick
from unraster.losses.giou import giou
from unraster.losses.hungarian import UNMATCHED, hungarian
from unraster.models.scenes.scene_graph import SceneOutput, cell_centres, centres_and_sizes

TERMS = ("heat", "cell_box", "box", "score", "edge")
_LEAST_OVERLAP = 0.2  # GIoU, for a query to be matched


class SceneTargets(NamedTuple):
    """As in `SceneBatch`."""

    boxes: Tensor
    labels: Tensor
    triplets: Tensor


def scene_losses(output: SceneOutput, truth: SceneTargets, weights: SceneLoss) -> dict[str, Tensor]:
    terms = _dense_terms(output, truth) | _query_terms(output, truth)
    return {name: getattr(weights, name) * terms[name] for name in TERMS}


def _overlap(boxes: Tensor, others: Tensor) -> Tensor:
    return giou(*torch.broadcast_tensors(*centres_and_sizes(boxes), *centres_and_sizes(others)))


def _dense_terms(output: SceneOutput, truth: SceneTargets) -> dict[str, Tensor]:
    """CenterNet's focal loss (Zhou et al., 2019), and a box from each cell near an object's centre."""
    side, real = round(output.heat.shape[1] ** 0.5), truth.labels >= 0
    centres, sizes = centres_and_sizes(truth.boxes)
    steps = (cell_centres(side, centres.device)[:, None] - centres[:, None]) / (sizes / 8).clamp(
        0.6 / side, 1.5 / side
    )[:, None]
    closeness = -steps.square().sum(-1) / 2
    bumps = (closeness - closeness.amax(1, keepdim=True)).clamp(min=-30).exp() * real[
        :, None
    ]  # (B, cells, N), 1 at the top
    target = torch.zeros_like(output.heat).scatter_reduce_(
        2, truth.labels.clamp(min=0)[:, None].expand_as(bumps), bumps, "amax"
    )
    chances = output.heat.sigmoid()
    focal = torch.where(
        target == 1,
        (1 - chances).square() * logsigmoid(output.heat),
        ((1 - target).square() * chances).square() * logsigmoid(-output.heat),
    )
    share, owner = bumps.max(2)
    share = share / pick(bumps.sum(1).clamp(min=1), owner)
    return {
        "heat": -focal.sum(),
        "cell_box": (share * (1 - _overlap(output.cell_boxes, pick(truth.boxes, owner)))).sum(),
    }


def _query_terms(output: SceneOutput, truth: SceneTargets) -> dict[str, Tensor]:
    with torch.no_grad():
        overlaps = _overlap(output.boxes[:, :, None], truth.boxes[:, None])
        # A cell has one box, so of two objects with one centre the second starts far off, and must learn to move.
        side = round(output.heat.shape[1] ** 0.5)
        steps = (
            cell_centres(side, overlaps.device)[output.peaks][:, :, None] - centres_and_sizes(truth.boxes)[0][:, None]
        )
        fits = (overlaps > _LEAST_OVERLAP) | (steps.abs().amax(-1) < 1.5 / side)
        allowed = (output.labels[..., None] == truth.labels[:, None]) & fits
        matches = hungarian(-2 * overlaps - output.score_logits.sigmoid()[..., None], allowed)
    matched, nodes = matches != UNMATCHED, matches.clamp(min=0)
    overlap = _overlap(output.boxes, pick(truth.boxes, nodes))
    # The score learns to say "an object, and its box will count": it rises through the overlap that R@K asks for.
    quality = matched * torch.sigmoid(15 * (overlap.detach() - 0.45))

    subjects, objects, predicates = truth.triplets.unbind(-1)
    is_subject, is_object = (
        ((matches[..., None] == end[:, None]) & matched[..., None]).float() for end in (subjects, objects)
    )
    kinds = (predicates[..., None] == torch.arange(output.edge_logits.shape[-1], device=nodes.device)).float()
    related = torch.einsum("bit,bjtp->bijp", is_subject, is_object[..., None] * kinds[:, None]).clamp(max=1)
    pairs = (matched[:, :, None] & matched[:, None])[..., None].float()
    return {
        "box": ((1 - overlap) * matched).sum(),
        "score": binary_cross_entropy_with_logits(output.score_logits, quality, reduction="sum"),
        "edge": binary_cross_entropy_with_logits(output.edge_logits, related, pairs, reduction="sum"),
    }
