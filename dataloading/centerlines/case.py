"""One labelled image of a network, or a box of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from unraster.array_types import Ints, Mask
from unraster.dataloading.centerlines.resampled_image import Canvas
from unraster.dataloading.checksums import files_checksum
from unraster.dataloading.io.masks import BLOCK
from unraster.dataloading.io.rasters import Pixels
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clipped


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
            labelled = ~self.ignored[np.ix_(*[(each // BLOCK).astype(int) for each in stored][::-1])]
            known = labelled if known is None else known & labelled
        return Pixels(values, known)

    def within(self, low: Ints, high: Ints) -> Site:
        return replace(self, graph=clipped(self.graph, low - 0.5, high - 0.5), low=low, high=high)

    @property
    def size(self) -> Ints:
        return self.high - self.low


def checksums(sites: Sequence[Site]) -> dict[str, int]:
    """Of the files and not of what is made of them, which a later release may do better."""
    return {
        "labels": files_checksum(site.labels for site in sites),
        "images": files_checksum(site.canvas.raster.path for site in sites),
    }
