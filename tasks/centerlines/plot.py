"""A road or vessel network drawn over its image, or over a volume's maximum projection along z."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.graph import Graph
from unraster.graphs.plot import show_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class NetworkPicture:
    image: Floats  # (C, [z,] y, x), of any range
    graph: Graph  # in the pixels of `image`
    truth: Graph | None = None

    def draw(self, axes: Axes) -> None:
        from matplotlib.collections import LineCollection

        show_image(self.image, axes)
        for graph, colour, width in ((self.truth, "#00c8ff", 3.2), (self.graph, "#ffb000", 1.3)):
            if graph is not None:
                lines = np.split(graph.polylines.points[:, :2], graph.polylines.first[1:])
                axes.add_collection(
                    LineCollection(lines, colors=colour, linewidths=width, alpha=0.6 if width > 2 else 1)
                )
        axes.scatter(
            self.graph.positions[:, 0], self.graph.positions[:, 1], s=7, color="#ff3b30", linewidths=0, zorder=3
        )
