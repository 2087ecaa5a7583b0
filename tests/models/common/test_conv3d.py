import pytest
import torch

from unraster.models.common.unet import Conv3d


@pytest.mark.parametrize("shape", [(2, 9, 9), (9, 1, 9), (9, 9, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_thin_volume_gets_its_true_gradient_in_bf16(shape, stride):
    torch.manual_seed(0)
    convolution, features, gradients = Conv3d(64, 64, 3, stride, 1), torch.randn(2, 64, *shape), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            gradients += torch.autograd.grad(convolution(features).float().square().sum(), convolution.weight)
    assert (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()
