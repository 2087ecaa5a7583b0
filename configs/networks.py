"""The keys of the tasks that trace networks of curves: roads and vessels. Their defaults are the tuned ones."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from .graphs import EncoderConfig, Widths
from .schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    LogConfig,
    OptimizerName,
    Section,
    Share,
    TrainConfig,
    listed,
)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return text


Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
MaskValues = Annotated[tuple[int | Colour, ...], BeforeValidator(listed)]


class NetworkData(DataConfig):
    label_path: AbsolutePath | None = None
    val_label_path: AbsolutePath | None = None
    label_suffix: str = ""
    label_space: Literal["auto", "pixel", "lps"] = "auto"
    mask_class: MaskValues = ()
    ignore_values: MaskValues = ()
    crop_to_labels: bool = False
    subject: Annotated[str, AfterValidator(_pattern)] | None = None
    bands: Annotated[tuple[PositiveInt, ...], BeforeValidator(listed)] = ()
    image_pixel_size: PositiveFloat | None = None
    image_unit: Literal["m", "mm", "um", "nm"] = "m"
    pixel_size: PositiveFloat | None = None
    normalise: Literal["auto", "image", "dataset"] = "auto"
    patch_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    patches_per_epoch: PositiveInt = 2000
    cache_mb: NonNegativeInt = 2048
    batch_size: PositiveInt = 8
    val_batch_size: PositiveInt | None = 1
    max_val_samples: PositiveInt = 32

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := set(self.mask_class) & set(self.ignore_values):
            raise ValueError(f"{both.pop()} is in both mask_class and ignore_values; keep one")
        if self.val_label_path and not self.val_path:
            raise ValueError("val_label_path labels the images of val_path, so give that too")
        return self


class NetworkTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 8e-3
    warmup_epochs: NonNegativeFloat = 0.2
    weight_decay: NonNegativeFloat = 0.1
    val_interval: PositiveInt = 5


class PatchAugment(Section):
    rotate: bool = True
    mirror: bool = True
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.15
    contrast: NonNegativeFloat = 0.3
    noise: NonNegativeFloat = 0.05
    on_labels: Share = 0.5


_LEVELS = {2: {"stride": 4, "widths": (32, 48, 64, 96)}, 3: {"stride": 2, "widths": (24, 48)}}


class CentreLineConfig(EncoderConfig):
    """What is null depends on whether the images are flat."""

    name: Literal["centre_line"] = "centre_line"
    stride: Annotated[int, Field(ge=1, le=8)] | None = None  # type: ignore[assignment]
    widths: Widths | None = None  # type: ignore[assignment]
    blocks: tuple[NonNegativeInt, ...] | None = None  # type: ignore[assignment]
    token_width: PositiveInt = 32
    layers: NonNegativeInt = 1
    reach: Annotated[float, Field(ge=3, le=12)] = 5.0

    @model_validator(mode="after")
    def _blocks_for_each_level(self) -> Self:
        if self.blocks is not None and len(self.blocks) != len(self.widths or ()):
            raise ValueError(f"blocks has {len(self.blocks)} levels; give widths for as many")
        return self

    def encoder(self, axes: int) -> EncoderConfig:
        given = self.model_dump(include=set(EncoderConfig.model_fields), exclude_none=True)
        return EncoderConfig(**{"blocks": (1,) * len(self.widths or _LEVELS[axes]["widths"]), **_LEVELS[axes], **given})  # type: ignore[arg-type]


class CentreLineLoss(Section):
    heat: NonNegativeFloat = 1.0
    offset: NonNegativeFloat = 0.7
    radius: NonNegativeFloat = 0.3
    edge: NonNegativeFloat = 0.3


class ScoreConfig(Section):
    snap: PositiveFloat | None = None
    spacing: PositiveFloat | None = None


class NetworkConfig(Config):
    data: NetworkData
    train: NetworkTrain
    model: CentreLineConfig
    augment: PatchAugment
    loss: CentreLineLoss
    score: ScoreConfig


class RoadLog(LogConfig):
    exp_name: str = "roads"


@SCHEMAS.register("roads")
class RoadConfig(NetworkConfig):
    log: RoadLog


class VesselLog(LogConfig):
    exp_name: str = "vessels"


@SCHEMAS.register("vessels")
class VesselConfig(NetworkConfig):
    log: VesselLog
