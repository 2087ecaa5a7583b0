"""Operations on batches of stacks of (B, heights, x, y), on any device."""

import torch
from torch import Tensor
from torch.nn import functional

from unraster.runtime.device import constant_tensor

_MAX_STEP_WITHOUT_BLUR = 1.2  # pixels
_BLUR_VARIANCE = 0.12  # it leaves atoms sharp, and halves the noise of a scan that is twice as fine


def normalise_slices(stacks: Tensor) -> Tensor:
    """Return float32 stacks in which each slice has its background at 0 and a contrast near 1, or is all 0.

    Mean and standard deviation would depend on how much empty surface surrounds a molecule. So the background is
    the median of pixels along the border, and the contrast is the mean deviation from it, weighted by itself.
    """
    stacks = stacks.contiguous().float()
    border = torch.cat([stacks[..., 0, ::4], stacks[..., -1, ::4], stacks[..., ::4, 0], stacks[..., ::4, -1]], -1)
    # On a GPU, deterministic mode refuses `median`, and ONNX has none.
    if border.is_cpu and not torch.compiler.is_exporting():
        background = border.median(-1).values
    else:
        background = border.sort().values[..., (border.shape[-1] - 1) // 2]
    deviation = stacks - background[..., None, None]
    linear = deviation.abs().sum((2, 3), keepdim=True)
    square = deviation.square().sum((2, 3), keepdim=True)
    return deviation.mul_(torch.where(square > 0, 2 * linear / square, 0))


def warp(images: Tensor, matrix: Tensor, offset: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return images of `shape` whose pixel p shows the input at `matrix @ p + offset`. Its border is continued.

    `matrix` is (B, 2, 2) and `offset` (B, 2), in pixels and in the order of the array's axes.
    """
    scale = 2 / (constant_tensor(images.shape[2:], matrix.device) - 1)
    # grid_sample wants coordinates in [-1, 1], with the last array axis first.
    matrix, offset = (matrix * scale[:, None]).flip(1), (offset * scale - 1).flip(1)
    rows = torch.arange(shape[0], dtype=matrix.dtype, device=matrix.device)
    columns = torch.arange(shape[1], dtype=matrix.dtype, device=matrix.device)
    along_rows = rows[:, None] * matrix[:, None, :, 0] + offset[:, None]
    along_columns = columns[:, None] * matrix[:, None, :, 1]
    grid = along_rows[:, :, None] + along_columns[:, None]
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=True)


def resample(images: Tensor, step: Tensor, start: Tensor, shape: tuple[int, int]) -> Tensor:
    """Sample every `step` (B, 2) pixels from `start` (B, 2), averaging over the pixels that are stepped across."""
    for axis, ratio in enumerate(step.abs().amin(0).tolist(), 2):
        if ratio > _MAX_STEP_WITHOUT_BLUR:
            pixels = torch.arange(images.shape[axis], device=images.device)
            exponents = -0.5 * (pixels - pixels[:, None]).square() / (_BLUR_VARIANCE * (ratio**2 - 1))
            weights = exponents.clamp(min=-30).exp()  # smaller weights would be slow denormal numbers
            weights /= weights.sum(1, keepdim=True)
            images = weights @ images if axis == 2 else images @ weights.T
    return warp(images, torch.diag_embed(step), start, shape)


def pixel_ramps(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return values that rise from -1 to 1 across the images: (x, 1) along x, and (y,) along y."""
    ramp_x = torch.linspace(-1, 1, images.shape[2], device=images.device)
    ramp_y = torch.linspace(-1, 1, images.shape[3], device=images.device)
    return ramp_x[:, None], ramp_y


def is_on_image(positions: Tensor, shape: tuple[int, ...], pixel_size: float) -> Tensor:
    """Return a mask of the positions (..., D), measured from the first pixel's centre, that lie on some pixel."""
    pixels = positions[..., : len(shape)] / pixel_size
    return ((pixels >= -0.5) & (pixels <= constant_tensor(shape, positions.device) - 0.5)).all(-1)
