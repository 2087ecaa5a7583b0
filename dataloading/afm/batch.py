"""A batch of graphs as padded tensors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unraster.graphs.graph import Graph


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


@dataclass(frozen=True)
class GraphSpec:
    channels: int
    axes: int  # of the image: 2 or 3
    coordinates: int  # of a node: those of the image, and perhaps a depth
    hints: int  # of a node; see GraphBatch
    pixel_size: float  # world units
    edge_reach: float  # no edge is longer
    heat_maps: tuple[int, ...]  # for each class, which heat map proposes it
    queries: int  # how many a training step refines

    @property
    def classes(self) -> int:
        return len(self.heat_maps)

    @property
    def maps(self) -> int:
        return max(self.heat_maps) + 1

    @property
    def outputs(self) -> tuple[int, int, int]:
        """The parts of what is predicted of one node: its score, position and class."""
        return 1, self.coordinates, self.classes


class CellGrid(NamedTuple):
    """The cells of a dense output, in the coordinates of a `GraphBatch`."""

    first: float  # the centre of the first cell, along each axis
    size: float
    stride: int  # pixels along a cell's side

    @classmethod
    def nearest_to(cls, cell_size: float, pixel_size: float) -> CellGrid:
        """Return the grid of whole pixels whose cells are nearest in size to `cell_size`."""
        stride = max(1, round(cell_size / pixel_size))
        return cls((stride - 1) / 2 * pixel_size, stride * pixel_size, stride)

    def centres(self, cells: Tensor) -> Tensor:
        return cells * self.size + self.first

    def cells(self, positions: Tensor) -> Tensor:
        return ((positions - self.first) / self.size).round().long()
