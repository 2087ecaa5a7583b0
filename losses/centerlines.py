"""The outputs of centre-line models, and their losses. Every term is a sum, to be divided by the cells on a line."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from unraster.array_types import Floats, Ints
from unraster.configs.centerlines import CenterlineLossConfig, LinkLossConfig
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.losses.base import TaskLoss
from unraster.runtime.device import to_device

# The channels of `CenterlineOutput.dense`.
HEAT = 0  # the logit of a centre line passing through the cell
LOG_RADIUS = 1  # the natural logarithm of that line's radius in cells
OFFSET = slice(2, None)  # from the cell's centre to that line, in cells, as (x, y[, z])

_BACKGROUND_COUNT = 0.01  # what any cell counts for, so that a batch without lines is not divided by nothing
_MIN_RADIUS = 0.1  # pixels
_ON_LINE_DISTANCE = 1.4  # cells from the nearest anchor, at which a node is half on a true line
_CDIST_ROWS = 2048  # nodes at one time, to bound memory


class Nodes(NamedTuple):
    """N points on the predicted centre lines of all images of a batch, as NumPy arrays."""

    image_indices: Ints  # (N,)
    positions: Floats  # (N, D) pixels, as (x, y[, z])
    radii: Floats  # (N,) pixels


class Links(NamedTuple):
    """P scored links between near nodes."""

    nodes: Nodes
    pairs: Ints  # (P, 2) indices of nodes
    cells: Tensor  # (P, samples) int64: flat indices, over all the nodes' images, of cells along each link
    logits: Tensor  # (P,) float32


class CenterlineOutput(NamedTuple):
    """What a centre-line model returns for B images of D axes. The cells are ordered as the pixels are: [z,] y, x."""

    dense: Tensor  # (B, *cells, 2 + D) float32, with the channels HEAT, LOG_RADIUS and OFFSET
    features: Tensor | None = None  # (B, *cells, width), for a model that scores links from them
    links: Links | None = None  # for `LinkLoss`: those of the images at `link_indices`, which are numbered from 0


class CenterlineLoss(TaskLoss):
    """The loss on the dense map of a `CenterlineOutput`, given a `PatchBatch`."""

    Config = CenterlineLossConfig

    def run_model(self, model: nn.Module, batch: PatchBatch) -> Any:
        """Call the model once. Override this if its forward pass needs more than the images."""
        return model(batch.images)

    def term_weights(self) -> Mapping[str, float]:
        return dict(self.config.loss)

    def counts(self, batch: PatchBatch) -> dict[str, Tensor]:
        heat, _ = self._soft_targets(batch)
        line_cells = ((heat + _BACKGROUND_COUNT) * batch.loss_mask).flatten(1).sum(1)
        return self._counts_of_terms(line_cells, batch)

    def __call__(self, outputs: CenterlineOutput, batch: PatchBatch) -> dict[str, Tensor]:
        dense, loss_mask, stride = outputs.dense, batch.loss_mask, self.spec.stride
        heat, offset_weights = self._soft_targets(batch)
        offset_errors = torch.linalg.vector_norm(dense[..., OFFSET] - batch.offsets / stride, dim=-1)
        radius_errors = (dense[..., LOG_RADIUS] - (batch.radii.clamp(min=_MIN_RADIUS) / stride).log()).abs()
        return {
            "heat": binary_cross_entropy_with_logits(dense[..., HEAT], heat, loss_mask.float(), reduction="sum"),
            "offset": (offset_errors * offset_weights * loss_mask).sum(),
            "radius": (radius_errors * heat * (loss_mask & (batch.radii > 0))).sum(),
        }

    def _counts_of_terms(self, line_cells: Tensor, batch: PatchBatch) -> dict[str, Tensor]:
        """`line_cells` (B,) is the soft count of each patch's cells that are on a line."""
        return dict.fromkeys(("heat", "offset", "radius"), line_cells.sum())

    def _soft_targets(self, batch: PatchBatch) -> tuple[Tensor, Tensor]:
        """Return each cell's target heat, which is 1 wherever a line passes through it, and the weight of its offset.

        Both fall linearly with the distance to the line. A thick vessel's centre is less sure, so they fall slower.
        """
        stride = self.spec.stride
        scale = (0.5 * batch.radii).clamp(stride, 1.5 * stride)
        distances = torch.linalg.vector_norm(batch.offsets, dim=-1) / scale
        return ((1.25 - distances) / 0.6).clamp(0, 1), (1.75 - distances).clamp(0, 1)


class LinkLoss(CenterlineLoss):
    """Adds a training loss on links, for a model whose `forward(images, link_indices)` also returns `links`."""

    Config = LinkLossConfig

    def run_model(self, model: nn.Module, batch: PatchBatch) -> Any:
        return model(batch.images, batch.link_indices if batch.window is None else None)

    def __call__(self, outputs: CenterlineOutput, batch: PatchBatch) -> dict[str, Tensor]:
        terms = super().__call__(outputs, batch)
        if outputs.links is not None:
            terms["edge"] = self._link_loss(outputs.links, batch)
        return terms

    def _counts_of_terms(self, line_cells: Tensor, batch: PatchBatch) -> dict[str, Tensor]:
        counts = super()._counts_of_terms(line_cells, batch)
        if batch.window is None:
            counts["edge"] = line_cells[batch.link_indices].sum()
        return counts

    def _link_loss(self, links: Links, batch: PatchBatch) -> Tensor:
        """A link is true if both its ends are on true lines, and those connect them without a detour."""
        if not len(links.pairs):
            return links.logits.sum()
        nodes = links.nodes
        on_host = tuple(map(torch.from_numpy, (nodes.image_indices, nodes.positions.astype("float32"), links.pairs)))
        image_indices, positions, pairs = to_device(on_host, links.logits.device)
        node_counts = torch.from_numpy(nodes.image_indices).bincount(minlength=len(batch.anchors)).tolist()
        nearest = [
            torch.cdist(chunk, anchors, compute_mode="donot_use_mm_for_euclid_dist").min(1)
            for image_positions, anchors in zip(positions.split(node_counts), batch.anchors, strict=True)
            for chunk in image_positions.split(_CDIST_ROWS)
        ]
        distances = torch.cat([minimum.values for minimum in nearest])
        anchor_indices = torch.cat([minimum.indices for minimum in nearest])
        on_line = ((_ON_LINE_DISTANCE + 0.25 - distances / self.spec.stride) / 0.5).clamp(0, 1)  # a ramp of half a cell
        one, other = pairs.T
        targets = batch.connected[image_indices[one], anchor_indices[one], anchor_indices[other]] * on_line[pairs].amin(
            1
        )
        loss_mask = batch.loss_mask[batch.link_indices].flatten()[links.cells].all(1)
        return binary_cross_entropy_with_logits(links.logits, targets, loss_mask.float(), reduction="sum")
