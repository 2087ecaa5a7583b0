"""The output of scene-graph models, and its loss. Every term is a sum, to be divided by the number of true objects."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from unraster.configs.scenes import SceneLossConfig
from unraster.dataloading.scenes.dataset import SceneBatch
from unraster.graphs.tensor_ops import gather_rows
from unraster.losses.base import TaskLoss
from unraster.losses.giou import giou
from unraster.losses.hungarian import UNMATCHED, hungarian_match

_TERMS = ("heat", "cell_box", "box", "score", "edge")
_MIN_SIGMA, _MAX_SIGMA = 0.6, 1.5  # cells; within these, an object's Gaussian is an eighth of its size
# A query may be matched to an object if their GIoU is above the first, or its cell is within so many of the centre.
_MIN_MATCH_GIOU = 0.2
_MAX_MATCH_CELLS = 1.5
_GIOU_COST = 2  # in the matching, beside 1 for the score
# The target of a query's score is a sigmoid of its GIoU, which rises through the overlap that R@K asks for.
_SCORE_MIDPOINT, _SCORE_SLOPE = 0.45, 15


class SceneOutput(NamedTuple):
    """What a scene-graph model returns for B images: K queries, from a grid of S x S cells that is flattened by rows.

    There are C classes and P predicates. Boxes are corners (x0, y0, x1, y1), from 0 to 1 across the square image.
    """

    heat: Tensor  # (B, S * S, C) float32: the logit of an object's centre being in the cell
    cell_boxes: Tensor  # (B, S * S, 4) float32: that object's box
    query_cells: Tensor  # (B, K) int64: the cell that each query comes from
    labels: Tensor  # (B, K) int64
    boxes: Tensor  # (B, K, 4) float32
    score_logits: Tensor  # (B, K) float32
    edge_logits: Tensor  # (B, K, K, P) float32, by subject, object and predicate


def cell_centres(side: int, device: torch.device) -> Tensor:
    """Return the centres (side * side, 2) of a square grid's cells, row by row, as (x, y) from 0 to 1."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centres (..., 2) and the sizes (..., 2) of boxes (..., 4). No size is 0."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


class SceneLoss(TaskLoss):
    """The loss of a `SceneOutput`: dense terms on its cells, and terms on the queries that match true objects."""

    Config = SceneLossConfig

    def term_weights(self) -> Mapping[str, float]:
        return dict(self.config.loss)

    def counts(self, batch: SceneBatch) -> dict[str, Tensor]:
        return dict.fromkeys(_TERMS, (batch.labels >= 0).sum())

    def __call__(self, outputs: SceneOutput, batch: SceneBatch) -> dict[str, Tensor]:
        side = round(outputs.heat.shape[1] ** 0.5)
        return _dense_terms(outputs, batch, side) | _query_terms(outputs, batch, _match_queries(outputs, batch, side))


def _box_giou(boxes: Tensor, others: Tensor) -> Tensor:
    return giou(*torch.broadcast_tensors(*centres_and_sizes(boxes), *centres_and_sizes(others)))


def _dense_terms(output: SceneOutput, truth: SceneBatch, side: int) -> dict[str, Tensor]:
    """CenterNet's focal loss (Zhou et al., 2019), and a box from each cell near an object's centre."""
    centres, sizes = centres_and_sizes(truth.boxes)
    sigmas = (sizes / 8).clamp(_MIN_SIGMA / side, _MAX_SIGMA / side)
    offsets = (cell_centres(side, centres.device)[:, None] - centres[:, None]) / sigmas[:, None]
    exponents = -offsets.square().sum(-1) / 2
    # (B, cells, N): each object's Gaussian, which is exactly 1 in its nearest cell.
    gaussians = (exponents - exponents.amax(1, keepdim=True)).clamp(min=-30).exp() * (truth.labels >= 0)[:, None]
    classes = truth.labels.clamp(min=0)[:, None].expand_as(gaussians)
    target = torch.zeros_like(output.heat).scatter_reduce_(2, classes, gaussians, "amax")
    probs = output.heat.sigmoid()
    focal = torch.where(
        target == 1,
        (1 - probs).square() * logsigmoid(output.heat),
        ((1 - target).square() * probs).square() * logsigmoid(-output.heat),
    )
    # A cell learns the box of its nearest object, and the weights of an object's cells add up to at most 1.
    weights, nearest = gaussians.max(2)
    weights = weights / gather_rows(gaussians.sum(1).clamp(min=1), nearest)
    return {
        "heat": -focal.sum(),
        "cell_box": (weights * (1 - _box_giou(output.cell_boxes, gather_rows(truth.boxes, nearest)))).sum(),
    }


@torch.no_grad()
def _match_queries(output: SceneOutput, truth: SceneBatch, side: int) -> Tensor:
    """Return the index of each query's true object, or UNMATCHED: (B, K)."""
    gious = _box_giou(output.boxes[:, :, None], truth.boxes[:, None])
    # A cell has one box, so of two objects with one centre the second starts far off, and must learn to move.
    true_centres, _ = centres_and_sizes(truth.boxes)
    offsets = cell_centres(side, gious.device)[output.query_cells][:, :, None] - true_centres[:, None]
    is_near = (gious > _MIN_MATCH_GIOU) | (offsets.abs().amax(-1) < _MAX_MATCH_CELLS / side)
    allowed = (output.labels[..., None] == truth.labels[:, None]) & is_near
    return hungarian_match(-_GIOU_COST * gious - output.score_logits.sigmoid()[..., None], allowed)


def _query_terms(output: SceneOutput, truth: SceneBatch, matches: Tensor) -> dict[str, Tensor]:
    matched = matches != UNMATCHED
    gious = _box_giou(output.boxes, gather_rows(truth.boxes, matches.clamp(min=0)))
    score_targets = matched * torch.sigmoid(_SCORE_SLOPE * (gious.detach() - _SCORE_MIDPOINT))

    def is_matched_to(objects: Tensor) -> Tensor:
        """(B, K, T): 1 where a query is matched to the triplet's entry in `objects`."""
        return ((matches[..., None] == objects[:, None]) & matched[..., None]).float()

    subjects, objects, predicates = truth.triplets.unbind(-1)
    one_hot = (predicates[..., None] == torch.arange(output.edge_logits.shape[-1], device=matches.device)).float()
    object_predicates = is_matched_to(objects)[..., None] * one_hot[:, None]
    edge_targets = torch.einsum("bit,bjtp->bijp", is_matched_to(subjects), object_predicates).clamp(max=1)
    both_matched = (matched[:, :, None] & matched[:, None])[..., None].float()
    return {
        "box": ((1 - gious) * matched).sum(),
        "score": binary_cross_entropy_with_logits(output.score_logits, score_targets, reduction="sum"),
        "edge": binary_cross_entropy_with_logits(output.edge_logits, edge_targets, both_matched, reduction="sum"),
    }
