"""Parts that let one network serve several tasks: prompts (Lu et al., TMM 2024) and adapters (ICASSP 2024)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unraster.configs.multitask import MapModelConfig


class Conditioned(nn.Module):
    """The model sets `task` before each pass, as timm's blocks hand nothing on but the features.

    Weights go by the task's name, so that a run with other tasks can start from them.
    """

    task: str


class PerTask(Conditioned):
    def __init__(self, make: Callable[[], nn.Module], tasks: Sequence[str]) -> None:
        super().__init__()
        self.of_task = nn.ModuleDict({task: make() for task in tasks})

    def forward(self, values: Tensor) -> Tensor:
        return self.of_task[self.task](values)


class PromptedAttention(Conditioned):
    """Swin's attention with the task's tokens in each window. They need no query, as their output is dropped."""

    def __init__(self, attention: Any, tasks: Sequence[str], prompts: int) -> None:
        super().__init__()
        self.attention = attention
        self.prompts = nn.ParameterDict(
            {task: nn.init.trunc_normal_(torch.empty(prompts, attention.dim), std=0.02) for task in tasks}
        )

    def forward(self, windows: Tensor, mask: Tensor | None = None) -> Tensor:
        attention, prompts = self.attention, self.prompts[self.task][None]
        own, given = (
            attention.qkv(each).unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
            for each in (windows, prompts)
        )
        keys, values = (torch.cat([given[part].expand(len(windows), -1, -1, -1), own[part]], 2) for part in (1, 2))
        bias = attention._get_rel_pos_bias()
        bias = nn.functional.pad(bias if mask is None else bias + mask[:, None], (prompts.shape[1], 0))
        logits = (own[0] * attention.scale @ keys.mT).unflatten(0, (-1, len(bias))) + bias
        return attention.proj((logits.flatten(0, 1).softmax(-1) @ values).transpose(1, 2).flatten(2))


class Adapted(nn.Module):
    """A block's attention or MLP, then a residual bottleneck that starts as nothing."""

    def __init__(self, inner: nn.Module, width: int, tasks: Sequence[str], config: MapModelConfig) -> None:
        super().__init__()
        hidden = max(1, width // config.down_ratio)
        middle = max(1, hidden // config.reduction_ratio)

        def silent(inputs: int) -> nn.Linear:
            layer = nn.Linear(inputs, width)
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
            return layer

        self.inner = inner
        self.adapter = (
            PerTask(lambda: nn.Sequential(nn.Linear(width, hidden), nn.GELU(), silent(hidden)), tasks)
            if config.conditioning == "adapters"
            else nn.Sequential(
                nn.Linear(width, middle),
                PerTask(lambda: nn.Linear(middle, hidden), tasks),
                nn.GELU(),
                nn.Linear(hidden, middle),
                silent(middle),
            )
        )

    def forward(self, values: Tensor, **options: Any) -> Tensor:
        values = self.inner(values, **options)
        return values + self.adapter(values)


def condition(swin: nn.Module, tasks: Sequence[str], config: MapModelConfig) -> None:
    """Rework every block of a timm Swin in place, keeping its weights."""
    blocks: list[Any] = [each for each in swin.modules() if type(each).__name__ == "SwinTransformerBlock"]
    for block in blocks:
        if config.conditioning == "prompts":
            block.attn = PromptedAttention(block.attn, tasks, config.prompts)
        else:
            block.attn, block.mlp = (Adapted(each, block.dim, tasks, config) for each in (block.attn, block.mlp))
