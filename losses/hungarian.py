"""Hungarian matching of queries to targets, for any cost."""

import numpy as np
import torch
from torch import Tensor

from unraster.runtime.device import to_device

UNMATCHED = -1


def hungarian(cost: Tensor, allowed: Tensor) -> Tensor:
    """For each query the index of its target, or UNMATCHED: as many allowed pairs as possible, at the least cost.

    `cost` and `allowed` are (B, queries, targets). A pair whose cost is not finite is not allowed.
    The result is (B, queries) int64. The costs are copied to the host once.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and prediction does without

    costs = cost.detach().float().masked_fill(~allowed, torch.inf).cpu().numpy().astype(np.float64)
    usable = np.isfinite(costs)
    # Dearer than any set of usable pairs, so that giving up a pair never pays.
    forbidden = 1 + 2 * np.abs(costs).sum((1, 2), where=usable, keepdims=True)
    matches = np.full(costs.shape[:2], UNMATCHED)
    for match, sample in zip(matches, np.where(usable, costs, forbidden), strict=True):
        queries, targets = linear_sum_assignment(sample)
        match[queries] = targets
    if costs.shape[2]:
        matches[~np.take_along_axis(usable, matches[..., None], 2)[..., 0]] = UNMATCHED
    return to_device(torch.from_numpy(matches), cost.device)
