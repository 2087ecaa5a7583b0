"""The task `scenes`: training, prediction and pictures of scene graphs."""

from unraster.tasks.scenes.task import SceneTask

__all__ = ["SceneTask"]
