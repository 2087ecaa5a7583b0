"""The AFM task, which finds atoms and bonds in stacks of atomic force microscopy images."""

from unraster.tasks.afm.task import AfmTask

__all__ = ["AfmTask"]
