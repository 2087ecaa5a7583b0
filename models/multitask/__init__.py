"""Models for multi-task dense prediction, which give several maps of one photograph."""

from unraster.losses.multitask import MultitaskSpec
from unraster.models.multitask.base import MultitaskModel

__all__ = ["MultitaskModel", "MultitaskSpec"]
