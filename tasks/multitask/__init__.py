"""Multi-task dense prediction: segmentation, human parts, saliency, normals, edges and depth of a photograph."""

from unraster.tasks.multitask.task import MultitaskTask

__all__ = ["MultitaskTask"]
