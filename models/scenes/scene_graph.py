"""The default scene-graph model: heat-map peaks propose objects, a transformer refines them, and a head relates them.

Boxes are corners (x0, y0, x1, y1), from 0 to 1 across the square image.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.scenes import SceneGraphConfig
from unraster.graphs.tensor_ops import gather_rows
from unraster.losses.scenes import SceneOutput, cell_centres, centres_and_sizes
from unraster.models.common.timm_backbones import build_encoder
from unraster.models.common.transformer import Refiner
from unraster.models.common.unet import UNetBase
from unraster.models.scenes.base import MODELS, SceneModel, SceneSpec

_BOX = 4  # numbers in a box, or in a change to one
_PROPOSAL = _BOX + 1  # a box and its score
_PRIOR_BOX_CELLS = 4  # the side of the box that each cell starts from
_NON_PEAK_PENALTY = 100  # logits, which rank any other cell after all peaks
_GEOMETRY_FEATURES = 14  # that `_pair_geometry` returns
_COLOUR_FEATURES = 4


@MODELS.register("scene_graph")
class SceneGraphModel(SceneModel):
    """A CenterNet-style detector, whose `config.queries` best peaks go through a transformer and a pair head."""

    Config = SceneGraphConfig

    def __init__(self, config: SceneGraphConfig, spec: SceneSpec) -> None:
        super().__init__(config, spec)
        fine_width, coarse_width = config.widths[:2]
        width = config.token_width
        self.encoder = self.build_encoder()
        self.dense_head = nn.Linear(fine_width, spec.classes + _BOX)
        self.embed = nn.Linear(fine_width + coarse_width + _PROPOSAL, width)
        self.class_code = nn.Embedding(spec.classes, width)
        self.refiner = Refiner(width, config.layers, 0.5, 2.0)  # in image sides: each query attends to all others
        self.correction = nn.Linear(width, _PROPOSAL)
        self.pair_head = PairHead(width, fine_width, spec.predicates)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_()[: spec.classes] = -5.0  # few cells hold an object
            self.class_code.weight.mul_(0.3)
            self.correction.weight.zero_()
            self.correction.bias.zero_()

    def build_encoder(self) -> UNetBase:
        """Build the network that turns photographs into two feature maps, as `config.stride` and `widths` describe."""
        return build_encoder(self.config, axes=2, channels=3, fetch=self.spec.fetch_pretrained)

    def forward(self, images: Tensor) -> SceneOutput:
        stride = self.config.stride
        side = images.shape[-1] // stride
        fine, coarse = self.encoder.encode_at_stride(images, stride)
        fine = fine[:, :side, :side]
        heat, box_changes = self.dense_head(fine).float().split((self.spec.classes, _BOX), -1)
        cell_boxes = _adjust_boxes(
            cell_centres(side, images.device), _PRIOR_BOX_CELLS / side, box_changes.flatten(1, 2)
        )

        cells, labels, peak_heat = self._find_peaks(heat.detach())
        centres, sizes = centres_and_sizes(gather_rows(cell_boxes.detach(), cells))
        rows, columns = cells // side, cells % side
        coarse_cells = rows // 2 * coarse.shape[2] + columns // 2
        features = [gather_rows(fine.flatten(1, 2), cells), gather_rows(coarse.flatten(1, 2), coarse_cells)]
        features += [centres, sizes, peak_heat.sigmoid()[..., None]]
        tokens = self.embed(torch.cat([feature.float() for feature in features], -1)) + self.class_code(labels)
        tokens, relation = self.refiner(tokens, centres, torch.ones_like(labels, dtype=torch.bool), None)

        score_changes, box_changes = self.correction(tokens).float().split((1, _BOX), -1)
        boxes = _adjust_boxes(centres, sizes, box_changes)
        colours = gather_rows(functional.avg_pool2d(images, stride).flatten(2).mT, cells)
        edge_logits = self.pair_head(tokens, relation, boxes.detach(), colours, fine).float()
        return SceneOutput(
            heat=heat.flatten(1, 2),
            cell_boxes=cell_boxes,
            query_cells=cells,
            labels=labels,
            boxes=boxes,
            score_logits=peak_heat + score_changes[..., 0],
            edge_logits=edge_logits,
        )

    def compile_for_training(self, mode: str | None) -> None:
        self.encoder.compile_for_training(mode)

    def optimize_for_inference(self) -> None:
        self.encoder.fold_batch_norm()

    def _find_peaks(self, heat: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the flat cell, the class and the logit (B, K) of the best local maxima of `heat` (B, S, S, C)."""
        is_peak = heat == functional.max_pool2d(heat.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1)
        ranked = (heat - _NON_PEAK_PENALTY * ~is_peak).flatten(1)
        best = ranked.topk(min(self.config.queries, ranked.shape[1])).indices
        return best // self.spec.classes, best % self.spec.classes, heat.flatten(1).gather(1, best)


