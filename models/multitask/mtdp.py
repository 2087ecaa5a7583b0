"""The two models of MTDP (Lu et al., 2024): a timm backbone with a decoder for each task, or with one for all."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unraster.configs.multitask import MtdpConfig
from unraster.errors import InputError
from unraster.losses.multitask import MultitaskSpec
from unraster.models.common.timm_backbones import build_feature_extractor, fold_resnet_batch_norms
from unraster.models.multitask.base import MODELS, MultitaskModel, resize_maps
from unraster.models.multitask.conditioning import ConditionedModule, add_task_conditioning
from unraster.models.multitask.decoders import Fusion, PromptedBlocks, TaskGate, build_head

_STRIDES = [4, 8, 16, 32]
_MAX_DEFAULT_WIDTH = 192


class MtdpModel(MultitaskModel, ABC):
    """A backbone, decoders, and a head for each task. Its maps are float32, and have the size of the images."""

    Config = MtdpConfig

    def __init__(self, config: MtdpConfig, spec: MultitaskSpec) -> None:
        super().__init__(config, spec)
        self.backbone = self.build_backbone()
        channels = self.backbone.feature_info.channels()
        width = config.width or min(channels[0], _MAX_DEFAULT_WIDTH)
        self.decoders = self.build_decoders(channels, width)
        upsample = config.head == "transpose"
        self.heads = nn.ModuleDict(
            {name: build_head(width, outputs, upsample=upsample) for name, outputs in spec.outputs.items()}
        )
        self._conditioned = [module for module in self.modules() if isinstance(module, ConditionedModule)]
        self.to(memory_format=torch.channels_last)

    def build_backbone(self) -> Any:
        """Build the timm network that gives features at the strides 4, 8, 16 and 32."""
        config, options = self.config, {}
        if config.is_swin:
            sizes = {"embed_dim": config.swin_width, "depths": config.swin_depths}
            options = {"strict_img_size": False, "always_partition": True}
            options |= {key: size for key, size in sizes.items() if size}
        fetch = self.spec.fetch_pretrained and config.pretrained
        backbone = build_feature_extractor(config.backbone, config.backbone_weights, _STRIDES, fetch=fetch, **options)
        self._features_are_nhwc = getattr(backbone, "output_fmt", None) == "NHWC"
        if self._features_are_nhwc and not config.is_swin:
            raise InputError(
                f"model.backbone, {config.backbone}, takes images of one size only. Choose a swin_ or a CNN."
            )
        return backbone

    @abstractmethod
    def build_decoders(self, channels: Sequence[int], width: int) -> nn.ModuleDict:
        """Build the decoders, which turn the backbone's features, of `channels`, into one map of `width` channels."""

    @abstractmethod
    def run_heads(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        """Return the output of each named task's head, for (B, 3, H, W) images whose sides are multiples of 32."""

    def forward(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        height, width = images.shape[2:]
        # Padded to whole cells of the coarsest features, or the scales would be stretched against each other.
        padded = functional.pad(images, (0, -width % _STRIDES[-1], 0, -height % _STRIDES[-1]))
        outputs = self.run_heads(padded.contiguous(memory_format=torch.channels_last), names)
        return {
            name: resize_maps(output.float().contiguous(), padded.shape[2:])[..., :height, :width]
            for name, output in outputs.items()
        }

    def optimize_for_inference(self) -> None:
        fold_resnet_batch_norms(self.backbone)

    def _select_task(self, name: str) -> None:
        for module in self._conditioned:
            module.task = name

    def _run_backbone(self, images: Tensor) -> list[Tensor]:
        return [level.permute(0, 3, 1, 2) if self._features_are_nhwc else level for level in self.backbone(images)]


@MODELS.register("multi_decoder")
class MultiDecoder(MtdpModel):
    """One pass of any timm CNN or Swin, followed by a decoder for each task."""

    def build_decoders(self, channels: Sequence[int], width: int) -> nn.ModuleDict:
        return nn.ModuleDict({name: Fusion(channels, width, [name]) for name in self.spec.outputs})

    def run_heads(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        levels = self._run_backbone(images)
        outputs = {}
        for name in names:
            self._select_task(name)
            outputs[name] = self.heads[name](self.decoders[name](levels))
        return outputs


@MODELS.register("task_conditional")
class TaskConditional(MtdpModel):
    """A Swin and one decoder that are both conditioned on the task, and so run once for each task."""

    one_pass_per_task = True

    def build_backbone(self) -> Any:
        backbone = super().build_backbone()
        add_task_conditioning(backbone, list(self.spec.outputs), self.config)
        return backbone

    def build_decoders(self, channels: Sequence[int], width: int) -> nn.ModuleDict:
        tasks = list(self.spec.outputs)
        decoder = nn.Sequential(Fusion(channels, width, tasks))
        if self.config.decoder == "light_prompt":
            decoder.append(PromptedBlocks(width, tasks, self.config.prompts))
        elif self.config.decoder == "task_gate":
            decoder.append(TaskGate(width, tasks, self.spec.crop))
        return nn.ModuleDict({"shared": decoder})

    def run_heads(self, images: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
        outputs = {}
        for name in names:
            self._select_task(name)
            outputs[name] = self.heads[name](self.decoders["shared"](self._run_backbone(images)))
        return outputs
