import pytest
import torch

from unraster.configs.schema import TrainConfig
from unraster.runtime.optim import optimizers
from unraster.runtime.optim.muon import orthogonalise


@pytest.mark.parametrize("shape", [(24, 60), (60, 24)])
def test_muon_keeps_singular_vectors_and_evens_out_singular_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalise([left * torch.linspace(1, 20, 24) @ right, torch.zeros(24, 24)])[0]
    values = left.T @ result @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() < values.diag().max() < 1.25


def test_muon_steps_biases_and_output_layers_as_adamw_does():
    results = []
    for name in ("muon", "adamw"):
        torch.manual_seed(0)
        layer = torch.nn.Linear(30, 3)
        optimizer = optimizers.build_optimizer(layer.parameters(), TrainConfig(epochs=1, optimizer=name))
        for _ in range(3):
            layer(torch.randn(5, 30)).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        results.append(layer.state_dict())
    torch.testing.assert_close(*results)
