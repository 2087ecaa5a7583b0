"""The job `audio`: sound classification."""

from unraster.tasks.audio.task import AudioTask

__all__ = ["AudioTask"]
