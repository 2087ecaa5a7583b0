"""The job `multitask`: multi-task dense prediction."""

from unraster.tasks.multitask.task import MultitaskTask

__all__ = ["MultitaskTask"]
