"""The usual AFM loss: dense terms on the heat maps, and set terms on the queries after Hungarian matching."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad

from unraster.configs.afm.propose_refine import LossConfig
from unraster.dataloading.afm.batch import CellGrid, GraphBatch, GraphSpec
from unraster.graphs.tensor_ops import gather_rows, pairwise_distances, ravel_cells
from unraster.losses.afm.base import AfmLoss
from unraster.losses.hungarian import UNMATCHED, hungarian_match
from unraster.runtime.device import constant_tensor

TERMS = ("heat", "cell_position", "cell_label", "position", "label", "hint", "score", "edge")
_DISTANCE_COST = 1.4  # in matching, at the match radius; the class and the score each cost up to 1
_QUALITY_STEEPNESS = 10


class GraphOutput(NamedTuple):
    """A model's output for B images, with K queries of M neighbours each. Tensors are float32 unless noted.

    D, C and A are the spec's `coordinates`, `classes` and `auxiliary`.
    """

    dense: Tensor  # (B, *cells, heat maps, 1 + D + C): heat logit, offset from the centre in cells, class logits
    stride: int  # pixels along the side of a cell of `dense`
    valid: Tensor  # (B, K) bool; False where there were fewer peaks than queries
    positions: Tensor  # (B, K, D) angstrom, as in `GraphBatch`
    score_logits: Tensor  # (B, K)
    label_logits: Tensor  # (B, K, C)
    auxiliary: Tensor  # (B, K, A)
    neighbours: Tensor  # (B, K, M) int64: the queries that each may be joined to
    edge_valid: Tensor  # (B, K, M) bool: both ends are valid, and near enough
    edge_logits: Tensor  # (B, K, M); the same from either end


class ProposeRefineLoss(AfmLoss):
    """The loss of a `GraphOutput`. Every term is divided by the number of true nodes."""

    Config = LossConfig

    def __init__(self, config: Any, spec: GraphSpec, device: torch.device) -> None:
        super().__init__(config, spec, device)
        self._class_heat_maps = torch.tensor(spec.class_heat_maps, device=device)
        self._neighbourhood = torch.tensor(list(itertools.product((-1, 0, 1), repeat=spec.axes)), device=device)
        depths = spec.coordinates - spec.axes
        self._axis_weights = torch.tensor([1.0] * spec.axes + [config.loss.depth_weight] * depths, device=device)

    def counts(self, truth: GraphBatch) -> dict[str, Tensor]:
        return dict.fromkeys(TERMS, truth.mask.sum())

    def __call__(self, output: GraphOutput, truth: GraphBatch) -> dict[str, Tensor]:
        # Each term depends on its head even with no true node, so that no rank skips a gradient.
        return self._dense_terms(output, truth) | self._query_terms(output, truth)

    def term_weights(self) -> dict[str, float]:
        return {name: getattr(self.config.loss, name) for name in TERMS}

    @torch.no_grad()
    def match(self, output: GraphOutput, truth: GraphBatch) -> Tensor:
        """Return (B, K): the index of each query's true node, or UNMATCHED."""
        distance = pairwise_distances(
            output.positions * self._axis_weights, truth.positions[:, None] * self._axis_weights
        )
        distance = distance / self.config.loss.match_radius
        label_probs = output.label_logits.softmax(-1).gather(2, truth.labels[:, None].expand_as(distance))
        cost = _DISTANCE_COST * distance - label_probs - output.score_logits.sigmoid()[..., None]
        return hungarian_match(cost, (distance <= 1) & output.valid[..., None] & truth.mask[:, None])

    def _dense_terms(self, output: GraphOutput, truth: GraphBatch) -> dict[str, Tensor]:
        """Each true node is the target of the cells around it, weighted by a Gaussian of their distance from it."""
        spec, shape = self.spec, output.dense.shape[1:-2]
        grid = CellGrid.from_stride(output.stride, spec.pixel_size)
        cells = grid.to_cells(truth.positions[..., : spec.axes])[:, :, None] + self._neighbourhood
        inside = ((cells >= 0) & (cells < constant_tensor(shape, cells.device))).all(-1) & truth.mask[..., None]
        offsets = truth.positions[:, :, None] - pad(grid.to_positions(cells), (0, spec.coordinates - spec.axes))
        weights = (-offsets[..., : spec.axes].square().sum(-1) / (2 * self.config.loss.heat_sigma**2)).exp() * inside
        indices = (ravel_cells(cells, shape) * spec.heat_maps + self._class_heat_maps[truth.labels][..., None]) * inside

        rows = output.dense.flatten(1, -2)
        target = torch.zeros_like(rows[..., 0]).scatter_reduce_(1, indices.flatten(1), weights.flatten(1), "amax")
        _, predicted_offsets, label_logits = gather_rows(rows, indices).split(spec.output_sizes, -1)
        shares = weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)
        errors = self._lengths(predicted_offsets * grid.size - offsets)
        return {
            "heat": binary_cross_entropy_with_logits(rows[..., 0], target, reduction="sum"),
            "cell_position": (errors * shares).sum(),
            "cell_label": (_label_losses(label_logits, truth.labels[..., None].expand_as(indices)) * shares).sum(),
        }

    def _query_terms(self, output: GraphOutput, truth: GraphBatch) -> dict[str, Tensor]:
        matches = self.match(output, truth)
        matched, nodes = matches != UNMATCHED, matches.clamp(min=0)
        errors = self._lengths(output.positions - gather_rows(truth.positions, nodes))
        # The score learns to say "a node, and well placed": it falls through a half at half the match radius.
        quality = matched * torch.sigmoid(_QUALITY_STEEPNESS * (0.5 - errors.detach() / self.config.loss.match_radius))
        is_edge = gather_rows(truth.adjacency, nodes).gather(2, gather_rows(nodes, output.neighbours))
        edge_mask = matched[..., None] & gather_rows(matched, output.neighbours) & output.edge_valid
        return {
            "position": (errors * matched).sum(),
            "label": (_label_losses(output.label_logits, gather_rows(truth.labels, nodes)) * matched).sum(),
            "hint": ((output.auxiliary - gather_rows(truth.auxiliary, nodes)).abs().sum(-1) * matched).sum(),
            "score": _masked_binary_loss(output.score_logits, quality, output.valid),
            "edge": _masked_binary_loss(output.edge_logits, is_edge, edge_mask),
        }

    def _lengths(self, errors: Tensor) -> Tensor:
        return torch.linalg.vector_norm(errors * self._axis_weights, dim=-1)


def _label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)


def _masked_binary_loss(logits: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets.float(), mask.float(), reduction="sum")
