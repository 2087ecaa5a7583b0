"""Sampling evenly spaced nodes from a dense map, and finding the pairs of them that may be linked."""

import numpy as np
import torch
from torch import Tensor

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.kdtree import KDTree
from unraster.graphs.tensor_ops import unravel_cells
from unraster.losses.centerlines import HEAT, LOG_RADIUS, OFFSET, Nodes

MIN_HEAT = -3.0  # the logit that a cell must pass to propose a node
_NODE_SPACING = 1.2  # the least distance between nodes, in cells
_MAX_LOG_RADIUS = 5
_IMAGE_GAP = 1e5  # pixels


def sample_nodes(dense: Tensor, stride: int, fixed_nodes: Nodes | None = None) -> Nodes:
    """Sample nodes from dense maps (B, *cells, 2 + D), whose cells are `stride` pixels wide.

    Each cell above a heat threshold proposes the point that its offset leads to, and non-maximum suppression thins
    those out. The `fixed_nodes` come first in the result, and are all kept.
    """
    hot_cells = (dense[..., HEAT].flatten() > MIN_HEAT).nonzero()[:, 0]
    # Indices and values leave the device in one copy.
    table = torch.cat([unravel_cells(hot_cells, dense.shape[:-1]), dense.flatten(0, -2)[hot_cells]], 1)
    indices, values = np.split(table.cpu().numpy().astype(np.float64), [dense.dim() - 1], 1)
    # A point that is a whole cell away is left to a nearer cell.
    usable = (np.abs(values[:, OFFSET]) < 1).all(1) & np.isfinite(values[:, HEAT] + values[:, LOG_RADIUS])
    indices, values = indices[usable], values[usable]
    cells_xyz = indices[:, 1:][:, ::-1]
    nodes = Nodes(
        image_indices=indices[:, 0].astype(np.int64),
        positions=(cells_xyz + values[:, OFFSET] + 0.5) * stride - 0.5,
        radii=stride * np.exp(values[:, LOG_RADIUS].clip(-_MAX_LOG_RADIUS, _MAX_LOG_RADIUS)),
    )
    priorities = values[:, HEAT]
    if fixed_nodes is not None:
        nodes = Nodes._make(map(np.concatenate, zip(fixed_nodes, nodes, strict=True)))
        priorities = np.concatenate([np.full(len(fixed_nodes.positions), np.inf), priorities])
    kept = suppress_non_maxima(separate_images(nodes), priorities, _NODE_SPACING * stride) | np.isinf(priorities)
    return Nodes(nodes.image_indices[kept], nodes.positions[kept], nodes.radii[kept])


def separate_images(nodes: Nodes) -> Floats:
    """Return the nodes' positions (N, D), shifted along x so that those of different images are never near."""
    return nodes.positions + nodes.image_indices[:, None] * np.eye(1, nodes.positions.shape[1]) * _IMAGE_GAP


def suppress_non_maxima(points: Floats, priorities: Floats, distance: float) -> Mask:
    """Mark the points (N, D) that greedy non-maximum suppression keeps: no two of them are within `distance`.

    Each round settles all points that no unsettled one outranks, so there are only a few rounds.
    """
    one, other = KDTree(points).query_pairs(distance, output_type="ndarray").T
    one_wins = priorities[one] >= priorities[other]
    better, worse = np.where(one_wins, one, other), np.where(one_wins, other, one)
    kept = np.ones(len(points), bool)
    while len(better):
        outranked = np.zeros(len(points), bool)
        outranked[worse] = True
        kept[worse[~outranked[better]]] = False
        unsettled = kept[better] & kept[worse]
        better, worse = better[unsettled], worse[unsettled]
    return kept


def find_near_pairs(points: Floats, max_distance: float, neighbours: int) -> Ints:
    """Pair each point (N, D) with its nearest `neighbours` within `max_distance`: (P, 2), smaller index first."""
    count = len(points)
    _, nearest = KDTree(points).query(points, neighbours + 1, distance_upper_bound=max_distance)
    one, slots = ((nearest < count) & (nearest != np.arange(count)[:, None])).nonzero()
    other = nearest[one, slots]
    keys = np.sort(np.minimum(one, other) * count + np.maximum(one, other))
    unique_keys = keys[np.diff(keys, prepend=-1) > 0]
    return np.stack(np.divmod(unique_keys, max(count, 1)), 1)
