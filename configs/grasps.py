"""The config keys of the grasp task."""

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

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]

_LOSS_WEIGHTS = {
    "translation": 10,
    "joints": 10,
    "rotation": 10,
    "chamfer": 1,
    "self_penetration": 10,
    "penetration": 1000,
    "distance": 0,
}


class GraspData(DataConfig):
    may_change_on_resume = ("mesh_path", "assignments")

    mesh_path: AbsolutePath | None = None
    """DexGraspNet's folder `meshdata`, if it is not beside `dataset`."""
    assignments: AbsolutePath | None = None
    """JSON file of saved Hungarian matches, which replaces the dynamic stage."""
    val_objects: Names = ()
    """Codes of the objects to validate on."""
    points: Annotated[int, Field(ge=64, le=16384)] = 1024
    """Number of points in the cloud that the model takes."""
    scale: PositiveFloat | None = None
    """Factor that turns points into metres, for files without a scale."""
    min_epoch_samples: PositiveInt = 512
    """The training set is repeated until an epoch has this many samples."""
    max_val_samples: PositiveInt = 64
    batch_size: PositiveInt = 8


class HandConfig(Section):
    may_change_on_resume = ("file",)

    file: AbsolutePath | None = None
    """URDF or MJCF file of the robot hand. If unset, the built-in hand."""
    contact_points: AbsolutePath | None = None
    """JSON file of each link's points for the `distance` loss. If unset, the surface points."""
    key_points: AbsolutePath | None = None
    """JSON file of each link's points for the `self_penetration` loss. If unset, the finger links' centres."""
    surface_points: Annotated[int, Field(ge=16, le=4096)] = 64
    """Number of points on the hand's surface for the Chamfer loss."""


class GraspModelConfig(ModelConfig):
    """The keys that every grasp model has, as the task and the loss read them too."""

    queries: Annotated[int, Field(ge=1, le=256)] = 16
    """Number of grasps that are predicted for each object."""
    reach: PositiveFloat = 0.3
    """Largest distance of the hand from the object's centre along an axis, in metres."""

    def point_groups(self) -> list[tuple[int, int]]:
        """Return the number of centres, and of neighbours of each, for every level of grouping that the model needs."""
        return []


class GraspTransformerConfig(GraspModelConfig):
    name: str = "grasp_transformer"
    centres: Sizes = (64, 32)
    """Number of centres that each PointNet++ level samples."""
    neighbours: Sizes = (16, 8)
    """Number of nearest neighbours of a centre, for each PointNet++ level."""
    levels: tuple[Sizes, ...] = ((32, 64), (64, 128))
    """Layer widths of the MLP of each PointNet++ level."""
    feature_widths: tuple[PositiveInt, ...] = ()
    """Hidden widths of the MLP between PointNet++ and the decoder."""
    width: Annotated[int, Field(gt=0, multiple_of=4)] = 128
    """Width of the transformer decoder's tokens."""
    layers: PositiveInt = 2
    """Number of transformer decoder layers."""
    norm: Literal["layer", "batch"] = "layer"
    """Layer or batch normalisation, throughout the model."""
    dropout: Momentum = 0.0
    """Dropout probability in the decoder."""
    head_dropout: Momentum = 0.0
    """Dropout probability in the prediction heads."""
    rotation: Literal["quaternion", "euler", "rotation_6d"] = "rotation_6d"
    """Representation in which the head predicts the hand's rotation."""

    def point_groups(self) -> list[tuple[int, int]]:
        return list(zip(self.centres, self.neighbours, strict=True))

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if not len(self.centres) == len(self.neighbours) == len(self.levels):
            raise ValueError("centres, neighbours and levels differ in length; give each for every level")
        later_groups = self.point_groups()[1:]
        if any(max(group) > available for group, available in zip(later_groups, self.centres, strict=False)):
            raise ValueError("a level picks its centres and neighbours among the centres before it, so lower them")
        return self


class MatchCosts(Section):
    translation: NonNegativeFloat = 2.0
    """Weight of the translation in the Hungarian matching cost."""
    joints: NonNegativeFloat = 1.0
    """Weight of the joint angles in the Hungarian matching cost."""
    rotation: NonNegativeFloat = 2.0
    """Weight of the rotation in the Hungarian matching cost."""


class Stages(Section):
    dynamic: NonNegativeFloat = 15
    """Relative length of the first stage, which matches queries to grasps at every step."""
    static: NonNegativeFloat = 5
    """Relative length of the second stage, in which the matches are frozen."""
    penetration: NonNegativeFloat = 5
    """Relative length of the last stage, which adds the `penetration` and `distance` losses."""

    def lengths(self) -> dict[str, float]:
        """Return the relative lengths of the stages that are run, by name and in order."""
        return {name: length for name, length in self if length}

    @model_validator(mode="after")
    def _check_some_stage(self) -> Self:
        if not self.lengths():
            raise ValueError("all three are 0; give one a length")
        return self


class GraspTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 2e-3
    schedule: ScheduleName = "cosine"
    loss_weights: Annotated[Weights, loss_weight_defaults(**_LOSS_WEIGHTS)] = Field(default_factory=dict)
    metrics: Names | None = ("penetration", "diversity")


class GraspLog(LogConfig):
    exp_name: str = "grasps"


@SCHEMAS.register("grasps")
class GraspConfig(Config):
    """The whole config of the grasp task, with the keys of its default model."""

    model_base = "unraster.models.grasps:GraspModel"
    prediction_sections = ("hand",)

    data: GraspData
    hand: HandConfig
    model: GraspTransformerConfig
    matcher: MatchCosts
    stages: Stages
    train: GraspTrain
    log: GraspLog

    @model_validator(mode="after")
    def _check_across_sections(self) -> Self:
        if any(max(group) > self.data.points for group in self.model.point_groups()):
            raise ValueError("model.centres and model.neighbours pick among data.points, so raise that")
        if bool(self.data.assignments) == bool(self.stages.dynamic):
            raise ValueError(
                "matches come from stages.dynamic, or with that at 0 from data.assignments; use one of them"
            )
        return self
