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

from .graphs import BackboneConfig
from .schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    LogConfig,
    Names,
    ScheduleName,
    Section,
    Share,
    TrainConfig,
    listed,
)


class AudioData(DataConfig):
    audio_path: AbsolutePath | None = None
    classes: Names = ()
    binary: bool = False
    group_by: str | None = None
    val_groups: Names = ()
    min_rating: NonNegativeFloat = 0.0
    val_min_rating: NonNegativeFloat | None = None
    sample_rate: Annotated[int, Field(ge=1000, le=500_000)] | None = None
    piece_seconds: Annotated[float, Field(ge=0.05, le=120)] | None = None
    pieces: Annotated[int, Field(ge=1, le=60)] | None = None
    cache_mb: NonNegativeInt = 1024


class MelConfig(Section):
    fft: Annotated[int, Field(ge=32)] | None = None
    hop: PositiveInt | None = None
    bands: Annotated[int, Field(ge=16, le=512)] = 64
    low: NonNegativeFloat = 50.0
    high: PositiveFloat | None = None
    top_db: PositiveFloat | None = 80.0
    levels: Literal["standard", "shifted", "db"] = "standard"


class AudioAugment(Section):
    mixup: Annotated[tuple[Share, ...], BeforeValidator(listed), Field(max_length=2)] = (0.5,)
    mixup_alpha: PositiveFloat = 1.0
    speed: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    label_smoothing: Share = 0.0
    noise_paths: Annotated[tuple[AbsolutePath, ...], BeforeValidator(listed)] = ()
    noise_chances: Annotated[tuple[Share, ...], BeforeValidator(listed)] = ()
    noise_snr: tuple[float, float] = (0.0, 3.0)

    @model_validator(mode="after")
    def _a_chance_for_each_pool(self) -> Self:
        if self.noise_chances and len(self.noise_chances) != len(self.noise_paths):
            raise ValueError("noise_chances and noise_paths differ in length; give a chance for each folder, or none")
        return self


class AudioModelConfig(BackboneConfig):
    name: Literal["pooled_pieces"] = "pooled_pieces"
    pooling: Literal["gem", "attention"] = "gem"


class AudioTrain(TrainConfig):
    base_lr: PositiveFloat = 2e-3
    schedule: ScheduleName = "cosine"
    autotune: bool = True


class AudioOutput(Section):
    threshold: Share | None = None
    contexts: Annotated[tuple[PositiveInt, ...], BeforeValidator(listed), Field(min_length=1)] = (1,)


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
