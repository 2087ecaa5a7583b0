"""The keys of the task that predicts several maps of one photograph."""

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
WEIGHTS = {"semseg": 1, "human_parts": 2, "sal": 5, "normals": 10, "edge": 50, "depth": 1}
IGNORE = 255  # the label of a pixel that teaches nothing
Side = Annotated[int, Field(ge=32, le=4096)]


class MapData(LabelChoice, DataConfig):
    maps: Annotated[tuple[MapName, ...], BeforeValidator(as_list)] = ()
    """to learn; if empty, all that have labels. The first ranks the checkpoints"""
    classes: Annotated[int, Field(ge=2, le=255)] | None = None
    """of `semseg`; if unset, the layout's, or up to the highest label"""
    ignore_values: Annotated[tuple[NonNegativeInt, ...], BeforeValidator(as_list)] = ()
    """of `semseg` that teach nothing, beside 255"""
    depth_scale: PositiveFloat | None = None
    """how many make a metre, in depth files of whole numbers; others are in metres"""
    zoom: Annotated[float, Field(gt=0, le=4)] = 1.0
    """photographs are scaled by this for the model; its maps are scaled back"""
    crop: tuple[Side, Side] = (224, 224)
    """height and width in training, after the zoom"""
    cache_mb: NonNegativeInt = 1024
    """images and labels up to this size are held in memory"""
    batch_size: PositiveInt = 4
    val_batch_size: PositiveInt | None = 1
    max_val_samples: PositiveInt = 200


class MapAugment(Section):
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.5)
    """the range of a random scale"""
    mirror: bool = True
    """half of the crops"""
    colour: Fraction = 0.2
    """the greatest change of brightness, contrast and saturation"""
    max_class_share: Fraction = 0.75
    """a crop that one class fills more of is drawn again, up to ten times"""


class MapModelConfig(BackboneConfig):
    name: Literal["multi_decoder", "task_conditional"] = "multi_decoder"
    conditioning: Literal["prompts", "mixed_adapters", "adapters"] = "prompts"
    """how a task-conditional backbone is told its task"""
    decoder: Literal["fusion", "light_prompt", "task_gate"] = "fusion"
    """the last two are for `task_conditional`"""
    head: Literal["base", "transpose"] = "base"
    """a 1 x 1 convolution, or two transposed ones before it"""
    width: Annotated[int, Field(gt=0, multiple_of=4)] | None = None
    """of the decoder; if unset, the backbone's finest map's, up to 192"""
    prompts: PositiveInt = 10
    """tokens for each task in each block"""
    down_ratio: PositiveInt = 4
    """a block's width over its adapter's"""
    reduction_ratio: PositiveInt = 2
    """a mixed adapter's width over its shared part's"""
    swin_width: Annotated[int, Field(gt=0, multiple_of=12)] | None = None
    """for a Swin of another size, from scratch"""
    swin_depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] | None = None
    """likewise"""

    @model_validator(mode="after")
    def _fitting_parts(self) -> Self:
        resized, swin = self.swin_width or self.swin_depths, self.backbone.startswith("swin_")
        if (self.name == "task_conditional" or resized) and not swin:
            raise ValueError("that needs a Swin as the backbone, such as swin_tiny_patch4_window7_224.ms_in1k")
        if resized and self.pretrained:
            raise ValueError("no weights exist for a Swin of another size; set pretrained to false")
        if self.name == "multi_decoder" and self.decoder != "fusion":
            raise ValueError(f"the decoder {self.decoder} is told its task, so set name to task_conditional")
        return self


class MapLoss(Section):
    class_balance: Fraction = 0.5
    """a class of `semseg` weighs its share of the training pixels to the power of minus this"""
    edge_weight: Fraction = 0.8
    """of edge pixels; the others weigh 1 less this"""


class MapScore(Section):
    edge_reach: PositiveFloat = 0.0075
    """of odsF, as a share of the image's diagonal"""
    edge_thresholds: Annotated[int, Field(ge=1, le=255)] = 19
    """that it tries"""


class MapTrain(TrainConfig):
    base_lr: PositiveFloat = 1e-3
    warmup_epochs: NonNegativeFloat = 2.0
    loss_weights: Annotated[Weights, loss_weight_defaults(**WEIGHTS)] = Field(default_factory=dict)
    sync_norm: bool = True


class MapLog(LogConfig):
    exp_name: str = "multitask"


@SCHEMAS.register("multitask")
class MultitaskConfig(Config):
    data: MapData
    augment: MapAugment
    model: MapModelConfig
    loss: MapLoss
    score: MapScore
    train: MapTrain
    log: MapLog
