"""The keys of the grasp task. Lengths are in metres, and angles in radians."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from unraster.configs.schema import (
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
    loss_weight_defaults,
)

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class GraspData(DataConfig):
    may_change_on_resume = ("mesh_path", "assignments")

    mesh_path: AbsolutePath | None = None
    """DexGraspNet's `meshdata`, if it is not beside `dataset`"""
    assignments: AbsolutePath | None = None
    """a file of matches to train with, in place of the dynamic stage"""
    val_objects: Names = ()
    """the codes of the objects to validate on"""
    points: Annotated[int, Field(ge=64, le=16384)] = 1024
    """of a cloud, as the model sees it"""
    scale: PositiveFloat | None = None
    """turns points into metres, for files that have no scale"""
    min_epoch_samples: PositiveInt = 512
    """a smaller set is repeated within an epoch"""
    max_val_samples: PositiveInt = 64
    batch_size: PositiveInt = 8


class HandConfig(Section):
    may_change_on_resume = ("file",)

    file: AbsolutePath | None = None
    """URDF or MJCF; if unset, the built-in hand"""
    contact_points: AbsolutePath | None = None
    """JSON of points by link, for the term `distance`; if unset, the surface points"""
    key_points: AbsolutePath | None = None
    """likewise for `self_penetration`; if unset, the middle of each finger link"""
    surface_points: Annotated[int, Field(ge=16, le=4096)] = 64
    """for `chamfer`"""


class GraspModelConfig(ModelConfig):
    name: Literal["grasp_transformer"] = "grasp_transformer"
    centres: Widths = (64, 32)
    """of each level of PointNet++"""
    neighbours: Widths = (16, 8)
    """of each centre"""
    levels: tuple[Widths, ...] = ((32, 64), (64, 128))
    """the widths of each level's MLP"""
    feature_widths: tuple[PositiveInt, ...] = ()
    """of the MLP between that and the decoder"""
    width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    """of the decoder"""
    queries: Annotated[int, Field(ge=1, le=256)] = 16
    """grasps for each object"""
    layers: PositiveInt = 2
    """of the decoder"""
    norm: Literal["layer", "batch"] = "layer"
    """in all of the model"""
    dropout: Momentum = 0.0
    """in the decoder"""
    head_dropout: Momentum = 0.0
    """in the heads"""
    rotation: Literal["quaternion", "euler", "rotation_6d"] = "rotation_6d"
    """the form that the head gives"""
    reach: PositiveFloat = 0.3
    """the farthest that a hand is from its object's centre, along an axis"""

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
    """weight in the cost of a match"""
    joints: NonNegativeFloat = 1.0
    """likewise"""
    rotation: NonNegativeFloat = 2.0
    """likewise"""


class Stages(Section):
    """Their lengths, relative to each other."""

    dynamic: NonNegativeFloat = 15
    """the share of the run, relative to the others, in which queries are matched afresh"""
    static: NonNegativeFloat = 5
    """in which the matches are frozen"""
    penetration: NonNegativeFloat = 5
    """in which they stay so, and the terms `penetration` and `distance` count"""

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
    loss_weights: Annotated[Weights, loss_weight_defaults(**TERMS)] = Field(default_factory=dict)
    metrics: Names | None = ("penetration", "diversity")


class GraspLog(LogConfig):
    exp_name: str = "grasps"


@SCHEMAS.register("grasps")
class GraspConfig(Config):
    prediction_sections = ("hand",)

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
