"""A scene graph drawn over its photograph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ARROWS = 8


@dataclass(frozen=True, eq=False)
class ScenePicture:
    image: Floats  # (y, x, 3) from 0 to 1
    extent: tuple[float, float, float, float]  # its left, right, bottom and top, in the graph's pixels
    graph: Graph

    def draw(self, axes: Axes) -> None:
        from matplotlib.patches import Rectangle

        graph = self.graph
        assert graph.boxes is not None
        assert graph.edge_labels is not None
        axes.imshow(self.image, extent=self.extent)
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        words: dict[str, Any] = {"size": 6, "clip_on": True, "parse_math": False}
        for box, label in zip(graph.boxes, graph.labels.tolist(), strict=True):
            axes.add_patch(
                Rectangle((box[0], box[1]), box[2] - box[0], box[3] - box[1], fill=False, color="white", lw=0.8)
            )
            axes.text(
                box[0],
                box[1],
                label,
                va="bottom",
                color="white",
                bbox={"color": "#000000a0", "pad": 0.5, "lw": 0},
                **words,
            )
        # Of two that join the same pair, one is enough to look at.
        for edge in np.sort(np.unique(np.sort(graph.edges, 1), axis=0, return_index=True)[1])[:_MOST_ARROWS]:
            start, end = graph.positions[graph.edges[edge]]
            axes.annotate("", tuple(end), tuple(start), arrowprops={"arrowstyle": "->", "color": "#ffb000", "lw": 1.2})
            x, y = (start + end) / 2
            axes.text(
                x,
                y,
                graph.edge_labels[edge],
                ha="center",
                va="bottom",
                bbox={"color": "#ffb000d0", "pad": 0.5, "lw": 0},
                **words,
            )
