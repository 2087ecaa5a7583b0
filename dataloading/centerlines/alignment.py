"""Labels that fit on their image can still be read wrongly. Only the pixels can tell."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from unraster.array_types import Floats
from unraster.dataloading.centerlines.labels import swapped
from unraster.dataloading.centerlines.resampled_image import Canvas
from unraster.dataloading.io.rasters import SUFFIXES, suffix_of
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clipped, subdivided

_IMAGES = 12
type Labelled = tuple[Path, Canvas, Graph]  # the graph is in the canvas's pixels


def require_aligned(labelled: Sequence[Labelled]) -> None:
    """Refuse labels that follow nothing in the first images, but would if they were read in another way."""
    labelled = [each for each in labelled if len(each[2].edges)]
    square = [each for each in labelled if each[1].size[0] == each[1].size[-1]]
    _compare(
        square,
        lambda _, graph: swapped(graph),
        "with their axes swapped. Give x (the column) first, or transpose the masks",
    )
    in_world = [each for each in labelled if suffix_of(each[0]) not in SUFFIXES and each[1].raster.affine.unit != PIXEL]
    _compare(in_world, _as_pixels, "in pixels. Set data.label_space to pixel")


def _as_pixels(canvas: Canvas, graph: Graph) -> Graph:
    world = canvas.placed(graph)
    return canvas.from_stored(canvas.raster.affine.located(world.described(unit=PIXEL)))


def _compare(labelled: list[Labelled], reread: Callable[[Canvas, Graph], Graph], cure: str) -> None:
    if not labelled:
        return
    contrasts = [_contrasts(canvas, graph, reread(canvas, graph)) for _, canvas, graph in labelled[:_IMAGES]]
    given, other = np.abs(np.mean(contrasts, 0)).max(1)
    if other > max(4 * given, 0.4):
        labels, canvas, _ = labelled[0]
        raise InputError(f"{labels}: the labels follow nothing in {canvas.raster.path}, but would {cure}.")


def _contrasts(canvas: Canvas, *graphs: Graph) -> list[Floats]:
    """For each graph and channel, by how many deviations the image along it differs from that beside it."""
    axes = len(canvas.size)
    size = np.minimum(canvas.size, 1024 if axes == 2 else 128)
    values, rows = canvas.read(0 * size, size).values, []
    steps = 10 * np.concatenate([np.zeros((1, axes)), np.eye(axes), -np.eye(axes)])
    for graph in graphs:
        points = subdivided(clipped(graph, 0.0 * size, size - 1.0), 2).positions
        seen = values[:, *(points + steps[:, None]).round().astype(int).clip(0, size - 1).T[::-1]]
        rows.append((seen[..., 0] - seen[..., 1:].mean(-1)).sum(1) / max(len(points), 100))
    return rows
