"""The default model: a dense head proposes nodes, and a transformer refines them and joins them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unraster.configs.afm.propose_refine import ProposeRefineConfig
from unraster.dataloading.afm.batch import CellGrid, GraphSpec
from unraster.errors import InputError
from unraster.graphs.tensor_ops import gather_rows, nearest_neighbours, pairwise_distances, ravel_cells, unravel_cells
from unraster.losses.afm.propose_refine import GraphOutput
from unraster.models.afm.base import MODELS, AfmModel
from unraster.models.common.transformer import EdgeHead, NeighbourCountEmbedding, Refiner
from unraster.models.common.unet import CHANNELS_LAST, UNetBase, UNetEncoder

_EDGE_NEIGHBOURS = 7  # a query can be joined to so many of its nearest
_ATTENTION_NEIGHBOURS = 48  # with more queries than this, each attends only to its nearest
_MIN_HEAT_LOGIT = -4.0  # that a peak must exceed; a new head starts there


@MODELS.register("propose_refine")
class ProposeRefine(AfmModel):
    """Finds the peaks of heat maps in stacks of any size, and refines each as a query of a transformer.

    Training refines at most `spec.queries` peaks of an image; on a GPU always that many, so that shapes are static.
    Prediction refines every peak. Queries are in falling order of their heat. To try another backbone, override
    `build_encoder`.
    """

    Config = ProposeRefineConfig

    def __init__(self, config: ProposeRefineConfig, spec: GraphSpec) -> None:
        super().__init__(config, spec)
        self.stride = max(1, round(config.cell_size / spec.pixel_size))
        self.grid = CellGrid.from_stride(self.stride, spec.pixel_size)
        outputs, width = sum(spec.output_sizes), config.token_width

        self.encoder = self.build_encoder()
        self.encoder.to(memory_format=CHANNELS_LAST[spec.axes])
        self.dense_head = nn.Linear(config.widths[0], spec.heat_maps * outputs)
        self.embed = nn.Linear(config.widths[0] + config.widths[1] + outputs + spec.heat_maps, width)
        self.shells = NeighbourCountEmbedding(spec.classes, width, config.min_distance, spec.max_edge_length)
        self.refiner = Refiner(width, config.layers, 1.5 * spec.max_edge_length, config.sight)
        self.correction = nn.Linear(width, outputs + spec.auxiliary)
        self.edge_head = EdgeHead(width, spec.max_edge_length)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_().view(spec.heat_maps, outputs)[:, 0] = _MIN_HEAT_LOGIT
            self.correction.weight.zero_()
            self.correction.bias.zero_()
        self._export_queries: int | None = None  # in ONNX, no shape may depend on the image
        self._compiled: Callable[[Tensor], GraphOutput] | None = None

    @classmethod
    def count_training_queries(cls, config: ProposeRefineConfig, atoms: int, notes: list[str]) -> int:
        if atoms > config.queries:
            notes.append(f"A crop can hold {atoms} atoms, so training refines that many queries.")
        return max(atoms, config.queries)

    def build_encoder(self) -> UNetBase:
        """Build the `UNetBase` that turns stacks into two feature maps, such as a `PretrainedEncoder`.

        The fine one has `config.widths[0]` channels on cells of `self.stride` pixels. The coarse one has
        `config.widths[1]` channels on cells twice as large.
        """
        config, spec = self.config, self.spec
        return UNetEncoder(spec.axes, config.norm, spec.channels, self.stride, config.widths, config.blocks)

    def forward(self, images: Tensor) -> GraphOutput:
        return self._compiled(images) if self._compiled and self.training else self._propose_and_refine(images)

    def compile_for_training(self, mode: str | None) -> None:
        if self.dense_head.weight.is_cpu:  # there the number of queries varies
            self.encoder.compile()
        else:
            self._compiled = torch.compile(self._propose_and_refine, mode=mode, dynamic=False)

    def optimize_for_inference(self) -> None:
        self.encoder.fold_batch_norm()

    def select_classes(self, weights: dict[str, Tensor], sources: list[int], count: int) -> dict[str, Tensor]:
        spec, before_classes = self.spec, 1 + self.spec.coordinates
        features = self.config.widths[0] + self.config.widths[1]
        # The axis of each tensor that has classes, and how many other entries precede and follow each run of them.
        layouts = {
            "dense_head.weight": (0, before_classes, 0),
            "dense_head.bias": (0, before_classes, 0),
            "embed.weight": (1, features + before_classes, spec.heat_maps),
            "shells.embed.weight": (1, 0, 0),
            "correction.weight": (0, before_classes, spec.auxiliary),
            "correction.bias": (0, before_classes, spec.auxiliary),
        }
        selected = dict(weights)
        for name, (axis, before, after) in layouts.items():
            run = before + count + after
            if name in weights and weights[name].shape[axis] % run == 0:
                order = torch.tensor(
                    [*range(before), *(before + source for source in sources), *range(run - after, run)]
                )
                runs = weights[name].unflatten(axis, (-1, run))
                selected[name] = runs.index_select(axis + 1, order).flatten(axis, axis + 1)
        return selected

    def prepare_for_export(self, atoms: int) -> int:
        if atoms <= _EDGE_NEIGHBOURS:
            raise InputError(f"--nodes is {atoms}, and an atom is compared with seven others. Give 8 or more.")
        self._export_queries = atoms
        return self.encoder.size_divisor

    def _propose_and_refine(self, images: Tensor) -> GraphOutput:
        fine, coarse = self.encoder.encode_at_stride(images, self.stride)
        # Each head's output leaves autocast's 16 bits at once: positions need more digits than those.
        dense = self.dense_head(fine).float().unflatten(-1, (self.spec.heat_maps, -1))
        for axis, side in enumerate(images.shape[2:], 1):  # torch 2.11 cannot export a slice of a free size
            dense = dense.narrow(axis, 0, (side + self.stride - 1) // self.stride)
        peaks, valid = self._find_peaks(dense.detach()[..., 0])
        # A constant image shows nothing, whatever the convolutions make of its border.
        valid &= (images.flatten(2).amax(2) > images.flatten(2).amin(2)).any(1, keepdim=True)
        return self._refine(dense, peaks, valid, fine, coarse)

    def _find_peaks(self, heat: Tensor) -> tuple[Tensor, Tensor]:
        """Return the hottest cells of `heat` (B, *cells, maps) as flat indices (B, K), and which of them are peaks.

        A peak need only match its neighbours along each axis: two atoms can lie in cells that share a corner.
        """
        is_peak = heat > _MIN_HEAT_LOGIT
        for axis in range(1, heat.dim() - 1):
            rises = heat.diff(dim=axis)
            length = heat.shape[axis] - 1
            is_peak.narrow(axis, 1, length).logical_and_(rises > 0)
            is_peak.narrow(axis, 0, length).logical_and_(rises <= 0)
        count = self._export_queries or self.spec.queries
        # Counting would stall a GPU; on a CPU, spare queries only cost time.
        if not self._export_queries and (not self.training or heat.is_cpu):
            needed = max(int(is_peak.flatten(1).sum(1).max()), 1 + _EDGE_NEIGHBOURS)
            count = min(needed, count) if self.training else needed
        # An image of very few cells is given spare ones, as each query needs its neighbours.
        peak_heat = heat.masked_fill(~is_peak, -torch.inf).flatten(1)
        hottest = nn.functional.pad(peak_heat, (0, count), value=-torch.inf).topk(count)
        return hottest.indices.clamp(max=peak_heat.shape[1] - 1), hottest.values > _MIN_HEAT_LOGIT

    def _refine(self, dense: Tensor, peaks: Tensor, valid: Tensor, fine: Tensor, coarse: Tensor) -> GraphOutput:
        spec = self.spec
        cells = unravel_cells(peaks // spec.heat_maps, dense.shape[1:-2])
        heat_map = peaks % spec.heat_maps
        heat, offsets, label_logits = gather_rows(dense.flatten(1, -2), peaks).split(spec.output_sizes, -1)
        centres = nn.functional.pad(self.grid.to_positions(cells), (0, spec.coordinates - spec.axes))
        proposed = centres + offsets * self.grid.size

        # In training, gathering each query's nearest costs more than attending to twice as many.
        attend_locally = peaks.shape[1] > (2 * _ATTENTION_NEIGHBOURS if self.training else _ATTENTION_NEIGHBOURS)
        anchors = proposed.detach()
        nearby = nearest_neighbours(anchors, valid, _ATTENTION_NEIGHBOURS if attend_locally else 1 + _EDGE_NEIGHBOURS)
        itself, neighbours = nearby[..., :1], nearby[..., 1 : 1 + _EDGE_NEIGHBOURS]
        lengths = pairwise_distances(anchors, gather_rows(anchors, neighbours))
        # Non-maximum suppression, as peaks in cells that share a corner may be one node. The hotter comes first.
        duplicate = (lengths < self.config.min_distance) & (gather_rows(heat_map, neighbours) == heat_map[..., None])
        valid = valid & ~(duplicate & (neighbours < itself) & gather_rows(valid, neighbours)).any(-1)

        heat_probs, class_probs = heat.detach().sigmoid(), label_logits.detach().softmax(-1)
        proposal = [heat_probs, offsets.detach(), class_probs, nn.functional.one_hot(heat_map, spec.heat_maps)]
        parts = [_features_at(fine, cells), _features_at(coarse, cells // 2), *proposal]
        tokens = self.embed(torch.cat([part.float() for part in parts], -1))
        tokens = tokens + self.shells(lengths, gather_rows(class_probs * heat_probs * valid[..., None], neighbours))
        tokens, relation = self.refiner(tokens, anchors, valid, nearby if attend_locally else None)

        corrections = self.correction(tokens).float()
        score_change, shift, label_change, auxiliary = corrections.split((*spec.output_sizes, spec.auxiliary), -1)
        positions = proposed + shift * (self.grid.size / 2)
        lengths = pairwise_distances(positions.detach(), gather_rows(positions.detach(), neighbours))
        return GraphOutput(
            dense=dense,
            stride=self.stride,
            valid=valid,
            positions=positions,
            score_logits=(heat.detach() + score_change)[..., 0],
            label_logits=label_logits + label_change,
            auxiliary=auxiliary,
            neighbours=neighbours,
            edge_valid=valid[..., None] & gather_rows(valid, neighbours) & (lengths <= spec.max_edge_length),
            edge_logits=self.edge_head(tokens, relation, neighbours, lengths).float(),
        )


def _features_at(features: Tensor, cells: Tensor) -> Tensor:
    """Return (B, K, width): the values of `features` (B, *size, width) at `cells` (B, K, axes)."""
    return gather_rows(features.flatten(1, -2), ravel_cells(cells, features.shape[1:-1]))
