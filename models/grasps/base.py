"""What the grasp task asks of a model."""

from typing import ClassVar

from unraster.configs.grasps import GraspModelConfig
from unraster.losses.grasps.loss import GraspLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[GraspModel]] = Registry("model.name", package="unraster.models.grasps")


class GraspModel(TaskModel):
    """A model of grasps, built from its config and a `GraspSpec`. Its `Config` derives from `GraspModelConfig`.

    `forward(clouds, neighbours)` takes float32 clouds of (B, P, 3), in metres from each object's centre, and an int64
    tensor of (B, centres, K) for each level of `Config.point_groups`, which by default has none. A level's centres are
    the cloud's first points, by farthest point sampling, and its neighbours index the points of the level before.

    It returns float32 `Grasps` with the leading axes (layers, B, `config.queries`), and translations from the same
    centre. Every layer is trained, and the last is the prediction. One layer is enough.
    """

    registry = MODELS
    Config: ClassVar[type[GraspModelConfig]] = GraspModelConfig
    Loss = GraspLoss