class PairHead(nn.Module):
    """Scores the predicates of each ordered pair of queries.

    It adds up both tokens, their product, the relation token, the features where the boxes meet, and the pair's
    geometry and difference in colour.
    """

    def __init__(self, width: int, feature_width: int, predicates: int, hidden: int = 64) -> None:
        super().__init__()
        self.ends = nn.Linear(width, 4 * hidden)
        self.relation = nn.Linear(width, hidden, bias=False)
        self.between = nn.Linear(feature_width, hidden, bias=False)
        self.geometry = nn.Linear(_GEOMETRY_FEATURES + _COLOUR_FEATURES, hidden, bias=False)
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, predicates))
        nn.init.constant_(self.out[-1].get_parameter("bias"), -4.0)  # few pairs are related

    def forward(self, tokens: Tensor, relation: Tensor, boxes: Tensor, colours: Tensor, features: Tensor) -> Tensor:
        """Return logits (B, K, K, predicates) by subject and object.

        `tokens` are (B, K, width), `relation` (B, width), `boxes` (B, K, 4), `colours` (B, K, 3), and `features`
        (B, S, S, feature_width).
        """
        subject_boxes, object_boxes = boxes[:, :, None], boxes[:, None]
        side = features.shape[1]
        # The corners of their overlap, or where they have none, of the gap between them.
        low = torch.maximum(subject_boxes[..., :2], object_boxes[..., :2])
        high = torch.minimum(subject_boxes[..., 2:], object_boxes[..., 2:])
        x, y = ((low + high) / 2 * side).long().clamp(0, side - 1).unbind(-1)
        between = gather_rows(self.between(features).flatten(1, 2), y * side + x)
        subjects, objects, subject_factors, object_factors = self.ends(tokens).chunk(4, -1)
        hidden = (subjects + self.relation(relation)[:, None])[:, :, None] + objects[:, None]
        hidden = hidden + subject_factors[:, :, None] * (object_factors[:, None] + between) + between
        colour_differences = (colours[:, :, None] - colours[:, None]).abs()
        colour_likeness = 3 * (-colour_differences.square().sum(-1, keepdim=True)).exp()
        geometry = _pair_geometry(subject_boxes, object_boxes, high - low)
        return self.out(hidden + self.geometry(torch.cat([geometry, colour_differences, colour_likeness], -1)))


def _adjust_boxes(centres: Tensor, sizes: Tensor | float, changes: Tensor) -> Tensor:
    """Return boxes that `changes` (..., 4) move, in quarters of their size, and scale, as logarithms."""
    centres = centres + changes[..., :2] * sizes / 4
    sizes = sizes * changes[..., 2:].clamp(-5, 5).exp()
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def _pair_geometry(subject_boxes: Tensor, object_boxes: Tensor, overlap: Tensor) -> Tensor:
    """Describe how two boxes lie to each other. The sides of `overlap` (..., 2) are negative where there is a gap.

    The constants only bring each feature to a range of about 1.
    """
    subject_centre, subject_size = centres_and_sizes(subject_boxes)
    object_centre, object_size = centres_and_sizes(object_boxes)
    offset = object_centre - subject_centre
    direction = offset / (torch.linalg.vector_norm(offset, dim=-1, keepdim=True) + 1e-3)
    shared_area = overlap.clamp(min=0).prod(-1, keepdim=True)
    features = [
        4 * offset,
        2 * direction,
        offset / (subject_size + object_size),
        (subject_size / object_size).log(),
        (20 * overlap).asinh(),
        2 * shared_area / subject_size.prod(-1, keepdim=True),
        2 * shared_area / object_size.prod(-1, keepdim=True),
        (20 * overlap.amin(-1, keepdim=True)).asinh(),
        2 * direction.abs().diff(dim=-1),  # whether the offset is more vertical or more horizontal
    ]
    return torch.cat(features, -1).clamp(-6, 6)
