"""Models for SAR-optical matching: the matcher, and the goodness and outlier filters that pick its good matches."""

from unraster.models.matching.base import FilterSpec, GoodnessModel, MatcherModel, MatcherSpec, OutlierModel

__all__ = ["FilterSpec", "GoodnessModel", "MatcherModel", "MatcherSpec", "OutlierModel"]
