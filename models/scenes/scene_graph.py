"""Propose, then refine, for objects: peaks of a heat map for each class, a transformer, and a head over ordered pairs.

Boxes are corners (x0, y0, x1, y1), from 0 to 1 across the square image.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.scenes import SceneModelConfig
from unraster.graphs.tensor_ops import pick
from unraster.models.common.timm_backbones import build_encoder
from unraster.models.common.transformer import Refiner

_GEOMETRY, _COLOUR = 14, 4


class SceneOutput(NamedTuple):
    """B images, K queries, C classes, P predicates; float32 unless said."""

    heat: Tensor  # (B, cells, C) logits
    cell_boxes: Tensor  # (B, cells, 4)
    peaks: Tensor  # (B, K) int64 cells
    labels: Tensor  # (B, K) int64
    boxes: Tensor  # (B, K, 4)
    score_logits: Tensor  # (B, K)
    edge_logits: Tensor  # (B, K, K, P): subject, object, predicate


def cell_centres(side: int, device: torch.device) -> Tensor:
    """(side * side, 2) as x and y."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-3)


def _changed(centres: Tensor, sizes: Tensor | float, changes: Tensor) -> Tensor:
    """Boxes that are moved by shares of their size, and scaled."""
    centres, sizes = centres + changes[..., :2] * sizes / 4, sizes * changes[..., 2:].clamp(-5, 5).exp()
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


class SceneGraphModel(nn.Module):
    def __init__(self, config: SceneModelConfig, classes: int, predicates: int, *, fetch: bool) -> None:
        super().__init__()
        self.classes, self.queries, self.stride = classes, config.queries, config.stride
        fine, width = config.widths[0], config.token_width
        self.encoder = build_encoder(config, 2, 3, fetch=fetch)
        self.dense_head = nn.Linear(fine, classes + 4)
        self.embed = nn.Linear(fine + config.widths[1] + 5, width)
        self.class_code = nn.Embedding(classes, width)
        self.refiner = Refiner(width, config.layers, reach=0.5, sight=2.0)
        self.correction = nn.Linear(width, 5)
        self.pair_head = PairHead(width, fine, predicates)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_()[:classes] = -5.0
            self.class_code.weight.mul_(0.3)
            self.correction.weight.zero_()
            self.correction.bias.zero_()

    def forward(self, images: Tensor) -> SceneOutput:
        """`images` are (B, 3, side, side)."""
        side = images.shape[-1] // self.stride
        fine, coarse = self.encoder(self.encoder.padded(images))
        fine = fine[:, :side, :side]
        heat, changes = self.dense_head(fine).float().split((self.classes, 4), -1)
        cell_boxes = _changed(cell_centres(side, images.device), 4 / side, changes.flatten(1, 2))

        chances = heat.detach()
        is_peak = chances == functional.max_pool2d(chances.permute(0, 3, 1, 2), 3, 1, 1).permute(0, 2, 3, 1)
        peaks = (chances - 100 * ~is_peak).flatten(1).topk(min(self.queries, chances[0].numel())).indices
        cells, labels, peak_heat = peaks // self.classes, peaks % self.classes, chances.flatten(1).gather(1, peaks)
        centres, sizes = centres_and_sizes(pick(cell_boxes.detach(), cells))
        coarse_cells = cells // side // 2 * coarse.shape[2] + cells % side // 2
        seen = [
            pick(fine.flatten(1, 2), cells),
            pick(coarse.flatten(1, 2), coarse_cells),
            centres,
            sizes,
            peak_heat.sigmoid()[..., None],
        ]
        tokens = self.embed(torch.cat([part.float() for part in seen], -1)) + self.class_code(labels)
        tokens, relation = self.refiner(tokens, centres, torch.ones_like(labels, dtype=torch.bool), None)

        score_change, changes = self.correction(tokens).float().split((1, 4), -1)
        boxes = _changed(centres, sizes, changes)
        colours = pick(functional.avg_pool2d(images, self.stride).flatten(2).mT, cells)
        edge_logits = self.pair_head(tokens, relation, boxes.detach(), colours, fine).float()
        return SceneOutput(
            heat.flatten(1, 2), cell_boxes, cells, labels, boxes, peak_heat + score_change[..., 0], edge_logits
        )


class PairHead(nn.Module):
    """Adds both ends, their product, geometry and colours, the relation token, and what lies where they meet."""

    def __init__(self, width: int, features: int, predicates: int, hidden: int = 64) -> None:
        super().__init__()
        self.ends, self.relation = nn.Linear(width, 4 * hidden), nn.Linear(width, hidden, bias=False)
        self.between = nn.Linear(features, hidden, bias=False)
        self.geometry = nn.Linear(_GEOMETRY + _COLOUR, hidden, bias=False)
        self.out = nn.Sequential(nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), last := nn.Linear(hidden, predicates))
        nn.init.constant_(last.bias, -4.0)

    def forward(self, tokens: Tensor, relation: Tensor, boxes: Tensor, colours: Tensor, features: Tensor) -> Tensor:
        one, other, side = boxes[:, :, None], boxes[:, None], features.shape[1]
        # Their overlap, or where they have none, the gap between them.
        low, high = torch.maximum(one[..., :2], other[..., :2]), torch.minimum(one[..., 2:], other[..., 2:])
        x, y = ((low + high) / 2 * side).long().clamp(0, side - 1).unbind(-1)
        between = pick(self.between(features).flatten(1, 2), y * side + x)
        subjects, objects, left, right = self.ends(tokens).chunk(4, -1)
        hidden = (subjects + self.relation(relation)[:, None])[:, :, None] + objects[:, None]
        hidden = hidden + left[:, :, None] * (right[:, None] + between) + between
        contrast = (colours[:, :, None] - colours[:, None]).abs()
        alike = 3 * (-contrast.square().sum(-1, keepdim=True)).exp()
        return self.out(hidden + self.geometry(torch.cat([_geometry(one, other, high - low), contrast, alike], -1)))


def _geometry(one: Tensor, other: Tensor, overlap: Tensor) -> Tensor:
    (centre, size), (other_centre, other_size) = centres_and_sizes(one), centres_and_sizes(other)
    step = other_centre - centre
    direction = step / (torch.linalg.vector_norm(step, dim=-1, keepdim=True) + 1e-3)
    shared = overlap.clamp(min=0).prod(-1, keepdim=True)
    covered = [2 * shared / each.prod(-1, keepdim=True) for each in (size, other_size)]
    gap = (20 * overlap.amin(-1, keepdim=True)).asinh()
    slant = 2 * direction.abs().diff(dim=-1)
    return torch.cat(
        [
            4 * step,
            2 * direction,
            step / (size + other_size),
            (size / other_size).log(),
            (20 * overlap).asinh(),
            *covered,
            gap,
            slant,
        ],
        -1,
    ).clamp(-6, 6)
