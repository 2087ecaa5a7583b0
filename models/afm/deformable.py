"""The deformable transformer (Zhu et al., 2021) for two or three axes, with no compiled extension.

Places are (..., axes) in [0, 1], in the order of the array's axes. A level is one feature map's shape.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unraster.configs.afm.relationformer import RelationformerConfig

POINTS = 4
type Levels = Sequence[Sequence[int]]


def cell_centres(shape: Sequence[int], device: torch.device) -> Tensor:
    """(cells, axes), in the order of a flattened map."""
    lines = [(torch.arange(size, device=device) + 0.5) / size for size in shape]
    return torch.stack(torch.meshgrid(*lines, indexing="ij"), -1).flatten(0, -2)


def position_code(places: Tensor, width: int) -> Tensor:
    """Sines and cosines of each axis, joined and cut to `width`."""
    waves = math.ceil(width / (2 * places.shape[-1]))
    angles = 2 * math.pi * places[..., None] / 10000 ** (torch.arange(waves, device=places.device) / waves)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)[..., :width]


class DeformableAttention(nn.Module):
    """Each head of a query reads a few points of each level, at offsets from its reference that it chooses itself."""

    def __init__(self, width: int, heads: int, levels: int, axes: int) -> None:
        super().__init__()
        self.heads, self.axes = heads, axes
        self.offsets, self.weights = (nn.Linear(width, heads * levels * POINTS * each) for each in (axes, 1))
        self.values, self.merge = nn.Linear(width, width), nn.Linear(width, width)
        with torch.no_grad():
            for layer in (self.values, self.merge):
                nn.init.xavier_uniform_(layer.weight)
            for zeroed in (
                self.offsets.weight,
                self.weights.weight,
                self.weights.bias,
                self.values.bias,
                self.merge.bias,
            ):
                zeroed.zero_()
            steps = _directions(heads, axes)[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
            self.offsets.bias.copy_(steps.expand(-1, levels, -1, -1).flatten())

    def forward(self, queries: Tensor, references: Tensor, features: Tensor, levels: Levels) -> Tensor:
        """`queries` (B, Q, width) at `references` (Q, axes) read `features` (B, cells of all levels, width)."""
        batch, count, _ = queries.shape
        # Heads join the batch: (B * heads, Q, levels, points, ...). A place needs more digits than autocast's.
        offsets, weights = (
            layer(queries).float().view(batch, count, self.heads, len(levels), POINTS, -1).transpose(1, 2).flatten(0, 1)
            for layer in (self.offsets, self.weights)
        )
        weights = weights.flatten(2).softmax(-1).view(-1, 1, count, len(levels), POINTS)
        maps = self.values(features).float().mT.split([math.prod(shape) for shape in levels], -1)
        mixed = []
        for level, (values, shape) in enumerate(zip(maps, levels, strict=True)):
            places = [
                references[:, None, axis] + offsets[:, :, level, :, axis] / size for axis, size in enumerate(shape)
            ]
            grid = 2 * torch.stack(places[::-1], -1) - 1  # grid_sample takes the last axis first
            read = _interpolate(
                values.reshape(batch * self.heads, -1, *shape), grid if self.axes == 2 else grid[:, None]
            )
            mixed.append((read.view(len(read), -1, count, POINTS) * weights[..., level, :]).sum(-1))
        return self.merge(sum(mixed[1:], mixed[0]).view(batch, -1, count).mT)


def _interpolate(maps: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, whose backward pass on a GPU has no deterministic kernel."""
    if maps.is_cuda and torch.are_deterministic_algorithms_enabled():
        return grid_sample_by_gathering(maps, grid)
    return nn.functional.grid_sample(maps, grid, align_corners=False)


def grid_sample_by_gathering(maps: Tensor, grid: Tensor) -> Tensor:
    """Linear `grid_sample` of (B, C, *size) at (B, ..., axes), with zeros outside and without aligned corners."""
    size = maps.shape[2:]
    places = [((grid[..., -1 - axis].flatten(1) + 1) * side - 1) / 2 for axis, side in enumerate(size)]
    total = maps.new_zeros(())
    for corner in itertools.product((0, 1), repeat=len(size)):
        cells, weights = torch.zeros_like(places[0], dtype=torch.long), torch.ones_like(places[0])
        for place, side, step in zip(places, size, corner, strict=True):
            cell, beyond = place.floor() + step, place - place.floor()
            weights = weights * (beyond if step else 1 - beyond) * ((cell >= 0) & (cell < side))
            cells = cells * side + cell.long().clamp(0, side - 1)
        total = total + maps.flatten(2).gather(2, cells[:, None].expand(-1, maps.shape[1], -1)) * weights[:, None]
    return total.unflatten(2, grid.shape[1:-1])


def _directions(heads: int, axes: int) -> Tensor:
    if axes == 2:
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        return directions / directions.abs().amax(-1, keepdim=True)
    farthest = 1 if heads == 6 else 3  # the cells that share a face, or all 26 around
    around = itertools.product((-1.0, 0.0, 1.0), repeat=3)
    return torch.tensor([step for step in around if 0 < sum(map(abs, step)) <= farthest])


class AddAndNorm(nn.Module):
    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        self.dropout, self.norm = nn.Dropout(config.dropout), nn.LayerNorm(config.hidden_dim)

    def forward(self, tokens: Tensor, change: Tensor) -> Tensor:
        return self.norm(tokens + self.dropout(change))


class DeformableLayer(nn.Module):
    """Deformable attention and a feed-forward network: all of an encoder layer, and most of a decoder's."""

    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        width, activation = config.hidden_dim, nn.ReLU() if config.activation == "relu" else nn.GELU()
        self.attention = DeformableAttention(width, config.nheads, config.num_feature_levels, config.dim)
        first, second = nn.Linear(width, config.dim_feedforward), nn.Linear(config.dim_feedforward, width)
        for layer in (first, second):
            nn.init.xavier_uniform_(layer.weight)
        self.mlp = nn.Sequential(first, activation, nn.Dropout(config.dropout), second)
        self.after_attention, self.after_mlp = AddAndNorm(config), AddAndNorm(config)

    def forward(self, tokens: Tensor, code: Tensor, references: Tensor, features: Tensor, levels: Levels) -> Tensor:
        """Only the first tokens, as many as there are `references`, read the features."""
        readers, others = tokens[:, : len(references)], tokens[:, len(references) :]
        read = self.attention(readers + code[: len(references)], references, features, levels)
        tokens = torch.cat([self.after_attention(readers, read), others], 1)
        return self.after_mlp(tokens, self.mlp(tokens))


class DecoderLayer(nn.Module):
    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        self.among_tokens = nn.MultiheadAttention(config.hidden_dim, config.nheads, config.dropout, batch_first=True)
        nn.init.xavier_uniform_(self.among_tokens.out_proj.weight)
        self.after_tokens, self.rest = AddAndNorm(config), DeformableLayer(config)

    def forward(self, tokens: Tensor, code: Tensor, references: Tensor, features: Tensor, levels: Levels) -> Tensor:
        placed = tokens + code
        tokens = self.after_tokens(tokens, self.among_tokens(placed, placed, tokens, need_weights=False)[0])
        return self.rest(tokens, code, references, features, levels)
