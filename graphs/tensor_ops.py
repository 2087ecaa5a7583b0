"""Near neighbours among queries, and reading rows by index."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_ALL_PAIRS_UP_TO = 1024
_FAR = 1e6


def pick(rows: Tensor, indices: Tensor) -> Tensor:
    """`rows` (B, K, ...) at `indices` (B, *shape), image by image: (B, *shape, ...)."""
    starts = torch.arange(len(rows), device=rows.device).view(-1, *[1] * (indices.dim() - 1)) * rows.shape[1]
    # On a CPU index_select's backward is several times quicker than that of gather or indexing, and deterministic.
    return rows.flatten(0, 1).index_select(0, (indices + starts).flatten()).view(*indices.shape, *rows.shape[2:])


def flat_cells(cells: Tensor, shape: Sequence[int]) -> Tensor:
    """Cells (..., axes) of a grid as indices (...) into its flattened form."""
    flat = cells[..., 0]
    for axis in range(1, len(shape)):
        flat = flat * shape[axis] + cells[..., axis]
    return flat


def cells_at(flat: Tensor, shape: Sequence[int]) -> Tensor:
    """The inverse of `flat_cells`. torch.unravel_index would copy the shape to the device, and wait for that."""
    wholes = [flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    # Not with %, which ONNX's exporter cannot do by a size that is free.
    return torch.stack([whole - whole // size * size for whole, size in zip(wholes, shape, strict=True)], -1)


def distances(positions: Tensor, others: Tensor) -> Tensor:
    """From each of `positions` (B, K, D) to its `others` (B, K or 1, M, D): (B, K, M)."""
    return torch.linalg.vector_norm(positions[:, :, None] - others, dim=-1)


def nearest(positions: Tensor, valid: Tensor, count: int) -> Tensor:
    """(B, K, count) queries, nearest first, starting with the query itself; invalid ones come after all valid ones."""
    # Each invalid query is moved far away, and apart from the others so that it is its own nearest.
    away = _FAR + torch.arange(positions.shape[1], device=positions.device)[:, None]
    positions = torch.where(valid[..., None], positions, away)
    if torch.compiler.is_exporting():
        return distances(positions, positions[:, None]).topk(count, largest=False).indices
    if positions.shape[1] <= _ALL_PAIRS_UP_TO:
        pairs = torch.cdist(positions, positions, compute_mode="donot_use_mm_for_euclid_dist")
        pairs.diagonal(dim1=1, dim2=2).fill_(-1)
        return pairs.topk(count, largest=False).indices
    from unraster.graphs.kdtree import KDTree

    found = [torch.from_numpy(KDTree(points).query(points, count)[1]) for points in positions.cpu().numpy()]
    return torch.stack(found).to(positions.device)
