"""Curves as pixels, and smooth random fields."""

import numpy as np
from scipy import ndimage

from unraster.array_types import Floats
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import norms
from unraster.graphs.topology import subdivided


def tubes(graph: Graph, shape: tuple[int, ...], brightness: Floats | None = None) -> Floats:
    """The share of each pixel ([z,] y, x) that the graph's curves cover, at their radii and nodes' `brightness`."""
    dense = subdivided(graph, 0.7)
    assert dense.radii is not None
    levels = np.ones(len(dense.positions))
    if brightness is not None:  # interpolated just as radii are
        levels = subdivided(Graph.plain(graph.positions, graph.edges, radii=brightness), 0.7).radii  # type: ignore[assignment]
    image, reaches = np.zeros(shape, np.float32), np.ceil(dense.radii + 0.5).astype(int)
    for reach in np.unique(reaches):
        around = np.indices([2 * reach + 1] * len(shape)).reshape(len(shape), -1).T - reach
        alike = (reaches == reach).nonzero()[0]
        for points in np.array_split(alike, 1 + len(alike) * len(around) // 2_000_000):
            pixels = dense.positions[points, None].round().astype(int) + around
            cover = (dense.radii[points, None] + 0.5 - norms(pixels - dense.positions[points, None])).clip(0, 1)
            inside = (cover > 0) & ((pixels >= 0) & (pixels < shape[::-1])).all(-1)
            np.maximum.at(
                image, tuple(pixels[inside].T[::-1]), (cover * levels[points, None])[inside].astype(np.float32)
            )
    return image


def field(random: np.random.Generator, shape: tuple[int, ...], grain: float) -> Floats:
    """Noise of deviation 1 that changes over about `grain` pixels."""
    noise = ndimage.gaussian_filter(random.standard_normal(shape, np.float32), grain / 2, mode="wrap", truncate=3)
    return noise / noise.std()
