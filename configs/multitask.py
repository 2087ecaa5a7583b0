"""The config keys of multi-task dense prediction, in which each task is a map with a value for every pixel."""

from typing import Annotated, Literal, Self, get_args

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
    Config,
    DataConfig,
    Fraction,
    LabelChoice,
    LogConfig,
    Section,
    TrainConfig,
    Weights,
    as_list,
    loss_weight_defaults,
)

MapName = Literal["semseg", "human_parts", "sal", "normals", "edge", "depth"]
MAP_NAMES: tuple[str, ...] = get_args(MapName)
CLASS_MAPS = ("semseg", "human_parts")  # those with a class for each pixel
IGNORE_LABEL = 255  # marks a pixel that losses and scores leave out, in all maps but normals and depth
_LOSS_WEIGHTS = {"semseg": 1, "human_parts": 2, "sal": 5, "normals": 10, "edge": 50, "depth": 1}
Side = Annotated[int, Field(ge=32, le=4096)]


class MultitaskData(LabelChoice, DataConfig):
    maps: Annotated[tuple[MapName, ...], BeforeValidator(as_list)] = ()
    """Dense maps to learn; if empty, all with labels. The first ranks checkpoints."""
    classes: Annotated[int, Field(ge=2, le=255)] | None = None
    """Number of `semseg` classes; if unset, the layout's, or up to the highest label."""
    ignore_values: Annotated[tuple[NonNegativeInt, ...], BeforeValidator(as_list)] = ()
    """Labels of `semseg` to ignore, besides 255."""
    depth_scale: PositiveFloat | None = None
    """Units per metre in integer depth files; float files are in metres."""
    zoom: Annotated[float, Field(gt=0, le=4)] = 1.0
    """Factor that resizes photographs for the model; predictions are resized back."""
    crop: tuple[Side, Side] = (224, 224)
    """Height and width of a training crop, in pixels after the zoom."""
    cache_mb: NonNegativeInt = 1024
    """Images and labels are held in memory up to this many MB."""
    batch_size: PositiveInt = 4
    val_batch_size: PositiveInt | None = 1
    max_val_samples: PositiveInt = 200


class MultitaskAugment(Section):
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.5)
    """Lowest and highest factor of the random scaling."""
    mirror: bool = True
    """Flip half of the crops horizontally."""
    colour: Fraction = 0.2
    """Colour jitter: the largest relative change of brightness, contrast and saturation."""
    max_class_share: Fraction = 0.75
    """A crop with more of one class is redrawn, up to ten times."""


class MtdpConfig(BackboneConfig):
    """The keys of the two built-in models, `multi_decoder` and `task_conditional`."""

    name: str = "multi_decoder"
    """The model: `multi_decoder`, `task_conditional`, or your own as `file.py:Class`."""
    conditioning: Literal["prompts", "mixed_adapters", "adapters"] = "prompts"
    """How the backbone of `task_conditional` is conditioned on the task."""
    decoder: Literal["fusion", "light_prompt", "task_gate"] = "fusion"
    """The decoder; `multi_decoder` takes only `fusion`."""
    head: Literal["base", "transpose"] = "base"
    """A 1 x 1 convolution, alone or after two transposed convolutions."""
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = None
    """Decoder channels; if unset, those of the backbone's finest features, up to 192."""
    prompts: PositiveInt = 10
    """Number of prompt tokens for each task in each block."""
    down_ratio: PositiveInt = 4
    """Ratio of a block's width to its adapter's."""
    reduction_ratio: PositiveInt = 2
    """Ratio of a mixed adapter's width to its shared part's."""
    swin_width: Annotated[int, Field(gt=0, multiple_of=12)] | None = None
    """Embedding width of a custom Swin, which is trained from scratch."""
    swin_depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    """Blocks in each stage of a custom Swin, which is trained from scratch."""

    @property
    def is_swin(self) -> bool:
        """Whether the backbone is a Swin Transformer."""
        return self.backbone.startswith("swin_")

    @model_validator(mode="after")
    def _check_parts_fit(self) -> Self:
        custom_swin = self.swin_width or self.swin_depths
        if (self.name == "task_conditional" or custom_swin) and not self.is_swin:
            raise ValueError("that needs a Swin as the backbone, such as swin_tiny_patch4_window7_224.ms_in1k")
        if custom_swin and self.pretrained:
            raise ValueError("no weights exist for a Swin of another size; set pretrained to false")
        if self.name == "multi_decoder" and self.decoder != "fusion":
            raise ValueError(f"the decoder {self.decoder} is conditioned on the task, so set name to task_conditional")
        return self


class MultitaskLossConfig(Section):
    class_balance: Fraction = 0.5
    """A `semseg` class weighs its frequency to the power of minus this."""
    edge_weight: Fraction = 0.8
    """Loss weight of edge pixels; other pixels weigh 1 minus this."""


class MultitaskScore(Section):
    edge_reach: PositiveFloat = 0.0075
    """Matching tolerance of odsF, as a share of the image's diagonal."""
    edge_thresholds: Annotated[int, Field(ge=1, le=255)] = 19
    """Number of edge thresholds that odsF tries."""


class MultitaskTrain(TrainConfig):
    base_lr: PositiveFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 2.0
    loss_weights: Annotated[Weights, loss_weight_defaults(**_LOSS_WEIGHTS)] = Field(default_factory=dict)
    sync_norm: bool = True


class MultitaskLog(LogConfig):
    exp_name: str = "multitask"


@SCHEMAS.register("multitask")
class MultitaskConfig(Config):
    """The config of a model that predicts several dense maps of one photograph."""

    model_base = "unraster.models.multitask:MultitaskModel"

    data: MultitaskData
    augment: MultitaskAugment
    model: MtdpConfig
    loss: MultitaskLossConfig
    score: MultitaskScore
    train: MultitaskTrain
    log: MultitaskLog
