import torch

from unraster.graphs.tensor_ops import nearest_neighbours
from unraster.models.common.transformer import Refiner


def test_attention_over_neighbours_equals_full_attention_when_they_cover_all_valid_queries():
    torch.manual_seed(0)
    refiner, tokens, positions = Refiner(16, 2, 4.0, 5.0), torch.randn(2, 20, 16), 5 * torch.rand(2, 20, 3)
    valid = torch.arange(20) < torch.tensor([[8], [5]])
    full, relation = refiner(tokens, positions, valid, None)
    local, local_relation = refiner(tokens, positions, valid, nearest_neighbours(positions, valid, 8))
    torch.testing.assert_close(local[valid], full[valid])
    torch.testing.assert_close(local_relation, relation)


def test_a_molecule_out_of_sight_changes_nothing():
    torch.manual_seed(0)
    refiner, tokens, positions = Refiner(16, 2, 4.0, 5.0), torch.randn(1, 12, 16), 2 * torch.rand(1, 12, 3)
    positions[:, 6:] += 6
    alone, both = (refiner(tokens, positions, torch.arange(12)[None] < count, None)[0] for count in (6, 12))
    torch.testing.assert_close(alone[:, :6], both[:, :6])
