"""An image's mask or graph file as centre lines on that image, or the reason why they do not belong together."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unraster.array_types import Mask
from unraster.configs.centerlines import NetworkData
from unraster.dataloading.io.folders import Layout, Sample
from unraster.dataloading.io.masks import open_mask, read_mask, require_same_size
from unraster.dataloading.io.pairing import named_for
from unraster.dataloading.io.rasters import SUFFIXES, Raster, suffix_of
from unraster.errors import InputError, format_list
from unraster.graphs.coordinates.affine import METRES, PIXEL
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.coordinates.transforms import blamed_on, with_axes
from unraster.graphs.formats import read_graphs, source_name
from unraster.graphs.graph import Graph
from unraster.graphs.merge_duplicates import as_network
from unraster.graphs.polylines import norms
from unraster.graphs.topology import clipped, expanded
from unraster.graphs.vectorize.skeleton import mask_to_graph

_KEYS = ("data.mask_class", "data.ignore_values")


class Labels(NamedTuple):
    graph: Graph  # of straight edges, in the image's pixels times their spacing
    ignored: Mask | None = None  # as large as the image
    covered: float = 0.0  # the share of the image that a mask marks


def read_labels(
    sample: Sample,
    image: Raster,
    data: NetworkData,
    layout: Layout,
    graphs_in: Callable[[Path], NamedGraphs],
    shared: bool,
) -> Labels:
    """A `shared` file labels other images too, so that nothing of it need lie on this one."""
    path = sample.labels
    if suffix_of(path) in SUFFIXES:
        return _from_mask(open_mask(path, (*data.mask_class, *data.ignore_values)), image, data, layout)
    graph = expanded(as_network(_graph_of(sample, graphs_in(path), shared)))
    if graph.axes > image.axes and "crs" not in graph.attributes and len(np.unique(graph.positions[:, 2])) > 1:
        raise InputError(f"{path} is a graph in 3D, but {image.path} is flat. Give it the volume that it is of.")
    graph = with_axes(graph, image.axes)
    if layout.patches:  # shares of the sides, in the order of the array's axes
        order = slice(None, None, -1 if image.axes == 2 else 1)
        graph = graph.mapped(lambda points: points[:, order] * image.size, float(image.size.mean())).described(
            unit=PIXEL
        )
    elif data.label_space == "pixel":
        graph = graph.described(unit=PIXEL, crs=None)
    elif data.label_space == "lps":
        graph = _from_lps(graph)
    if "crs" in graph.attributes and image.affine.unit == PIXEL:
        raise InputError(
            f"{path} is in map coordinates, but {image.path} has no georeference. Use the GeoTIFF, or labels in pixels."
        )
    if (unit := graph.attributes.get("unit")) in METRES and image.affine.unit == PIXEL:
        raise InputError(
            f"{path} is in {unit}, but {image.path} records no pixel size. Save the image with it; or if the labels "
            "count pixels, set data.label_space to pixel."
        )
    return Labels(_on_image(graph, path, image, shared))


class NamedGraphs:
    """The graphs of a file, to be found by the names of their images."""

    def __init__(self, path: Path) -> None:
        self.graphs = read_graphs(path)
        self.names = [source_name(graph) for graph in self.graphs]
        self._by_last_word = defaultdict(list)
        for place, name in enumerate(self.names):
            self._by_last_word[name.rpartition("_")[2]].append(place)

    def places_of(self, image: str) -> list[int]:
        near = self._by_last_word[image.rpartition("_")[2]]
        return [near[place] for place in named_for(image, [self.names[place] for place in near])]


def _graph_of(sample: Sample, file: NamedGraphs, shared: bool) -> Graph:
    """In a file of several graphs, an image's is the one whose source has its name."""
    graphs, names = file.graphs, file.names
    if len(graphs) == 1 and not (shared and graphs[0].attributes.get("unit") == PIXEL):
        numbers = {tuple(re.findall(r"(\d+)\D*$", name)) for name in (*names, sample.name)} - {()}
        if sample.labels.suffix.lower() != ".csv" or len(numbers) < 2:
            return graphs[0]
    if len(places := file.places_of(sample.name)) == 1:
        return graphs[places[0]]
    raise InputError(
        f"{sample.labels} has no graph for {sample.images[0]}, only for {format_list(names, 4) or 'no image'}. Name a "
        "graph as its image, or move the image away."
    )


def _from_mask(mask: Raster, image: Raster, data: NetworkData, layout: Layout) -> Labels:
    require_same_size(mask, image)
    ours, theirs = image.affine, mask.affine
    if ours.unit != PIXEL and not theirs.is_unset:
        corners = np.concatenate([np.diag(image.size), [0 * image.size]]).astype(float)
        if (apart := norms(ours.to_pixels(theirs.to_world(corners)) - corners).max()) > 1:
            raise InputError(
                f"{mask.path} lies up to {apart:.0f} pixels off its image {image.path}, by their headers. Resample the "
                "mask onto the image's grid, or copy the image's header to it."
            )
    network, ignored = read_mask(mask, data.mask_class, (*data.ignore_values, *layout.ignored), _KEYS)
    covered = np.count_nonzero(network) / network.size
    return Labels(expanded(mask_to_graph(network, ours.spacing)), ignored, covered)


def _from_lps(graph: Graph) -> Graph:
    return graph.mapped(lambda points: points * np.array([-1, -1, 1])[: graph.axes])


def swapped(graph: Graph) -> Graph:
    return graph.mapped(lambda points: points[:, ::-1])


def _on_image(graph: Graph, path: Path, image: Raster, shared: bool) -> Graph:
    spacing = image.affine.spacing

    def tried(candidate: Graph) -> tuple[Graph, float]:
        """What is on the image, and the share of the length that is on it or within two pixels."""
        located = image.affine.located(replace(candidate, lengths=None))
        near = clipped(located, -2.5 * spacing, (image.size + 1.5) * spacing)
        share = near.polylines.lengths.sum() / max(located.polylines.lengths.sum(), 1e-300)
        return clipped(near, -0.5 * spacing, (image.size - 0.5) * spacing), share

    with blamed_on(path):
        inside, share = tried(graph)
    # A map may well reach beyond one image of it.
    if share > 0.97 or not len(graph.edges) or (share > 0 and ("crs" in graph.attributes or shared)):
        return inside
    cures = {"Its axes look swapped: give x (the column, or the longitude) first.": swapped(graph)}
    if graph.attributes.get("unit") != PIXEL and image.affine.unit != PIXEL and not shared:
        cures["It fits in pixels: set data.label_space to pixel."] = graph.described(unit=PIXEL)
        cures["It fits with x and y reversed, as ITK has them: set data.label_space to lps."] = _from_lps(graph)
    for cure, candidate in cures.items():
        try:
            if tried(candidate)[1] > (0.99 if share else 0.5):
                raise InputError(f"{path}: {1 - share:.0%} of its length lies off its image {image.path}. {cure}")
        except GeographyError:
            continue
    if share < 0.5 and not shared:
        low, high = (
            ", ".join(f"{each:.7g}" for each in corner) for corner in (graph.positions.min(0), graph.positions.max(0))
        )
        first, last = (
            ", ".join(f"{each:.7g}" for each in corner)
            for corner in image.affine.to_world(np.outer([0, 1], image.size - 1.0))
        )
        raise InputError(
            f"{path}: {1 - share:.0%} of its length lies off its image. It spans ({low}) to ({high}), and {image.path} "
            f"({first}) to ({last}). Check that they belong together, and are in the same units and CRS."
        )
    return inside
