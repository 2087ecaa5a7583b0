"""The tasks `roads` and `vessels`: training, tiled prediction and pictures of centre lines."""

from unraster.tasks.centerlines.task import CenterlineTask

__all__ = ["CenterlineTask"]
