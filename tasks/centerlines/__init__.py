"""The job `centerlines`: roads and vessels."""

from unraster.tasks.centerlines.task import CenterlineTask

__all__ = ["CenterlineTask"]
