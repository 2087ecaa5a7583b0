"""The k-d tree that all of unraster uses."""

from typing import Any

from scipy import spatial


class KDTree(spatial.KDTree):
    """SciPy's k-d tree, split at midpoints, because splitting at medians can crash.

    Where the median and the least value are both 0, SciPy splits at the next number above. That number is denormal,
    and so is 0 again in a process that flushes denormals, as ours do. The recursion then never ends.
    """

    def __init__(self, points: Any, leafsize: int = 10) -> None:
        super().__init__(points, leafsize, balanced_tree=False)
