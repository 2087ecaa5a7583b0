"""Drawing graphs as tubes, and smooth noise."""

from typing import Any

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import subdivide_edges

_POINT_SPACING = 0.7  # pixels between the balls that make up a tube
_CHUNK_PIXELS = 2_000_000  # that are computed at one time


def draw_tubes(graph: Graph, shape: tuple[int, ...], brightness: Floats | None = None) -> Floats:
    """Draw the graph's edges as antialiased tubes of its radii, into a float32 image of `shape` ([z,] y, x).

    The background is 0, and a tube is 1 unless `brightness` (N,) gives a value for each node.
    """
    dense = subdivide_edges(graph, _POINT_SPACING)
    assert dense.radii is not None
    values: Any = np.ones(len(dense.positions))
    if brightness is not None:  # interpolated just as radii are
        values = subdivide_edges(Graph.from_edges(graph.positions, graph.edges, radii=brightness), _POINT_SPACING).radii
    image = np.zeros(shape, np.float32)
    half_sides = np.ceil(dense.radii + 0.5).astype(int)
    for half_side in np.unique(half_sides):
        offsets = np.indices([2 * half_side + 1] * len(shape)).reshape(len(shape), -1).T - half_side
        same_size = np.flatnonzero(half_sides == half_side)
        for nodes in np.array_split(same_size, 1 + len(same_size) * len(offsets) // _CHUNK_PIXELS):
            pixels = dense.positions[nodes, None].round().astype(int) + offsets
            coverage = (dense.radii[nodes, None] + 0.5 - norms(pixels - dense.positions[nodes, None])).clip(0, 1)
            inside = (coverage > 0) & ((pixels >= 0) & (pixels < shape[::-1])).all(-1)
            intensities = (coverage * values[nodes, None])[inside].astype(np.float32)
            np.maximum.at(image, tuple(pixels[inside].T[::-1]), intensities)
    return image


def smooth_noise(random: np.random.Generator, shape: tuple[int, ...], scale: float) -> Floats:
    """Draw float32 noise with a standard deviation of 1 that changes over about `scale` pixels."""
    noise = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), scale / 2, mode="wrap", truncate=3)
    return noise / noise.std()
