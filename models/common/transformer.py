"""A transformer over object queries and one relation token, and the head that scores edges between queries.

Shapes: B images, K queries in each, M neighbours of each query, C classes. Lengths are in the unit of the positions.
"""

import torch
from torch import Tensor, nn

from unraster.graphs.tensor_ops import gather_rows, pairwise_distances

_HEADS = 4
_DISTANCE_SLOPES = (4.0, 2.0, 1.0, 0.0)  # how fast each head's attention falls off with distance at the start
_BASIS_SIZE = 12
_MAX_SQUARED_OFFSET = 30  # from a Gaussian's centre; further out its value would become denormal, and slow
_MASKED = -1e4  # an attention bias that is finite in fp16


def radial_basis(lengths: Tensor, reach: float) -> Tensor:
    """Expand `lengths` (...) into (..., 12) Gaussians, whose centres run from 0 to `reach`."""
    centres = torch.arange(_BASIS_SIZE, device=lengths.device)
    offsets = lengths[..., None] * ((_BASIS_SIZE - 1) / reach) - centres
    return offsets.square_().clamp_(max=_MAX_SQUARED_OFFSET).mul_(-0.5).exp_()


class NeighbourCountEmbedding(nn.Module):
    """Embeds how many nodes of each class lie at each distance, from `nearest` to `reach`, around a query.

    Attention averages, and so counts badly. But a node's number of neighbours says much about its class.
    """

    def __init__(self, classes: int, width: int, nearest: float, reach: float) -> None:
        super().__init__()
        self.nearest = nearest
        self.span = max(reach - nearest, reach / 2)
        self.embed = nn.Linear(_BASIS_SIZE * classes, width, bias=False)

    def forward(self, lengths: Tensor, class_probs: Tensor) -> Tensor:
        """Return (B, K, width), from the neighbours' distances (B, K, M) and class probabilities (B, K, M, C)."""
        return self.embed((radial_basis(lengths - self.nearest, self.span).mT @ class_probs).flatten(2))


class TransformerLayer(nn.Module):
    """A pre-norm layer of self-attention with an additive bias, and an MLP."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, bias: Tensor, context: Tensor | None) -> Tensor:
        """Update `tokens` (B, K + 1, width), of which the last is the relation token.

        Each attends to all K queries, or to those whose indices are its `context` (B, K + 1, M). `bias` is added to
        the attention logits, and is (B, heads, K + 1, K) or (B, heads, K + 1, M).
        """
        projected = self.project(tokens).unflatten(-1, (3, _HEADS, -1))
        query = projected[:, :, 0].transpose(1, 2) * projected.shape[-1] ** -0.5
        if context is None:
            key, value = projected[:, :-1, 1:].permute(2, 0, 3, 1, 4)
            mixed = (query @ key.mT + bias).softmax(-1) @ value
        else:
            key, value = gather_rows(projected[:, :, 1:], context).permute(3, 0, 4, 1, 2, 5)
            weights = ((query[..., None, :] * key).sum(-1) + bias).softmax(-1)
            mixed = (weights[..., None] * value).sum(-2)
        tokens = tokens + self.merge(mixed.transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class Refiner(nn.Module):
    """A transformer whose attention is biased by distance. It uses no absolute position, so any image size works.

    The learned bias covers distances up to `reach`. A query attends to none beyond `sight`, and never to the relation
    token. Otherwise separate objects in a crowded image would affect each other, which training on single objects
    never checks.
    """

    def __init__(self, width: int, layers: int, reach: float, sight: float) -> None:
        super().__init__()
        self.reach, self.sight = reach, sight
        self.relation = nn.Parameter(0.1 * torch.randn(width))
        self.layers = nn.ModuleList(TransformerLayer(width) for _ in range(layers))
        self.bias = nn.Linear(_BASIS_SIZE, _HEADS * layers, bias=False)
        self.norm = nn.LayerNorm(width)
        self.slopes: Tensor
        self.register_buffer("slopes", torch.tensor(_DISTANCE_SLOPES * layers) / reach, persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor, valid: Tensor, near: Tensor | None) -> tuple[Tensor, Tensor]:
        """Refine `tokens` (B, K, width) at `positions` (B, K, axes), and also return the relation token (B, width).

        `valid` (B, K) masks the queries that may be attended to. With the indices `near` (B, K, M), a query attends
        only to those, and the relation token to the first M, so that the cost is linear in K. That equals full
        attention whenever the valid queries are among the first M.
        """
        batch = len(tokens)
        if near is None:
            context = None
            lengths = pairwise_distances(positions, positions[:, None])
            key_mask = valid[:, None]
        else:
            first = torch.arange(near.shape[2], device=near.device).expand(batch, 1, -1)
            context = torch.cat([near, first], 1)
            lengths = pairwise_distances(positions, gather_rows(positions, near))
            key_mask = gather_rows(valid, context)
        bias = self.bias(radial_basis(lengths, self.reach)) - lengths[..., None] * self.slopes
        bias = bias + _MASKED * (lengths > self.sight)[..., None]
        # The relation token is the last row, and has no position to be biased by.
        bias = nn.functional.pad(bias.permute(0, 3, 1, 2), (0, 0, 0, 1))
        bias = bias + _MASKED * ~key_mask[:, None]

        tokens = torch.cat([tokens, self.relation.expand(batch, 1, -1)], 1)
        for layer, layer_bias in zip(self.layers, bias.split(_HEADS, 1), strict=True):
            tokens = layer(tokens, layer_bias, context)
        tokens = self.norm(tokens)
        return tokens[:, :-1], tokens[:, -1]


class EdgeHead(nn.Module):
    """Scores an edge from the sum of its ends, its length and the relation token: cheap per pair, and symmetric."""

    def __init__(self, width: int, reach: float, hidden: int = 32) -> None:
        super().__init__()
        self.reach = reach
        self.end = nn.Linear(width, hidden)
        self.relation = nn.Linear(width, hidden, bias=False)
        self.length = nn.Linear(_BASIS_SIZE, hidden, bias=False)
        self.out = nn.Linear(hidden, 1)

    def forward(self, tokens: Tensor, relation: Tensor, neighbours: Tensor, lengths: Tensor) -> Tensor:
        """Return edge logits (B, K, M) to the queries with the indices `neighbours`, at `lengths`; both (B, K, M)."""
        ends = self.end(tokens)
        length = self.length(radial_basis(lengths, self.reach))
        hidden = ends[:, :, None] + gather_rows(ends, neighbours) + self.relation(relation)[:, None, None] + length
        return self.out(hidden.relu_())[..., 0]
