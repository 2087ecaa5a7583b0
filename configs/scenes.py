"""The keys of the scene-graph task."""

from typing import Annotated, Literal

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
    """so many of the commonest are learned"""
    predicates: PositiveInt = 50
    """likewise"""
    image_size: Annotated[int, Field(ge=64, le=1536, multiple_of=32)] = 384
    """the side of the square that a photograph is fitted into; a multiple of 32"""
    max_val_samples: PositiveInt = 500
    val_batch_size: PositiveInt | None = 32


class SceneTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.1
    estimate_prefix = "candidate_"
    estimated = ("R@20", "R@50", "R@100", "mR@20", "mR@50", "mR@100", "node_map", "node_mar")


class SceneModelConfig(EncoderConfig):
    name: Literal["scene_graph"] = "scene_graph"
    backbone: str | None = "resnet18"
    stride: Annotated[int, Field(ge=2, le=16)] = 8
    widths: Widths = (96, 128, 192)
    blocks: tuple[NonNegativeInt, ...] = (1, 1, 1)
    queries: Annotated[int, Field(ge=4, le=300)] = 64
    """the most objects in an image"""
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    """of the transformer"""
    layers: PositiveInt = 2
    """of the transformer"""


class SceneAugment(Section):
    mirror: bool = True
    """[where labels stay true](scenes.md#2-train)"""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.2
    """the greatest shrinking"""
    contrast: NonNegativeFloat = 0.2
    """the greatest change of gain and level"""


class SceneLoss(Section):
    heat: NonNegativeFloat = 1.0
    """weight of the heat maps"""
    cell_box: NonNegativeFloat = 2.0
    """of the cells' boxes"""
    box: NonNegativeFloat = 2.0
    """of the queries' boxes"""
    score: NonNegativeFloat = 1.0
    """of their scores"""
    edge: NonNegativeFloat = 1.0
    """of the predicates"""


class SceneCutoffs(Section):
    node_score: Fraction = 0.3
    """the least of an object that `predict` writes"""
    edge_score: Fraction = 0.3
    """and of a predicate"""


class SceneLog(LogConfig):
    exp_name: str = "scenes"


@SCHEMAS.register("scenes")
class SceneConfig(Config):
    data: SceneData
    train: SceneTrain
    model: SceneModelConfig
    augment: SceneAugment
    loss: SceneLoss
    output: SceneCutoffs
    log: SceneLog
