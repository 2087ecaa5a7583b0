"""Transformer layers over the queries and one relation token, and the head that joins queries into edges."""

import torch
from torch import Tensor, nn

from unraster.graphs.tensor_ops import distances, pick

HEADS = 4
_BASIS = 12
_MASKED = -1e4


def radial_basis(lengths: Tensor, reach: float) -> Tensor:
    """(..., 12) Gaussians whose centres run from 0 to `reach`."""
    centres = torch.arange(_BASIS, device=lengths.device)
    return (lengths[..., None] * ((_BASIS - 1) / reach) - centres).square_().clamp_(max=30).mul_(-0.5).exp_()


class Shells(nn.Module):
    """Embeds how many nodes of each class lie at each distance around a query.

    Attention averages, and so counts badly. But an atom's valence is much of what tells its element.
    """

    def __init__(self, classes: int, width: int, nearest: float, reach: float) -> None:
        super().__init__()
        self.nearest, self.depth = nearest, max(reach - nearest, reach / 2)
        self.embed = nn.Linear(_BASIS * classes, width, bias=False)

    def forward(self, lengths: Tensor, classes: Tensor) -> Tensor:
        """(B, K, width), from each neighbour's distance (B, K, M) and chance of being of each class (B, K, M, C)."""
        return self.embed((radial_basis(lengths - self.nearest, self.depth).mT @ classes).flatten(2))


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, bias: Tensor, context: Tensor | None) -> Tensor:
        """`tokens` (B, T, width) attend to all but the last, or each to its `context` (B, T, M) of them."""
        projected = self.project(tokens).unflatten(-1, (3, HEADS, -1))
        query = projected[:, :, 0].transpose(1, 2) * projected.shape[-1] ** -0.5
        if context is None:
            key, value = projected[:, :-1, 1:].permute(2, 0, 3, 1, 4)
            mixed = (query @ key.mT + bias).softmax(-1) @ value
        else:
            key, value = pick(projected[:, :, 1:], context).permute(3, 0, 4, 1, 2, 5)
            weights = ((query[..., None, :] * key).sum(-1) + bias).softmax(-1)
            mixed = (weights[..., None] * value).sum(-2)
        tokens = tokens + self.merge(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class Refiner(nn.Module):
    """Attention is biased by distance, and sees no absolute position, so it works on an image of any size.

    A query sees no farther than `sight`, and the relation token only listens. Otherwise the molecules of a crowded
    scan would sway each other's heights, in a way that training on single ones never checked.
    """

    def __init__(self, width: int, layers: int, reach: float, sight: float) -> None:
        super().__init__()
        self.reach, self.sight = reach, sight
        self.relation = nn.Parameter(0.1 * torch.randn(width))
        self.layers = nn.ModuleList(Layer(width) for _ in range(layers))
        self.bias = nn.Linear(_BASIS, HEADS * layers, bias=False)
        self.norm = nn.LayerNorm(width)
        # The heads start out from near-sighted to all-seeing.
        self.slopes: Tensor
        self.register_buffer("slopes", torch.tensor([4.0, 2.0, 1.0, 0.0] * layers) / reach, persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor, valid: Tensor, near: Tensor | None) -> tuple[Tensor, Tensor]:
        """Refined tokens (B, K, width) and relation token (B, width).

        With `near` (B, K, M) a query sees only those, and the relation token the first M, so that the cost is linear
        in K. That is the same as full attention whenever the valid queries are among the first M.
        """
        batch, context = len(tokens), None
        if near is None:
            lengths, seen = distances(positions, positions[:, None]), valid[:, None]
        else:
            first = torch.arange(near.shape[2], device=near.device).expand(batch, 1, -1)
            context = torch.cat([near, first], 1)
            lengths, seen = distances(positions, pick(positions, near)), pick(valid, context)
        bias = self.bias(radial_basis(lengths, self.reach)) - lengths[..., None] * self.slopes
        bias = bias + _MASKED * (lengths > self.sight)[..., None]
        # The relation token is the last row, and has no place to be biased by.
        bias = nn.functional.pad(bias.permute(0, 3, 1, 2), (0, 0, 0, 1))
        bias = bias + _MASKED * ~seen[:, None]

        tokens = torch.cat([tokens, self.relation.expand(batch, 1, -1)], 1)
        for layer, layer_bias in zip(self.layers, bias.split(HEADS, 1), strict=True):
            tokens = layer(tokens, layer_bias, context)
        tokens = self.norm(tokens)
        return tokens[:, :-1], tokens[:, -1]


class EdgeHead(nn.Module):
    """A sum of both ends, the relation token and the pair's length: cheap for each pair, and symmetric."""

    def __init__(self, width: int, reach: float, hidden: int = 32) -> None:
        super().__init__()
        self.reach = reach
        self.end, self.relation = nn.Linear(width, hidden), nn.Linear(width, hidden, bias=False)
        self.length, self.out = nn.Linear(_BASIS, hidden, bias=False), nn.Linear(hidden, 1)

    def forward(self, tokens: Tensor, relation: Tensor, neighbours: Tensor, lengths: Tensor) -> Tensor:
        """Logits (B, K, M) for each query's `neighbours`, which are `lengths` away; both are (B, K, M)."""
        ends = self.end(tokens)
        length = self.length(radial_basis(lengths, self.reach))
        hidden = ends[:, :, None] + pick(ends, neighbours) + self.relation(relation)[:, None, None] + length
        return self.out(hidden.relu_())[..., 0]
