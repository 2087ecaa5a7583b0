"""What a graph may have that a file format may have no place for. A format lists these in `cannot_hold`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unraster.graphs.graph import Graph


class Feature(NamedTuple):
    """One thing that is lost on writing. A format may define its own."""

    description: str  # completes "The .xyz format cannot hold ..."
    is_in: Callable[[Graph], object]  # truthy for a graph that has it


def _has_measured_lengths(graph: Graph) -> bool:
    """Lengths that follow from the curves can be computed again, and so are not lost."""
    return graph.lengths is not None and not np.allclose(graph.lengths, graph.polylines.lengths, rtol=0.01, atol=0.01)


def _has_coincident_points(graph: Graph) -> bool:
    """A format that identifies nodes and bends by their coordinates merges those at one place."""
    bends = graph.positions[:0] if graph.paths is None else graph.paths.points[graph.paths.inner]
    points = np.concatenate([graph.positions, bends])
    return len(np.unique(points + 0.0, axis=0)) < len(points)  # adding turns -0.0 into 0.0


def _has_parallel_edges_or_loops(graph: Graph) -> bool:
    ends = np.sort(graph.edges[graph.polylines.counts == 2], 1)
    return len(np.unique(ends, axis=0)) < len(ends) or bool((ends[:, 0] == ends[:, 1]).any())


EDGES = Feature("edges", lambda graph: len(graph.edges))
DIRECTIONS = Feature("the edges' directions", lambda graph: graph.directed and len(graph.edges))
NODE_LABELS = Feature("node labels", lambda graph: (graph.labels != "").any())
NON_INTEGER_LABELS = Feature(
    "node labels that are not whole numbers",
    lambda graph: ((graph.labels != "") & ~np.strings.isdecimal(graph.labels)).any(),
)
NODE_SCORES = Feature("node scores", lambda graph: graph.node_scores is not None)
NODE_RADII = Feature("node radii", lambda graph: graph.radii is not None)
BOXES = Feature("boxes", lambda graph: graph.boxes is not None)
EDGE_LABELS = Feature("edge labels", lambda graph: graph.edge_labels is not None)
EDGE_SCORES = Feature("edge scores", lambda graph: graph.edge_scores is not None)
EDGE_RADII = Feature("edge radii", lambda graph: graph.edge_radii is not None)
LENGTHS = Feature("stated lengths", _has_measured_lengths)
CURVES = Feature("curved edges", lambda graph: graph.paths is not None and graph.paths.inner.any())
BENDS = Feature("curved edges, whose bends become nodes", CURVES.is_in)  # `write_graphs` turns them into nodes
COINCIDENT_NODES = Feature("two nodes at one place, which are merged", _has_coincident_points)
PARALLEL_EDGES = Feature("parallel edges and loops, which are merged or dropped", _has_parallel_edges_or_loops)

# Groups that several formats lack.
SCENE_DETAILS = (DIRECTIONS, BOXES, EDGE_LABELS)
EDGE_MEASUREMENTS = (EDGE_SCORES, EDGE_RADII, LENGTHS)
ALL_BUT_LINES = (*SCENE_DETAILS, *EDGE_MEASUREMENTS, NODE_LABELS, NODE_SCORES, NODE_RADII, COINCIDENT_NODES)
