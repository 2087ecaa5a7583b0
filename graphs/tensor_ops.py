"""Batched indexing and nearest neighbours in torch, for B images with K points of D coordinates each."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MAX_BRUTE_FORCE_POINTS = 1024  # beyond this, a k-d tree finds the neighbours
_FAR_AWAY = 1e6


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Index `rows` (B, K, ...) with `indices` (B, *shape), image by image, and return (B, *shape, ...)."""
    starts = torch.arange(len(rows), device=rows.device).view(-1, *[1] * (indices.dim() - 1)) * rows.shape[1]
    # On a CPU index_select's backward is several times quicker than that of gather or indexing, and deterministic.
    return rows.flatten(0, 1).index_select(0, (indices + starts).flatten()).view(*indices.shape, *rows.shape[2:])


def ravel_cells(cells: Tensor, shape: Sequence[int]) -> Tensor:
    """Turn integer cells (..., D) of a grid of this shape into indices (...) into the flattened grid."""
    flat = cells[..., 0]
    for axis in range(1, len(shape)):
        flat = flat * shape[axis] + cells[..., axis]
    return flat


def unravel_cells(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """Turn indices (...) into a flattened grid of this shape into its integer cells (..., D)."""
    # torch.unravel_index would copy the shape to the device, and wait for that.
    quotients = [flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # ONNX's exporter cannot do % by a dynamic size.
    return torch.stack(
        [quotient - quotient // size * size for quotient, size in zip(quotients, shape, strict=True)], -1
    )


def pairwise_distances(positions: Tensor, others: Tensor) -> Tensor:
    """Return the distances (B, K, M) from each of `positions` (B, K, D) to its `others` (B, K or 1, M, D)."""
    return torch.linalg.vector_norm(positions[:, :, None] - others, dim=-1)


def nearest_neighbours(positions: Tensor, valid: Tensor, count: int) -> Tensor:
    """Return the indices (B, K, count) of the nearest neighbours among `positions` (B, K, D), nearest first.

    A point's first neighbour is itself. Points that `valid` (B, K) does not mark come after all valid ones.
    """
    # Each invalid point is moved far away, and apart from the others so that it is its own nearest.
    far_away = _FAR_AWAY + torch.arange(positions.shape[1], device=positions.device)[:, None]
    positions = torch.where(valid[..., None], positions, far_away)
    if torch.compiler.is_exporting():
        return pairwise_distances(positions, positions[:, None]).topk(count, largest=False).indices
    if positions.shape[1] <= _MAX_BRUTE_FORCE_POINTS:
        all_pairs = torch.cdist(positions, positions, compute_mode="donot_use_mm_for_euclid_dist")
        all_pairs.diagonal(dim1=1, dim2=2).fill_(-1)
        return all_pairs.topk(count, largest=False).indices
    from unraster.graphs.kdtree import KDTree

    neighbours = [torch.from_numpy(KDTree(points).query(points, count)[1]) for points in positions.cpu().numpy()]
    return torch.stack(neighbours).to(positions.device)
