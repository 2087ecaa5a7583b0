"""Centre lines drawn over its image, or over a volume's maximum projection along z."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.graph import Graph
from unraster.graphs.plot import show_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_TRUE_STYLE: dict[str, Any] = {"colors": "#00c8ff", "linewidths": 3.2, "alpha": 0.6}
_PREDICTED_STYLE: dict[str, Any] = {"colors": "#ffb000", "linewidths": 1.3, "alpha": 1}


@dataclass(frozen=True, eq=False)
class CenterlinePicture:
    """An image with a graph, and perhaps the true graph, both in its pixels."""

    image: Floats  # (C, [z,] y, x), of any range
    graph: Graph
    truth: Graph | None = None

    def draw(self, axes: Axes) -> None:
        """Draw the image, the true lines in blue, and the graph in orange with red nodes."""
        from matplotlib.collections import LineCollection

        show_image(self.image, axes)
        for graph, style in ((self.truth, _TRUE_STYLE), (self.graph, _PREDICTED_STYLE)):
            if graph is not None:
                lines = np.split(graph.polylines.points[:, :2], graph.polylines.first[1:])
                axes.add_collection(LineCollection(lines, **style))
        x, y = self.graph.positions[:, :2].T
        axes.scatter(x, y, s=7, color="#ff3b30", linewidths=0, zorder=3)
