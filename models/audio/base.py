"""What the audio task asks of a model."""

from dataclasses import dataclass

from unraster.losses.audio import AudioLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[AudioModel]] = Registry("model.name", package="unraster.models.audio")


@dataclass(frozen=True)
class AudioModelSpec:
    """What an audio model must know of the data."""

    num_classes: int
    bands: int  # of the mel spectrogram
    fetch_pretrained: bool  # False if a checkpoint is about to fill the model


class AudioModel(TaskModel):
    """A sound classifier, built from its config and an `AudioModelSpec`.

    `forward` takes float32 log-mel spectrograms of (B, pieces, bands, frames), with the pieces in the order of time and
    the lowest band first. It returns float32 logits of (B, classes), each for a sigmoid of its own. It must take any
    number of pieces: training crops have `data.pieces`, and prediction has those of `output.contexts`.
    """

    registry = MODELS
    Loss = AudioLoss
