"""A mask of two or three axes into the graph of its centre lines."""

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms
from unraster.graphs.topology import clipped, components, contracted
from unraster.graphs.vectorize.pruning import without_short_loops, without_specks, without_spurs
from unraster.graphs.vectorize.simplify import simplify_graph
from unraster.graphs.vectorize.thinning import neighbour_steps, thinned

_PINHOLE, _WIDEST_CROSSING = 12, 64  # pixels
_BORDER = {2: 24, 3: 6}  # pixels by which a mask is continued beyond its sides, so that curves run out straight


def mask_to_graph(mask: Mask, spacing: Floats | None = None, shortest_spur: float = 0.0) -> Graph:
    """`mask` is indexed [z,] y, x. Positions are (x, y[, z]) in pixels times `spacing`, as radii and lengths are.

    A side branch goes if it reaches less than its own parent's width beyond it, or is under `shortest_spur` long.
    """
    spacing = np.ones(mask.ndim) if spacing is None else spacing
    pixel = float(spacing.max())
    far_corner = (np.array(mask.shape[::-1]) - 1) * spacing

    def pruned(graph: Graph) -> Graph:
        graph = contracted(graph)
        assert graph.radii is not None
        tolls = np.maximum(2 * graph.radii + pixel, shortest_spur)
        return graph.with_edges(without_spurs(graph, graph.polylines.lengths, tolls))

    graph = _skeleton(mask, spacing)
    graph = pruned(
        graph.with_edges(without_short_loops(graph, graph.polylines.lengths, np.full(len(graph.edges), 6 * pixel)))
    )
    graph = contracted(pruned(clipped(graph, 0 * spacing, far_corner)))
    graph = graph.with_edges(~_bumps(graph, pixel))
    assert graph.radii is not None
    least = np.maximum(graph.radii[graph.edges].min(1) + 3 * pixel, shortest_spur)
    graph = graph.with_edges(without_specks(graph, graph.polylines.lengths, least))
    graph = simplify_graph(contracted(graph), blur=1.5 * pixel, smoothing=4, tolerance=float(np.median(spacing)))
    return graph.mapped(lambda points: points.clip(0, far_corner))


def _bumps(graph: Graph, pixel: float) -> Mask:
    """Short dead ends that slant along another curve, and end within its width of it."""
    paths, tips = graph.polylines, graph.degrees[graph.edges] == 1
    assert graph.radii is not None
    assert paths.radii is not None
    bumps = (tips.sum(1) == 1) & (paths.lengths < 4 * graph.radii[graph.edges].max(1))
    if bumps.any() and (others := ~bumps[paths.owners]).any():
        distances, nearest = KDTree(paths.points[others]).query(graph.positions[graph.edges[tips & bumps[:, None]]])
        bumps[bumps] = distances < 2 * paths.radii[others][nearest] + pixel
        return bumps
    return bumps & False


def _skeleton(mask: Mask, spacing: Floats) -> Graph:
    """A node for each pixel that thinning leaves, with its radius, and an edge wherever two touch.

    Curves run on beyond the sides of the mask.
    """
    if not mask.any():
        return Graph.plain(np.zeros((0, mask.ndim)), [], radii=np.zeros(0))
    border = _BORDER[mask.ndim]
    solid = _continued(mask, border)
    shore = _fill_pinholes(solid, _shore(solid))
    cells = thinned(solid, shore)

    def positions(flat: Ints) -> Floats:
        return (np.stack(np.unravel_index(flat, solid.shape)[::-1], 1) - border - 1) * spacing

    steps = neighbour_steps(solid.shape)
    edges = _touching(cells, steps[steps > 0])
    points = positions(cells)
    # The mask's edge lies between the centres of the last pixel in it and the first one outside.
    outside = positions(shore)
    radii = norms(outside[KDTree(outside).query(points)[1]] - points) - spacing.min() / 4
    return Graph.plain(points, edges, radii=radii)


def _continued(mask: Mask, border: int) -> Mask:
    """With what crosses a side carried on for `border` pixels, and then an empty one. What runs along a side is not."""
    solid = np.pad(np.ascontiguousarray(mask), border + 1)
    for axis in range(solid.ndim):
        layers = np.moveaxis(solid, axis, 0)
        for side in (layers, layers[::-1]):
            parts = ndimage.label(side[border + 1])[0]
            sizes = [max(each.stop - each.start for each in box) for box in ndimage.find_objects(parts)]
            side[1 : border + 1] = np.array([False, *(size <= _WIDEST_CROSSING for size in sizes)])[parts]
    return solid


def _touching(cells: Ints, steps: Ints) -> Ints:
    """Pairs of rows of the sorted flat indices `cells` that lie one of `steps` apart."""
    pairs = []
    for step in steps:
        found = np.searchsorted(cells, cells + step).clip(max=len(cells) - 1)
        rows = (cells[found] == cells + step).nonzero()[0]
        pairs.append(np.stack([rows, found[rows]], 1))
    return np.concatenate(pairs)


def _shore(solid: Mask) -> Ints:
    """Sorted flat indices of the pixels outside `solid` that share a side with it."""
    shore = np.zeros_like(solid)
    for axis in range(solid.ndim):
        inside, beside = np.moveaxis(solid, axis, 0), np.moveaxis(shore, axis, 0)
        beside[1:] |= inside[:-1]
        beside[:-1] |= inside[1:]
    return np.flatnonzero(np.greater(shore, solid, out=shore))


def _fill_pinholes(solid: Mask, shore: Ints) -> Ints:
    """Fill holes of a few pixels in place, and give the shore that is left. Thinning would make a loop round each.

    Labelling the shore alone takes a fraction of the time and memory that labelling the background would.
    """
    ring = components(_touching(shore, np.array(solid.strides)), len(shore))
    small = np.bincount(ring)[ring] <= _PINHOLE
    # Other stretches of shore are short too, but have open ground beside them.
    suspects = shore[small]
    sides = (suspects[:, None] + np.concatenate([[-step, step] for step in solid.strides])).clip(0, solid.size - 1)
    open_ground = ~(solid.ravel()[sides] | np.isin(sides, suspects)).all(1)
    hole = small & ~np.isin(ring, ring[small][open_ground])
    solid.ravel()[shore[hole]] = True
    return shore[~hole]
