"""Models with tensors alone at both ends, and no shape that depends on the data: fit for ONNX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..graphs.thresholds import Thresholds
from .interface import GraphOutput


class Portable(NamedTuple):
    module: nn.Module
    example: Tensor
    outputs: list[str]
    facts: dict[str, Any]  # what a user of the file must know
    free_axes: dict[int, int]  # of the input: each may be any multiple of its number


class Calling(nn.Module):
    def __init__(self, net: nn.Module, call: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.net, self._call = net, call

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._call(values))


def final_molecule(output: GraphOutput, thresholds: Thresholds) -> tuple[Tensor, ...]:
    """What `Thresholds.kept` and `top_at_zero` give, as padded tensors: kept, positions, labels, scores and bonds."""
    scores, heights = output.score_logits.sigmoid() * output.valid, output.positions[..., 2]
    top = torch.where(scores >= thresholds.node, heights, -1e4).amax(1, keepdim=True)
    kept = (scores >= thresholds.node) & (heights >= top - thresholds.depth)
    positions = torch.cat([output.positions[..., :2], (heights - top)[..., None]], 2)
    chosen = (output.edge_logits.sigmoid() >= thresholds.edge) & output.edge_valid
    others = torch.arange(kept.shape[1]) == output.neighbours[..., None]
    joined = (others & chosen[..., None]).any(2) & kept[:, None] & kept[..., None]
    return kept, positions * kept[..., None], output.label_logits.argmax(2) * kept, scores * kept, joined | joined.mT
