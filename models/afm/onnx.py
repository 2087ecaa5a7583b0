"""The AFM thresholds as tensor operations of fixed shape, for ONNX export."""

from typing import NamedTuple

import torch
from torch import Tensor

from unraster.losses.afm.propose_refine import GraphOutput
from unraster.models.afm.thresholds import Thresholds

_BELOW_ALL_ATOMS = -1e4  # angstrom


class PaddedMolecule(NamedTuple):
    """B molecules padded to K atoms. The fields' names are those of the ONNX model's outputs."""

    kept: Tensor  # (B, K) bool; False in padding, where the other fields are 0
    positions: Tensor  # (B, K, 3) angstrom
    labels: Tensor  # (B, K) int64
    scores: Tensor  # (B, K)
    bonds: Tensor  # (B, K, K) bool, symmetric


def apply_thresholds(output: GraphOutput, thresholds: Thresholds) -> PaddedMolecule:
    """Return what `Thresholds.select` and `move_top_to_zero` give, as padded tensors."""
    scores = output.score_logits.sigmoid() * output.valid
    heights = output.positions[..., 2]
    top = torch.where(scores >= thresholds.node, heights, _BELOW_ALL_ATOMS).amax(1, keepdim=True)
    kept = (scores >= thresholds.node) & (heights >= top - thresholds.depth)
    positions = torch.cat([output.positions[..., :2], (heights - top)[..., None]], 2)
    is_bond = (output.edge_logits.sigmoid() >= thresholds.edge) & output.edge_valid
    neighbours_one_hot = torch.arange(kept.shape[1]) == output.neighbours[..., None]
    bonds = (neighbours_one_hot & is_bond[..., None]).any(2) & kept[:, None] & kept[..., None]
    labels = output.label_logits.argmax(2) * kept
    return PaddedMolecule(kept, positions * kept[..., None], labels, scores * kept, bonds | bonds.mT)
