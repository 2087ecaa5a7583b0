"""A scene graph drawn over its photograph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ARROWS = 8
_TEXT_STYLE: dict[str, Any] = {"size": 6, "va": "bottom", "clip_on": True, "parse_math": False}
_CLASS_STYLE: dict[str, Any] = _TEXT_STYLE | {"color": "white", "bbox": {"color": "#000000a0", "pad": 0.5, "lw": 0}}
_PREDICATE_STYLE: dict[str, Any] = _TEXT_STYLE | {"ha": "center", "bbox": {"color": "#ffb000d0", "pad": 0.5, "lw": 0}}


@dataclass(frozen=True, eq=False)
class ScenePicture:
    """A photograph at any scale, with a scene graph in the pixels of the original."""

    image: Floats  # (y, x, 3) from 0 to 1
    extent: tuple[float, float, float, float]  # its left, right, bottom and top, in the graph's pixels
    graph: Graph

    def draw(self, axes: Axes) -> None:
        """Draw all boxes, and an arrow for each of the first few triplets."""
        from matplotlib.patches import Rectangle

        graph = self.graph
        assert graph.boxes is not None
        assert graph.edge_labels is not None
        axes.imshow(self.image, extent=self.extent)
        axes.set(xticks=[], yticks=[], autoscale_on=False)
        for (x0, y0, x1, y1), label in zip(graph.boxes, graph.labels.tolist(), strict=True):
            axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color="white", lw=0.8))
            axes.text(x0, y0, label, **_CLASS_STYLE)
        # Of two edges that join the same pair, one is enough to look at.
        _, first_of_pair = np.unique(np.sort(graph.edges, 1), axis=0, return_index=True)
        for edge in np.sort(first_of_pair)[:_MAX_ARROWS]:
            start, end = graph.positions[graph.edges[edge]]
            axes.annotate("", tuple(end), tuple(start), arrowprops={"arrowstyle": "->", "color": "#ffb000", "lw": 1.2})
            x, y = (start + end) / 2
            axes.text(x, y, graph.edge_labels[edge], **_PREDICATE_STYLE)
