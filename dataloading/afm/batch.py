"""What models and losses are given: a batch of graphs as padded tensors, and a description of the data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unraster.graphs.graph import Graph


class GraphBatch(NamedTuple):
    """B graphs padded to N nodes.

    Positions are in angstrom, measured along the image's array axes from the centre of its first pixel.
    Coordinates beyond the image's axes, such as the depth of an atom, follow them.
    """

    positions: Tensor  # (B, N, D) float32
    labels: Tensor  # (B, N) int64 class indices; 0 in padding
    mask: Tensor  # (B, N) bool; False in padding
    adjacency: Tensor  # (B, N, N) bool, symmetric
    auxiliary: Tensor  # (B, N, A) float32: auxiliary targets, such as partial charges, that only help with learning

    def unbatch(self, class_names: NDArray[np.str_]) -> list[Graph]:
        """Return each sample's graph without its masked nodes, labelled with `class_names`."""
        parts = (part.cpu().numpy() for part in (self.positions, self.labels, self.mask, self.adjacency))
        return [
            Graph(positions, class_names[labels], np.argwhere(np.triu(adjacency))).subgraph(mask)
            for positions, labels, mask, adjacency in zip(*parts, strict=True)
        ]


@dataclass(frozen=True)
class GraphSpec:
    """What a model must know of the data that it is built for."""

    channels: int  # of an image: its height slices
    axes: int  # of an image: 2 or 3
    coordinates: int  # of a node: one for each axis, and perhaps a depth
    auxiliary: int  # how many auxiliary targets a node has
    pixel_size: float  # angstrom
    max_edge_length: float  # angstrom
    class_heat_maps: tuple[int, ...]  # for each class, the index of the heat map that proposes it
    queries: int  # how many a training step refines
    fetch_pretrained: bool = False  # whether a backbone is to get its published weights; not if a checkpoint fills it

    @property
    def classes(self) -> int:
        """The number of node classes."""
        return len(self.class_heat_maps)

    @property
    def heat_maps(self) -> int:
        """The number of heat maps."""
        return max(self.class_heat_maps) + 1

    @property
    def output_sizes(self) -> tuple[int, int, int]:
        """How many numbers are predicted for a node's score, its position and its class."""
        return 1, self.coordinates, self.classes


class CellGrid(NamedTuple):
    """The cells of a dense output, in the coordinates of a `GraphBatch`."""

    first: float  # the centre of the first cell, along each axis
    size: float  # of a cell's side

    @classmethod
    def from_stride(cls, stride: int, pixel_size: float) -> CellGrid:
        """Return the grid whose cells are `stride` pixels wide."""
        return cls((stride - 1) / 2 * pixel_size, stride * pixel_size)

    def to_positions(self, cells: Tensor) -> Tensor:
        """Return the centres of the cells with the indices (..., axes)."""
        return cells * self.size + self.first

    def to_cells(self, positions: Tensor) -> Tensor:
        """Return the int64 indices of the cells in which the positions (..., axes) lie."""
        return ((positions - self.first) / self.size).round().long()
