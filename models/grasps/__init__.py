"""Models that predict a set of grasps from an object's point cloud."""

from unraster.configs.grasps import GraspModelConfig
from unraster.dataloading.grasps.hand import Grasps
from unraster.losses.grasps.loss import GraspSpec
from unraster.models.grasps.base import GraspModel

__all__ = ["GraspModel", "GraspModelConfig", "GraspSpec", "Grasps"]
