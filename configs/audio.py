"""The keys of the audio task. Times are in seconds, and frequencies in hertz."""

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
    """the folder that the recordings are in or below; if unset, the table's"""
    val_audio_path: AbsolutePath | None = None
    """likewise for `data.val_path`; if unset, its own folder if that holds recordings, and else `data.audio_path`"""
    classes: Names = ()
    """to learn; if empty, all in the training clips"""
    binary: bool = False
    """learn only whether anything is heard"""
    group_by: str | None = None
    """a column whose values each stay on one side of the split; if unset, `fold` or the recording"""
    val_groups: Names = ()
    """the values of it to validate on"""
    min_rating: NonNegativeFloat = 0.0
    """clips that are rated lower are left out"""
    val_min_rating: NonNegativeFloat | None = None
    """likewise in `data.val_path`"""
    sample_rate: Annotated[int, Field(ge=1000, le=500_000)] | None = None
    """the model's; if unset, the commonest of the clips, up to 32000"""
    piece_seconds: Annotated[float, Field(ge=0.05, le=120)] | None = None
    """what the backbone sees at once, and a window of `predict`; if unset, a long clip, up to 5"""
    pieces: Annotated[int, Field(ge=1, le=60)] | None = None
    """in a training crop; if unset, as many as a long clip has, up to 6"""
    cache_mb: NonNegativeInt = 1024
    """training sound up to this size is held in memory"""


class MelConfig(Section):
    fft: Annotated[int, Field(ge=32)] | None = None
    """samples of a frame; if unset, about 32 ms"""
    hop: PositiveInt | None = None
    """samples between frames; if unset, 10 ms"""
    bands: Annotated[int, Field(ge=16, le=512)] = 64
    """on HTK's mel scale"""
    low: NonNegativeFloat = 50.0
    """the lowest frequency"""
    high: PositiveFloat | None = None
    """the highest; if unset, half the rate"""
    top_db: PositiveFloat | None = 80.0
    """what is so much below a crop's loudest is raised to that"""
    levels: Literal["standard", "shifted", "db"] = "standard"
    """`standard` takes a crop's mean away, `shifted` is (dB + 80) / 80, and `db` leaves them"""


class AudioAugment(Section):
    may_change_on_resume = ("noise_paths",)

    mixup: Annotated[tuple[Fraction, ...], BeforeValidator(as_list), Field(max_length=2)] = (0.5,)
    """the chance of mixing with another clip; a second chance mixes again"""
    mixup_alpha: PositiveFloat = 1.0
    """of the beta distribution that the shares come from"""
    speed: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """the greatest change of the logarithm of speed and pitch"""
    label_smoothing: Fraction = 0.0
    """is added to every label"""
    noise_paths: Annotated[tuple[AbsolutePath, ...], BeforeValidator(as_list)] = ()
    """folders of recordings with no class in them"""
    noise_chances: Annotated[tuple[Fraction, ...], BeforeValidator(as_list)] = ()
    """for each, the chance that one is added; if empty, 0.5"""
    noise_snr: tuple[float, float] = (0.0, 3.0)
    """the range of a clip's level above that noise, in dB"""

    @model_validator(mode="after")
    def _a_chance_for_each_pool(self) -> Self:
        if self.noise_chances and len(self.noise_chances) != len(self.noise_paths):
            raise ValueError("noise_chances and noise_paths differ in length; give a chance for each folder, or none")
        return self


class AudioModelConfig(BackboneConfig):
    name: Literal["pooled_pieces"] = "pooled_pieces"
    pooling: Literal["gem", "attention"] = "gem"
    """GeM over time and frequency, or attention over time"""


class AudioTrain(TrainConfig):
    base_lr: PositiveFloat = 2e-3
    schedule: ScheduleName = "cosine"
    autotune: bool = True


class AudioOutput(Section):
    threshold: Fraction | None = None
    """the chance at which a class is named; if unset, the best in validation"""
    contexts: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list), Field(min_length=1)] = (1,)
    """lengths, in pieces, of the stretches around a window whose logits are averaged"""


class AudioLog(LogConfig):
    exp_name: str = "audio"


@SCHEMAS.register("audio")
class AudioConfig(Config):
    data: AudioData
    mel: MelConfig
    augment: AudioAugment
    model: AudioModelConfig
    train: AudioTrain
    output: AudioOutput
    log: AudioLog
