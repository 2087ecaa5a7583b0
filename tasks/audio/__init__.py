"""Sound classification: the training task, its commands, and the detector of its data for `unraster init`."""

from unraster.tasks.audio.task import AudioTask

__all__ = ["AudioTask"]
