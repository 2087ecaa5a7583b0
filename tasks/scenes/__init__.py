"""The job `scenes`: scene graphs."""

from unraster.tasks.scenes.task import SceneTask

__all__ = ["SceneTask"]
