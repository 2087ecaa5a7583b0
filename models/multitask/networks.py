"""One backbone, and a map for each task: through a decoder each, or through one decoder that is told the task."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.multitask import MapModelConfig
from unraster.errors import InputError
from unraster.models.common.timm_backbones import feature_maps
from unraster.models.multitask.conditioning import Conditioned, PerTask, PromptedAttention, condition

_STRIDES = [4, 8, 16, 32]


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    return maps if tuple(maps.shape[2:]) == tuple(size) else functional.interpolate(maps, tuple(size), mode="bilinear")


class Fusion(nn.Module):
    """All scales into one map at a quarter of the size.

    The published one projects each scale, enlarges and stacks them, and mixes the stack. Mixing each before it is
    enlarged, and adding them, is the same function for a third of the work.
    """

    def __init__(self, channels: Sequence[int], width: int, tasks: Sequence[str]) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            nn.Sequential(nn.Conv2d(each, width, 1), nn.Conv2d(width, width, 1, bias=False)) for each in channels
        )
        # Statistics of their own: with one running mean, no task would be normalised in use as it was in training.
        self.norm = PerTask(lambda: nn.BatchNorm2d(width), tasks)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        first, *others = (scale(level) for scale, level in zip(self.scales, levels, strict=True))
        return functional.leaky_relu(self.norm(sum((resized(each, first.shape[2:]) for each in others), first)))


class PromptedBlocks(nn.Module):
    def __init__(self, width: int, tasks: Sequence[str], prompts: int) -> None:
        super().__init__()
        from timm.models.swin_transformer import SwinTransformerBlock

        options = {"always_partition": True, "dynamic_mask": True}
        self.blocks = nn.Sequential()
        for heads, shift in ((6, 0), (6, 3), (3, 0), (3, 3)):
            block = SwinTransformerBlock(width, (56, 56), heads, width // heads or 1, shift_size=shift, **options)
            block.attn = PromptedAttention(block.attn, tasks, prompts)
            self.blocks.append(block)

    def forward(self, features: Tensor) -> Tensor:
        return self.blocks(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class TaskGate(Conditioned):
    """A gated unit, as in a GRU, whose input is a coarse map that is learned for each task."""

    def __init__(self, width: int, tasks: Sequence[str], crop: tuple[int, int]) -> None:
        super().__init__()
        self._shape = (1, 16, *(-(-side // 32) for side in crop))
        self.codes = nn.ParameterDict({task: torch.randn(64) for task in tasks})
        self.to_map = nn.Linear(64, torch.Size(self._shape).numel())
        self.gates, self.proposal = (nn.Conv2d(16 + width, each, 3, padding=1) for each in (2 * width, width))

    def forward(self, features: Tensor) -> Tensor:
        told = resized(self.to_map(self.codes[self.task]).view(self._shape), features.shape[2:]).expand(
            len(features), -1, -1, -1
        )
        update, reset = self.gates(torch.cat([told, features], 1)).sigmoid().chunk(2, 1)
        return (1 - update) * features + update * self.proposal(torch.cat([told, reset * features], 1)).tanh()


def _head(kind: str, width: int, outputs: int) -> nn.Module:
    steps = ((width, width // 2), (width // 2, width // 4)) if kind == "transpose" else ()
    layers = [each for pair in steps for each in (nn.ConvTranspose2d(*pair, 2, 2), nn.BatchNorm2d(pair[1]), nn.GELU())]
    last = nn.Conv2d(steps[-1][1] if steps else width, outputs, 1)
    for parameter in last.parameters():  # a normal that starts out long and backwards is slow to turn round
        nn.init.normal_(parameter, std=1e-3)
    return nn.Sequential(*layers, last)


class MultitaskModel(nn.Module):
    """Photographs of any size to float32 maps of that size."""

    def __init__(
        self, config: MapModelConfig, outputs: Mapping[str, int], crop: tuple[int, int], *, fetch: bool
    ) -> None:
        super().__init__()
        self._conditional = config.name == "task_conditional"
        options: dict[str, object] = {}
        if config.backbone.startswith("swin_"):
            options = {"strict_img_size": False, "always_partition": True}
            options |= {"embed_dim": config.swin_width} if config.swin_width else {}
            options |= {"depths": config.swin_depths} if config.swin_depths else {}
        self.backbone = feature_maps(
            config.backbone, config.backbone_weights, _STRIDES, fetch=fetch and config.pretrained, **options
        )
        self._channels_last = getattr(self.backbone, "output_fmt", None) == "NHWC"
        if self._channels_last and not options:
            raise InputError(
                f"model.backbone, {config.backbone}, takes images of one size only. Choose a swin_ or a CNN."
            )
        channels, tasks = self.backbone.feature_info.channels(), list(outputs)
        width = config.width or min(channels[0], 192)
        if self._conditional:
            condition(self.backbone, tasks, config)
            self.decoders = nn.ModuleDict({"shared": (decoder := nn.Sequential(Fusion(channels, width, tasks)))})
            if config.decoder == "light_prompt":
                decoder.append(PromptedBlocks(width, tasks, config.prompts))
            elif config.decoder == "task_gate":
                decoder.append(TaskGate(width, tasks, crop))
        else:
            self.decoders = nn.ModuleDict({name: Fusion(channels, width, [name]) for name in outputs})
        self.heads = nn.ModuleDict({name: _head(config.head, width, count) for name, count in outputs.items()})
        self._told = [each for each in self.modules() if isinstance(each, Conditioned)]
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        height, width = images.shape[2:]
        # To whole cells of the coarsest map, or the scales would be stretched against each other.
        images = functional.pad(images, (0, -width % 32, 0, -height % 32)).contiguous(memory_format=torch.channels_last)
        shared, maps = None if self._conditional else self._levels(images), {}
        for name in names:
            for module in self._told:
                module.task = name
            decoder = self.decoders["shared" if self._conditional else name]
            found = self.heads[name](decoder(shared or self._levels(images))).float()
            maps[name] = resized(found.contiguous(), images.shape[2:])[..., :height, :width]
        return maps

    def _levels(self, images: Tensor) -> list[Tensor]:
        return [level.permute(0, 3, 1, 2) if self._channels_last else level for level in self.backbone(images)]
