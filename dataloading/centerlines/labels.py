"""Reading an image's mask or graph file as centre lines, and explaining labels that do not fit their image."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Mask
from unraster.configs.centerlines import CenterlineData
from unraster.dataloading.io.folders import Layout, Sample
from unraster.dataloading.io.masks import open_mask, read_mask, require_same_size
from unraster.dataloading.io.pairing import find_graphs_of_image, image_name_of
from unraster.dataloading.io.rasters import SUFFIXES, Raster, suffix_of
from unraster.errors import InputError, format_list
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, PIXEL
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.coordinates.transforms import report_geography_errors, with_axes
from unraster.graphs.formats import graph_format, read_graphs
from unraster.graphs.graph import Graph
from unraster.graphs.merge_duplicates import merge_duplicate_curves
from unraster.graphs.polylines import norms
from unraster.graphs.topology import clip_to_box, expand_bends
from unraster.graphs.vectorize.skeleton import mask_to_graph

_MASK_KEYS = ("data.mask_class", "data.ignore_values")
# Shares of a graph's length that lie on its image.
_FITS = 0.97
_FITS_EXACTLY = 0.99
_FITS_IN_PART = 0.5


class Labels(NamedTuple):
    """The centre lines of one image."""

    graph: Graph  # with straight edges, in the image's pixels times their spacing
    ignored: Mask | None = None  # as large as the image; True where a mask says "not labelled"
    foreground_share: float = 0.0  # of the image, that a mask marks


class GraphFile:
    """The graphs of a file, indexed by the names of their images."""

    def __init__(self, path: Path) -> None:
        self._graphs = read_graphs(path)
        self._names = [image_name_of(graph) for graph in self._graphs]
        self._by_last_word = defaultdict(list)
        for index, name in enumerate(self._names):
            self._by_last_word[name.rpartition("_")[2]].append(index)

    def find_graph(self, sample: Sample, *, shared: bool) -> Graph:
        """Return the file's only graph, or else the one whose source has the name of the sample's image."""
        graphs, names = self._graphs, self._names
        if len(graphs) == 1 and not (shared and graphs[0].attributes.get("unit") == PIXEL):
            # A table names its image. If that name ends in another number, it is of another image.
            last_numbers = {tuple(re.findall(r"(\d+)\D*$", name)) for name in (*names, sample.name)} - {()}
            if not graph_format(sample.labels).needs_distinct_names or len(last_numbers) < 2:
                return graphs[0]
        candidates = self._by_last_word[sample.name.rpartition("_")[2]]
        matches = find_graphs_of_image(sample.name, [names[index] for index in candidates])
        if len(matches) == 1:
            return graphs[candidates[matches[0]]]
        raise InputError(
            f"{sample.labels} has no graph for {sample.images[0]}, only for {format_list(names, 4) or 'no image'}. "
            "Name a graph as its image, or move the image away."
        )


def read_labels(
    sample: Sample,
    image: Raster,
    data: CenterlineData,
    layout: Layout,
    open_graph_file: Callable[[Path], GraphFile],
    *,
    shared: bool,
) -> Labels:
    """Read the sample's mask or graph. A `shared` file labels other images too, so none of it need lie on this one."""
    path = sample.labels
    if suffix_of(path) in SUFFIXES:
        return _vectorize_mask(open_mask(path, (*data.mask_class, *data.ignore_values)), image, data, layout)
    graph = expand_bends(merge_duplicate_curves(open_graph_file(path).find_graph(sample, shared=shared)))
    if graph.axes > image.axes and "crs" not in graph.attributes and len(np.unique(graph.positions[:, 2])) > 1:
        raise InputError(f"{path} is a graph in 3D, but {image.path} is flat. Give it the volume that it is of.")
    graph = with_axes(graph, image.axes)
    if layout.patches:  # their coordinates are fractions of the sides, in the order of the array's axes
        if image.axes == 2:
            graph = swap_axes(graph)
        graph = graph.map_points(lambda points: points * image.size, float(image.size.mean())).with_attributes(
            unit=PIXEL
        )
    elif data.label_space == "pixel":
        graph = graph.with_attributes(unit=PIXEL, crs=None)
    elif data.label_space == "lps":
        graph = _lps_to_ras(graph)
    if "crs" in graph.attributes and image.affine.unit == PIXEL:
        raise InputError(
            f"{path} is in map coordinates, but {image.path} has no georeference. Use the GeoTIFF, or labels in pixels."
        )
    if (unit := graph.attributes.get("unit")) in METRES_PER_UNIT and image.affine.unit == PIXEL:
        raise InputError(
            f"{path} is in {unit}, but {image.path} records no pixel size. Save the image with it; or if the labels "
            "count pixels, set data.label_space to pixel."
        )
    return Labels(_place_on_image(graph, path, image, shared=shared))


