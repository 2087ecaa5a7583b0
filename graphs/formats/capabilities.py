"""What of a graph a format has no place for."""

from collections.abc import Callable

import numpy as np

from unraster.graphs.graph import Graph


def _has_measured_lengths(graph: Graph) -> bool:
    """Other lengths follow from the curves, and so are not lost."""
    return graph.lengths is not None and not np.allclose(graph.lengths, graph.polylines.lengths, rtol=0.01, atol=0.01)


def _has_points_at_one_place(graph: Graph) -> bool:
    """Of nodes and bends, which a format that tells them by their coordinates joins."""
    bends = graph.positions[:0] if graph.paths is None else graph.paths.points[graph.paths.inner]
    points = np.concatenate([graph.positions, bends])
    return len(np.unique(points + 0.0, axis=0)) < len(points)


def _has_repeated_edges(graph: Graph) -> bool:
    ends = np.sort(graph.edges[graph.polylines.counts == 2], 1)
    return len(np.unique(ends, axis=0)) < len(ends) or bool((ends[:, 0] == ends[:, 1]).any())


_EDGES = "edges"
_DIRECTIONS = "the edges' directions"
_NODE_LABELS = "node labels"
_WORD_LABELS = "node labels that are not whole numbers"
_NODE_SCORES = "node scores"
_RADII = "node radii"
_BOXES = "boxes"
_EDGE_LABELS = "edge labels"
_EDGE_SCORES = "edge scores"
_EDGE_RADII = "edge radii"
_LENGTHS = "stated lengths"
_BENDS = "curved edges, whose bends become nodes"
_COINCIDENT = "two nodes at one place, which are merged"
_REPEATED = "parallel edges and loops, which are merged or dropped"

_PRESENT: dict[str, Callable[[Graph], object]] = {
    _EDGES: lambda graph: len(graph.edges),
    _DIRECTIONS: lambda graph: graph.directed and len(graph.edges),
    _NODE_LABELS: lambda graph: (graph.labels != "").any(),
    _WORD_LABELS: lambda graph: ((graph.labels != "") & ~np.strings.isdecimal(graph.labels)).any(),
    _NODE_SCORES: lambda graph: graph.node_scores is not None,
    _RADII: lambda graph: graph.radii is not None,
    _BOXES: lambda graph: graph.boxes is not None,
    _EDGE_LABELS: lambda graph: graph.edge_labels is not None,
    _EDGE_SCORES: lambda graph: graph.edge_scores is not None,
    _EDGE_RADII: lambda graph: graph.edge_radii is not None,
    _LENGTHS: _has_measured_lengths,
    _BENDS: lambda graph: graph.paths is not None and graph.paths.inner.any(),
    _COINCIDENT: _has_points_at_one_place,
    _REPEATED: _has_repeated_edges,
}
_ONLY_IN_JSON = (_DIRECTIONS, _BOXES, _EDGE_LABELS)
_ONLY_LINES = (*_ONLY_IN_JSON, _NODE_LABELS, _NODE_SCORES, _RADII, _EDGE_SCORES, _EDGE_RADII, _LENGTHS, _COINCIDENT)
_NOT_HELD = {
    ".csv": _ONLY_LINES,
    ".p": (*_ONLY_LINES, _BENDS, _REPEATED),
    ".swc": (*_ONLY_IN_JSON, _WORD_LABELS, _NODE_SCORES, _EDGE_SCORES, _EDGE_RADII, _LENGTHS, _BENDS),
    ".vtp": (*_ONLY_IN_JSON, _NODE_LABELS, _NODE_SCORES),
    ".xyz": (_EDGES, _BOXES, _NODE_SCORES, _RADII),
    ".sdf": (*_ONLY_IN_JSON, _RADII, _EDGE_SCORES, _EDGE_RADII, _LENGTHS, _BENDS),
}


def not_held(graph: Graph, suffix: str) -> set[str]:
    """What `graph` has, and a file of that suffix will lack. JSON and GeoJSON hold everything."""
    return {name for name in _NOT_HELD.get(suffix, ()) if len(graph.positions) and _PRESENT[name](graph)}
