"""Models that find the centre lines of roads and vessels, and the steps from their dense maps to a graph."""

from unraster.losses.centerlines import CenterlineOutput
from unraster.models.centerlines.base import CenterlineModel

__all__ = ["CenterlineModel", "CenterlineOutput"]
