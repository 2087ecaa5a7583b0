"""The keys of the scene-graph task."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from .graphs import EncoderConfig, Widths
from .schema import SCHEMAS, Config, DataConfig, LogConfig, OptimizerName, Section, Share, TrainConfig


class SceneData(DataConfig):
    classes: PositiveInt = 150
    predicates: PositiveInt = 50
    image_size: Annotated[int, Field(ge=64, le=1536, multiple_of=32)] = 384
    max_val_samples: PositiveInt = 500
    val_batch_size: PositiveInt | None = 32


class SceneTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.1


class SceneModelConfig(EncoderConfig):
    name: Literal["scene_graph"] = "scene_graph"
    backbone: str | None = "resnet18"
    stride: Annotated[int, Field(ge=2, le=16)] = 8
    widths: Widths = (96, 128, 192)
    blocks: tuple[NonNegativeInt, ...] = (1, 1, 1)
    queries: Annotated[int, Field(ge=4, le=300)] = 64
    token_width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    layers: PositiveInt = 2


class SceneAugment(Section):
    mirror: bool = True
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.2
    contrast: NonNegativeFloat = 0.2


class SceneLoss(Section):
    heat: NonNegativeFloat = 1.0
    cell_box: NonNegativeFloat = 2.0
    box: NonNegativeFloat = 2.0
    score: NonNegativeFloat = 1.0
    edge: NonNegativeFloat = 1.0


class SceneCutoffs(Section):
    node_score: Share = 0.3
    edge_score: Share = 0.3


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
