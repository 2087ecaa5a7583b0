"""The set criterion of the propose-then-refine model. Every term is a sum, to be divided by the true nodes."""

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad

from unraster.configs.afm.propose_refine import LossConfig
from unraster.dataloading.afm.batch import CellGrid, GraphBatch, GraphSpec
from unraster.graphs.tensor_ops import distances, flat_cells, pick
from unraster.losses.afm.base import AfmLoss
from unraster.losses.hungarian import UNMATCHED, hungarian
from unraster.runtime.device import constant_tensor

TERMS = ("heat", "cell_position", "cell_label", "position", "label", "hint", "score", "edge")


class GraphOutput(NamedTuple):
    """B images, K queries with M neighbours each, D coordinates, C classes, H hints; all float32."""

    dense: Tensor  # (B, *cells, maps, 1 + D + C): heat logit, offset from the centre in cells, class logits
    valid: Tensor  # (B, K) bool; False where there were fewer peaks than queries
    positions: Tensor  # (B, K, D)
    score_logits: Tensor  # (B, K)
    label_logits: Tensor  # (B, K, C)
    hints: Tensor  # (B, K, H)
    neighbours: Tensor  # (B, K, M) int64 queries
    edge_valid: Tensor  # (B, K, M) bool: both ends are valid, and within reach
    edge_logits: Tensor  # (B, K, M); the same from either end


class ProposeRefineLoss(AfmLoss):
    Config = LossConfig

    def __init__(self, config: Any, spec: GraphSpec, device: torch.device) -> None:
        super().__init__(config, spec, device)
        self._config, self._spec = config.loss, spec
        self._grid = CellGrid.nearest_to(config.model.cell_size, spec.pixel_size)
        self._heat_maps = torch.tensor(spec.heat_maps, device=device)
        self._around = torch.tensor(list(itertools.product((-1, 0, 1), repeat=spec.axes)), device=device)

    def counts(self, truth: GraphBatch) -> dict[str, Tensor]:
        return dict.fromkeys(TERMS, truth.mask.sum())

    def __call__(self, output: GraphOutput, truth: GraphBatch) -> dict[str, Tensor]:
        """Each term depends on its head even with no true node, so that no rank skips a gradient."""
        return self._dense_terms(output.dense, truth) | self._query_terms(output, truth)

    def term_weights(self) -> dict[str, float]:
        return {name: getattr(self._config, name) for name in TERMS}

    def match(self, output: GraphOutput, truth: GraphBatch) -> Tensor:
        """(B, K): the true node of each query, or UNMATCHED."""
        with torch.no_grad():
            distance = distances(output.positions, truth.positions[:, None]) / self._config.match_radius
            true_labels = truth.labels[:, None].expand_as(distance)
            cost = (
                1.4 * distance
                - output.label_logits.softmax(-1).gather(2, true_labels)
                - output.score_logits.sigmoid()[..., None]
            )
            return hungarian(cost, (distance <= 1) & output.valid[..., None] & truth.mask[:, None])

    def _dense_terms(self, dense: Tensor, truth: GraphBatch) -> dict[str, Tensor]:
        """Each true node teaches the cells around it, by the Gaussian of their distance from it."""
        spec, shape = self._spec, dense.shape[1:-2]
        cells = self._grid.cells(truth.positions[..., : spec.axes])[:, :, None] + self._around
        inside = ((cells >= 0) & (cells < constant_tensor(shape, cells.device))).all(-1) & truth.mask[..., None]
        offsets = truth.positions[:, :, None] - pad(self._grid.centres(cells), (0, spec.coordinates - spec.axes))
        weights = (-offsets[..., : spec.axes].square().sum(-1) / (2 * self._config.heat_sigma**2)).exp() * inside
        places = (flat_cells(cells, shape) * spec.maps + self._heat_maps[truth.labels][..., None]) * inside

        rows = dense.flatten(1, -2)
        target = torch.zeros_like(rows[..., 0]).scatter_reduce_(1, places.flatten(1), weights.flatten(1), "amax")
        _, predicted, logits = pick(rows, places).split(spec.outputs, -1)
        shares = weights / weights.sum(-1, keepdim=True).clamp(min=1e-6)
        errors = torch.linalg.vector_norm(predicted * self._grid.size - offsets, dim=-1)
        return {
            "heat": binary_cross_entropy_with_logits(rows[..., 0], target, reduction="sum"),
            "cell_position": (errors * shares).sum(),
            "cell_label": (_label_losses(logits, truth.labels[..., None].expand_as(places)) * shares).sum(),
        }

    def _query_terms(self, output: GraphOutput, truth: GraphBatch) -> dict[str, Tensor]:
        matches = self.match(output, truth)
        matched, nodes = matches != UNMATCHED, matches.clamp(min=0)
        errors = torch.linalg.vector_norm(output.positions - pick(truth.positions, nodes), dim=-1)
        # The score learns to say "a node, and well placed": it falls through a half at half the match radius.
        quality = matched * torch.sigmoid(10 * (0.5 - errors.detach() / self._config.match_radius))
        joined = pick(truth.adjacency, nodes).gather(2, pick(nodes, output.neighbours))
        pairs = matched[..., None] & pick(matched, output.neighbours) & output.edge_valid
        return {
            "position": (errors * matched).sum(),
            "label": (_label_losses(output.label_logits, pick(truth.labels, nodes)) * matched).sum(),
            "hint": ((output.hints - pick(truth.hints, nodes)).abs().sum(-1) * matched).sum(),
            "score": _binary_losses(output.score_logits, quality, output.valid),
            "edge": _binary_losses(output.edge_logits, joined, pairs),
        }


def _label_losses(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none").view_as(labels)


def _binary_losses(logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets.float(), counted.float(), reduction="sum")
