"""The job `grasps`: grasp generation."""

from unraster.tasks.grasps.task import GraspTask

__all__ = ["GraspTask"]
