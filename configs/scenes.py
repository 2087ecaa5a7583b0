"""The keys of the scene-graph task."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unraster.configs.encoders import EncoderConfig, Widths
from unraster.configs.schema import (
    SCHEMAS,
    Config,
    DataConfig,
    Fraction,
    LabelChoice,
    LogConfig,
    OptimizerName,
    Section,
    TrainConfig,
)


class SceneData(LabelChoice, DataConfig):
    classes: PositiveInt = 150
    """Number of object classes to learn: the commonest in the training data."""
    predicates: PositiveInt = 50
    """Number of predicates to learn: the commonest in the training data."""
    image_size: Annotated[int, Field(ge=64, le=1536, multiple_of=32)] = 384
    """Side of the square that photographs are fitted into, in pixels; a multiple of 32."""
    max_val_samples: PositiveInt = 500
    val_batch_size: PositiveInt | None = 32


class SceneTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.1
    estimate_prefix = "candidate_"
    estimated = ("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100", "node_map", "node_mar")


class SceneGraphConfig(EncoderConfig):
    name: str = "scene_graph"
    backbone: str | None = "resnet18"
    stride: Annotated[int, Field(ge=2, le=16)] = 8
    widths: Widths = (96, 128, 192)
    blocks: tuple[NonNegativeInt, ...] = (1, 1, 1)
    queries: Annotated[int, Field(ge=4, le=300)] = 64
    """Number of object queries, which is the most objects found in an image."""
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    """Width of the transformer's tokens."""
    layers: PositiveInt = 2
    """Number of transformer layers."""


class SceneAugment(Section):
    mirror: bool = True
    """Mirror half of the images, where their labels stay true."""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.2
    """Largest random shrinking of an image, as a fraction of its size."""
    contrast: NonNegativeFloat = 0.2
    """Largest random change of contrast and brightness, in normalised units."""


class SceneLossConfig(Section):
    heat: NonNegativeFloat = 1.0
    """Weight of the focal loss on the class heat maps."""
    cell_box: NonNegativeFloat = 2.0
    """Weight of the GIoU loss on the dense head's boxes."""
    box: NonNegativeFloat = 2.0
    """Weight of the GIoU loss on the queries' boxes."""
    score: NonNegativeFloat = 1.0
    """Weight of the loss on the queries' object scores."""
    edge: NonNegativeFloat = 1.0
    """Weight of the loss on the predicates."""


class SceneThresholds(Section):
    node_score: Fraction = 0.3
    """Score threshold for the objects that `predict` writes."""
    edge_score: Fraction = 0.3
    """Score threshold for the predicates that `predict` writes."""


class SceneLog(LogConfig):
    exp_name: str = "scenes"


@SCHEMAS.register("scenes")
class SceneConfig(Config):
    """The config of the task `scenes`."""

    model_base = "unraster.models.scenes:SceneModel"

    data: SceneData
    train: SceneTrain
    model: SceneGraphConfig
    augment: SceneAugment
    loss: SceneLossConfig
    output: SceneThresholds
    log: SceneLog
