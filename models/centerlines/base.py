"""What the road and vessel tasks ask of a model.

Along a road no point is more of a node than the next, so there are no peaks to find and nothing to match. A model
predicts a dense map. Evenly spaced nodes are sampled from it, and the links between near nodes are scored.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unraster.configs.centerlines import CenterlineModelConfig
from unraster.configs.encoders import EncoderConfig
from unraster.graphs.graph import Graph
from unraster.graphs.tensor_ops import ravel_cells
from unraster.losses.centerlines import HEAT, OFFSET, CenterlineLoss, CenterlineOutput, Links, Nodes
from unraster.models.base import TaskModel
from unraster.models.centerlines.node_sampling import find_near_pairs, sample_nodes, separate_images
from unraster.registry import Registry
from unraster.runtime.device import constant_tensor, to_device

MODELS: Registry[type[CenterlineModel]] = Registry("model.name", package="unraster.models.centerlines")

_NEIGHBOURS = 6  # that each node is linked to
_SAMPLE_FRACTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)  # where along a link the maps are read
_MISS_PENALTY = 4.0  # logits that a link loses, without a link head, for passing one cell beside the centre line


@dataclass(frozen=True)
class CenterlineSpec:
    """What a model must know of the data."""

    axes: int  # 2 for images, 3 for volumes
    channels: int
    encoder: EncoderConfig  # the model's encoder keys, with the defaults for these axes filled in
    fetch_pretrained: bool  # False if a checkpoint is about to replace the weights

    @property
    def stride(self) -> int:
        """The side of a cell of the dense map, in pixels."""
        return self.encoder.stride


class LinkSamples(NamedTuple):
    """What the dense map holds at S points along each of P links. Lengths are in cells."""

    pairs: Tensor  # (P, 2) int64 indices of nodes
    node_count: int
    spans: Tensor  # (P, D) from the first node to the second
    cells: Tensor  # (P, S) int64 flat indices of the points' cells, over all images
    heat: Tensor  # (P, S) logits
    misses: Tensor  # (P, S, D) from each point to the centre line that its cell predicts


class CenterlineModel(TaskModel):
    """A model of roads or vessels, built from its config and a `CenterlineSpec`.

    `forward` takes normalised float32 images of (B, spec.channels, [z,] y, x), of any size. It returns a
    `CenterlineOutput`, whose `dense` is float32 (B, *cells, 2 + spec.axes), with `ceil(side / spec.stride)` cells along
    each axis. A cell holds a heat logit, the log of the radius, and the offset (x, y[, z]) from its centre to the
    nearest centre line; lengths are in cells. A model's own `Config` derives from `CenterlineModel.Config`.
    """

    registry = MODELS
    Config: ClassVar[type[CenterlineModelConfig]] = CenterlineModelConfig
    Loss: ClassVar[type[CenterlineLoss]] = CenterlineLoss

    @property
    def size_multiple(self) -> int:
        """The model's coarsest stride, in pixels. Tiles start at multiples of it, and ONNX inputs are multiples."""
        return int(self.spec.stride)

    def decode(self, output: Any, fixed_nodes: Nodes | None = None) -> Graph:
        """Return the candidate nodes and scored links of a batch of one image, in pixels and before any threshold.

        The graph's first nodes are `fixed_nodes`, which neighbouring tiles have already placed.
        """
        nodes, pairs, _, logits = self.find_links(output, fixed_nodes)
        scores = logits.detach().sigmoid().cpu().numpy().astype(np.float64)
        return Graph.from_edges(nodes.positions, pairs, edge_scores=scores, radii=nodes.radii)

    def find_links(self, output: CenterlineOutput, fixed_nodes: Nodes | None = None) -> Links:
        """Sample nodes from the dense maps of a batch, and score the links between near ones."""
        dense, stride = output.dense.detach(), self.spec.stride
        nodes = sample_nodes(dense, stride, fixed_nodes)
        pairs = find_near_pairs(separate_images(nodes), self.config.reach * stride, _NEIGHBOURS)
        in_cells = ((nodes.positions + 0.5) / stride).astype(np.float32)
        on_host = tuple(map(torch.from_numpy, (pairs, nodes.image_indices, in_cells)))
        samples = _sample_along_links(dense, *to_device(on_host, dense.device))
        return Links(nodes, pairs, samples.cells, self.score_links(output, samples))

    def score_links(self, output: CenterlineOutput, samples: LinkSamples) -> Tensor:
        """Return a logit for each link: (P,). This default has no weights, and scores a link by its worst point."""
        return (samples.heat - _MISS_PENALTY * samples.misses.square().sum(-1)).amin(1)


def _sample_along_links(dense: Tensor, pairs: Tensor, image_indices: Tensor, positions: Tensor) -> LinkSamples:
    """`positions` (N, D) are in cells, from the corner of the first cell."""
    device, shape = dense.device, dense.shape[1:-1]
    starts = positions[pairs[:, 0]]
    spans = positions[pairs[:, 1]] - starts
    points = starts[:, None] + constant_tensor(_SAMPLE_FRACTIONS, device)[:, None] * spans[:, None]
    cell_corners = torch.minimum(points.floor().clamp(min=0), constant_tensor(shape[::-1], device) - 1)
    cells = ravel_cells(cell_corners.long().flip(-1), shape) + image_indices[pairs[:, :1]] * shape.numel()
    values = dense.flatten(0, -2)[cells]
    misses = cell_corners + 0.5 + values[..., OFFSET] - points
    return LinkSamples(pairs, len(positions), spans, cells, values[..., HEAT], misses)
