"""The config keys of the audio task."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from unraster.configs.encoders import BackboneConfig
from unraster.configs.schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    Fraction,
    LabelChoice,
    LogConfig,
    Names,
    ScheduleName,
    Section,
    TrainConfig,
    as_list,
)


class AudioData(LabelChoice, DataConfig):
    may_change_on_resume = ("audio_path", "val_audio_path")

    audio_path: AbsolutePath | None = None
    """Folder that is searched for the recordings. If unset, the CSV's folder."""
    val_audio_path: AbsolutePath | None = None
    """Folder of the validation recordings. If unset, their CSV's folder if it has any, else `data.audio_path`."""
    classes: Names = ()
    """Classes to learn. If empty, all labels of the training clips."""
    binary: bool = False
    """Learn only whether a clip has any label, as a binary detector."""
    group_by: str | None = None
    """Column that groups clips for the validation split. If unset, `fold` or the recording."""
    val_groups: Names = ()
    """Values of the column `data.group_by` to validate on."""
    min_rating: NonNegativeFloat = 0.0
    """Clips with a lower rating are left out."""
    val_min_rating: NonNegativeFloat | None = None
    """Lowest rating of the clips in `data.val_path`. If unset, `data.min_rating`."""
    sample_rate: Annotated[int, Field(ge=1000, le=500_000)] | None = None
    """The model's sample rate in Hz. If unset, the clips' commonest, up to 32000."""
    piece_seconds: Annotated[float, Field(ge=0.05, le=120)] | None = None
    """Seconds in a piece, which is one window of `predict`. If unset, a long clip's length, up to 5."""
    pieces: Annotated[int, Field(ge=1, le=60)] | None = None
    """Pieces in a training crop. If unset, as many as a long clip has, up to 6."""
    cache_mb: NonNegativeInt = 1024
    """Training audio is kept in memory if it fits in this many megabytes."""


class MelConfig(Section):
    fft: Annotated[int, Field(ge=32)] | None = None
    """FFT size in samples. If unset, about 32 ms."""
    hop: PositiveInt | None = None
    """Hop length between frames, in samples. If unset, 10 ms."""
    bands: Annotated[int, Field(ge=16, le=512)] = 64
    """Number of mel bands, on the HTK scale."""
    low: NonNegativeFloat = 50.0
    """Lowest frequency of the spectrogram, in Hz."""
    high: PositiveFloat | None = None
    """Highest frequency of the spectrogram, in Hz. If unset, half the sample rate."""
    top_db: PositiveFloat | None = 80.0
    """Dynamic range in dB below a crop's peak. Quieter values are clamped."""
    levels: Literal["standard", "shifted", "db"] = "standard"
    """Normalisation: `standard` subtracts the crop's mean, `shifted` is (dB + 80) / 80, and `db` is none."""


class AudioAugment(Section):
    may_change_on_resume = ("noise_paths",)

    mixup: Annotated[tuple[Fraction, ...], BeforeValidator(as_list), Field(max_length=2)] = (0.5,)
    """Probability of mixup with another clip. A second value adds a second round."""
    mixup_alpha: PositiveFloat = 1.0
    """Alpha of the beta distribution that mixup draws its weights from."""
    speed: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Largest speed and pitch perturbation, as the logarithm of the factor."""
    label_smoothing: Fraction = 0.0
    """Label smoothing: this value is added to every target, up to 1."""
    noise_paths: Annotated[tuple[AbsolutePath, ...], BeforeValidator(as_list)] = ()
    """Folders of background noise, in which no class occurs."""
    noise_chances: Annotated[tuple[Fraction, ...], BeforeValidator(as_list)] = ()
    """Probability of adding noise from each of `augment.noise_paths`. If empty, 0.5."""
    noise_snr: tuple[float, float] = (0.0, 3.0)
    """Range of the signal-to-noise ratio for added noise, in dB."""

    @model_validator(mode="after")
    def _check_noise_chances(self) -> Self:
        if self.noise_chances and len(self.noise_chances) != len(self.noise_paths):
            raise ValueError("noise_chances and noise_paths differ in length; give a chance for each folder, or none")
        return self


class PooledPiecesConfig(BackboneConfig):
    name: str = "pooled_pieces"
    pooling: Literal["gem", "attention"] = "gem"
    """Pooling of the features: GeM over time and frequency, or attention over time."""


class AudioTrain(TrainConfig):
    base_lr: PositiveFloat = 2e-3
    schedule: ScheduleName = "cosine"
    autotune: bool = True


class AudioOutput(Section):
    threshold: Fraction | None = None
    """Probability from which a class is reported. If unset, the best in validation."""
    contexts: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list), Field(min_length=1)] = (1,)
    """Lengths, in pieces, of the contexts around a window whose logits are averaged."""


class AudioLog(LogConfig):
    exp_name: str = "audio"


@SCHEMAS.register("audio")
class AudioConfig(Config):
    """The whole config of the audio task, with the keys of its default model."""

    model_base = "unraster.models.audio:AudioModel"

    data: AudioData
    mel: MelConfig
    augment: AudioAugment
    model: PooledPiecesConfig
    train: AudioTrain
    output: AudioOutput
    log: AudioLog
