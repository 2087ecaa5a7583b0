"""A traced network made clean: one node to a junction, at the place where its arms point, and few bends."""

from dataclasses import replace

import numpy as np

from .graph import Graph
from .paths import Floats, Ints, Paths, norms
from .topology import components, contracted

_ANCHOR = 0.05  # how firmly a node stays, beside an arm's weight of 1. It decides only along nearly parallel arms.


def tidied(graph: Graph, blur: float, smoothing: int, tolerance: float) -> Graph:
    """`graph` is contracted. Within its radius of a node, or `blur` if that is more, the tracing is not trusted.

    Paths are smoothed for `smoothing` rounds, and keep the bends that stand out by `tolerance`.
    """
    if not len(graph.edges):
        return graph
    zones = np.full(len(graph.positions), blur) if graph.radii is None else np.maximum(graph.radii, blur)
    graph, zones = _merge_junctions(replace(graph, paths=graph.polylines.smoothed(smoothing)), zones)
    paths = graph.polylines
    # Of a short edge, the middle is all there is to go by.
    margins = np.minimum(1.5 * zones[graph.edges], 0.4 * paths.lengths[:, None])
    positions = _aim(graph, margins, zones)

    to_go = paths.lengths[paths.owners] - paths.along
    paths = paths.keeping((paths.along >= margins[paths.owners, 0]) & (to_go >= margins[paths.owners, 1]))
    paths.points[paths.first], paths.points[paths.last] = positions[graph.edges.T]
    graph = replace(graph, positions=positions, paths=Paths(paths.points, paths.counts, paths.radii))
    if paths.radii is not None:
        graph = _with_arm_radii(graph, paths.radii)
    # A loop would collapse into its node.
    paths, loops = graph.polylines, graph.edges[:, 0] == graph.edges[:, 1]
    simple = paths.simplified(tolerance)
    graph = replace(graph, paths=simple).with_edges(~loops | (simple.counts > 3))
    return contracted(graph) if (graph.degrees == 2).any() else graph


def _merge_junctions(graph: Graph, zones: Floats) -> tuple[Graph, Floats]:
    """Thinning splits a crossing into two forks, whose zones overlap however flat its angle is."""
    lengths, (source, target) = graph.polylines.lengths, graph.edges.T
    links = (graph.degrees[graph.edges] > 2).all(1) & (lengths < zones[source] + zones[target]) & (source != target)
    group = components(graph.edges[links], len(zones))
    sizes = np.bincount(group)
    centres = np.stack([np.bincount(group, axis) for axis in graph.positions.T], 1) / sizes[:, None]
    # A whole mesh of near junctions is no one junction.
    spread = np.zeros(len(sizes))
    np.maximum.at(spread, group, norms(graph.positions - centres[group]) / zones)
    links &= spread[group[source]] <= 1.5
    group = components(graph.edges[links], len(zones))
    first = np.unique(group, return_index=True)[1]
    centres = np.stack([np.bincount(group, axis) for axis in graph.positions.T], 1) / np.bincount(group)[:, None]
    merged = replace(graph, edges=first[group[graph.edges]]).take(first, (~links).nonzero()[0])
    return replace(merged, positions=centres), zones[first]


def _aim(graph: Graph, margins: Floats, zones: Floats) -> Floats:
    """For each node, the point nearest to the lines along which its arms come in."""
    paths, axes, ends = graph.polylines, graph.axes, graph.edges.ravel()
    arms: Ints = np.arange(len(ends)) // 2
    lengths, near = paths.lengths[arms], margins.ravel()
    far = np.minimum(near + 3 * zones[ends], lengths - margins[:, ::-1].ravel())
    from_target = np.arange(len(ends)) % 2 == 1
    inner, outer = (paths.at(arms, np.where(from_target, lengths - each, each)) for each in (near, far))
    spans = norms(outer - inner)
    directions = (outer - inner) / np.maximum(spans, 1e-12)[:, None]
    across = np.eye(axes) - directions[:, :, None] * directions[:, None]
    across *= np.minimum(spans / (3 * zones[ends]), 1)[:, None, None] ** 2

    matrices, pulls = np.tile(_ANCHOR * np.eye(axes), (len(zones), 1, 1)), np.zeros((len(zones), axes, 1))
    np.add.at(matrices, ends, across)
    np.add.at(pulls, ends, across @ (inner - graph.positions[ends])[..., None])
    shifts = np.linalg.solve(matrices, pulls)[..., 0]
    return graph.positions + shifts * np.minimum(1, zones / np.maximum(norms(shifts), 1e-12))[:, None]


def _with_arm_radii(graph: Graph, radii: Floats) -> Graph:
    """A junction is wider than its arms, and a tip narrower. So a node takes the radius of its thickest arm."""
    paths, radii = graph.polylines, radii.copy()
    curved = paths.counts > 2
    radii[paths.first[curved]], radii[paths.last[curved]] = (
        radii[paths.first[curved] + 1],
        radii[paths.last[curved] - 1],
    )
    of_nodes = np.zeros(len(graph.positions))
    np.maximum.at(of_nodes, graph.edges, radii[np.stack([paths.first, paths.last], 1)])
    return replace(graph, radii=of_nodes, edge_radii=paths.means(radii), paths=replace(paths, radii=radii))
