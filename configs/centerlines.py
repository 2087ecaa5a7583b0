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

from unraster.configs.encoders import EncoderConfig, Widths
from unraster.configs.schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    Fraction,
    LabelChoice,
    LogConfig,
    OptimizerName,
    Section,
    TrainConfig,
    as_list,
)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return text


Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
MaskValues = Annotated[tuple[int | Colour, ...], BeforeValidator(as_list)]


class NetworkData(LabelChoice, DataConfig):
    may_change_on_resume = ("label_path", "val_label_path", "label_suffix")

    label_path: AbsolutePath | None = None
    """the labels, where they are not in the data's folder"""
    val_label_path: AbsolutePath | None = None
    """those of `data.val_path`"""
    label_suffix: str = ""
    """how the names of the right label files end, such as `_1stHO` or `.geojson`"""
    label_space: Literal["auto", "pixel", "lps"] = "auto"
    """what the coordinates of graph files are in"""
    mask_class: MaskValues = ()
    """a mask's values that are the network"""
    ignore_values: MaskValues = ()
    """and that mean 'not labelled'"""
    crop_to_labels: bool = False
    """use only the bounding box of each image's labels"""
    subject: Annotated[str, AfterValidator(_pattern)] | None = None
    """a regular expression; images whose names give the same match stay on one side of the split"""
    bands: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list)] = ()
    """counted from 1; if empty, all but alpha"""
    image_pixel_size: PositiveFloat | None = None
    """for images that record no size"""
    image_unit: Literal["m", "mm", "um", "nm"] = "m"
    """of that"""
    pixel_size: PositiveFloat | None = None
    """the model's, in the images' unit; if unset, a typical training image's"""
    normalise: Literal["auto", "image", "dataset"] = "auto"
    """by each image's levels or by the whole set's"""
    patch_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """in the model's pixels; if unset, 128, and in 3D 32"""
    patches_per_epoch: PositiveInt = 2000
    """and at least one of each image"""
    cache_mb: NonNegativeInt = 2048
    """images up to this size are held in each rank's memory"""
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
    estimate_prefix, estimated = "window_", ("apls", "correctness", "completeness")


class PatchAugment(Section):
    rotate: bool = True
    """turn each patch"""
    mirror: bool = True
    """mirror half of them"""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.15
    """the greatest change of the logarithm of the scale"""
    contrast: NonNegativeFloat = 0.3
    """the greatest change of gain and level, in deviations of the image"""
    noise: NonNegativeFloat = 0.05
    """and the greatest deviation of noise"""
    on_labels: Fraction = 0.5
    """the share of patches that are placed around a labelled point"""


_LEVELS = {2: {"stride": 4, "widths": (32, 48, 64, 96)}, 3: {"stride": 2, "widths": (24, 48)}}


class CentreLineConfig(EncoderConfig):
    """What is null depends on whether the images are flat."""

    name: Literal["centre_line"] = "centre_line"
    stride: Annotated[int, Field(ge=1, le=8)] | None = None  # type: ignore[assignment]
    """pixels along a cell's side; if unset, 4, and in 3D 2. Curves 1.5 cells apart are told apart"""
    widths: Widths | None = None  # type: ignore[assignment]
    """channels of each level; if unset, `[32, 48, 64, 96]`, and in 3D `[24, 48]`"""
    blocks: tuple[NonNegativeInt, ...] | None = None  # type: ignore[assignment]
    """residual blocks of each level; if unset, one each"""
    token_width: PositiveInt = 32
    """of the link head"""
    layers: NonNegativeInt = 1
    """of the link head"""
    reach: Annotated[float, Field(ge=3, le=12)] = 5.0
    """the longest link, in cells"""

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
    """weight of the centre-line map"""
    offset: NonNegativeFloat = 0.7
    """of the step to the line"""
    radius: NonNegativeFloat = 0.3
    """of its radius"""
    edge: NonNegativeFloat = 0.3
    """of the links"""


class ScoreConfig(Section):
    snap: PositiveFloat | None = None
    """APLS's snap, in the model's unit; if unset, it [follows the pixel size](graph_scores.md#tolerances)"""
    spacing: PositiveFloat | None = None
    """if unset, ten times the default snap"""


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
