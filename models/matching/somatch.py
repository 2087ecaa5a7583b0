"""SOMatch's three networks (Hughes et al., 2020): correspondence, goodness and outlier reduction."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.matching import ConvBlocksConfig, CorrelationConfig, GoodnessCnnConfig, OutlierCnnConfig
from unraster.errors import InputError
from unraster.models.matching.base import (
    GOODNESS_MODELS,
    MODELS,
    OUTLIER_MODELS,
    FilterSpec,
    GoodnessModel,
    MatcherModel,
    MatcherSpec,
    OutlierModel,
)

_INITIAL_SHARPNESS = 50.0  # the learned factor that turns a correlation into a logit


@MODELS.register("correlation")
class CorrelationMatcher(MatcherModel):
    """A matcher with a branch for each sensor, whose heat map is the correlation of their descriptors."""

    Config = CorrelationConfig

    def __init__(self, config: CorrelationConfig, spec: MatcherSpec) -> None:
        super().__init__(config, spec)
        stride = config.pools[0]
        if (spec.search - spec.template) % stride:
            raise InputError(f"data.search and data.template must differ by a multiple of {stride}, the stride.")
        self.sar = DescriptorBranch(config, spec.sar_channels, spec.search)
        self.optical = DescriptorBranch(config, spec.optical_channels, spec.template)
        self.log_sharpness = nn.Parameter(torch.tensor([math.log(_INITIAL_SHARPNESS)]))
        self.to(memory_format=torch.channels_last)

    def forward(self, search: Tensor, template: Tensor) -> Tensor:
        return correlate(self.sar(search), self.optical(template)) * self.log_sharpness.exp()


class DescriptorBranch(nn.Module):
    """Turns (B, C, H, W) images into float32 descriptors at the first block's stride, from the features of all blocks.

    A descriptor has unit length before spatial attention scales it.
    """

    def __init__(self, config: ConvBlocksConfig, channels: int, side: int) -> None:
        super().__init__()
        self.blocks = _conv_blocks(config, channels, side)
        self.reduce = _pointwise_convs((sum(config.widths), *config.reduction))
        self.attention = nn.Conv2d(2, 1, 3, padding=1)
        nn.init.ones_(self.attention.bias)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        features = images.contiguous(memory_format=torch.channels_last)
        levels = []
        for block in self.blocks:
            features = block(features)
            levels.append(features)
        finest, *coarser = levels
        enlarged = [functional.interpolate(level, finest.shape[2:], mode="bilinear") for level in coarser]
        features = self.reduce(torch.cat([finest, *enlarged], 1))
        summary = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], 1)
        # Attention is applied after the normalisation, which would otherwise keep nothing of it but its sign.
        gain = self.attention(summary).float().tanh() * (features.float().square().sum(1, keepdim=True) + 1e-12).rsqrt()
        return features.float() * gain


def correlate(search: Tensor, template: Tensor) -> Tensor:
    """Slide (B, C, T, T) templates over (B, C, S, S) windows, and return (B, S - T + 1, S - T + 1) mean dot products.

    It uses FFTs, which at the published size need 1% of the arithmetic of a convolution.
    """
    size = search.shape[2:]
    cells = search.shape[-1] - template.shape[-1] + 1
    spectrum = (torch.fft.rfft2(search) * torch.fft.rfft2(template, size).conj()).sum(1)
    return torch.fft.irfft2(spectrum, size)[:, :cells, :cells] / template[0, 0].numel()


@GOODNESS_MODELS.register("goodness")
class GoodnessCnn(GoodnessModel):
    """SOMatch's goodness network: VGG-like blocks, then two strided convolutions. It takes images of any size."""

    Config = GoodnessCnnConfig

    def __init__(self, config: GoodnessCnnConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        self.stride = 2 ** (len(config.widths) + 1)
        layers: list[nn.Module] = []
        for inputs, width in pairwise((spec.channels, *config.widths)):
            if layers:
                layers.append(nn.MaxPool2d(2, ceil_mode=True))
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(width)]
            layers += [nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(width)]
        wide = config.widths[-1]
        narrow = max(wide // 2, 1)
        layers += [nn.Dropout(0.25), nn.Conv2d(wide, wide, 3, stride=2, padding=1), nn.ReLU()]
        layers += [nn.Conv2d(wide, narrow, 3, stride=2, padding=1), nn.ReLU()]
        layers += [nn.Conv2d(narrow, narrow, 1), nn.ReLU(), nn.Dropout(0.5), nn.Conv2d(narrow, 1, 1)]
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))[:, 0]


@OUTLIER_MODELS.register("outliers")
class OutlierCnn(OutlierModel):
    """SOMatch's outlier reduction network, which first scales each heat map to the range from 0 to 1."""

    Config = OutlierCnnConfig

    def __init__(self, config: OutlierCnnConfig, spec: FilterSpec) -> None:
        super().__init__(config, spec)
        blocks = _conv_blocks(config, spec.channels, spec.side, first_norm=nn.InstanceNorm2d)
        self.layers = nn.Sequential(*blocks, _pointwise_convs((config.widths[-1], *config.reduction, 1)))

    def forward(self, heat_maps: Tensor) -> Tensor:
        low, high = heat_maps.amin((2, 3), keepdim=True), heat_maps.amax((2, 3), keepdim=True)
        return self.layers((heat_maps - low) / (high - low + 1e-6))[:, 0]


def _conv_blocks(
    config: ConvBlocksConfig, channels: int, side: int, first_norm: type[nn.Module] = nn.BatchNorm2d
) -> nn.ModuleList:
    """Build blocks of convolution, norm, ReLU and max pooling, and check that inputs of `side` pixels are enough."""
    blocks, output_side = nn.ModuleList(), side
    for width, kernel, pool in zip(config.widths, config.kernels, config.pools, strict=True):
        norm = nn.BatchNorm2d if blocks else first_norm
        padding = kernel // 2 if config.padded else 0
        block = nn.Sequential(nn.Conv2d(channels, width, kernel, padding=padding, bias=False), norm(width), nn.ReLU())
        output_side += 2 * padding - kernel + 1
        if pool > 1:
            pool_kernel = pool if config.padded else 3
            block.append(nn.MaxPool2d(pool_kernel, pool))
            output_side = (output_side - pool_kernel) // pool + 1
        if output_side < 1:
            raise InputError(
                f"The blocks of model.widths leave nothing of {side} pixels. Use fewer, or larger patches."
            )
        blocks.append(block)
        channels = width
    return blocks


def _pointwise_convs(widths: tuple[int, ...]) -> nn.Sequential:
    """Build 1 x 1 convolutions from each width to the next, with ReLUs between them."""
    layers = [layer for inputs, outputs in pairwise(widths) for layer in (nn.Conv2d(inputs, outputs, 1), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
