"""The AFM thresholds as tensor operations of fixed shape, for ONNX export."""

import torch
from torch import Tensor

from unraster.losses.afm.propose_refine import GraphOutput
from unraster.models.afm.thresholds import Thresholds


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
