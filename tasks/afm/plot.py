"""Drawing a molecule over its AFM image."""

from dataclasses import dataclass, replace
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.graphs.graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The colours that chemists know.
_COLOURS = {
    "H": "#ffffff",
    "C": "#8d949c",
    "N": "#3f6bff",
    "O": "#ff3b30",
    "F": "#7be05a",
    "Cl": "#1fc04a",
    "Br": "#b5452f",
    "S": "#ffd426",
}
_OTHER_COLOUR, _BOND_COLOUR = "#ff8fd0", "#ffb000"
_LOW_SCORE = 0.7  # an atom that scores less is drawn faint, in a dotted ring
_MARGIN = 3.5  # angstrom of image shown around a molecule
_ATOM_WIDTH, _RING_WIDTH = 0.66, 0.95  # angstrom
_MIN_POINTS_FOR_LETTERS = 9  # in an angstrom; in a smaller picture they could not be read
_DPI = 100


class Comparison(NamedTuple):
    """Some slices of a scan beside their fitted simulation, both as (K, x, y) and without background."""

    scan: NDArray[np.floating]
    fit: NDArray[np.floating]
    slice_numbers: NDArray[np.int64]
    score: float


@dataclass(frozen=True, eq=False)
class Overlay:
    """A molecule together with the stack that it was found in."""

    stack: NDArray[np.floating]  # (heights, x, y), the farthest first
    frame: Frame
    graph: Graph
    truth: Graph | None = None  # drawn as rings
    comparison: Comparison | None = None  # with the simulation of `graph`

    @property
    def image(self) -> NDArray[np.floating]:
        """The slice nearest to the sample, which shows the most."""
        return self.stack[-1]

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The image's left, right, bottom and top edges, in angstrom."""
        (left, bottom), (right, top) = self.frame.to_world([[-0.5, -0.5], np.array(self.image.shape) - 0.5])
        return left, right, bottom, top

    def with_graph(self, graph: Graph) -> Overlay:
        """Return the same stack with another graph over it."""
        return replace(self, graph=graph)

    def draw(self, axes: Axes) -> None:
        """Draw the whole image with the molecule over it."""
        draw_overlay(self, axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write a PNG of the whole image, about eight dots to a pixel. A simulation is compared beside it."""
        from matplotlib.figure import Figure

        shape = np.array(self.image.shape)
        width, height = shape * np.clip(8 * shape.max(), 640, 4096) / shape.max() / _DPI
        share = 1 if self.comparison is None else 0.4  # of the figure's width, for the overlay
        figure = Figure(figsize=(width / share, height), dpi=_DPI)
        self.draw(figure.add_axes((0, 0, share, 1)))
        if comparison := self.comparison:
            shown = np.unique(np.linspace(len(comparison.scan) // 3, len(comparison.scan) - 1, 3).round().astype(int))
            for column, index in enumerate(shown):
                titles = (f"fit, score {comparison.score:.2f}", f"scan, slice {comparison.slice_numbers[index]}")
                for row, (title, stack) in enumerate(zip(titles, (comparison.fit, comparison.scan), strict=True)):
                    axes = figure.add_axes((share + 0.2 * column, 0.5 * row, 0.2, 0.5), xticks=[], yticks=[])
                    axes.imshow(stack[index].T, cmap="gray", origin="lower", interpolation="bicubic")
                    axes.text(0.03, 0.97, title, color=_BOND_COLOUR, va="top", transform=axes.transAxes)
        figure.savefig(stream, format="png")


def draw_overlay(overlay: Overlay, axes: Axes, *, zoom: bool = False) -> None:
    """Draw the molecules over the image, with x to the right and y up. `zoom` shows only the square around them."""
    from matplotlib.collections import LineCollection

    graph, truth = overlay.graph, overlay.truth
    axes.imshow(overlay.image.T, cmap="gray", origin="lower", extent=overlay.extent, interpolation="bicubic")
    left, right, bottom, top = overlay.extent
    low, high = np.array([left, bottom]), np.array([right, top])
    positions = np.concatenate([molecule.positions[:, :2] for molecule in (graph, truth) if molecule is not None])
    if zoom and len(positions):
        half_side = min(np.ptp(positions, axis=0).max() / 2 + _MARGIN, (high - low).min() / 2)
        centre = np.clip((positions.min(0) + positions.max(0)) / 2, low + half_side, high - half_side)
        low, high = centre - half_side, centre + half_side
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), xticks=[], yticks=[])
    # Lines and letters are measured in typographic points, of which an angstrom has so many.
    points = axes.get_position().width * axes.figure.bbox.width * 72 / axes.figure.dpi / (high[0] - low[0])

    bonds = list(graph.positions[graph.edges][..., :2])
    axes.add_collection(LineCollection(bonds, colors=_BOND_COLOUR, linewidths=0.13 * points))
    doubtful = np.zeros(len(graph.labels), bool) if graph.node_scores is None else graph.node_scores < _LOW_SCORE
    for atoms, style in (
        (graph.subgraph(~doubtful), {"linewidths": 0.03 * points}),
        (graph.subgraph(doubtful), {"alpha": 0.45, "linewidths": 0.08 * points, "linestyles": ":"}),
    ):
        _draw_circles(atoms, axes, _ATOM_WIDTH, facecolors=_colours(atoms), edgecolors="black", **style)
    if truth is not None:
        _draw_circles(truth, axes, _RING_WIDTH, facecolors="none", edgecolors=_colours(truth), linewidths=0.06 * points)
    if points > _MIN_POINTS_FOR_LETTERS:
        for label, (x, y) in zip(graph.labels.tolist(), graph.positions[:, :2], strict=True):
            if label != "H":
                axes.text(
                    x, y, label, size=0.42 * points, weight="bold", ha="center", va="center_baseline", clip_on=True
                )


def _draw_circles(atoms: Graph, axes: Axes, width: float, **style: object) -> None:
    from matplotlib.collections import EllipseCollection

    widths = np.where(atoms.labels == "H", 0.7, 1.0) * width
    placement = {"offsets": atoms.positions[:, :2], "offset_transform": axes.transData}
    axes.add_collection(EllipseCollection(widths, widths, 0, units="xy", zorder=3, **placement, **style))


def _colours(graph: Graph) -> list[str]:
    return [_COLOURS.get(label, _OTHER_COLOUR) for label in graph.labels.tolist()]