def swap_axes(graph: Graph) -> Graph:
    """Return the graph with the order of its coordinates reversed, as from (y, x) to (x, y)."""
    return graph.map_points(lambda points: points[:, ::-1])


def _lps_to_ras(graph: Graph) -> Graph:
    return graph.map_points(lambda points: points * np.array([-1, -1, 1])[: graph.axes])


def _vectorize_mask(mask: Raster, image: Raster, data: CenterlineData, layout: Layout) -> Labels:
    require_same_size(mask, image)
    if image.affine.unit != PIXEL and not mask.affine.is_unset:
        corners = np.concatenate([np.diag(image.size), np.zeros((1, image.axes))])
        if (shift := norms(image.affine.to_pixels(mask.affine.to_world(corners)) - corners).max()) > 1:
            raise InputError(
                f"{mask.path} lies up to {shift:.0f} pixels off its image {image.path}, by their headers. Resample the "
                "mask onto the image's grid, or copy the image's header to it."
            )
    foreground, ignored = read_mask(mask, data.mask_class, (*data.ignore_values, *layout.ignored), _MASK_KEYS)
    graph = expand_bends(mask_to_graph(foreground, image.affine.spacing))
    return Labels(graph, ignored, np.count_nonzero(foreground) / foreground.size)


def _clip_to_image(graph: Graph, image: Raster) -> tuple[Graph, float]:
    """Return the part of the graph that is on the image, and the share of its length within two pixels of it."""
    spacing = image.affine.spacing
    whole = image.affine.map_to_image_frame(replace(graph, lengths=None))
    near = clip_to_box(whole, -2.5 * spacing, (image.size + 1.5) * spacing)
    share = float(near.polylines.lengths.sum()) / max(float(whole.polylines.lengths.sum()), 1e-300)
    return clip_to_box(near, -0.5 * spacing, (image.size - 0.5) * spacing), share


def _place_on_image(graph: Graph, path: Path, image: Raster, *, shared: bool) -> Graph:
    """Return the part of the graph that is on the image, or raise InputError if it seems to be misread or misplaced."""
    with report_geography_errors(path):
        inside, share = _clip_to_image(graph, image)
    # A map may well reach beyond one image of it.
    if share > _FITS or not len(graph.edges) or (share > 0 and ("crs" in graph.attributes or shared)):
        return inside
    readings = {"Its axes look swapped: give x (the column, or the longitude) first.": swap_axes(graph)}
    if graph.attributes.get("unit") != PIXEL and image.affine.unit != PIXEL and not shared:
        readings["It fits in pixels: set data.label_space to pixel."] = graph.with_attributes(unit=PIXEL)
        readings["It fits with x and y reversed, as ITK has them: set data.label_space to lps."] = _lps_to_ras(graph)
    for cure, reading in readings.items():
        try:
            _, reading_share = _clip_to_image(reading, image)
        except GeographyError:
            continue
        if reading_share > (_FITS_EXACTLY if share else _FITS_IN_PART):
            raise InputError(f"{path}: {1 - share:.0%} of its length lies off its image {image.path}. {cure}")
    if share < _FITS_IN_PART and not shared:
        graph_span = _format_span(graph.positions.min(0), graph.positions.max(0))
        image_span = _format_span(*image.affine.to_world(np.outer([0, 1], image.size - 1.0)))
        raise InputError(
            f"{path}: {1 - share:.0%} of its length lies off its image. It spans {graph_span}, and {image.path} "
            f"{image_span}. Check that they belong together, and are in the same units and CRS."
        )
    return inside


def _format_span(*corners: Floats) -> str:
    return " to ".join(f"({', '.join(f'{value:.7g}' for value in corner)})" for corner in corners)
