"""A traced network made clean: one node to a junction, at the place where its arms point, and few bends."""

from dataclasses import replace

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms
from unraster.graphs.topology import components, contracted

_ANCHOR = 0.05  # how firmly a node stays, beside an arm's weight of 1. It decides only along nearly parallel arms.


def simplify_graph(graph: Graph, blur: float, smoothing: int, tolerance: float) -> Graph:
    """`graph` is contracted. Within its radius of a node, or `blur` if that is more, the tracing is not trusted.

    Paths are smoothed for `smoothing` rounds, and keep the bends that stand out by `tolerance`.
    """
    if not len(graph.edges):
        return graph
    zones = np.maximum(_widths(graph), blur)
    graph = replace(graph, paths=graph.polylines.smoothed(smoothing))
    graph, zones = _merge_junctions(graph, zones, _aim(graph, _margins(graph, zones, blur), zones))
    paths, margins = graph.polylines, _margins(graph, zones, blur)
    positions = _aim(graph, margins, zones)

    to_go = paths.lengths[paths.owners] - paths.along
    paths = paths.keeping((paths.along >= margins[paths.owners, 0]) & (to_go >= margins[paths.owners, 1]))
    paths.points[paths.first], paths.points[paths.last] = positions[graph.edges.T]
    graph = replace(graph, positions=positions, paths=Polylines(paths.points, paths.counts, paths.radii))
    if paths.radii is not None:
        graph = _with_arm_radii(graph, paths.radii)
    # A loop would collapse into its node.
    paths, loops = graph.polylines, graph.edges[:, 0] == graph.edges[:, 1]
    simple = paths.simplified(tolerance)
    graph = replace(graph, paths=simple).with_edges(~loops | (simple.counts > 3))
    return contracted(graph) if (graph.degrees == 2).any() else graph


def _widths(graph: Graph) -> Floats:
    """Each node's radius. Thinning leads a square end into one of its corners, so a tip has that of its shaft."""
    paths = graph.polylines
    if graph.radii is None or paths.radii is None:
        return np.zeros(len(graph.positions))
    widths = graph.radii.copy()
    for ends, away in zip(
        graph.edges[paths.owners].T, (paths.along, paths.lengths[paths.owners] - paths.along), strict=True
    ):
        near = (away <= 2 * paths.radii) & (graph.degrees[ends] == 1)
        np.maximum.at(widths, ends[near], paths.radii[near])
    return widths


def _margins(graph: Graph, zones: Floats, blur: float) -> Floats:
    """(E, 2) how much of each end of a path is not trusted. Of a short one, the middle is all there is to go by."""
    return np.minimum(2 * zones[graph.edges] - blur / 2, 0.4 * graph.polylines.lengths[:, None])


def _merge_junctions(graph: Graph, zones: Floats, aimed: Floats) -> tuple[Graph, Floats]:
    """Thinning splits a crossing into two forks. Their zones overlap, or at least their arms point to one place."""
    lengths, (source, target) = graph.polylines.lengths, graph.edges.T
    reach = zones[source] + zones[target]
    close = (lengths < reach) | ((lengths < 4 * reach) & (norms(aimed[source] - aimed[target]) < reach / 2))
    links = (graph.degrees[graph.edges] > 2).all(1) & close & (source != target)

    def grouped() -> tuple[Ints, Floats]:
        group = components(graph.edges[links], len(zones))
        return group, np.stack([np.bincount(group, axis) for axis in aimed.T], 1) / np.bincount(group)[:, None]

    # A whole mesh of near junctions is no one junction.
    group, centres = grouped()
    links &= ~np.isin(group[source], group[norms(aimed - centres[group]) > 1.5 * zones])
    group, centres = grouped()
    first = np.unique(group, return_index=True)[1]
    merged = replace(graph, edges=first[group[graph.edges]]).take(first, (~links).nonzero()[0])
    return replace(merged, positions=np.where(np.bincount(group)[:, None] > 1, centres, merged.positions)), zones[first]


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
    return graph.positions + shifts * np.minimum(1, 2 * zones / np.maximum(norms(shifts), 1e-12))[:, None]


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
