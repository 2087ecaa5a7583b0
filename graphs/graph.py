"""One graph as arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.polylines import Polylines

_OF_NODES = ("positions", "labels", "node_scores", "radii", "boxes")
_OF_EDGES = ("edge_scores", "edge_labels", "edge_radii", "lengths")


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A graph over one image; N and E may be 0. What does not apply is None, as the scores of a true graph are.

    A score, radius or length that a file gives for only some of its nodes or edges is NaN for the others.
    """

    positions: Floats  # (N, D): x, y and perhaps z
    labels: NDArray[np.str_]  # (N,); empty text where nodes have no class
    edges: Ints  # (E, 2) rows of `positions`. Curved edges may share both their ends, or be loops
    node_scores: Floats | None = None  # (N,) in [0, 1]
    edge_scores: Floats | None = None  # (E,) in [0, 1]
    attributes: dict[str, Any] = field(default_factory=dict)  # source, index, unit, crs, pixel_size
    radii: Floats | None = None  # (N,)
    boxes: Floats | None = None  # (N, 2 D): the lowest corner, then the highest
    edge_labels: NDArray[np.str_] | None = None  # (E,)
    edge_radii: Floats | None = None  # (E,) means along the edges
    lengths: Floats | None = None  # (E,) as reported: in metres also where positions are degrees
    paths: Polylines | None = None  # None where edges are straight
    directed: bool = False
    unread: frozenset[str] = frozenset()  # names for what its file had besides

    @classmethod
    def plain(cls, positions: ArrayLike, edges: ArrayLike, **fields: Any) -> Graph:
        """Of nodes without a class."""
        points = np.asarray(positions, np.float64)
        return cls(points, np.full(len(points), ""), np.asarray(edges, np.int64).reshape(-1, 2), **fields)

    @property
    def axes(self) -> int:
        return self.positions.shape[1]

    @property
    def degrees(self) -> Ints:
        return np.bincount(self.edges.ravel(), minlength=len(self.positions))

    @cached_property
    def polylines(self) -> Polylines:
        """`paths`, or the straight lines that stand for them."""
        if self.paths is not None:
            return self.paths
        ends = self.edges.ravel()
        return Polylines(
            self.positions[ends], np.full(len(self.edges), 2), None if self.radii is None else self.radii[ends]
        )

    @property
    def points(self) -> Floats:
        """Nodes and the bends of paths."""
        return self.positions if self.paths is None else np.concatenate([self.positions, self.paths.points])

    def take(self, nodes: Ints, edges: Ints, backwards: Mask | None = None) -> Graph:
        """These nodes and edges, in this order, and the marked edges turned round. No edge may lose an end."""
        renumbered = np.empty(len(self.positions), np.int64)
        renumbered[nodes] = np.arange(len(nodes))
        ends = renumbered[self.edges[edges]]
        parts = {
            name: values[rows]
            for names, rows in ((_OF_NODES, nodes), (_OF_EDGES, edges))
            for name in names
            if (values := getattr(self, name)) is not None
        }
        return replace(
            self,
            edges=ends if backwards is None else np.where(backwards[:, None], ends[:, ::-1], ends),
            paths=self.paths and self.paths.select(edges, backwards),
            **parts,
        )

    def subgraph(self, nodes: Mask, edges: Mask | bool = True) -> Graph:
        """The marked nodes, and those of the marked edges that join two of them."""
        return self.take(nodes.nonzero()[0], np.flatnonzero(edges & nodes[self.edges].all(1)))

    def with_edges(self, edges: Mask) -> Graph:
        """The marked edges, and only the nodes that they join."""
        return self.subgraph(np.bincount(self.edges[edges].ravel(), minlength=len(self.positions)) > 0, edges)

    def mapped(self, move: Callable[[Floats], Floats], thickness: float = 1.0) -> Graph:
        """With all points (n, D) put through `move`, and radii multiplied by `thickness`."""

        def scaled(radii: Floats | None) -> Floats | None:
            return None if radii is None else radii * thickness

        boxes, paths = self.boxes, self.paths
        if boxes is not None:
            corners = np.stack([move(corner) for corner in np.split(boxes, 2, 1)])
            boxes = np.concatenate([corners.min(0), corners.max(0)], 1)
        return replace(
            self,
            positions=move(self.positions),
            paths=paths and Polylines(move(paths.points), paths.counts, scaled(paths.radii)),
            boxes=boxes,
            radii=scaled(self.radii),
            edge_radii=scaled(self.edge_radii),
        )

    def moved(self, offset: Floats | Ints) -> Graph:
        """Shifted by `offset`, which may leave out the last axes."""
        step = np.zeros(self.axes)
        step[: len(offset)] = offset
        return self.mapped(lambda points: points + step)

    def rounded(self, decimals: int) -> Graph:
        return self.mapped(lambda points: points.astype(np.float64).round(decimals) + 0.0)  # adding turns -0.0 into 0.0

    def __repr__(self) -> str:
        return f"<Graph of {len(self.positions)} nodes and {len(self.edges)} edges, {self.attributes}>"

    def described(self, **attributes: Any) -> Graph:
        """With these attributes set; None removes one."""
        merged = self.attributes | attributes
        return replace(self, attributes={name: value for name, value in merged.items() if value is not None})
