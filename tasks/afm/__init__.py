"""The job `afm`: AFM stacks into molecules."""

from unraster.tasks.afm.task import AfmTask

__all__ = ["AfmTask"]
