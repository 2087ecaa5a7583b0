"""Layers that let one network serve several tasks: prompts (Lu et al., TMM 2024) and adapters (ICASSP 2024)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unraster.configs.multitask import MtdpConfig
from unraster.errors import InputError


class ConditionedModule(nn.Module):
    """A module that depends on `task`, which the model sets before each pass: timm's blocks pass on only the features.

    Weights are stored under the task's name, so that a run with other tasks can start from them.
    """

    task: str


class PerTask(ConditionedModule):
    """Holds a module from `build_module` for each task, and applies that of the current one."""

    def __init__(self, build_module: Callable[[], nn.Module], tasks: Sequence[str]) -> None:
        super().__init__()
        self.of_task = nn.ModuleDict({task: build_module() for task in tasks})

    def forward(self, features: Tensor) -> Tensor:
        return self.of_task[self.task](features)


class PromptedAttention(ConditionedModule):
    """Swin's attention over (windows, tokens, width), with the task's prompt tokens in front of each window's.

    The prompts are only keys and values. They need no query, as their output would be dropped.
    """

    def __init__(self, attention: Any, tasks: Sequence[str], prompts: int) -> None:
        super().__init__()
        self.attention = attention
        self.prompts = nn.ParameterDict(
            {task: nn.init.trunc_normal_(torch.empty(prompts, attention.dim), std=0.02) for task in tasks}
        )

    def forward(self, windows: Tensor, mask: Tensor | None = None) -> Tensor:
        attention, prompts = self.attention, self.prompts[self.task]
        queries, window_keys, window_values = self._project(windows)
        _, prompt_keys, prompt_values = self._project(prompts[None])
        keys = torch.cat([prompt_keys.expand(len(windows), -1, -1, -1), window_keys], 2)
        values = torch.cat([prompt_values.expand(len(windows), -1, -1, -1), window_values], 2)
        bias = attention._get_rel_pos_bias()
        if mask is not None:
            bias = bias + mask[:, None]
        bias = nn.functional.pad(bias, (len(prompts), 0))  # prompts have no position, and are never masked
        logits = (queries * attention.scale @ keys.mT).unflatten(0, (-1, len(bias))) + bias
        return attention.proj((logits.flatten(0, 1).softmax(-1) @ values).transpose(1, 2).flatten(2))

    def _project(self, tokens: Tensor) -> Tensor:
        """Return the queries, keys and values as (3, windows, heads, tokens, head width)."""
        return self.attention.qkv(tokens).unflatten(2, (3, self.attention.num_heads, -1)).permute(2, 0, 3, 1, 4)


class WithAdapter(nn.Module):
    """A block's attention or MLP, followed by a residual bottleneck whose output starts at zero.

    A plain adapter belongs wholly to one task. A mixed one shares all but one small layer between the tasks.
    """

    def __init__(self, inner: nn.Module, width: int, tasks: Sequence[str], config: MtdpConfig) -> None:
        super().__init__()
        hidden = max(1, width // config.down_ratio)
        shared = max(1, hidden // config.reduction_ratio)
        self.inner = inner
        self.adapter: nn.Module
        if config.conditioning == "adapters":
            self.adapter = PerTask(
                lambda: nn.Sequential(nn.Linear(width, hidden), nn.GELU(), _zero_linear(hidden, width)), tasks
            )
        else:
            self.adapter = nn.Sequential(
                nn.Linear(width, shared),
                PerTask(lambda: nn.Linear(shared, hidden), tasks),
                nn.GELU(),
                nn.Linear(hidden, shared),
                _zero_linear(shared, width),
            )

    def forward(self, features: Tensor, **options: Any) -> Tensor:
        features = self.inner(features, **options)
        return features + self.adapter(features)


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def add_task_conditioning(swin: nn.Module, tasks: Sequence[str], config: MtdpConfig) -> None:
    """Add prompts or adapters to every block of a timm Swin, in place and keeping its weights."""
    blocks: list[Any] = [module for module in swin.modules() if type(module).__name__ == "SwinTransformerBlock"]
    if not blocks:  # the config checks this for `task_conditional`, but not for a user's class that derives from it
        raise InputError(f"model.backbone is {config.backbone}, but a task-conditional model needs a swin_ network.")
    for block in blocks:
        if config.conditioning == "prompts":
            block.attn = PromptedAttention(block.attn, tasks, config.prompts)
        else:
            block.attn = WithAdapter(block.attn, block.dim, tasks, config)
            block.mlp = WithAdapter(block.mlp, block.dim, tasks, config)
