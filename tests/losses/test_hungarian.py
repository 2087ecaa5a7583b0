import itertools

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from unraster.losses.hungarian import UNMATCHED, hungarian_match


@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(0, 4))
def test_the_matcher_agrees_with_trying_every_assignment(seed, queries, targets):
    random = np.random.default_rng(seed)
    cost, allowed = random.normal(size=(queries, targets)).astype(np.float32), random.random((queries, targets)) < 0.6

    def rank(match):
        pairs = [(query, target) for query, target in enumerate(match) if target != UNMATCHED]
        usable = all(allowed[pair] for pair in pairs) and len({target for _, target in pairs}) == len(pairs)
        return (not usable, -len(pairs), sum(float(cost[pair]) for pair in pairs))

    best = min(itertools.product(range(UNMATCHED, targets), repeat=queries), key=rank)
    assert hungarian_match(torch.tensor(cost)[None], torch.tensor(allowed)[None])[0].tolist() == list(best)


def test_the_matcher_passes_over_costs_that_are_not_finite():
    cost = torch.tensor([[[torch.nan, torch.nan], [2, 1]]], dtype=torch.bfloat16)
    assert hungarian_match(cost, torch.ones(1, 2, 2, dtype=torch.bool)).tolist() == [[UNMATCHED, 1]]
