"""SOMatch's three networks (Hughes et al., 2020): correspondence, goodness and outlier reduction."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.matching import CorrelationConfig
from unraster.errors import InputError


def _blocks(
    config: CorrelationConfig, channels: int, side: int, first_norm: type[nn.Module] = nn.BatchNorm2d
) -> nn.ModuleList:
    blocks, left = nn.ModuleList(), side
    for (inputs, width), kernel, pool in zip(
        pairwise((channels, *config.widths)), config.kernels, config.pools, strict=True
    ):
        norm = nn.BatchNorm2d if blocks else first_norm
        block = nn.Sequential(
            nn.Conv2d(inputs, width, kernel, padding=kernel // 2 * config.padded, bias=False), norm(width), nn.ReLU()
        )
        if pool > 1:
            block.append(nn.MaxPool2d(pool) if config.padded else nn.MaxPool2d(3, pool))
        blocks.append(block)
        left = left // pool if config.padded else (left - kernel + 1 - 3 * (pool > 1)) // pool + (pool > 1)
        if left < 1:
            raise InputError(
                f"The blocks of model.widths leave nothing of {side} pixels. Use fewer, or larger patches."
            )
    return blocks


def _pointwise(widths: tuple[int, ...]) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Conv2d(*pair, 1), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class Branch(nn.Module):
    """Unit-length descriptors at the first block's stride, from the maps of all blocks."""

    def __init__(self, config: CorrelationConfig, channels: int, side: int) -> None:
        super().__init__()
        self.blocks, self._widths = _blocks(config, channels, side), config.widths
        self.reduce = _pointwise((sum(config.widths), *config.reduction))
        self.attention = nn.Conv2d(2, 1, 3, padding=1)
        nn.init.ones_(self.attention.bias)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        maps = [images.contiguous(memory_format=torch.channels_last)]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        resized = [functional.interpolate(each, maps[1].shape[2:], mode="bilinear") for each in maps[2:]]
        features = self.reduce(torch.cat([maps[1], *resized], 1))
        summary = torch.cat([features.mean(1, keepdim=True), features.amax(1, keepdim=True)], 1)
        # After the normalisation, which would otherwise keep nothing of the attention but its sign.
        gain = self.attention(summary).float().tanh() * (features.float().square().sum(1, keepdim=True) + 1e-12).rsqrt()
        return features.float() * gain


class Correlation(nn.Module):
    """(B, cells, cells) logits. Cell (row, column) puts the template's first pixel at `stride` * (column, row)."""

    def __init__(self, config: CorrelationConfig, channels: tuple[int, int], search: int, template: int) -> None:
        super().__init__()
        self.stride = config.pools[0]
        if (search - template) % self.stride:
            raise InputError(f"data.search and data.template must differ by a multiple of {self.stride}, the stride.")
        self.sar, self.optical = Branch(config, channels[0], search), Branch(config, channels[1], template)
        self.log_sharpness = nn.Parameter(torch.tensor([math.log(50.0)]))
        self.to(memory_format=torch.channels_last)

    def forward(self, search: Tensor, template: Tensor) -> Tensor:
        return correlate(self.sar(search), self.optical(template)) * self.log_sharpness.exp()


def correlate(search: Tensor, template: Tensor) -> Tensor:
    """The mean product at each place where `template` fits. At the published size, FFTs need 1% of the arithmetic."""
    size, cells = search.shape[2:], search.shape[-1] - template.shape[-1] + 1
    spectrum = (torch.fft.rfft2(search) * torch.fft.rfft2(template, size).conj()).sum(1)
    return torch.fft.irfft2(spectrum, size)[:, :cells, :cells] / template[0, 0].numel()


def peaks(logits: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """(B, 2) offsets in pixels, finer than a cell; and (B,) the chance that lies within a cell of each."""
    chances, cells = logits.flatten(1).softmax(1).view_as(logits), torch.arange(logits.shape[-1], device=logits.device)
    best = logits.flatten(1).argmax(1, keepdim=True)
    rows, columns = ((cells - each).abs() <= 1 for each in (best // len(cells), best % len(cells)))
    near = chances * rows[:, :, None] * columns[:, None]
    mass = near.sum((1, 2))
    return stride * torch.stack([(near.sum(axis) * cells).sum(1) for axis in (1, 2)], 1) / mass[:, None], mass


class Goodness(nn.Module):
    """A map of logits, at `stride`: whether a template from there will be matched well."""

    def __init__(self, widths: tuple[int, ...], channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, width in pairwise((channels, *widths)):
            layers += [nn.MaxPool2d(2, ceil_mode=True)] * bool(layers)
            for each in (inputs, width):
                layers += [nn.Conv2d(each, width, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(width)]
        wide, narrow = widths[-1], max(widths[-1] // 2, 1)
        layers += [
            nn.Dropout(0.25),
            nn.Conv2d(wide, wide, 3, 2, 1),
            nn.ReLU(),
            nn.Conv2d(wide, narrow, 3, 2, 1),
            nn.ReLU(),
        ]
        layers += [nn.Conv2d(narrow, narrow, 1), nn.ReLU(), nn.Dropout(0.5), nn.Conv2d(narrow, 1, 1)]
        self.layers, self.stride = nn.Sequential(*layers).to(memory_format=torch.channels_last), 2 ** (len(widths) + 1)

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.contiguous(memory_format=torch.channels_last))[:, 0].float()


class OutlierReduction(nn.Module):
    """A map of logits from (B, 1, cells, cells) heat: whether its peak is the true match."""

    def __init__(self, config: CorrelationConfig, cells: int) -> None:
        super().__init__()
        blocks = _blocks(config, 1, cells, nn.InstanceNorm2d)
        self.layers = nn.Sequential(*blocks, _pointwise((config.widths[-1], *config.reduction, 1)))

    def forward(self, heat: Tensor) -> Tensor:
        low, high = heat.amin((2, 3), keepdim=True), heat.amax((2, 3), keepdim=True)
        return self.layers((heat - low) / (high - low + 1e-6))[:, 0].float()
