"""The job `centerlines`: roads and vessels."""

from unraster.tasks.centerlines.task import NetworkTask

__all__ = ["NetworkTask"]
