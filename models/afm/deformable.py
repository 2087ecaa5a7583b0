"""The deformable transformer (Zhu et al., 2021) for two or three axes, with no compiled extension.

Locations are (..., axes) in [0, 1], in the order of the array's axes. A level is one feature map.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unraster.configs.afm.relationformer import RelationformerConfig

POINTS = 4  # that a head samples on each level
type LevelShapes = Sequence[Sequence[int]]


def cell_centres(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return the (cells, axes) locations of a feature map's cells, in the order of the flattened map."""
    lines = [(torch.arange(size, device=device) + 0.5) / size for size in shape]
    return torch.stack(torch.meshgrid(*lines, indexing="ij"), -1).flatten(0, -2)


def sinusoidal_embedding(locations: Tensor, width: int) -> Tensor:
    """Return (..., width): the sines and cosines of each axis of the locations, joined and cut to `width`."""
    frequencies = math.ceil(width / (2 * locations.shape[-1]))
    angles = (
        2 * math.pi * locations[..., None] / 10000 ** (torch.arange(frequencies, device=locations.device) / frequencies)
    )
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)[..., :width]


class DeformableAttention(nn.Module):
    """Each head of a query reads a few points of each level, at offsets from its reference that it chooses itself."""

    def __init__(self, width: int, heads: int, levels: int, axes: int) -> None:
        super().__init__()
        self.heads, self.axes = heads, axes
        self.offsets = nn.Linear(width, heads * levels * POINTS * axes)
        self.weights = nn.Linear(width, heads * levels * POINTS)
        self.values = nn.Linear(width, width)
        self.merge = nn.Linear(width, width)
        with torch.no_grad():
            for layer in (self.values, self.merge):
                nn.init.xavier_uniform_(layer.weight)
            for layer in (self.offsets, self.weights):
                layer.weight.zero_()
            for layer in (self.weights, self.values, self.merge):
                layer.bias.zero_()
            steps = _initial_directions(heads, axes)[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
            self.offsets.bias.copy_(steps.expand(-1, levels, -1, -1).flatten())

    def forward(self, queries: Tensor, references: Tensor, features: Tensor, levels: LevelShapes) -> Tensor:
        """Return what `queries` (B, Q, width) at `references` (Q, axes) read in `features` (B, all cells, width)."""
        batch, count, _ = queries.shape

        def per_head(values: Tensor) -> Tensor:
            """Return (B * heads, Q, levels, points, -1) in float32: a location needs more digits than autocast's."""
            return values.float().view(batch, count, self.heads, len(levels), POINTS, -1).transpose(1, 2).flatten(0, 1)

        offsets = per_head(self.offsets(queries))
        weights = per_head(self.weights(queries))
        weights = weights.flatten(2).softmax(-1).view(-1, 1, count, len(levels), POINTS)
        maps = self.values(features).float().mT.split([math.prod(shape) for shape in levels], -1)
        by_level = []
        for level, (values, shape) in enumerate(zip(maps, levels, strict=True)):
            locations = [
                references[:, None, axis] + offsets[:, :, level, :, axis] / size for axis, size in enumerate(shape)
            ]
            grid = 2 * torch.stack(locations[::-1], -1) - 1  # grid_sample takes the last axis first
            if self.axes == 3:
                grid = grid[:, None]
            samples = _interpolate(values.reshape(batch * self.heads, -1, *shape), grid)
            by_level.append((samples.view(len(samples), -1, count, POINTS) * weights[..., level, :]).sum(-1))
        return self.merge(sum(by_level[1:], by_level[0]).view(batch, -1, count).mT)


def _interpolate(maps: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, whose backward pass on a GPU has no deterministic kernel."""
    if maps.is_cuda and torch.are_deterministic_algorithms_enabled():
        return grid_sample_by_gathering(maps, grid)
    return nn.functional.grid_sample(maps, grid, align_corners=False)


def grid_sample_by_gathering(maps: Tensor, grid: Tensor) -> Tensor:
    """Compute a linear `grid_sample` of (B, C, *size) at (B, ..., axes), with zero padding and unaligned corners."""
    size = maps.shape[2:]
    locations = [((grid[..., -1 - axis].flatten(1) + 1) * side - 1) / 2 for axis, side in enumerate(size)]
    total = maps.new_zeros(())
    for corner in itertools.product((0, 1), repeat=len(size)):
        cells = torch.zeros_like(locations[0], dtype=torch.long)
        weights = torch.ones_like(locations[0])
        for location, side, step in zip(locations, size, corner, strict=True):
            cell = location.floor() + step
            fraction = location - location.floor()
            weights = weights * (fraction if step else 1 - fraction) * ((cell >= 0) & (cell < side))
            cells = cells * side + cell.long().clamp(0, side - 1)
        total = total + maps.flatten(2).gather(2, cells[:, None].expand(-1, maps.shape[1], -1)) * weights[:, None]
    return total.unflatten(2, grid.shape[1:-1])


def _initial_directions(heads: int, axes: int) -> Tensor:
    """Return (heads, axes): the direction in which each head's points lie at first."""
    if axes == 2:
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        return directions / directions.abs().amax(-1, keepdim=True)
    farthest = 1 if heads == 6 else 3  # the cells that share a face, or all 26 around
    around = itertools.product((-1.0, 0.0, 1.0), repeat=3)
    return torch.tensor([step for step in around if 0 < sum(map(abs, step)) <= farthest])


class AddAndNorm(nn.Module):
    """A residual connection with dropout, followed by layer normalisation."""

    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        self.dropout = nn.Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.hidden_dim)

    def forward(self, tokens: Tensor, change: Tensor) -> Tensor:
        """Return the normalised sum of `tokens` and `change`, both (B, Q, width)."""
        return self.norm(tokens + self.dropout(change))


class DeformableLayer(nn.Module):
    """Deformable attention and a feed-forward network: all of an encoder layer, and most of a decoder's."""

    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        width = config.hidden_dim
        activation = nn.ReLU() if config.activation == "relu" else nn.GELU()
        self.attention = DeformableAttention(width, config.nheads, config.num_feature_levels, config.dim)
        first, second = nn.Linear(width, config.dim_feedforward), nn.Linear(config.dim_feedforward, width)
        for layer in (first, second):
            nn.init.xavier_uniform_(layer.weight)
        self.mlp = nn.Sequential(first, activation, nn.Dropout(config.dropout), second)
        self.after_attention, self.after_mlp = AddAndNorm(config), AddAndNorm(config)

    def forward(
        self, tokens: Tensor, embeddings: Tensor, references: Tensor, features: Tensor, levels: LevelShapes
    ) -> Tensor:
        """Update `tokens` (B, Q, width). Only the first, as many as there are `references`, read the features."""
        readers, others = tokens[:, : len(references)], tokens[:, len(references) :]
        read = self.attention(readers + embeddings[: len(references)], references, features, levels)
        tokens = torch.cat([self.after_attention(readers, read), others], 1)
        return self.after_mlp(tokens, self.mlp(tokens))


class DecoderLayer(nn.Module):
    """Self-attention among the tokens, followed by a `DeformableLayer`."""

    def __init__(self, config: RelationformerConfig) -> None:
        super().__init__()
        self.among_tokens = nn.MultiheadAttention(config.hidden_dim, config.nheads, config.dropout, batch_first=True)
        nn.init.xavier_uniform_(self.among_tokens.out_proj.weight)
        self.after_tokens = AddAndNorm(config)
        self.rest = DeformableLayer(config)

    def forward(
        self, tokens: Tensor, embeddings: Tensor, references: Tensor, features: Tensor, levels: LevelShapes
    ) -> Tensor:
        """Update `tokens` (B, Q, width), whose position embeddings are (Q, width)."""
        queries = tokens + embeddings
        tokens = self.after_tokens(tokens, self.among_tokens(queries, queries, tokens, need_weights=False)[0])
        return self.rest(tokens, embeddings, references, features, levels)
