"""SAR-optical matching: the task that trains a matcher, and the two that train filters for its matches."""

from unraster.tasks.matching.filters import GoodnessTask, OutlierTask
from unraster.tasks.matching.task import MatchingTask

__all__ = ["GoodnessTask", "MatchingTask", "OutlierTask"]
