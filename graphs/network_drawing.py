"""A network drawn over its image, or over a volume's brightest voxels along z."""

from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

import numpy as np

from .graph import Graph
from .paths import Floats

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


def show_image(image: Floats, axes: Axes) -> None:
    """x runs right and y down."""
    flat = image.max(1) if image.ndim == 4 else image
    shown = np.moveaxis(flat[:3], 0, -1) if len(flat) >= 3 else flat[0]
    low, high = np.quantile(shown, [0.002, 0.998])
    axes.imshow(((shown - low) / max(high - low, 1e-6)).clip(0, 1), cmap="gray")
    axes.set(xticks=[], yticks=[], autoscale_on=False)


def canvas_for(image: Floats) -> Axes:
    """Axes that fill a figure of the image's shape, about two dots to a pixel."""
    from matplotlib.figure import Figure

    size = np.array(image.shape[:-3:-1])
    width, height = size * np.clip(2 * size.max(), 640, 4096) / size.max() / 100
    return Figure(figsize=(width, max(height, 0.1)), dpi=100).add_axes((0, 0, 1, 1))


def save(axes: Axes, stream: IO[bytes]) -> None:
    axes.get_figure(root=True).savefig(stream, format="png")  # type: ignore[union-attr]
