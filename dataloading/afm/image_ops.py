"""Operations on batches of images (B, C, X, Y), on any device."""

import torch
from torch import Tensor
from torch.nn import functional

from unraster.runtime.device import constant_tensor


def normalise_slices(stacks: Tensor) -> Tensor:
    """Float32 slices with their background at 0 and their contrast near 1; a constant slice becomes all 0.

    Mean and standard deviation would depend on how much empty surface surrounds a molecule. So the background is
    the median of pixels along the border, and the contrast is the mean deviation from it, weighted by itself.
    """
    stacks = stacks.contiguous().float()
    border = torch.cat([stacks[..., 0, ::4], stacks[..., -1, ::4], stacks[..., ::4, 0], stacks[..., ::4, -1]], -1)
    # On a GPU, deterministic mode refuses `median`, and ONNX has none.
    quick = border.is_cpu and not torch.compiler.is_exporting()
    middle = border.median(-1).values if quick else border.sort().values[..., (border.shape[-1] - 1) // 2]
    deviation = stacks - middle[..., None, None]
    linear = deviation.abs().sum((2, 3), keepdim=True)
    square = deviation.square().sum((2, 3), keepdim=True)
    return deviation.mul_(torch.where(square > 0, 2 * linear / square, 0))


def warp(images: Tensor, matrix: Tensor, offset: Tensor, shape: tuple[int, int]) -> Tensor:
    """Images of `shape` whose pixel p shows the input at `matrix @ p + offset`; its border continues outwards.

    `matrix` is (B, 2, 2) and `offset` (B, 2), in pixels and in the order of the array's axes.
    """
    scale = 2 / (constant_tensor(images.shape[2:], matrix.device) - 1)
    # grid_sample wants coordinates in [-1, 1], with the last array axis first.
    matrix, offset = (matrix * scale[:, None]).flip(1), (offset * scale - 1).flip(1)
    rows, columns = (torch.arange(size, dtype=matrix.dtype, device=matrix.device) for size in shape)
    along_rows = rows[:, None] * matrix[:, None, :, 0] + offset[:, None]
    along_columns = columns[:, None] * matrix[:, None, :, 1]
    grid = along_rows[:, :, None] + along_columns[:, None]
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=True)


def resample(images: Tensor, step: Tensor, start: Tensor, shape: tuple[int, int]) -> Tensor:
    """Sample every `step` (B, 2) pixels from `start` (B, 2), averaging over the pixels that are stepped across."""
    for axis, ratio in enumerate(step.abs().amin(0).tolist(), 2):
        if ratio > 1.2:  # a Gaussian that leaves atoms sharp, and halves the noise of a scan that is twice as fine
            places = torch.arange(images.shape[axis], device=images.device)
            weights = (-0.5 * (places - places[:, None]).square() / (0.12 * (ratio**2 - 1))).clamp(min=-30).exp()
            weights /= weights.sum(1, keepdim=True)
            images = weights @ images if axis == 2 else images @ weights.T
    return warp(images, torch.diag_embed(step), start, shape)
