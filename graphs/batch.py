"""A batch of graphs as padded tensors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .graph import Graph


class GraphBatch(NamedTuple):
    """B graphs padded to N nodes.

    Positions are in world units, measured along the image's array axes from the centre of its first pixel.
    Coordinates beyond the image's axes, such as the depth of an atom, follow them.
    """

    positions: Tensor  # (B, N, D) float32
    labels: Tensor  # (B, N) int64 class indices; 0 in padding
    mask: Tensor  # (B, N) bool; False in padding
    adjacency: Tensor  # (B, N, N) bool, symmetric
    hints: Tensor  # (B, N, H) float32: properties of a node that are learned only to help with the rest

    def unbatch(self, class_names: NDArray[np.str_]) -> list[Graph]:
        parts = (part.cpu().numpy() for part in (self.positions, self.labels, self.mask, self.adjacency))
        return [
            Graph(positions, class_names[labels], np.argwhere(np.triu(adjacency))).subgraph(mask)
            for positions, labels, mask, adjacency in zip(*parts, strict=True)
        ]
