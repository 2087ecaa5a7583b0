"""A graph drawn over its image."""

from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from .frame import Frame
from .graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colours that chemists know; any other label is pink.
COLOURS = {"H": "#ffffff", "C": "#8d949c", "N": "#3f6bff", "O": "#ff3b30", "F": "#7be05a", "Cl": "#1fc04a"}
COLOURS |= {"Br": "#b5452f", "S": "#ffd426"}
_MARGIN = 3.5  # world units of image shown around a graph


@dataclass(frozen=True, eq=False)
class Overlay:
    image: NDArray[np.floating]  # (X, Y): the first axis runs along x
    frame: Frame
    graph: Graph
    truth: Graph | None = None  # drawn as rings

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write a PNG of the whole image, about eight dots to a pixel."""
        from matplotlib.figure import Figure

        shape = np.array(self.image.shape)
        width, height = shape * np.clip(8 * shape.max(), 640, 4096) / shape.max() / 100
        figure = Figure(figsize=(width, height), dpi=100)
        draw_overlay(self, figure.add_axes((0, 0, 1, 1)))
        figure.savefig(stream, format="png")


def draw_overlay(overlay: Overlay, axes: "Axes", *, zoom: bool = False) -> None:
    """x runs right and y up. With `zoom`, show only the square around the graphs."""
    from matplotlib.collections import EllipseCollection, LineCollection

    graph, truth = overlay.graph, overlay.truth
    low, high = overlay.frame.to_world([[-0.5, -0.5], np.array(overlay.image.shape) - 0.5])
    extent = (low[0], high[0], low[1], high[1])
    axes.imshow(overlay.image.T, cmap="gray", origin="lower", extent=extent, interpolation="bicubic")
    places = np.concatenate([each.positions[:, :2] for each in (graph, truth) if each is not None])
    if zoom and len(places):
        half = min(np.ptp(places, axis=0).max() / 2 + _MARGIN, (high - low).min() / 2)
        centre = np.clip((places.min(0) + places.max(0)) / 2, low + half, high - half)
        low, high = centre - half, centre + half
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[])
    points = axes.get_position().width * axes.figure.bbox.width * 72 / axes.figure.dpi / (high[0] - low[0])

    def circles(of: Graph, width: float, **style: object) -> None:
        widths = np.where(of.labels == "H", 0.7, 1.0) * width
        place = {"offsets": of.positions[:, :2], "offset_transform": axes.transData}
        axes.add_collection(EllipseCollection(widths, widths, 0, units="xy", zorder=3, **place, **style))

    bonds = list(graph.positions[graph.edges][..., :2])
    axes.add_collection(LineCollection(bonds, colors="#ffb000", linewidths=0.13 * points))
    circles(graph, 0.66, facecolors=_colours(graph), edgecolors="black", linewidths=0.03 * points)
    if truth is not None:
        circles(truth, 0.95, facecolors="none", edgecolors=_colours(truth), linewidths=0.06 * points)
    if points > 9:  # or the letters could not be read
        for label, (x, y) in zip(graph.labels.tolist(), graph.positions[:, :2], strict=True):
            if label != "H":
                axes.text(
                    x, y, label, size=0.42 * points, weight="bold", ha="center", va="center_baseline", clip_on=True
                )


def _colours(graph: Graph) -> list[str]:
    return [COLOURS.get(label, "#ff8fd0") for label in graph.labels.tolist()]
