"""The default model: a dense head proposes nodes, and a transformer refines them and joins them."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.afm.propose_refine import ProposeRefineConfig
from unraster.dataloading.afm.batch import CellGrid, GraphSpec
from unraster.graphs.graph import Graph
from unraster.graphs.tensor_ops import cells_at, distances, flat_cells, nearest, pick
from unraster.losses.afm.propose_refine import GraphOutput, ProposeRefineLoss
from unraster.models.afm.base import MODELS, AfmModel
from unraster.models.common.transformer import EdgeHead, Refiner, Shells
from unraster.models.common.unet import CHANNELS_LAST, Encoder, UpPath

EDGE_NEIGHBOURS = 7
CONTEXT = 48  # with more queries than this, each attends only to its nearest
_UNLIKELY = 0.05  # below any threshold that is ever chosen
_FAINTEST = -4.0  # the heat logit that a peak must pass; a new head starts just below it


@MODELS.register("propose_refine")
class ProposeRefine(AfmModel):
    """Images (B, channels, *size) of any size in, `GraphOutput` out.

    Training refines at most `spec.queries` peaks of an image; on a GPU always that many, so that shapes are static.
    Prediction refines every peak.
    """

    Config = ProposeRefineConfig
    Loss = ProposeRefineLoss

    def __init__(self, config: ProposeRefineConfig, spec: GraphSpec) -> None:
        super().__init__(config, spec)
        self.min_distance = config.min_distance
        self.grid = CellGrid.nearest_to(config.cell_size, spec.pixel_size)
        self.stride = self.grid.stride
        outputs, width = sum(spec.outputs), config.token_width

        self.encoder = self.build_encoder()
        self.encoder.to(memory_format=CHANNELS_LAST[spec.axes])
        self.dense_head = nn.Linear(config.widths[0], spec.maps * outputs)
        self.embed = nn.Linear(config.widths[0] + config.widths[1] + outputs + spec.maps, width)
        self.shells = Shells(spec.classes, width, config.min_distance, spec.edge_reach)
        self.refiner = Refiner(width, config.layers, 1.5 * spec.edge_reach, config.sight)
        self.correction = nn.Linear(width, outputs + spec.hints)
        self.edge_head = EdgeHead(width, spec.edge_reach)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_().view(spec.maps, outputs)[:, 0] = _FAINTEST
            self.correction.weight.zero_()
            self.correction.bias.zero_()
        self.fixed_queries: int | None = None  # for export, where no shape may depend on the image
        self._compiled: Callable[[Tensor], GraphOutput] | None = None

    @classmethod
    def training_queries(cls, config: ProposeRefineConfig, atoms: int, notes: list[str]) -> int:
        if atoms > config.queries:
            notes.append(f"A view can hold {atoms} atoms, so training refines that many queries.")
        return max(atoms, config.queries)

    def build_encoder(self) -> UpPath:
        """Build the network that turns stacks into feature maps, with cells of `self.stride` pixels."""
        config, spec = self.config, self.spec
        return Encoder(spec.axes, config.norm, spec.channels, self.stride, config.widths, config.blocks)

    def forward(self, images: Tensor) -> GraphOutput:
        return self._compiled(images) if self._compiled and self.training else self._propose_and_refine(images)

    def decode(self, output: GraphOutput, class_names: NDArray[np.str_]) -> list[Graph]:
        """Each image's graph before thresholds, with its nodes in falling order of their proposal's heat."""
        queries = output.valid.shape[1]
        parts = (output.score_logits.sigmoid() * output.valid, output.edge_logits.sigmoid() * output.edge_valid)
        scores, edge_scores, positions, labels, neighbours = (
            part.detach().cpu().numpy()
            for part in (*parts, output.positions, output.label_logits.argmax(-1), output.neighbours)
        )
        # A pair may be listed from one end or from both. Sorted, unique keys give each once, image by image.
        image, one, slot = np.nonzero(edge_scores > _UNLIKELY)
        other = neighbours[image, one, slot]
        keys = (image * queries + np.minimum(one, other)) * queries + np.maximum(one, other)
        keys, first = np.unique(keys, return_index=True)
        pairs = np.stack([keys // queries % queries, keys % queries], 1)
        pair_scores = edge_scores[image, one, slot][first]
        ends = np.searchsorted(image[first], np.arange(len(scores) + 1)).tolist()
        return [
            Graph(positions[n], class_names[labels[n]], pairs[start:end], scores[n], pair_scores[start:end]).subgraph(
                scores[n] > _UNLIKELY
            )
            for n, (start, end) in enumerate(pairwise(ends))
        ]

    def compile_for_training(self, mode: str | None) -> None:
        if self.dense_head.weight.is_cpu:  # there the number of queries varies
            self.encoder.compile()
        else:
            self._compiled = torch.compile(self._propose_and_refine, mode=mode, dynamic=False)

    def _propose_and_refine(self, images: Tensor) -> GraphOutput:
        fine, coarse = self.encoder(self.encoder.padded(images))
        # Each head's output leaves autocast's 16 bits at once: positions need more digits than those.
        dense = self.dense_head(fine).float().unflatten(-1, (self.spec.maps, -1))
        for axis, side in enumerate(images.shape[2:], 1):  # torch 2.11 cannot export a slice of a free size
            dense = dense.narrow(axis, 0, (side + self.stride - 1) // self.stride)
        peaks, valid = self._peaks(dense.detach()[..., 0])
        # A constant image shows nothing, whatever the convolutions make of its border.
        valid &= (images.flatten(2).amax(2) > images.flatten(2).amin(2)).any(1, keepdim=True)
        return self._refine(dense, peaks, valid, fine, coarse)

    def optimize_for_inference(self) -> None:
        self.encoder.fold_batch_norm()

    def _peaks(self, heat: Tensor) -> tuple[Tensor, Tensor]:
        """The hottest cells of `heat` (B, *cells, maps) as flat indices (B, K), and which of them are peaks.

        A peak need only match its neighbours along each axis: two atoms can lie in cells that share a corner.
        """
        is_peak = heat > _FAINTEST
        for axis in range(1, heat.dim() - 1):
            rises, length = heat.diff(dim=axis), heat.shape[axis] - 1
            is_peak.narrow(axis, 1, length).logical_and_(rises > 0)
            is_peak.narrow(axis, 0, length).logical_and_(rises <= 0)
        count = self.fixed_queries or self.spec.queries
        # Counting would stall a GPU; on a CPU, spare queries only cost time.
        if not self.fixed_queries and (not self.training or heat.is_cpu):
            needed = max(int(is_peak.flatten(1).sum(1).max()), 1 + EDGE_NEIGHBOURS)
            count = min(needed, count) if self.training else needed
        # An image of very few cells is given spare ones, as each query needs its neighbours.
        ranked = heat.masked_fill(~is_peak, -torch.inf).flatten(1)
        best = nn.functional.pad(ranked, (0, count), value=-torch.inf).topk(count)
        return best.indices.clamp(max=ranked.shape[1] - 1), best.values > _FAINTEST

    def _refine(self, dense: Tensor, peaks: Tensor, valid: Tensor, fine: Tensor, coarse: Tensor) -> GraphOutput:
        # In training, gathering each query's nearest costs more than attending to twice as many.
        spec, crowded = self.spec, peaks.shape[1] > CONTEXT * (1 + self.training)
        cells, heat_map = cells_at(peaks // spec.maps, dense.shape[1:-2]), peaks % spec.maps
        heat, offsets, label_logits = pick(dense.flatten(1, -2), peaks).split(spec.outputs, -1)
        centres = nn.functional.pad(self.grid.centres(cells), (0, spec.coordinates - spec.axes))
        proposed = centres + offsets * self.grid.size

        places = proposed.detach()
        near = nearest(places, valid, CONTEXT if crowded else 1 + EDGE_NEIGHBOURS)
        itself, neighbours = near[..., :1], near[..., 1 : 1 + EDGE_NEIGHBOURS]
        lengths = distances(places, pick(places, neighbours))
        # Peaks in cells that share a corner may also be one node. Then the hotter one, which comes first, stands.
        twin = (lengths < self.min_distance) & (pick(heat_map, neighbours) == heat_map[..., None])
        valid = valid & ~(twin & (neighbours < itself) & pick(valid, neighbours)).any(-1)

        chance, classes = heat.detach().sigmoid(), label_logits.detach().softmax(-1)
        proposal = [chance, offsets.detach(), classes, nn.functional.one_hot(heat_map, spec.maps)]
        features = torch.cat([part.float() for part in (_at(fine, cells), _at(coarse, cells // 2), *proposal)], -1)
        tokens = self.embed(features) + self.shells(lengths, pick(classes * chance * valid[..., None], neighbours))
        tokens, relation = self.refiner(tokens, places, valid, near if crowded else None)

        score_change, shift, label_change, hints = (
            self.correction(tokens).float().split((*spec.outputs, spec.hints), -1)
        )
        positions = proposed + shift * (self.grid.size / 2)
        lengths = distances(positions.detach(), pick(positions.detach(), neighbours))
        return GraphOutput(
            dense=dense,
            valid=valid,
            positions=positions,
            score_logits=(heat.detach() + score_change)[..., 0],
            label_logits=label_logits + label_change,
            hints=hints,
            neighbours=neighbours,
            edge_valid=valid[..., None] & pick(valid, neighbours) & (lengths <= spec.edge_reach),
            edge_logits=self.edge_head(tokens, relation, neighbours, lengths).float(),
        )


def _at(features: Tensor, cells: Tensor) -> Tensor:
    """`features` (B, *size, width) at `cells` (B, K, axes): (B, K, width)."""
    return pick(features.flatten(1, -2), flat_cells(cells, features.shape[1:-1]))
