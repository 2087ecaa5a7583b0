"""One labelled image of a network, or a box of it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..graphs.graph import Graph
from ..graphs.paths import Ints, Mask
from ..graphs.topology import clipped
from .canvas import Canvas
from .rasters import Pixels

_CHECKED = 1 << 20  # bytes at each of three places in a file
_BLOCK = 4  # stored pixels along each axis that are ignored together


@dataclass(frozen=True, eq=False)
class Site:
    """A box of one image, with its labels. All is in the pixels of `canvas`."""

    name: str
    labels: Path
    canvas: Canvas
    graph: Graph  # of straight edges
    low: Ints
    high: Ints
    ignored: Mask | None  # by block of stored pixels

    def read(self, low: Ints, high: Ints) -> Pixels:
        """Where `known` is False, nothing is taught or scored."""
        values, known = self.canvas.read(low, high)
        if self.ignored is not None:
            stored = (
                (np.arange(*bounds) + 0.5) / zoom for *bounds, zoom in zip(low, high, self.canvas.zoom, strict=True)
            )
            labelled = ~self.ignored[np.ix_(*[(each // _BLOCK).astype(int) for each in stored][::-1])]
            known = labelled if known is None else known & labelled
        return Pixels(values, known)

    def within(self, low: Ints, high: Ints) -> "Site":
        return replace(self, graph=clipped(self.graph, low - 0.5, high - 0.5), low=low, high=high)

    @property
    def size(self) -> Ints:
        return self.high - self.low


def in_blocks(ignored: Mask | None) -> Mask | None:
    """With a margin, as a curve that runs into an ignored area seems to end before it."""
    if ignored is None:
        return None
    for axis, size in enumerate(ignored.shape):
        ignored = np.logical_or.reduceat(ignored, np.arange(0, size, _BLOCK), axis)
    return ndimage.maximum_filter(ignored, 3)


def checksums(sites: Sequence[Site]) -> dict[str, int]:
    """Of the files and not of what is made of them, which a later release may do better."""
    files = {"labels": [site.labels for site in sites], "images": [site.canvas.raster.path for site in sites]}
    sums = dict.fromkeys(files, 0)
    for part, paths in files.items():
        for path in dict.fromkeys(paths):
            with path.open("rb") as file:
                size = path.stat().st_size
                sums[part] = zlib.crc32(str(size).encode(), sums[part])
                for start in sorted({0, max(0, size - _CHECKED) // 2, max(0, size - _CHECKED)}):
                    file.seek(start)
                    sums[part] = zlib.crc32(file.read(_CHECKED), sums[part])
    return sums
