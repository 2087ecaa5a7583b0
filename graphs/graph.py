"""A spatial graph as NumPy arrays: N nodes with D coordinates each, and E edges."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.polylines import Polylines

_NODE_FIELDS = ("positions", "labels", "node_scores", "radii", "boxes")
_EDGE_FIELDS = ("edge_scores", "edge_labels", "edge_radii", "lengths")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph over one image; N and E may be 0. A field that does not apply, such as a true graph's scores, is None.

    A score, radius or length that a file gives for only some of its nodes or edges is NaN for the others.
    Methods return a new graph and leave this one as it is.
    """

    positions: Floats  # (N, D): x, y and perhaps z
    labels: NDArray[np.str_]  # (N,); empty text where nodes have no class
    edges: Ints  # (E, 2) rows of `positions`. Curved edges may be parallel, or be loops
    node_scores: Floats | None = None  # (N,) in [0, 1]
    edge_scores: Floats | None = None  # (E,) in [0, 1]
    attributes: dict[str, Any] = field(default_factory=dict)  # source, index, unit, crs, pixel_size
    radii: Floats | None = None  # (N,)
    boxes: Floats | None = None  # (N, 2 D): the lowest corner, then the highest
    edge_labels: NDArray[np.str_] | None = None  # (E,)
    edge_radii: Floats | None = None  # (E,) means along the edges
    lengths: Floats | None = None  # (E,) as written to files: in metres even where positions are in degrees
    paths: Polylines | None = None  # the curve of each edge; None if all edges are straight
    directed: bool = False
    unread: frozenset[str] = frozenset()  # descriptions of what its file held besides, and was not read

    @classmethod
    def from_edges(cls, positions: ArrayLike, edges: ArrayLike, **fields: Any) -> Graph:
        """Build a graph whose nodes have no labels from positions (N, D), edges (E, 2) and any other fields."""
        points = np.asarray(positions, np.float64)
        return cls(points, np.full(len(points), ""), np.asarray(edges, np.int64).reshape(-1, 2), **fields)

    def __repr__(self) -> str:
        return f"<Graph of {len(self.positions)} nodes and {len(self.edges)} edges, {self.attributes}>"

    @property
    def axes(self) -> int:
        """The number D of coordinates of a node: 2 or 3."""
        return self.positions.shape[1]

    @property
    def degrees(self) -> Ints:
        """The number of edge ends at each node, (N,)."""
        return np.bincount(self.edges.ravel(), minlength=len(self.positions))

    @cached_property
    def polylines(self) -> Polylines:
        """The curve of each edge: `paths`, or straight lines if there are none."""
        if self.paths is not None:
            return self.paths
        ends = self.edges.ravel()
        radii = None if self.radii is None else self.radii[ends]
        return Polylines(self.positions[ends], np.full(len(self.edges), 2), radii)

    @property
    def points(self) -> Floats:
        """The nodes' positions followed by all points of the paths, (n, D)."""
        return self.positions if self.paths is None else np.concatenate([self.positions, self.paths.points])

    def take(self, nodes: Ints, edges: Ints, reverse: Mask | None = None) -> Graph:
        """Return the nodes and edges at these indices, in this order. `nodes` must hold both ends of every edge.

        `reverse` marks those of `edges` whose source and target are swapped.
        """
        new_index = np.empty(len(self.positions), np.int64)
        new_index[nodes] = np.arange(len(nodes))
        ends = new_index[self.edges[edges]]
        if reverse is not None:
            ends = np.where(reverse[:, None], ends[:, ::-1], ends)
        paths = None if self.paths is None else self.paths.select(edges, reverse)
        fields = self._index_fields(_NODE_FIELDS, nodes) | self._index_fields(_EDGE_FIELDS, edges)
        return replace(self, edges=ends, paths=paths, **fields)

    def subgraph(self, nodes: Mask, edges: Mask | bool = True) -> Graph:
        """Return the nodes marked in `nodes` (N,), and those edges marked in `edges` (E,) that join two of them."""
        return self.take(nodes.nonzero()[0], np.flatnonzero(edges & nodes[self.edges].all(1)))

    def edge_subgraph(self, edges: Mask) -> Graph:
        """Return the edges marked in `edges` (E,), and only the nodes that they join."""
        return self.subgraph(np.bincount(self.edges[edges].ravel(), minlength=len(self.positions)) > 0, edges)

    def without_isolated_nodes(self) -> Graph:
        """Return all edges, and only the nodes that have one."""
        return self.subgraph(self.degrees > 0)

    def map_points(self, transform: Callable[[Floats], Floats], radius_scale: float = 1.0) -> Graph:
        """Apply `transform` to the points (n, D) of nodes, paths and boxes, and multiply radii by `radius_scale`."""

        def scale(radii: Floats | None) -> Floats | None:
            return None if radii is None else radii * radius_scale

        boxes = self.boxes
        if boxes is not None:
            corners = np.stack([transform(corner) for corner in np.split(boxes, 2, 1)])
            boxes = np.concatenate([corners.min(0), corners.max(0)], 1)
        positions = transform(self.positions)
        paths = self.paths
        if paths is not None:
            paths = Polylines(transform(paths.points), paths.counts, scale(paths.radii))
        return replace(
            self,
            positions=positions,
            paths=paths,
            boxes=boxes,
            radii=scale(self.radii),
            edge_radii=scale(self.edge_radii),
        )

    def translate(self, offset: Floats | Ints) -> Graph:
        """Shift all points by `offset` (x[, y[, z]]); axes that it leaves out do not move."""
        shift = np.zeros(self.axes)
        shift[: len(offset)] = offset
        return self.map_points(lambda points: points + shift)

    def round_points(self, decimals: int) -> Graph:
        """Round all coordinates, as float64."""
        return self.map_points(
            lambda points: points.astype(np.float64).round(decimals) + 0.0
        )  # adding turns -0.0 into 0.0

    def with_attributes(self, **attributes: Any) -> Graph:
        """Set these attributes and keep the others. A value of None removes an attribute."""
        merged = self.attributes | attributes
        return replace(self, attributes={name: value for name, value in merged.items() if value is not None})

    def _index_fields(self, names: tuple[str, ...], rows: Ints) -> dict[str, Any]:
        return {name: values[rows] for name in names if (values := getattr(self, name)) is not None}


def edge_labels_or_blank(graph: Graph) -> NDArray[np.str_]:
    """Return the edges' labels (E,), which are empty text if the graph has none."""
    return np.full(len(graph.edges), "") if graph.edge_labels is None else graph.edge_labels
