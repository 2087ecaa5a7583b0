"""Predicting one graph for an image of any size, a tile at a time.

Tiles overlap, but each node is made once, by the tile whose core it lies in. A later tile is handed the nodes already
made around it, keeps its own clear of them, and scores the links between the two. So seams are like any other place.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from unraster.array_types import Floats, Ints, Mask
from unraster.dataloading.centerlines.resampled_image import ResampledImage
from unraster.graphs.graph import Graph
from unraster.losses.centerlines import Nodes
from unraster.models.centerlines import CenterlineModel
from unraster.models.centerlines.tracing import Cutoffs, select_links
from unraster.tasks.sharding import ReportProgress

# In pixels, by the number of axes.
CORE_SIDE = {2: 1024, 3: 128}  # at the most
_CONTEXT = {2: 40, 3: 4}  # that a tile sees beyond its longest link


class Tile(NamedTuple):
    """A box that the model reads, and its core. A box is its first pixel and the one past its last, as (x, y[, z])."""

    grid_index: tuple[int, ...]  # ([z,] y, x)
    core: tuple[Ints, Ints]
    window: tuple[Ints, Ints]


class _PlacedNodes(NamedTuple):
    indices: Ints  # (N,) in the graph of the whole image
    positions: Floats  # (N, D) in the image's pixels
    radii: Floats  # (N,)


def plan_tiles(size: Ints, core_side: int, margin: int, multiple: int) -> Iterator[Tile]:
    """Yield tiles whose cores cover an image once, with at least `margin` pixels around each core.

    x runs fastest, as files are stored. Windows begin at a `multiple`, so that all share one grid of cells.
    """
    margin = -(-margin // multiple) * multiple
    counts = np.maximum(1, -(-(size - 2 * margin) // max(core_side, 2 * margin)))
    cuts = []
    for total, count in zip(size, counts, strict=True):
        inner_cuts = margin + np.arange(1, count) * (total - 2 * margin) // count // multiple * multiple
        cuts.append(np.array([0, *inner_cuts, total]))
    for grid_index in itertools.product(*map(range, counts[::-1])):
        low, high = np.array([along[at : at + 2] for along, at in zip(cuts, grid_index[::-1], strict=True)]).T
        yield Tile(grid_index, (low, high), ((low - margin).clip(0), np.minimum(high + margin, size)))


def predict_candidates(
    net: CenterlineModel, image: ResampledImage, cutoffs: Cutoffs, device: torch.device, report: ReportProgress
) -> Graph:
    """Return the candidate nodes and scored links of the whole image, in its pixels."""
    axes, stride = net.spec.axes, net.spec.stride
    margin = int(net.config.reach * stride) + _CONTEXT[axes]
    tiles = list(plan_tiles(image.size, CORE_SIDE[axes], margin, net.size_multiple))
    placed: dict[tuple[int, ...], _PlacedNodes] = {}  # by tile
    edges: list[Ints] = [np.zeros((0, 2), np.int64)]
    scores: list[Floats] = [np.zeros(0)]
    node_count = 0
    for tile in tiles:
        start, end = tile.window
        values, valid_mask = image.read(start, end)
        # A blank tile shows nothing, whatever the convolutions make of its border.
        if not _is_blank(values):
            earlier = _nodes_in_window(placed, tile)
            fixed_count = len(earlier.indices)
            fixed_nodes = Nodes(np.zeros(fixed_count, np.int64), earlier.positions - start, earlier.radii)
            graph = net.decode(net(torch.from_numpy(values).to(device)[None]), fixed_nodes).translate(start)

            is_fixed = np.arange(len(graph.positions)) < fixed_count
            is_new = ~is_fixed & _is_in_core(graph.positions, tile, image.size, valid_mask)
            graph = graph.subgraph(is_fixed | is_new, is_new[graph.edges].any(1))
            if len(tiles) > 1:  # to save memory
                graph = select_links(graph, cutoffs, stride)

            assert graph.radii is not None
            assert graph.edge_scores is not None
            new_indices = node_count + np.arange(is_new.sum())
            placed[tile.grid_index] = _PlacedNodes(
                new_indices, graph.positions[fixed_count:], graph.radii[fixed_count:]
            )
            edges.append(np.concatenate([earlier.indices, new_indices])[graph.edges])
            scores.append(graph.edge_scores)
            node_count += len(new_indices)
        low, high = tile.core
        report((high - low).prod() / image.size.prod())
    nodes = _concatenate(list(placed.values()), axes)
    return Graph.from_edges(
        nodes.positions, np.concatenate(edges), edge_scores=np.concatenate(scores), radii=nodes.radii
    )


def _is_blank(values: Floats) -> bool:
    by_channel = values.reshape(len(values), -1)
    return not (by_channel.min(1) < by_channel.max(1)).any()


def _nodes_in_window(placed: dict[tuple[int, ...], _PlacedNodes], tile: Tile) -> _PlacedNodes:
    """Return the nodes that neighbouring tiles have placed within this tile's window."""
    start, end = tile.window
    neighbours = itertools.product(*((at - 1, at, at + 1) for at in tile.grid_index))
    nodes = _concatenate([placed[neighbour] for neighbour in neighbours if neighbour in placed], len(start))
    inside = ((nodes.positions >= start) & (nodes.positions < end)).all(1)
    return _PlacedNodes(nodes.indices[inside], nodes.positions[inside], nodes.radii[inside])


def _is_in_core(positions: Floats, tile: Tile, image_size: Ints, valid_mask: Mask | None) -> Mask:
    """Mark the positions that are in the tile's core and not on nodata. `valid_mask` covers its window."""
    (low, high), (start, end) = tile.core, tile.window
    pixels = np.floor(positions + 0.5).astype(int).clip(0, image_size - 1)
    inside = ((pixels >= low) & (pixels < high)).all(1)
    if valid_mask is not None:
        inside &= valid_mask[*(pixels.clip(start, end - 1) - start).T[::-1]]
    return inside


def _concatenate(parts: list[_PlacedNodes], axes: int) -> _PlacedNodes:
    empty = _PlacedNodes(np.zeros(0, np.int64), np.zeros((0, axes)), np.zeros(0))
    return _PlacedNodes(*map(np.concatenate, zip(empty, *parts, strict=True)))
