import pytest
import torch
from torchvision.ops import generalized_box_iou

from unraster.losses.giou import giou


def test_giou_is_torchvisions_in_2d_and_right_in_3d():
    centres, sizes = torch.rand(2, 2, 50, 2, generator=torch.Generator().manual_seed(0))
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    torch.testing.assert_close(giou(centres[0], sizes[0], centres[1], sizes[1]), generalized_box_iou(*corners).diag())
    unit = torch.ones(3)
    assert float(giou(0 * unit, unit, unit / 2, unit)) == pytest.approx(1 / 15 - (27 - 15) / 27)
