"""The job `matching`: SAR-optical matching."""

from unraster.tasks.matching.filters import GoodnessTask, OutlierTask
from unraster.tasks.matching.task import MatchingTask

__all__ = ["GoodnessTask", "MatchingTask", "OutlierTask"]
