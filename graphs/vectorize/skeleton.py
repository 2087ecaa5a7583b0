"""Turning a 2D or 3D mask into the graph of its centre lines: thinning, then pruning, then simplifying."""

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms
from unraster.graphs.topology import clip_to_box, contract_chains, label_components
from unraster.graphs.vectorize.pruning import prune_short_loops, prune_side_branches, prune_small_components
from unraster.graphs.vectorize.simplify import simplify_graph
from unraster.graphs.vectorize.thinning import neighbour_steps, outer_boundary, thin_in_place

# All in pixels.
_MAX_HOLE = 12  # the area up to which a hole is filled
_MAX_CROSSING_WIDTH = 64  # what is wider on the mask's side runs along that side, and does not cross it
_PADDING = {2: 24, 3: 6}  # by which a 2D or 3D mask is continued beyond its sides, so that curves run out straight
_MIN_DETOUR = 6  # an edge of the skeleton goes if there is a path as short as this between its ends
_MIN_COMPONENT = 3  # by which a connected component must be longer than its radius
_BLUR = 1.5  # the least distance from a node at which the skeleton is trusted

_SMOOTHING_ROUNDS = 4


def mask_to_graph(mask: Mask, spacing: Floats | None = None, shortest_spur: float = 0.0) -> Graph:
    """Return the centre lines of a mask ([z,] y, x), with radii, and with only junctions and ends as nodes.

    Positions (x, y[, z]), radii and `shortest_spur` are in pixels times `spacing` (x, y[, z]). A side branch is dropped
    if it is shorter than its parent's width or than `shortest_spur`.
    """
    if spacing is None:
        spacing = np.ones(mask.ndim)
    pixel = float(spacing.max())
    far_corner = (np.array(mask.shape[::-1]) - 1) * spacing

    def drop_spurs(graph: Graph) -> Graph:
        graph = contract_chains(graph)
        assert graph.radii is not None
        min_lengths = np.maximum(2 * graph.radii + pixel, shortest_spur)
        return graph.edge_subgraph(prune_side_branches(graph, graph.polylines.lengths, min_lengths))

    graph = _skeleton_graph(mask, spacing)
    min_detours = np.full(len(graph.edges), _MIN_DETOUR * pixel)
    graph = drop_spurs(graph.edge_subgraph(prune_short_loops(graph, graph.polylines.lengths, min_detours)))
    graph = contract_chains(drop_spurs(clip_to_box(graph, np.zeros(mask.ndim), far_corner)))
    graph = graph.edge_subgraph(~_find_slanting_spurs(graph, pixel))
    assert graph.radii is not None
    min_lengths = np.maximum(graph.radii[graph.edges].min(1) + _MIN_COMPONENT * pixel, shortest_spur)
    graph = contract_chains(graph.edge_subgraph(prune_small_components(graph, graph.polylines.lengths, min_lengths)))
    graph = simplify_graph(graph, _BLUR * pixel, _SMOOTHING_ROUNDS, tolerance=float(np.median(spacing)))
    return graph.map_points(lambda points: points.clip(0, far_corner))


def _find_slanting_spurs(graph: Graph, pixel: float) -> Mask:
    """Mark the short dead ends (E,) that slant along another curve, and end within that curve's width of it."""
    paths = graph.polylines
    assert graph.radii is not None
    assert paths.radii is not None
    is_tip = graph.degrees[graph.edges] == 1
    is_spur = (is_tip.sum(1) == 1) & (paths.lengths < 4 * graph.radii[graph.edges].max(1))
    if not is_spur.any() or is_spur.all():
        return np.zeros_like(is_spur)
    on_other_curves = ~is_spur[paths.line_indices]
    tips = graph.positions[graph.edges[is_tip & is_spur[:, None]]]
    gaps, closest = KDTree(paths.points[on_other_curves]).query(tips)
    is_spur[is_spur] = gaps < 2 * paths.radii[on_other_curves][closest] + pixel
    return is_spur


def _skeleton_graph(mask: Mask, spacing: Floats) -> Graph:
    """Return a node, with its radius, for each pixel that thinning leaves, and an edge wherever two of them touch.

    Curves run on beyond the sides of the mask.
    """
    if not mask.any():
        return Graph.from_edges(np.zeros((0, mask.ndim)), [], radii=np.zeros(0))
    padding = _PADDING[mask.ndim]
    padded = _extend_beyond_sides(mask, padding)
    boundary = _fill_small_holes(padded, outer_boundary(padded))
    skeleton = thin_in_place(padded, boundary)

    def to_positions(flat_indices: Ints) -> Floats:
        return (np.stack(np.unravel_index(flat_indices, padded.shape)[::-1], 1) - padding - 1) * spacing

    steps = neighbour_steps(padded.shape)
    edges = _adjacent_pairs(skeleton, steps[steps > 0])
    points = to_positions(skeleton)
    # The mask's edge lies between the centres of the last pixel in it and the first one outside.
    outside = to_positions(boundary)
    radii = norms(outside[KDTree(outside).query(points)[1]] - points) - spacing.min() / 4
    return Graph.from_edges(points, edges, radii=radii)


def _extend_beyond_sides(mask: Mask, padding: int) -> Mask:
    """Pad the mask, continuing what crosses a side for `padding` pixels. One empty pixel is added beyond that."""
    padded = np.pad(np.ascontiguousarray(mask), padding + 1)
    for axis in range(padded.ndim):
        layers = np.moveaxis(padded, axis, 0)
        for side in (layers, layers[::-1]):
            regions = ndimage.label(side[padding + 1])[0]
            widths = [max(span.stop - span.start for span in box) for box in ndimage.find_objects(regions)]
            crosses = np.array([False, *(width <= _MAX_CROSSING_WIDTH for width in widths)])  # 0 is the background
            side[1 : padding + 1] = crosses[regions]
    return padded


def _adjacent_pairs(pixels: Ints, steps: Ints) -> Ints:
    """Return the pairs (n, 2) of rows of the sorted flat indices `pixels` that lie one of `steps` apart."""
    pairs = []
    for step in steps:
        partners = np.searchsorted(pixels, pixels + step).clip(max=len(pixels) - 1)
        rows = (pixels[partners] == pixels + step).nonzero()[0]
        pairs.append(np.stack([rows, partners[rows]], 1))
    return np.concatenate(pairs)


def _fill_small_holes(mask: Mask, boundary: Ints) -> Ints:
    """Fill holes of a few pixels in place, as thinning would make a loop of each. Return the rest of the boundary.

    Labelling the boundary alone takes a fraction of the time and memory that labelling the background would.
    """
    region = label_components(_adjacent_pairs(boundary, np.array(mask.strides)), len(boundary))
    is_small = np.bincount(region)[region] <= _MAX_HOLE
    # Other pieces of the boundary are short too, but have more background beside them.
    candidates = boundary[is_small]
    steps = np.concatenate([[-stride, stride] for stride in mask.strides])
    neighbours = (candidates[:, None] + steps).clip(0, mask.size - 1)
    is_open = ~(mask.ravel()[neighbours] | np.isin(neighbours, candidates)).all(1)
    is_hole = is_small & ~np.isin(region, region[is_small][is_open])
    mask.ravel()[boundary[is_hole]] = True
    return boundary[~is_hole]
