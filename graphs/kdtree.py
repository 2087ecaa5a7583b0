"""The k-d tree that all of unraster uses."""

from typing import Any

from scipy import spatial


class KDTree(spatial.KDTree):
    """Split at midpoints. Where a median is 0 and the least value too, SciPy splits at the next number above it. That
    is denormal, and so again 0 in a process that flushes those, as ours do; and it recurses until it crashes."""

    def __init__(self, points: Any, leafsize: int = 10) -> None:
        super().__init__(points, leafsize, balanced_tree=False)
