"""Relationformer's convolutional backbones. MONAI and torchvision take seconds to import, so only the one in use is."""

from collections.abc import Sequence

from torch import Tensor, nn

from unraster.models.common.timm_backbones import fold_adjacent_batch_norms
from unraster.models.common.unet import Conv3d

STAGE_WIDTHS = (256, 512, 1024, 2048)


class Backbone(nn.Module):
    """In 3D an SE-ResNet, in 2D a ResNet. The first stage has a stride of 4, and each further one doubles it."""

    def __init__(self, axes: int, channels: int, depths: Sequence[int]) -> None:
        super().__init__()
        four_depths = [*depths, 1, 1, 1][:4]  # both libraries build four stages
        net: nn.Module
        if axes == 3:
            from monai.networks.nets.senet import SENet

            options = {"groups": 1, "reduction": 16, "inplanes": 64, "downsample_kernel_size": 1, "input_3x3": False}
            net = SENet(3, channels, "se_resnet_bottleneck", four_depths, dropout_prob=None, **options)  # type: ignore[arg-type]
            for module in net.modules():
                if isinstance(module, nn.Conv3d):
                    module.__class__ = Conv3d
            self.stem = net.get_submodule("layer0")
        else:
            from torchvision.models.resnet import Bottleneck, ResNet

            net = ResNet(Bottleneck, four_depths)
            first = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
            nn.init.kaiming_normal_(first.weight, mode="fan_out")
            self.stem = nn.Sequential(first, *map(net.get_submodule, ("bn1", "relu", "maxpool")))
        self.stages = nn.ModuleList(net.get_submodule(f"layer{number + 1}") for number in range(len(depths)))

    def fold_batch_norm(self) -> None:
        """Merge each batch norm into the convolution before it, for inference."""
        fold_adjacent_batch_norms(self)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return each stage's feature map for images of (B, channels, *size)."""
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]
