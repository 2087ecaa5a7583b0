"""A graph drawn over its image."""

from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.graphs.graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colours that chemists know; any other label is pink.
COLOURS = {"H": "#ffffff", "C": "#8d949c", "N": "#3f6bff", "O": "#ff3b30", "F": "#7be05a", "Cl": "#1fc04a"}
COLOURS |= {"Br": "#b5452f", "S": "#ffd426"}
DOUBTFUL = 0.7  # a node that scores less is drawn faint, in a dotted ring
_MARGIN = 3.5  # world units of image shown around a graph


@dataclass(frozen=True, eq=False)
class Overlay:
    stack: NDArray[np.floating]  # (heights, X, Y), the farthest first
    frame: Frame
    graph: Graph
    truth: Graph | None = None  # drawn as rings
    simulated: NDArray[np.floating] | None = None  # from `graph`, like `stack`

    @property
    def image(self) -> NDArray[np.floating]:
        """The slice nearest to the sample, which shows the most."""
        return self.stack[-1]

    def showing(self, graph: Graph) -> Overlay:
        return replace(self, graph=graph)

    def draw(self, axes: Axes) -> None:
        draw_overlay(self, axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write a PNG of the whole image, about eight dots to a pixel; beside it, slices to compare."""
        from matplotlib.figure import Figure

        shape, share = np.array(self.image.shape), 1 if self.simulated is None else 0.4
        width, height = shape * np.clip(8 * shape.max(), 640, 4096) / shape.max() / 100
        figure = Figure(figsize=(width / share, height), dpi=100)
        self.draw(figure.add_axes((0, 0, share, 1)))
        for row, (name, stack) in enumerate((("simulated", self.simulated), ("scan", self.stack)) if share < 1 else ()):
            assert stack is not None
            for column, number in enumerate(np.linspace(len(stack) // 3, len(stack) - 1, 3).round().astype(int)):
                axes = figure.add_axes((0.4 + 0.2 * column, 0.5 * row, 0.2, 0.5), xticks=[], yticks=[])
                axes.imshow(stack[number].T, cmap="gray", origin="lower", interpolation="bicubic")
                axes.text(0.03, 0.97, f"{name}, slice {number}", color="#ffb000", va="top", transform=axes.transAxes)
        figure.savefig(stream, format="png")


def draw_overlay(overlay: Overlay, axes: Axes, *, zoom: bool = False) -> None:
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
    doubtful = np.zeros(len(graph.labels), bool) if graph.node_scores is None else graph.node_scores < DOUBTFUL
    for some, style in (
        (~doubtful, {"linewidths": 0.03 * points}),
        (doubtful, {"alpha": 0.45, "linewidths": 0.08 * points, "linestyles": ":"}),
    ):
        circles(shown := graph.subgraph(some), 0.66, facecolors=_colours(shown), edgecolors="black", **style)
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
