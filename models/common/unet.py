"""A small U-Net encoder whose output has a fine stride, for images with two or three axes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from unraster.errors import InputError


class Conv3d(nn.Conv3d):
    """A 3D convolution that trains in fp32 on a CPU if an axis of its input is smaller than the kernel.

    In bf16, oneDNN then leaves part of the weight gradient unwritten.
    """

    def forward(self, features: Tensor) -> Tensor:
        if not (features.is_cpu and torch.is_grad_enabled() and min(features.shape[2:]) < max(self.kernel_size)):
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float())


CONVOLUTIONS = {2: nn.Conv2d, 3: Conv3d}
_BATCH_NORMS = {2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
CHANNELS_LAST = {2: torch.channels_last, 3: torch.channels_last_3d}
_MAX_NORM_GROUPS = 8
_INITIAL_RESIDUAL_SCALE = 0.3  # so that each block starts near the identity


def _silu(features: Tensor) -> Tensor:
    """Apply SiLU, in place if that saves memory traffic. With a gradient it would keep a copy of its input anyway."""
    return nn.functional.silu(features, inplace=not features.requires_grad)


class NormedConv(nn.Module):
    """A convolution over `axes` axes, then a `norm` of "batch" or "group". Each side is divided by `stride`."""

    def __init__(self, axes: int, norm: str, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = CONVOLUTIONS[axes](inputs, outputs, kernel, stride, (kernel - stride + 1) // 2, bias=False)
        self.norm: nn.Module = (
            _BATCH_NORMS[axes](outputs)
            if norm == "batch"
            else nn.GroupNorm(math.gcd(outputs, _MAX_NORM_GROUPS), outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.conv(features))

    def fold_batch_norm(self) -> None:
        """Merge a batch norm's statistics into the convolution. The module can then no longer be trained."""
        if isinstance(self.norm, nn.BatchNorm2d | nn.BatchNorm3d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class ResidualBlock(nn.Module):
    """Two normed convolutions with a skip connection, which keep the shape (B, width, *cells)."""

    def __init__(self, axes: int, norm: str, width: int) -> None:
        super().__init__()
        self.first = NormedConv(axes, norm, width, width)
        self.second = NormedConv(axes, norm, width, width)
        nn.init.constant_(self.second.norm.get_parameter("weight"), _INITIAL_RESIDUAL_SCALE)

    def forward(self, features: Tensor) -> Tensor:
        return _silu(self.second(_silu(self.first(features))).add_(features))


class UNetBase(nn.Module):
    """The upsampling half of a U-Net. A subclass defines `downsample`, and calls `build_up_path`.

    Level n has `widths[n]` channels, on a grid of cells that are `stride * 2**n` pixels wide.
    """

    def build_up_path(self, axes: int, norm: str, stride: int, widths: Sequence[int]) -> None:
        """Create the upsampling layers for images with `axes` axes. `norm` is `batch` or `group`."""
        self.axes = axes
        self.size_divisor = stride * 2 ** (len(widths) - 1)  # what each side of an image must be a multiple of
        self.spread = nn.ModuleList(
            CONVOLUTIONS[axes](coarser, finer * 2**axes, 1, bias=False) for finer, coarser in pairwise(widths)
        )
        self.up = nn.ModuleList(ResidualBlock(axes, norm, width) for width in widths[:-1])
        self._compiled: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    @abstractmethod
    def downsample(self, images: Tensor) -> list[Tensor]:
        """Return the features (B, width, *cells) of each level, the finest first."""

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode padded `images` (B, C, *size). Return the two finest levels' features, each (B, *cells, width)."""
        return self._compiled(images) if self._compiled and self.training else self._encode(images)

    def encode_at_stride(self, images: Tensor, stride: int) -> tuple[Tensor, Tensor]:
        """Pad `images` (B, C, *size) and encode them, for a model that expects cells of `stride` pixels."""
        padded = self.pad_input(images)
        fine, coarse = self(padded)
        if not torch.compiler.is_compiling() and fine.shape[1] * stride != padded.shape[2]:
            raise InputError(
                f"{type(self).__name__} gives features at a stride of {padded.shape[2] / fine.shape[1]:g} pixels, but "
                f"the model's keys ask for {stride}. Build the encoder with that stride."
            )
        return fine, coarse

    def _encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        levels = self.downsample(images)
        for level in reversed(range(len(self.up))):
            upsampled = self._pixel_shuffle(self.spread[level](levels[level + 1]))
            levels[level] = self.up[level](upsampled + levels[level])
        return levels[0].movedim(1, -1), levels[1].movedim(1, -1)

    def pad_input(self, images: Tensor) -> Tensor:
        """Pad the far sides of `images` (B, C, *size) to a size that `forward` takes, in channels-last memory."""
        padding = [amount for side in reversed(images.shape[2:]) for amount in (0, -side % self.size_divisor)]
        if any(padding):
            images = nn.functional.pad(images, padding, mode="replicate")
        return images.contiguous(memory_format=CHANNELS_LAST[self.axes])

    def compile_for_training(self, mode: str | None) -> None:
        """Use `torch.compile` with this `mode` in training. Evaluation, whose shapes vary, stays eager."""
        self._compiled = torch.compile(self._encode, mode=mode, dynamic=False)

    def fold_batch_norm(self) -> None:
        """Merge all batch norms into their convolutions, for faster prediction."""
        for module in list(self.modules()):
            if isinstance(module, NormedConv):
                module.fold_batch_norm()
        self.to(memory_format=CHANNELS_LAST[self.axes])

    def _pixel_shuffle(self, coarse: Tensor) -> Tensor:
        """Spread each cell's channels over its 2 x 2 (x 2) finer cells, without leaving channels-last memory."""
        batch, _, *cells = coarse.shape
        split = coarse.movedim(1, -1).reshape(batch, *cells, *[2] * self.axes, -1)
        interleaved = [axis for n in range(1, self.axes + 1) for axis in (n, n + self.axes)]
        return split.permute(0, *interleaved, -1).reshape(batch, *(2 * size for size in cells), -1).movedim(-1, 1)


class UNetEncoder(UNetBase):
    """A U-Net that is trained from scratch, with `blocks[n]` residual blocks at level n of its downsampling half."""

    def __init__(
        self, axes: int, norm: str, channels: int, stride: int, widths: Sequence[int], blocks: Sequence[int]
    ) -> None:
        super().__init__()
        # The first kernel overlaps its neighbours by a pixel on each side, and is centred on its cell.
        entries = [NormedConv(axes, norm, channels, widths[0], stride + 2, stride)]
        entries += [NormedConv(axes, norm, finer, coarser, stride=2) for finer, coarser in pairwise(widths)]
        self.down = nn.ModuleList(
            nn.Sequential(entry, nn.SiLU(), *(ResidualBlock(axes, norm, width) for _ in range(count)))
            for entry, width, count in zip(entries, widths, blocks, strict=True)
        )
        self.build_up_path(axes, norm, stride, widths)

    def downsample(self, images: Tensor) -> list[Tensor]:
        levels = []
        features = images
        for stage in self.down:
            features = stage(features)
            levels.append(features)
        return levels
