"""Models that classify sound, and the mel spectrogram that they take."""

from unraster.models.audio.base import AudioModel, AudioModelSpec

__all__ = ["AudioModel", "AudioModelSpec"]
