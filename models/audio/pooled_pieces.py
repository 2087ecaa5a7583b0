"""Sound as mel spectrograms, and a timm network that pools the pieces of a crop into one answer."""

import math

import torch
from torch import Tensor, nn

from unraster.configs.audio import AudioModelConfig, MelConfig
from unraster.errors import InputError
from unraster.models.common.timm_backbones import timm_network


class Mel(nn.Module):
    """(B, pieces * piece) samples to (B, pieces, bands, frames), always in float32."""

    taper: Tensor
    filters: Tensor

    def __init__(self, config: MelConfig, rate: int, piece: int) -> None:
        super().__init__()
        self._config, self._piece = config, piece
        self._fft, self._hop = config.fft or 2 ** round(math.log2(0.032 * rate)), config.hop or round(0.01 * rate)
        high = config.high or rate / 2
        if not config.low < high <= rate / 2:
            raise InputError(
                f"mel.low and mel.high are {config.low:g} and {high:g} Hz, but sound at {rate} Hz holds nothing above "
                f"{rate / 2:g}. Lower them, or raise data.sample_rate."
            )
        if self._fft > piece:
            raise InputError(f"mel.fft is {self._fft} samples, and a piece only {piece}. Raise data.piece_seconds.")
        # Triangles that are evenly spaced on HTK's mel scale.
        corners = 700 * torch.linspace(math.log1p(config.low / 700), math.log1p(high / 700), config.bands + 2).expm1()
        beyond = (torch.fft.rfftfreq(self._fft, 1 / rate) - corners[:, None], corners.diff()[:, None])
        filters = torch.minimum(beyond[0][:-2] / beyond[1][:-1], -beyond[0][2:] / beyond[1][1:]).clamp(min=0)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("taper", torch.hann_window(self._fft), persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        with torch.autocast(waves.device.type, enabled=False):
            spectra = torch.stft(
                waves.reshape(-1, self._piece), self._fft, self._hop, window=self.taper, return_complex=True
            )
            power = self.filters @ (spectra.real.square() + spectra.imag.square())
        decibels = 10 * power.clamp(min=1e-10).log10().unflatten(0, (len(waves), -1))
        if self._config.top_db:
            decibels = decibels.clamp(min=decibels.amax((1, 2, 3), keepdim=True) - self._config.top_db)
        if self._config.levels == "standard":  # how loud a recording is says more of its microphone than of its source
            return (decibels - decibels.mean((1, 2, 3), keepdim=True)) / 15
        return (decibels + 80) / 80 if self._config.levels == "shifted" else decibels


class GeM(nn.Module):
    """The generalised mean (Radenovic et al., 2018), which lies between the mean and the maximum."""

    def __init__(self) -> None:
        super().__init__()
        self.power = nn.Parameter(torch.tensor([3.0]))

    def forward(self, features: Tensor) -> Tensor:
        return features.float().clamp(min=1e-6).pow(self.power).mean((2, 3)).pow(1 / self.power)


class AttentionOverTime(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(self, features: Tensor) -> Tensor:
        moments = features.mean(2).transpose(1, 2)
        return (self.score(moments).float().softmax(1) * moments).sum(1)


class PooledPieces(nn.Module):
    """(B, pieces, bands, frames) to (B, classes) logits. Seeing one piece at a time, it can later judge one alone."""

    def __init__(self, config: AudioModelConfig, classes: int, *, fetch: bool) -> None:
        super().__init__()
        fetch = fetch and config.pretrained
        self.backbone = timm_network(
            config.backbone, config.backbone_weights, fetch=fetch, in_chans=1, num_classes=0, global_pool=""
        )
        if hasattr(self.backbone, "pos_embed") or getattr(self.backbone, "output_fmt", "NCHW") != "NCHW":
            raise InputError(f"model.backbone, {config.backbone}, is not convolutional. Choose one such as resnet18.")
        width = self.backbone.num_features
        self.pool = GeM() if config.pooling == "gem" else AttentionOverTime(width)
        self.head = nn.Linear(width, classes)
        nn.init.constant_(self.head.bias, -math.log(max(classes - 1, 1)))  # about one class is heard at a time
        self.to(memory_format=torch.channels_last)

    def forward(self, spectrograms: Tensor) -> Tensor:
        features = self.backbone.forward_features(spectrograms.flatten(0, 1)[:, None])
        along_time = features.unflatten(0, spectrograms.shape[:2]).permute(0, 2, 3, 1, 4).flatten(3)
        return self.head(self.pool(along_time)).float()
