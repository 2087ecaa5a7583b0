"""The decoders and heads that turn a backbone's features into dense maps."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.models.multitask.base import resize_maps
from unraster.models.multitask.conditioning import ConditionedModule, PerTask, PromptedAttention

_CODE_WIDTH = 64  # of the vector that a task gate learns for each task
_TASK_MAP_CHANNELS = 16
_TASK_MAP_STRIDE = 32  # pixels of a training crop


class Fusion(nn.Module):
    """Fuses (B, channels, h, w) features of all scales, the finest first, into `width` channels at the finest scale.

    The published one projects each scale, enlarges and stacks them, and mixes the stack. Mixing each before it is
    enlarged, and adding them, is the same function for a third of the work.
    """

    def __init__(self, channels: Sequence[int], width: int, tasks: Sequence[str]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, width, 1), nn.Conv2d(width, width, 1, bias=False)) for inputs in channels
        )
        # With one running mean for all tasks, none would be normalised in prediction as it was in training.
        self.norm = PerTask(lambda: nn.BatchNorm2d(width), tasks)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        fused, *coarser = [project(level) for project, level in zip(self.scales, levels, strict=True)]
        for level in coarser:
            fused = fused + resize_maps(level, fused.shape[2:])
        return functional.leaky_relu(self.norm(fused))


class PromptedBlocks(nn.Module):
    """Four Swin blocks with task prompts, which refine (B, width, h, w) features: the Prompt Guided Transformer's."""

    def __init__(self, width: int, tasks: Sequence[str], prompts: int) -> None:
        super().__init__()
        from timm.models.swin_transformer import SwinTransformerBlock

        any_size = {"input_resolution": (56, 56), "always_partition": True, "dynamic_mask": True}
        self.blocks = nn.Sequential()
        for heads, shift in ((6, 0), (6, 3), (3, 0), (3, 3)):
            block = SwinTransformerBlock(
                width, num_heads=heads, head_dim=width // heads or 1, shift_size=shift, **any_size
            )
            block.attn = PromptedAttention(block.attn, tasks, prompts)
            self.blocks.append(block)

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class TaskGate(ConditionedModule):
    """A GRU-like gate on (B, width, h, w) features, whose input is a coarse map that is learned for each task."""

    def __init__(self, width: int, tasks: Sequence[str], crop: tuple[int, int]) -> None:
        super().__init__()
        self._map_shape = (1, _TASK_MAP_CHANNELS, *(math.ceil(side / _TASK_MAP_STRIDE) for side in crop))
        self.codes = nn.ParameterDict({task: torch.randn(_CODE_WIDTH) for task in tasks})
        self.to_map = nn.Linear(_CODE_WIDTH, math.prod(self._map_shape))
        self.gates = nn.Conv2d(_TASK_MAP_CHANNELS + width, 2 * width, 3, padding=1)
        self.proposal = nn.Conv2d(_TASK_MAP_CHANNELS + width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        task_map = self.to_map(self.codes[self.task]).view(self._map_shape)
        task_map = resize_maps(task_map, features.shape[2:]).expand(len(features), -1, -1, -1)
        update, reset = self.gates(torch.cat([task_map, features], 1)).sigmoid().chunk(2, 1)
        return (1 - update) * features + update * self.proposal(torch.cat([task_map, reset * features], 1)).tanh()


def build_head(width: int, outputs: int, *, upsample: bool) -> nn.Module:
    """Build a 1 x 1 convolution to `outputs` channels. With `upsample`, two transposed convolutions come before it."""
    head = nn.Sequential()
    if upsample:
        for _ in range(2):
            head.extend([nn.ConvTranspose2d(width, width // 2, 2, stride=2), nn.BatchNorm2d(width // 2), nn.GELU()])
            width //= 2
    last = nn.Conv2d(width, outputs, 1)
    for parameter in last.parameters():  # a normal that starts out long and backwards is slow to turn round
        nn.init.normal_(parameter, std=1e-3)
    return head.append(last)
