"""The default audio model, after the second place in BirdCLEF 2021 (Henkel, Pfeiffer and Singer, arXiv:2107.07728)."""

import math

import torch
from torch import Tensor, nn

from unraster.configs.audio import PooledPiecesConfig
from unraster.errors import InputError
from unraster.models.audio.base import MODELS, AudioModel, AudioModelSpec
from unraster.models.common.timm_backbones import build_timm_network, fold_resnet_batch_norms

_ATTENTION_WIDTH = 512


@MODELS.register("pooled_pieces")
class PooledPieces(AudioModel):
    """A timm backbone encodes each piece by itself, and the features of all pieces are pooled into one prediction.

    The model therefore learns from labels of whole clips, and can later label a single piece.
    """

    Config = PooledPiecesConfig

    def __init__(self, config: PooledPiecesConfig, spec: AudioModelSpec) -> None:
        super().__init__(config, spec)
        fetch = spec.fetch_pretrained and config.pretrained
        self.backbone = build_timm_network(
            config.backbone, config.backbone_weights, fetch=fetch, in_chans=1, num_classes=0, global_pool=""
        )
        if hasattr(self.backbone, "pos_embed") or getattr(self.backbone, "output_fmt", "NCHW") != "NCHW":
            raise InputError(f"model.backbone, {config.backbone}, is not convolutional. Choose one such as resnet18.")
        width = self.backbone.num_features
        self.pool = GeM() if config.pooling == "gem" else AttentionPool(width)
        self.head = nn.Linear(width, spec.num_classes)
        nn.init.constant_(self.head.bias, -math.log(max(spec.num_classes - 1, 1)))  # a prior of one class per clip
        self.to(memory_format=torch.channels_last)

    def forward(self, spectrograms: Tensor) -> Tensor:
        features = self.backbone.forward_features(spectrograms.flatten(0, 1)[:, None])
        # The pieces are joined along time: (B * pieces, C, bands, frames) to (B, C, bands, pieces * frames).
        features = features.unflatten(0, spectrograms.shape[:2]).permute(0, 2, 3, 1, 4).flatten(3)
        return self.head(self.pool(features)).float()

    def optimize_for_inference(self) -> None:
        fold_resnet_batch_norms(self.backbone)


class GeM(nn.Module):
    """Pools (B, C, bands, frames) to (B, C) by a generalised mean with a learned power (Radenovic et al., 2018)."""

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor([3.0]))

    def forward(self, features: Tensor) -> Tensor:
        return features.float().clamp(min=1e-6).pow(self.power).mean((2, 3)).pow(1 / self.power)


class AttentionPool(nn.Module):
    """Pools (B, C, bands, frames) to (B, C) by the mean over bands, and then by attention over frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, _ATTENTION_WIDTH), nn.ReLU(), nn.Linear(_ATTENTION_WIDTH, 1))

    def forward(self, features: Tensor) -> Tensor:
        frames = features.mean(2).transpose(1, 2)
        return (self.score(frames).float().softmax(1) * frames).sum(1)
