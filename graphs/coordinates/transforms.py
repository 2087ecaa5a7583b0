"""Bringing graphs from files into the coordinates of an image, of a CRS, or of one another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from unraster.array_types import Ints
from unraster.errors import InputError
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, PIXEL, Affine
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.graph import Graph

_CROP_MARGIN = 2  # pixels by which a graph may reach beyond its image without being cropped
_MAX_EXTENTS_APART = 50  # two graphs that lie further apart than this are of different places
_MIN_EXTENT = 100  # that a tiny graph counts as having, in its own unit


@contextmanager
def report_geography_errors(source: object) -> Iterator[None]:
    """Turn a GeographyError in the block into an InputError that begins with `source`, usually a file."""
    try:
        yield
    except GeographyError as error:
        raise InputError(f"{source}: {error}.") from None


def with_axes(graph: Graph, axes: int) -> Graph:
    """Return the graph with 2 or 3 coordinates: z is dropped, or added as 0."""
    if graph.axes == axes:
        return graph
    return graph.map_points(lambda points: np.pad(points, ((0, 0), (0, 1)))[:, :axes])


def place_on_image(graph: Graph, image: Affine, size: Ints, *, pixels: bool) -> Graph:
    """Return the graph in the world coordinates of an image of `size` (x, y[, z]), or with `pixels` in its pixels.

    A graph without unit and CRS is taken to be in the image's world if it then lies on the image, and else in pixels.
    """
    unit = graph.attributes.get("unit")
    crs = graph.attributes.get("crs")
    if crs and image.unit == PIXEL:
        raise GeographyError("the graph is in map coordinates, but the image has no georeference. Name the GeoTIFF")
    if unit in METRES_PER_UNIT and image.unit == PIXEL:
        raise GeographyError(
            f"the graph is in {unit}, but the image records no pixel size. Name one that does with --image"
        )
    candidates = [graph]
    if unit is None and crs is None:
        candidates.append(graph.with_attributes(unit=PIXEL))
    for candidate in candidates:
        in_image_frame = image.map_to_image_frame(with_axes(candidate, len(size)))
        if not _overlaps_image(in_image_frame, image, size):
            continue
        is_in_pixels = candidate.attributes.get("unit") == PIXEL
        if not pixels and not is_in_pixels and crs in (None, image.crs) and unit in (None, image.unit):
            return graph.with_attributes(
                crs=image.crs, unit=image.unit, pixel_size=image.pixel_size
            )  # nothing is rounded
        return image.map_from_image_frame(in_image_frame, in_pixels=pixels)
    raise GeographyError("the graph lies off the image. Check that they belong together, and that x comes first")


def _overlaps_image(graph: Graph, image: Affine, size: Ints) -> bool:
    """Whether the bounding box of a graph in the image frame meets the image. An empty graph fits any image."""
    if not len(graph.positions):
        return True
    return bool(((graph.points.min(0) < size * image.spacing) & (graph.points.max(0) > -image.spacing)).all())


def crop_to_image(graph: Graph, image: Affine, size: Ints) -> Graph:
    """Return the part of a network, such as a whole map, that is on an image of `size`. A scene graph is not cut."""
    in_image_frame = image.map_to_image_frame(with_axes(graph, len(size)))
    pixels_from_centre = np.abs(in_image_frame.points / image.spacing - (size - 1) / 2)
    if graph.boxes is not None or (pixels_from_centre < size / 2 + _CROP_MARGIN).all():
        return graph
    from unraster.graphs.kdtree import KDTree
    from unraster.graphs.topology import clip_to_box, contract_chains

    cropped = clip_to_box(in_image_frame, -0.5 * image.spacing, (size - 0.5) * image.spacing)
    was_node = KDTree(in_image_frame.positions).query(cropped.positions)[0] == 0
    return image.map_from_image_frame(contract_chains(cropped, keep=was_node))


def pixels_to_metres(graph: Graph, pixel_size: float | None) -> Graph:
    """Scale a graph by the metres in a pixel. Return the graph itself if it has a unit of length, or that is None."""
    if pixel_size is None or graph.attributes.get("unit", PIXEL) not in (PIXEL, "unknown"):
        return graph
    return _change_unit(graph.with_attributes(pixel_size=graph.attributes.get("pixel_size", 1)), pixel_size, "m")


def _change_unit(graph: Graph, factor: float, unit: str) -> Graph:
    pixel_size = graph.attributes.get("pixel_size")
    if pixel_size:
        pixel_size *= factor
    return graph.map_points(lambda points: points * factor, factor).with_attributes(unit=unit, pixel_size=pixel_size)


def to_crs(graph: Graph, crs: str) -> Graph:
    """Reproject a graph to `crs`. One that has no CRS is declared to be in it."""
    crs = geography.canonical_name(crs)
    if "crs" in graph.attributes:
        return geography.reproject_graph(graph, crs)
    if graph.attributes.get("unit") == PIXEL:
        raise GeographyError("it is in pixels, which no CRS can place. Name its GeoTIFF with --image")
    return graph.with_attributes(crs=crs, unit="m")


def with_lengths(graph: Graph) -> Graph:
    """Measure the edges, in metres on a map, unless the graph has lengths already, is directed or is a molecule."""
    if graph.lengths is not None or graph.directed or graph.attributes.get("unit") == "angstrom":
        return graph
    to_measure = geography.reproject_graph(graph, geography.metric_crs(graph)) if "crs" in graph.attributes else graph
    return replace(graph, lengths=to_measure.polylines.lengths)


def to_common_frame(predicted: Graph, truth: Graph) -> tuple[Graph, Graph]:
    """Return both graphs in the truth's unit, or in metres if they are on a map; and check that they are of one place.

    A graph without unit and CRS is taken to be in the other's.
    """
    predicted, truth = _match_frames(predicted, truth)
    if len(predicted.edges) and len(truth.edges):
        apart = np.abs(predicted.points.mean(0) - truth.points.mean(0)).max()
        extent = max(_MIN_EXTENT, *(float(np.ptp(graph.points, axis=0).max()) for graph in (predicted, truth)))
        if apart > _MAX_EXTENTS_APART * extent:
            raise GeographyError(
                f"they lie {apart:.3g} apart, and are of different places. Check their CRS, and that x comes first"
            )
    return predicted, truth


def _match_frames(predicted: Graph, truth: Graph) -> tuple[Graph, Graph]:
    frames = [graph.attributes for graph in (predicted, truth) if len(graph.positions)]
    units = {frame["unit"] for frame in frames if "unit" in frame} - {"unknown"}
    if len(units) > 1 and not units <= METRES_PER_UNIT.keys():
        raise GeographyError(
            f"one is in the unit {min(units)!r} and the other in {max(units)!r}. Name their image with --image"
        )
    if crs_names := [frame["crs"] for frame in frames if "crs" in frame]:
        predicted = with_axes(predicted, 2).with_attributes(crs=predicted.attributes.get("crs", crs_names[0]))
        truth = with_axes(truth, 2).with_attributes(crs=truth.attributes.get("crs", crs_names[0]))
        target = geography.metric_crs(truth if len(truth.positions) else predicted)
        return geography.reproject_graph(predicted, target), geography.reproject_graph(truth, target)
    if len(units) > 1:
        factor = METRES_PER_UNIT[predicted.attributes["unit"]] / METRES_PER_UNIT[truth.attributes["unit"]]
        predicted = _change_unit(predicted, factor, truth.attributes["unit"])
    axes = max(predicted.axes, truth.axes)
    return with_axes(predicted, axes), with_axes(truth, axes)
