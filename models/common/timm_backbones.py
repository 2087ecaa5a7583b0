"""Building timm's networks, and a U-Net encoder that has one as its backbone."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from unraster.configs.encoders import EncoderConfig
from unraster.errors import InputError, require_extra, suggest_name
from unraster.models.common.unet import CHANNELS_LAST, NormedConv, UNetBase, UNetEncoder


class PretrainedEncoder(UNetBase):
    """A U-Net whose downsampling half is a timm network. Each level starts from its feature map of that stride."""

    def __init__(self, config: EncoderConfig, channels: int, *, fetch: bool) -> None:
        super().__init__()
        assert config.backbone is not None
        strides = [config.stride * 2**level for level in range(len(config.widths))]
        self.backbone = build_feature_extractor(
            config.backbone, config.backbone_weights, strides, fetch=fetch, in_chans=channels
        )
        self.sides = nn.ModuleList(
            NormedConv(2, config.norm, inputs, width, kernel=1)
            for inputs, width in zip(self.backbone.feature_info.channels(), config.widths, strict=True)
        )
        self.build_up_path(2, config.norm, config.stride, config.widths)

    def downsample(self, images: Tensor) -> list[Tensor]:
        return [side(level) for side, level in zip(self.sides, self.backbone(images), strict=True)]

    def fold_batch_norm(self) -> None:
        fold_resnet_batch_norms(self.backbone)
        super().fold_batch_norm()


def build_encoder(config: EncoderConfig, axes: int, channels: int, *, fetch: bool) -> UNetBase:
    """Build the U-Net that `config` describes, for images with `axes` axes and `channels` channels.

    With `fetch`, a backbone gets its pretrained weights. Leave it off if a checkpoint is about to replace them.
    """
    if config.backbone and axes != 2:
        raise InputError("model.backbone names a network for flat images, but these are volumes. Set it to null.")
    encoder = (
        PretrainedEncoder(config, channels, fetch=fetch)
        if config.backbone
        else UNetEncoder(axes, config.norm, channels, config.stride, config.widths, config.blocks)
    )
    return encoder.to(memory_format=CHANNELS_LAST[axes])


def fold_resnet_batch_norms(backbone: nn.Module) -> None:
    """Merge the batch norms of a plain timm ResNet into its convolutions. Any other network is left as it is."""
    stages = (stage for name, stage in backbone.named_children() if name.startswith("layer"))
    blocks = [type(block) for stage in stages for block in stage.children()]
    # Only there is each norm known to follow the convolution that is registered before it.
    if blocks and all(block.__module__ == "timm.models.resnet" for block in blocks):
        fold_adjacent_batch_norms(backbone)


def build_feature_extractor(name: str, weights: Path | None, strides: list[int], *, fetch: bool, **options: Any) -> Any:
    """Build a timm network as `build_timm_network` does, which returns its feature maps at `strides`."""
    with torch.device("meta"):
        offered = build_timm_network(name, None, fetch=False, features_only=True, **options).feature_info.reduction()
    if not set(strides) <= set(offered):
        raise InputError(
            f"model.backbone, {name}, has maps at strides {offered}, but the other model keys need {strides}. "
            "Change those, or the backbone."
        )
    indices = [offered.index(stride) for stride in strides]
    return build_timm_network(name, weights, fetch=fetch, features_only=True, out_indices=indices, **options)


def build_timm_network(name: str, weights: Path | None, *, fetch: bool, **options: Any) -> Any:
    """Build the timm network `name`. With `fetch`, load the file `weights`, or else download its pretrained weights."""
    require_extra("backbones", "timm")
    import timm

    # Only timm's own names: one like hf-hub:... in a checkpoint would fetch whatever it says.
    if ":" in name or not timm.is_model(name):
        similar = timm.list_models(f"{name[:4]}*") or timm.list_models("resnet??")
        raise InputError(f"model.backbone is {name!r}, which timm does not have. {suggest_name(name, similar)}")
    source = {"pretrained_cfg_overlay": {"file": str(weights)}} if weights else {}
    try:
        return timm.create_model(name, pretrained=fetch, **options, **source)
    except Exception as error:  # the hub's client and each loader have errors of their own
        if not fetch:
            raise InputError(f"model.backbone, {name}, does not suit this model ({error}). Try resnet18.") from None
        raise InputError(
            f"The weights of {name} cannot be loaded from {weights or 'the Hugging Face hub'} ({error}). Give their "
            "file as model.backbone_weights, or train from scratch: with model.pretrained false where the task has "
            "that key, and else with model.backbone null."
        ) from None


def fold_adjacent_batch_norms(net: nn.Module) -> None:
    """Merge each batch norm into the convolution that is registered right before it, which must be its input."""
    leaves = [(name, module) for name, module in net.named_modules() if not list(module.children())]
    for (conv_name, conv), (norm_name, norm) in pairwise(leaves):
        if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
            net.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
            net.set_submodule(norm_name, nn.Identity())
