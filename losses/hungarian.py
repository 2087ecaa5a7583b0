"""Hungarian matching of queries to targets, for any cost."""

import numpy as np
import torch
from torch import Tensor

from unraster.runtime.device import to_device

UNMATCHED = -1


def hungarian_match(cost: Tensor, allowed: Tensor) -> Tensor:
    """Match as many allowed pairs as possible at the least cost, and return each query's target, or UNMATCHED.

    `cost` and the mask `allowed` are (B, queries, targets). A pair whose cost is not finite is not allowed.
    The result is (B, queries) int64. The costs are copied to the host once.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and prediction does without

    costs = cost.detach().float().masked_fill(~allowed, torch.inf).cpu().numpy().astype(np.float64)
    usable = np.isfinite(costs)
    # Higher than the cost of any set of usable pairs, so that giving up a pair never pays.
    forbidden_cost = 1 + 2 * np.abs(costs).sum((1, 2), where=usable, keepdims=True)
    matches = np.full(costs.shape[:2], UNMATCHED)
    for sample_matches, sample_costs in zip(matches, np.where(usable, costs, forbidden_cost), strict=True):
        queries, targets = linear_sum_assignment(sample_costs)
        sample_matches[queries] = targets
    if costs.shape[2]:  # drop the forbidden pairs that the solver had to take
        matches[~np.take_along_axis(usable, matches[..., None], 2)[..., 0]] = UNMATCHED
    return to_device(torch.from_numpy(matches), cost.device)
