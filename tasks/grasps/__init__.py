"""Grasp generation: the training task, its commands, and the detector of its data for `unraster init`."""

from unraster.tasks.grasps.task import GraspTask

__all__ = ["GraspTask"]
