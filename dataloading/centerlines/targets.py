"""What the centre-line model is taught on a patch: where the nearest line is, and which points it joins."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from unraster.array_types import Floats, Ints
from unraster.dataloading.centerlines.case import Site
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms, project
from unraster.graphs.topology import sparse

NEAR = 3.0  # cells. Farther from any centre line than this, a cell's target is only "far"
_DETOUR = 1.45  # a way round a right-angled corner still joins its ends


class PatchBatch(NamedTuple):
    """B patches with cells of `stride` pixels, and M anchors each. Lengths are in pixels, and vectors (x, y[, z])."""

    images: Tensor  # (B, C, *size), normalised
    taught: Tensor  # (B, *cells) bool
    steps: Tensor  # (B, *cells, D) from the cell's centre to the nearest centre line; NEAR cells long if that is far
    radii: Tensor  # (B, *cells) of that line; 0 where unknown
    linked: Tensor  # (L,) int64: the patches that also teach links
    anchors: Tensor  # (L, M, D) points along the centre lines; padding lies far away
    joined: Tensor  # (L, M, M) bool: whether the network leads from one to the other without a detour
    site: Site | None = None  # of a window that is scored


def grid(size: Ints) -> Ints:
    """(n, D) coordinates of an array's elements, in their order."""
    return np.indices(size[::-1].tolist()).reshape(len(size), -1)[::-1].T


def with_targets(layers: Tensor, graphs: list[Graph], linked: Ints, stride: int, reach: float) -> PatchBatch:
    taught = layers[:, -1].numpy() > 0.99
    for axis in range(1, taught.ndim):
        taught = np.logical_and.reduceat(taught, np.arange(0, taught.shape[axis], stride), axis)
    steps, radii = _nearest_lines(graphs, np.array(taught.shape[:0:-1]), stride)
    count = max([1, *(len(graphs[number].positions) for number in linked)])
    anchors = np.full((len(linked), count, taught.ndim - 1), -1e4, np.float32)
    joined = np.zeros((len(linked), count, count), bool)
    for row, graph in enumerate(graphs[number] for number in linked):
        anchors[row, : len(graph.positions)] = graph.positions
        joined[row, *_direct_ways(graph, _DETOUR * (reach + 2) * stride, stride)] = True
    parts = (taught, steps.reshape(*taught.shape, -1), radii.reshape(taught.shape), linked, anchors, joined)
    return PatchBatch._make((layers[:, :-1], *map(torch.from_numpy, parts), None))


def _nearest_lines(graphs: list[Graph], cells: Ints, stride: int) -> tuple[Floats, Floats]:
    """For the cells of all patches, the step to the nearest edge and its radius. Edges are about a cell long."""
    axes, count = len(cells), int(cells.prod())
    steps, radii = np.zeros((len(graphs) * count, axes), np.float32), np.zeros(len(graphs) * count, np.float32)
    steps[:, 0] = NEAR * stride
    # The patches are laid side by side, to be searched at once.
    apart = np.arange(len(graphs))[:, None] * np.eye(1, axes) * (cells[0] + 20) * stride
    starts, ends = np.concatenate(
        [graph.positions[graph.edges] + shift for graph, shift in zip(graphs, apart, strict=True)]
    ).swapaxes(0, 1)
    widths = np.concatenate(
        [np.zeros(len(graph.edges)) if graph.radii is None else graph.radii[graph.edges].mean(1) for graph in graphs]
    )
    centres = (grid(cells) * stride + (stride - 1) / 2 + apart[:, None]).reshape(-1, axes)
    edges = KDTree((starts + ends) / 2).query(centres, distance_upper_bound=NEAR * stride)[1]
    near = (edges < len(starts)).nonzero()[0]
    steps[near], radii[near] = project(centres[near], starts[edges[near]], ends[edges[near]])[1], widths[edges[near]]
    return steps, radii


def _direct_ways(graph: Graph, limit: float, slack: float) -> Ints:
    """(2, n) pairs of nodes between which the graph leads without a detour, within `limit`."""
    count, pairs = len(graph.positions), [np.zeros((2, 0), np.int64)]
    matrix = sparse(graph.edges, graph.polylines.lengths + 1e-9, count)
    for first in range(0, count, 512):
        ways = dijkstra(matrix, directed=False, indices=np.arange(first, min(first + 512, count)), limit=limit)
        one, other = np.isfinite(ways).nonzero()
        direct = ways[one, other] <= _DETOUR * norms(graph.positions[one + first] - graph.positions[other]) + slack
        pairs.append(np.stack([one + first, other])[:, direct])
    return np.concatenate(pairs, 1)
