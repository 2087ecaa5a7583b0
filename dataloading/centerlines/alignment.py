"""Detecting labels that lie inside their image but were read wrongly, which only the pixels can show."""

from collections.abc import Callable, Sequence

import numpy as np

from unraster.array_types import Floats
from unraster.dataloading.centerlines.case import Case
from unraster.dataloading.centerlines.labels import swap_axes
from unraster.dataloading.centerlines.resampled_image import ResampledImage
from unraster.dataloading.io.rasters import SUFFIXES, suffix_of
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clip_to_box, subdivide_edges

_CHECKED_IMAGES = 12
_CHECKED_SIDE = {2: 1024, 3: 128}  # pixels, by the number of axes
_BACKGROUND_DISTANCE = 10  # pixels from a label at which its background is sampled
_MIN_POINTS = 100  # the contrast of a graph with fewer points is scaled down, as it may be chance
# Another reading is taken to be the right one if its contrast passes both of these.
_MIN_CONTRAST = 0.4
_MIN_CONTRAST_RATIO = 4


def require_aligned(cases: Sequence[Case]) -> None:
    """Raise InputError if the labels follow nothing in the first images, but would if they were read another way."""
    cases = [case for case in cases if len(case.graph.edges)]
    _require_no_better_reading(
        [case for case in cases if case.image.size[0] == case.image.size[-1]],
        lambda case: swap_axes(case.graph),
        "with their axes swapped. Give x (the column) first, or transpose the masks",
    )
    graph_files = [case for case in cases if suffix_of(case.label_path) not in SUFFIXES]
    _require_no_better_reading(
        [case for case in graph_files if case.image.raster.affine.unit != PIXEL],
        _reread_as_pixels,
        "in pixels. Set data.label_space to pixel",
    )


def _reread_as_pixels(case: Case) -> Graph:
    image = case.image
    return image.from_stored(
        image.raster.affine.map_to_image_frame(image.to_world(case.graph).with_attributes(unit=PIXEL))
    )


def _require_no_better_reading(cases: list[Case], reread: Callable[[Case], Graph], cure: str) -> None:
    if not cases:
        return
    contrasts = [_measure_contrasts(case.image, case.graph, reread(case)) for case in cases[:_CHECKED_IMAGES]]
    as_given, as_reread = np.abs(np.mean(contrasts, 0)).max(1)
    if as_reread > max(_MIN_CONTRAST_RATIO * as_given, _MIN_CONTRAST):
        case = cases[0]
        raise InputError(f"{case.label_path}: the labels follow nothing in {case.image.raster.path}, but would {cure}.")


def _measure_contrasts(image: ResampledImage, *graphs: Graph) -> list[Floats]:
    """For each graph and channel, return how far the image along it differs from that beside it, in deviations."""
    axes = len(image.size)
    size = np.minimum(image.size, _CHECKED_SIDE[axes])
    values = image.read(np.zeros_like(size), size).values
    offsets = _BACKGROUND_DISTANCE * np.concatenate([np.zeros((1, axes)), np.eye(axes), -np.eye(axes)])
    contrasts = []
    for graph in graphs:
        points = subdivide_edges(clip_to_box(graph, np.zeros(axes), size - 1.0), 2).positions
        pixels = (points + offsets[:, None]).round().astype(int).clip(0, size - 1)
        samples = values[:, *pixels.T[::-1]]  # (channels, points, offsets)
        contrasts.append((samples[..., 0] - samples[..., 1:].mean(-1)).sum(1) / max(len(points), _MIN_POINTS))
    return contrasts
