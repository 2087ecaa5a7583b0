"""The log-mel spectrogram, which the task computes before mixup and before the model."""

import math

import torch
from torch import Tensor, nn

from unraster.configs.audio import MelConfig
from unraster.errors import InputError

_DEFAULT_FFT_SECONDS = 0.032
_DEFAULT_HOP_SECONDS = 0.01
_HTK_BREAK_HZ = 700  # HTK's mel scale is proportional to log(1 + f / 700 Hz)
_RANGE_DB = 80  # `shifted` levels map so many decibels below full scale to 0..1
_TYPICAL_STD_DB = 15


class MelSpectrogram(nn.Module):
    """Turns waves of (B, pieces * piece_samples) into (B, pieces, bands, frames), in float32 even under autocast."""

    window: Tensor
    filters: Tensor  # (bands, frequencies)

    def __init__(self, config: MelConfig, sample_rate: int, piece_samples: int) -> None:
        super().__init__()
        self._config, self._piece_samples = config, piece_samples
        self._fft = config.fft or 2 ** round(math.log2(_DEFAULT_FFT_SECONDS * sample_rate))
        self._hop = config.hop or round(_DEFAULT_HOP_SECONDS * sample_rate)
        nyquist = sample_rate / 2
        high = config.high or nyquist
        if not config.low < high <= nyquist:
            raise InputError(
                f"mel.low and mel.high are {config.low:g} and {high:g} Hz, but sound at {sample_rate} Hz holds nothing "
                f"above {nyquist:g}. Lower them, or raise data.sample_rate."
            )
        if self._fft > piece_samples:
            raise InputError(
                f"mel.fft is {self._fft} samples, and a piece only {piece_samples}. Raise data.piece_seconds."
            )
        frequencies = torch.fft.rfftfreq(self._fft, 1 / sample_rate)
        self.register_buffer("filters", _mel_filters(frequencies, config.low, high, config.bands), persistent=False)
        self.register_buffer("window", torch.hann_window(self._fft), persistent=False)

    def forward(self, waves: Tensor) -> Tensor:
        with torch.autocast(waves.device.type, enabled=False):
            pieces = waves.reshape(-1, self._piece_samples)
            spectra = torch.stft(pieces, self._fft, self._hop, window=self.window, return_complex=True)
            power = self.filters @ (spectra.real.square() + spectra.imag.square())
        decibels = 10 * power.clamp(min=1e-10).log10().unflatten(0, (len(waves), -1))
        if self._config.top_db:
            decibels = decibels.clamp(min=decibels.amax((1, 2, 3), keepdim=True) - self._config.top_db)
        if self._config.levels == "standard":  # how loud a recording is says more of its microphone than of its source
            return (decibels - decibels.mean((1, 2, 3), keepdim=True)) / _TYPICAL_STD_DB
        if self._config.levels == "shifted":
            return (decibels + _RANGE_DB) / _RANGE_DB
        return decibels


def _mel_filters(frequencies: Tensor, low: float, high: float, bands: int) -> Tensor:
    """Return (bands, frequencies) triangular filters that are evenly spaced on HTK's mel scale. All is in Hz."""
    mels = torch.linspace(math.log1p(low / _HTK_BREAK_HZ), math.log1p(high / _HTK_BREAK_HZ), bands + 2)
    corners = _HTK_BREAK_HZ * mels.expm1()[:, None]
    widths = corners.diff(dim=0)
    rising = (frequencies - corners[:-2]) / widths[:-1]
    falling = -(frequencies - corners[2:]) / widths[1:]
    return torch.minimum(rising, falling).clamp(min=0)
