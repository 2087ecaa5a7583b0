"""One graph from an image of any size, a tile at a time.

Tiles overlap, but each node is made once, by the tile whose core it lies in. A later tile is handed the nodes already
made around it, keeps its own clear of them, and scores the links between the two. So seams are like any other place.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from unraster.array_types import Ints
from unraster.dataloading.centerlines.resampled_image import Canvas
from unraster.graphs.graph import Graph
from unraster.models.centerlines.centre_line import CentreLine, Nodes
from unraster.models.centerlines.tracing import Cutoffs, likely_links

CORE = {2: 1024, 3: 128}  # pixels along each axis, at the most
_CONTEXT = {2: 40, 3: 4}  # pixels that a tile sees beyond its longest link


class Tile(NamedTuple):
    place: tuple[int, ...]  # in the grid of tiles
    core: tuple[Ints, Ints]
    window: tuple[Ints, Ints]


def tiles(size: Ints, core: int, margin: int, multiple: int) -> Iterator[Tile]:
    """x runs fastest, as files are stored. Windows begin at a `multiple`, so that all share one grid of cells."""
    margin = -(-margin // multiple) * multiple
    counts = np.maximum(1, -(-(size - 2 * margin) // max(core, 2 * margin)))
    cuts = [
        np.array([0, *(margin + np.arange(1, count) * (total - 2 * margin) // count // multiple * multiple), total])
        for total, count in zip(size, counts, strict=True)
    ]
    for place in itertools.product(*map(range, counts[::-1])):
        low, high = np.array([along[at : at + 2] for along, at in zip(cuts, place[::-1], strict=True)]).T
        yield Tile(place, (low, high), ((low - margin).clip(0), np.minimum(high + margin, size)))


def candidates(net: CentreLine, canvas: Canvas, cutoffs: Cutoffs, done: Callable[[float], object]) -> Graph:
    """The scored links of the whole canvas, in its pixels. `done` is told each tile's share of it."""
    axes, device = net.axes, net.dense_head.weight.device
    margin = int(net.reach * net.stride) + _CONTEXT[axes]
    plan = list(tiles(canvas.size, CORE[axes], margin, net.encoder.multiple))
    made: dict[tuple[int, ...], tuple[Ints, Nodes]] = {}
    nothing = Nodes(np.zeros(0, np.int64), np.zeros((0, axes)), np.zeros(0))
    edges, scores, count = [np.zeros((0, 2), np.int64)], [nothing.radii], 0
    for place, (low, high), (start, end) in plan:
        values, known = canvas.read(start, end)
        flat = values.reshape(len(values), -1)
        # A blank tile shows nothing, whatever the convolutions make of its border.
        if (flat.min(1) < flat.max(1)).any():
            around = (tuple(np.add(place, step)) for step in itertools.product((-1, 0, 1), repeat=axes))
            numbers, earlier = _joined([(nothing.images, nothing), *(made[each] for each in around if each in made)])
            seen = ((earlier.positions >= start) & (earlier.positions < end)).all(1)
            numbers, given = (
                numbers[seen],
                Nodes(earlier.images[seen], earlier.positions[seen] - start, earlier.radii[seen]),
            )

            maps = net.maps(torch.from_numpy(values).to(device)[None])
            found = net.link(maps, net.sample(maps, given)).candidates().moved(start)
            pixels = np.floor(found.positions + 0.5).astype(int).clip(0, canvas.size - 1)
            is_given = np.arange(len(pixels)) < len(numbers)
            is_new = ~is_given & ((pixels >= low) & (pixels < high)).all(1)
            if known is not None:
                is_new &= known[*(pixels.clip(start, end - 1) - start).T[::-1]]
            found = found.subgraph(is_given | is_new, is_new[found.edges].any(1))
            if len(plan) > 1:  # to hold less
                found = likely_links(found, cutoffs, net.stride)

            assert found.radii is not None
            assert found.edge_scores is not None
            own, fresh = slice(len(numbers), None), count + np.arange(is_new.sum())
            made[place] = fresh, Nodes(0 * fresh, found.positions[own], found.radii[own])
            edges.append(np.concatenate([numbers, fresh])[found.edges])
            scores.append(found.edge_scores)
            count += len(fresh)
        done((high - low).prod() / canvas.size.prod())
    _, nodes = _joined([(nothing.images, nothing), *made.values()])
    return Graph.plain(nodes.positions, np.concatenate(edges), edge_scores=np.concatenate(scores), radii=nodes.radii)


def _joined(parts: list[tuple[Ints, Nodes]]) -> tuple[Ints, Nodes]:
    numbers, nodes = zip(*parts, strict=True)
    return np.concatenate(numbers), Nodes(*map(np.concatenate, zip(*nodes, strict=True)))
