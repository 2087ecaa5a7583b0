"""The training targets of a patch: where the nearest centre line is, and which of its points are connected."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from unraster.array_types import Floats, Ints
from unraster.dataloading.centerlines.case import Case
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms, project_onto_segments
from unraster.graphs.topology import adjacency_matrix

MAX_OFFSET = 3.0  # cells. A cell that is farther from any centre line gets an offset of this length
_MAX_DETOUR = 1.45  # path length over distance. A path round a right-angled corner still connects its ends
_PADDING_POSITION = -1e4  # pixels
_PATCH_GAP = 20  # cells between patches that are laid side by side
_DIJKSTRA_SOURCES = 512  # at one time, to bound memory


class PatchBatch(NamedTuple):
    """B patches with their targets, on cells of `stride` pixels. Lengths are in pixels, and vectors are (x, y[, z])."""

    images: Tensor  # (B, C, [z,] y, x) float32, normalised
    loss_mask: Tensor  # (B, *cells) bool: False where a cell has nodata or unlabelled pixels
    offsets: Tensor  # (B, *cells, D) from the cell's centre to the nearest centre line, at most about MAX_OFFSET cells
    radii: Tensor  # (B, *cells) of that line; 0 where unknown
    link_indices: Tensor  # (L,) int64: the patches that also have link targets
    anchors: Tensor  # (L, M, D) points along their centre lines; padding lies far away
    connected: Tensor  # (L, M, M) bool: whether the lines lead from one anchor to the other without a detour
    window: Case | None = None  # in validation, where B is 1 and L is 0


def grid_coordinates(size: Ints) -> Ints:
    """Return the (x, y[, z]) of each element of an array of this `size`, in the array's order: (n, D)."""
    return np.indices(size[::-1].tolist()).reshape(len(size), -1)[::-1].T


def make_batch(layers: Tensor, graphs: list[Graph], link_indices: Ints, stride: int, reach: float) -> PatchBatch:
    """Add targets to B patches, and to those at `link_indices` also targets for links of up to `reach` cells.

    `layers` is (B, C + 1, [z,] y, x), as from `Case.read_layers`. `graphs` are in the patches' pixels, with edges of
    about a cell.
    """
    loss_mask = layers[:, -1].numpy() > 0.99  # interpolation has blurred its border
    for axis in range(1, loss_mask.ndim):
        loss_mask = np.logical_and.reduceat(loss_mask, np.arange(0, loss_mask.shape[axis], stride), axis)
    cell_counts = np.array(loss_mask.shape[1:][::-1])
    offsets, radii = _find_nearest_lines(graphs, cell_counts, stride)

    linked_graphs = [graphs[index] for index in link_indices]
    max_anchors = max([1, *(len(graph.positions) for graph in linked_graphs)])
    anchors = np.full((len(linked_graphs), max_anchors, len(cell_counts)), _PADDING_POSITION, np.float32)
    connected = np.zeros((len(linked_graphs), max_anchors, max_anchors), bool)
    for row, graph in enumerate(linked_graphs):
        anchors[row, : len(graph.positions)] = graph.positions
        # Each end of a link may be a cell from its anchor.
        connected[row, *_find_connected_pairs(graph, _MAX_DETOUR * (reach + 2) * stride, stride)] = True
    return PatchBatch(
        images=layers[:, :-1],
        loss_mask=torch.from_numpy(loss_mask),
        offsets=torch.from_numpy(offsets.reshape(*loss_mask.shape, -1)),
        radii=torch.from_numpy(radii.reshape(loss_mask.shape)),
        link_indices=torch.from_numpy(link_indices),
        anchors=torch.from_numpy(anchors),
        connected=torch.from_numpy(connected),
    )


def _find_nearest_lines(graphs: list[Graph], cell_counts: Ints, stride: int) -> tuple[Floats, Floats]:
    """For the n cells of all patches, return the offset to the nearest edge (n, D) and that edge's radius (n,)."""
    axes = len(cell_counts)
    # The patches are laid side by side along x, to be searched at once.
    shifts = np.arange(len(graphs))[:, None] * np.eye(1, axes) * (cell_counts[0] + _PATCH_GAP) * stride
    segments = [graph.positions[graph.edges] + shift for graph, shift in zip(graphs, shifts, strict=True)]
    starts, ends = np.concatenate(segments).swapaxes(0, 1)
    edge_radii = np.concatenate(
        [np.zeros(len(graph.edges)) if graph.radii is None else graph.radii[graph.edges].mean(1) for graph in graphs]
    )
    centres = (grid_coordinates(cell_counts) * stride + (stride - 1) / 2 + shifts[:, None]).reshape(-1, axes)
    _, nearest = KDTree((starts + ends) / 2).query(centres, distance_upper_bound=MAX_OFFSET * stride)
    near_cells = np.flatnonzero(nearest < len(starts))
    edges = nearest[near_cells]

    offsets = np.zeros(centres.shape, np.float32)
    offsets[:, 0] = MAX_OFFSET * stride
    offsets[near_cells] = project_onto_segments(centres[near_cells], starts[edges], ends[edges])[1]
    radii = np.zeros(len(centres), np.float32)
    radii[near_cells] = edge_radii[edges]
    return offsets, radii


def _find_connected_pairs(graph: Graph, max_length: float, slack: float) -> Ints:
    """Return (2, n) pairs of nodes whose shortest path is at most `max_length` long and makes no detour."""
    count = len(graph.positions)
    adjacency = adjacency_matrix(graph.edges, graph.polylines.lengths + 1e-9, count)  # a weight of 0 would mean no edge
    pairs = [np.zeros((2, 0), np.int64)]
    for first in range(0, count, _DIJKSTRA_SOURCES):
        sources = np.arange(first, min(first + _DIJKSTRA_SOURCES, count))
        path_lengths = dijkstra(adjacency, directed=False, indices=sources, limit=max_length)
        rows, targets = np.isfinite(path_lengths).nonzero()
        distances = norms(graph.positions[sources[rows]] - graph.positions[targets])
        is_direct = path_lengths[rows, targets] <= _MAX_DETOUR * distances + slack
        pairs.append(np.stack([sources[rows], targets])[:, is_direct])
    return np.concatenate(pairs, 1)
