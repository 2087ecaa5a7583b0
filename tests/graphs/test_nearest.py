import pytest
import torch

from unraster.graphs.tensor_ops import nearest_neighbours


@pytest.mark.parametrize("count", [50, 1500])
def test_neighbours_are_the_nearest_valid_queries(count):
    generator = torch.Generator().manual_seed(0)
    positions, valid = 30 * torch.rand(1, count, 3, generator=generator), torch.arange(count)[None] % 5 > 0
    expected = torch.cdist(positions.double(), positions.double()).masked_fill(~valid, torch.inf).argsort()[..., :4]
    assert torch.equal(nearest_neighbours(positions, valid, 4)[valid], expected[valid])
