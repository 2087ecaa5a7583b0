"""The keys of the grasp task. Lengths are in metres, and angles in radians."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from .schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    LogConfig,
    ModelConfig,
    Momentum,
    Names,
    OptimizerName,
    ScheduleName,
    Section,
    TrainConfig,
    Weights,
    weights_of,
)

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class GraspData(DataConfig):
    mesh_path: AbsolutePath | None = None
    assignments: AbsolutePath | None = None
    val_objects: Names = ()
    points: Annotated[int, Field(ge=64, le=16384)] = 1024
    scale: PositiveFloat | None = None
    min_epoch_samples: PositiveInt = 512
    max_val_samples: PositiveInt = 64
    batch_size: PositiveInt = 8


class HandConfig(Section):
    file: AbsolutePath | None = None
    contact_points: AbsolutePath | None = None
    key_points: AbsolutePath | None = None
    surface_points: Annotated[int, Field(ge=16, le=4096)] = 64


class GraspModelConfig(ModelConfig):
    name: Literal["grasp_transformer"] = "grasp_transformer"
    centres: Widths = (64, 32)
    neighbours: Widths = (16, 8)
    levels: tuple[Widths, ...] = ((32, 64), (64, 128))
    feature_widths: tuple[PositiveInt, ...] = ()
    width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    queries: Annotated[int, Field(ge=1, le=256)] = 16
    layers: PositiveInt = 2
    norm: Literal["layer", "batch"] = "layer"
    dropout: Momentum = 0.0
    head_dropout: Momentum = 0.0
    rotation: Literal["quaternion", "euler", "rotation_6d"] = "rotation_6d"
    reach: PositiveFloat = 0.3

    @model_validator(mode="after")
    def _whole_levels(self) -> Self:
        if not len(self.centres) == len(self.neighbours) == len(self.levels):
            raise ValueError("centres, neighbours and levels differ in length; give each for every level")
        if any(
            max(pair) > before
            for before, *pair in zip(self.centres, self.centres[1:], self.neighbours[1:], strict=False)
        ):
            raise ValueError("a level picks its centres and neighbours among the centres before it, so lower them")
        return self


class MatchCosts(Section):
    translation: NonNegativeFloat = 2.0
    joints: NonNegativeFloat = 1.0
    rotation: NonNegativeFloat = 2.0


class Stages(Section):
    """Their lengths, relative to each other."""

    dynamic: NonNegativeFloat = 15
    static: NonNegativeFloat = 5
    penetration: NonNegativeFloat = 5

    @model_validator(mode="after")
    def _some_length(self) -> Self:
        if not self.dynamic + self.static + self.penetration:
            raise ValueError("all three are 0; give one a length")
        return self


TERMS = {
    "translation": 10,
    "joints": 10,
    "rotation": 10,
    "chamfer": 1,
    "self_penetration": 10,
    "penetration": 1000,
    "distance": 0,
}


class GraspTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 2e-3
    schedule: ScheduleName = "cosine"
    loss_weights: Annotated[Weights, weights_of(**TERMS)] = Field(default_factory=dict)
    metrics: Names | None = ("penetration", "diversity")


class GraspLog(LogConfig):
    exp_name: str = "grasps"


@SCHEMAS.register("grasps")
class GraspConfig(Config):
    data: GraspData
    hand: HandConfig
    model: GraspModelConfig
    matcher: MatchCosts
    stages: Stages
    train: GraspTrain
    log: GraspLog

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if max(self.model.centres[0], self.model.neighbours[0]) > self.data.points:
            raise ValueError("model.centres and model.neighbours pick among data.points, so raise that")
        if bool(self.data.assignments) == bool(self.stages.dynamic):
            raise ValueError(
                "matches come from stages.dynamic, or with that at 0 from data.assignments; use one of them"
            )
        return self
