"""One graph as arrays, and a batch of graphs as padded tensors."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph over one image; N and E may be 0. Scores are None in a true graph."""

    positions: NDArray[np.floating]  # (N, D): x, y and perhaps z, in world units
    labels: NDArray[np.str_]  # (N,)
    edges: NDArray[np.int64]  # (E, 2) rows of `positions`; each pair once, smaller index first
    node_scores: NDArray[np.floating] | None = None  # (N,) in [0, 1]
    edge_scores: NDArray[np.floating] | None = None  # (E,) in [0, 1]
    attributes: dict[str, Any] = field(default_factory=dict)  # source, index, unit

    def subgraph(self, nodes: NDArray[np.bool_], edges: NDArray[np.bool_] | bool = True) -> "Graph":
        """The marked nodes, and those of the marked edges that join two of them."""
        kept = edges & nodes[self.edges].all(1)
        return replace(
            self,
            positions=self.positions[nodes],
            labels=self.labels[nodes],
            edges=(np.cumsum(nodes) - 1)[self.edges[kept]],
            node_scores=None if self.node_scores is None else self.node_scores[nodes],
            edge_scores=None if self.edge_scores is None else self.edge_scores[kept],
        )

    def moved(self, offset: NDArray[np.floating]) -> "Graph":
        """Shifted by `offset`, which may leave out the last axes."""
        positions = self.positions.astype(np.float64)
        positions[:, : len(offset)] += offset
        return replace(self, positions=positions)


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
