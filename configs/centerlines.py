"""The keys of the tasks that trace centre lines: roads and vessels. Their defaults are the tuned ones."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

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
    ModelConfig,
    OptimizerName,
    Section,
    TrainConfig,
    as_list,
)


def _check_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    return text


Colour = Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")]
MaskValues = Annotated[tuple[int | Colour, ...], BeforeValidator(as_list)]


class CenterlineData(LabelChoice, DataConfig):
    may_change_on_resume = ("label_path", "val_label_path", "label_suffix")

    label_path: AbsolutePath | None = None
    """File or folder of the labels, if they are not in `data.data_path`."""
    val_label_path: AbsolutePath | None = None
    """File or folder of the labels for `data.val_path`."""
    label_suffix: str = ""
    """Ending of the names of the label files to use, such as `_1stHO` or `.geojson`."""
    label_space: Literal["auto", "pixel", "lps"] = "auto"
    """Coordinate system of the graph files that are labels."""
    mask_class: MaskValues = ()
    """Mask values or `#rrggbb` colours that mark roads or vessels."""
    ignore_values: MaskValues = ()
    """Mask values or colours that mark unlabelled pixels."""
    crop_to_labels: bool = False
    """Use only the bounding box of each image's labels."""
    subject: Annotated[str, AfterValidator(_check_pattern)] | None = None
    """Regular expression on image names. Images with the same match stay on one side of the split."""
    bands: Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list)] = ()
    """Image bands to read, counted from 1. If empty, all but alpha."""
    image_pixel_size: PositiveFloat | None = None
    """Pixel size of images that record none, in `data.image_unit`."""
    image_unit: Literal["m", "mm", "um", "nm"] = "m"
    """Unit of `data.image_pixel_size`."""
    pixel_size: PositiveFloat | None = None
    """Pixel size that images are resampled to, in their unit. If unset, the training images' median."""
    normalise: Literal["auto", "image", "dataset"] = "auto"
    """Normalise intensities by each image's statistics or the data set's. `auto` uses the latter for 8-bit images."""
    patch_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """Side of a training patch, in resampled pixels. If unset, 128 in 2D and 32 in 3D."""
    patches_per_epoch: PositiveInt = 2000
    """Number of training patches in an epoch. Each image gets at least one."""
    cache_mb: NonNegativeInt = 2048
    """Memory in which each rank caches resampled images, in MB."""
    batch_size: PositiveInt = 8
    val_batch_size: PositiveInt | None = 1
    max_val_samples: PositiveInt = 32

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if both := set(self.mask_class) & set(self.ignore_values):
            raise ValueError(f"{both.pop()} is in both mask_class and ignore_values; keep one")
        if self.val_label_path and not self.val_path:
            raise ValueError("val_label_path labels the images of val_path, so give that too")
        return self


class CenterlineTrain(TrainConfig):
    estimate_prefix = "window_"
    estimated = ("apls", "correctness", "completeness")

    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 8e-3
    warmup_epochs: NonNegativeFloat = 0.2
    weight_decay: NonNegativeFloat = 0.1
    val_interval: PositiveInt = 5


class PatchAugment(Section):
    rotate: bool = True
    """Rotate each patch at random."""
    mirror: bool = True
    """Mirror half of the patches."""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.15
    """Largest random zoom, as the natural logarithm of its factor."""
    contrast: NonNegativeFloat = 0.3
    """Largest random change of contrast and brightness, in standard deviations of the image."""
    noise: NonNegativeFloat = 0.05
    """Largest standard deviation of added noise, relative to the image's."""
    on_labels: Fraction = 0.5
    """Fraction of the patches that are placed around a labelled point."""


_ENCODER_DEFAULTS: dict[int, dict[str, Any]] = {  # by the number of axes
    2: {"stride": 4, "widths": (32, 48, 64, 96)},
    3: {"stride": 2, "widths": (24, 48)},
}


class CenterlineModelConfig(ModelConfig):
    """The keys that every centre-line model has."""

    encoder_keys: ClassVar[tuple[str, ...]] = ("name", "stride")  # the keys that it shares with `EncoderConfig`

    stride: Annotated[int, Field(ge=1, le=8)] | None = None
    """Side of an output cell, in pixels. If unset, 4 in 2D and 2 in 3D. Lines 1.5 cells apart are resolved."""
    reach: Annotated[float, Field(ge=3, le=12)] = 5.0
    """Length of the longest link between two nodes, in cells."""

    def encoder_config(self, axes: int) -> EncoderConfig:
        """Return the encoder's keys, with the defaults for images of so many axes in place of those that are unset."""
        values = _ENCODER_DEFAULTS[axes] | self.model_dump(include=set(self.encoder_keys), exclude_none=True)
        values.setdefault("blocks", (1,) * len(values["widths"]))
        return EncoderConfig(**values)


class UNetLinkerConfig(CenterlineModelConfig, EncoderConfig):  # type: ignore[misc]
    encoder_keys = tuple(EncoderConfig.model_fields)

    name: str = "centre_line"
    widths: Widths | None = None  # type: ignore[assignment]
    """Channels of each U-Net level. If unset, `[32, 48, 64, 96]` in 2D and `[24, 48]` in 3D."""
    blocks: tuple[NonNegativeInt, ...] | None = None  # type: ignore[assignment]
    """Number of residual blocks in each U-Net level. If unset, one each."""
    token_width: PositiveInt = 32
    """Hidden width of the link head."""
    layers: NonNegativeInt = 1
    """Number of message-passing layers in the link head."""

    @model_validator(mode="after")
    def _blocks_for_each_level(self) -> Self:
        if self.blocks is not None and len(self.blocks) != len(self.widths or ()):
            raise ValueError(f"blocks has {len(self.blocks)} levels; give widths for as many")
        return self


class CenterlineLossConfig(Section):
    heat: NonNegativeFloat = 1.0
    """Weight of the loss on the centre-line heat map."""
    offset: NonNegativeFloat = 0.7
    """Weight of the loss on each cell's offset to the centre line."""
    radius: NonNegativeFloat = 0.3
    """Weight of the loss on the road's or vessel's radius."""


class LinkLossConfig(CenterlineLossConfig):
    edge: NonNegativeFloat = 0.3
    """Weight of the loss on the links between nodes."""


class ScoreConfig(Section):
    snap: PositiveFloat | None = None
    """Snap distance of APLS, in the images' unit. If unset, it follows the pixel size."""
    spacing: PositiveFloat | None = None
    """Distance between APLS control points, in the images' unit. If unset, ten times the default snap."""


class CenterlineConfig(Config):
    """The config that roads and vessels share."""

    model_base = "unraster.models.centerlines:CenterlineModel"

    data: CenterlineData
    train: CenterlineTrain
    model: UNetLinkerConfig
    augment: PatchAugment
    loss: LinkLossConfig
    score: ScoreConfig


class RoadLog(LogConfig):
    exp_name: str = "roads"


@SCHEMAS.register("roads")
class RoadConfig(CenterlineConfig):
    log: RoadLog


class VesselLog(LogConfig):
    exp_name: str = "vessels"


@SCHEMAS.register("vessels")
class VesselConfig(CenterlineConfig):
    log: VesselLog
