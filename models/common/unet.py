"""A small U-shaped encoder that keeps a fine stride, for images of two or three axes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class Conv3d(nn.Conv3d):
    """In bf16 on a CPU, oneDNN leaves part of the weight gradient unwritten if an axis of the input is tiny."""

    def forward(self, features: Tensor) -> Tensor:
        if not (features.is_cpu and torch.is_grad_enabled() and min(features.shape[2:]) < max(self.kernel_size)):
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float())


CONVOLUTIONS = {2: nn.Conv2d, 3: Conv3d}
_BATCH_NORMS = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}


def _activate(features: Tensor) -> Tensor:
    """In place where that saves memory traffic: with a gradient, SiLU would keep a copy of its input anyway."""
    return nn.functional.silu(features, inplace=not features.requires_grad)


class NormedConv(nn.Module):
    def __init__(self, axes: int, norm: str, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = CONVOLUTIONS[axes](inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
        self.norm: nn.Module = (
            _BATCH_NORMS[axes](outputs) if norm == "batch" else nn.GroupNorm(math.gcd(outputs, 8), outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features))

    def fold(self) -> None:
        """Merge fixed batch statistics into the weights. The module then only predicts."""
        if isinstance(self.norm, nn.BatchNorm2d | nn.BatchNorm3d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class Residual(nn.Module):
    def __init__(self, axes: int, norm: str, width: int) -> None:
        super().__init__()
        self.first, self.second = NormedConv(axes, norm, width, width), NormedConv(axes, norm, width, width)
        nn.init.constant_(self.second.norm.get_parameter("weight"), 0.3)  # each block starts near the identity

    def forward(self, features: Tensor) -> Tensor:
        return _activate(self.second(_activate(self.first(features))).add_(features))


class UpPath(nn.Module):
    """The way up of a U. Level n has `widths[n]` channels on cells of `stride * 2**n` pixels."""

    def _build_up(self, axes: int, norm: str, stride: int, widths: Sequence[int]) -> None:
        self.axes = axes
        self.multiple = stride * 2 ** (len(widths) - 1)  # what each side of an image must be a multiple of
        self.spread = nn.ModuleList(
            CONVOLUTIONS[axes](coarser, finer * 2**axes, 1, bias=False) for finer, coarser in pairwise(widths)
        )
        self.up = nn.ModuleList(Residual(axes, norm, width) for width in widths[:-1])
        self._compiled: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    @abstractmethod
    def _levels(self, images: Tensor) -> list[Tensor]:
        """The way down."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features of the finest level and of the next, both (B, *cells, width)."""
        return self._compiled(images) if self._compiled and self.training else self._encode(images)

    def _encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        levels = self._levels(images)
        for level in reversed(range(len(self.up))):
            levels[level] = self.up[level](self._unfold(self.spread[level](levels[level + 1])) + levels[level])
        return levels[0].movedim(1, -1), levels[1].movedim(1, -1)

    def padded(self, images: Tensor) -> Tensor:
        padding = [amount for side in reversed(images.shape[2:]) for amount in (0, -side % self.multiple)]
        if any(padding):
            images = nn.functional.pad(images, padding, mode="replicate")
        return images.contiguous(memory_format=CHANNELS_LAST[self.axes])

    def compile_for_training(self, mode: str | None) -> None:
        self._compiled = torch.compile(self._encode, mode=mode, dynamic=False)

    def fold_batch_norm(self) -> None:
        for module in list(self.modules()):
            if isinstance(module, NormedConv):
                module.fold()
        self.to(memory_format=CHANNELS_LAST[self.axes])

    def _unfold(self, coarse: Tensor) -> Tensor:
        """Deal each cell's channels out to its 2 x 2 (x 2) finer cells, without leaving channels-last memory."""
        batch, _, *cells = coarse.shape
        split = coarse.movedim(1, -1).reshape(batch, *cells, *[2] * self.axes, -1)
        interleaved = [axis for n in range(1, self.axes + 1) for axis in (n, n + self.axes)]
        return split.permute(0, *interleaved, -1).reshape(batch, *(2 * size for size in cells), -1).movedim(-1, 1)


class Encoder(UpPath):
    def __init__(
        self, axes: int, norm: str, channels: int, stride: int, widths: Sequence[int], blocks: Sequence[int]
    ) -> None:
        super().__init__()
        # The first kernel overlaps its neighbours by a pixel on each side, and is centred on its cell.
        entries = [NormedConv(axes, norm, channels, widths[0], stride + 2, stride)]
        entries += [NormedConv(axes, norm, finer, coarser, stride=2) for finer, coarser in pairwise(widths)]
        self.down = nn.ModuleList(
            nn.Sequential(entry, nn.SiLU(), *(Residual(axes, norm, width) for _ in range(count)))
            for entry, width, count in zip(entries, widths, blocks, strict=True)
        )
        self._build_up(axes, norm, stride, widths)

    def _levels(self, images: Tensor) -> list[Tensor]:
        return [images := stage(images) for stage in self.down]
