"""Bringing graphs from files into one another's coordinates."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from unraster.array_types import Ints
from unraster.errors import InputError
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.coordinates.affine import METRES, PIXEL, Affine
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.graph import Graph


@contextmanager
def blamed_on(source: object) -> Iterator[None]:
    try:
        yield
    except GeographyError as error:
        raise InputError(f"{source}: {error}.") from None


def with_axes(graph: Graph, axes: int) -> Graph:
    """With z dropped, or added as 0."""
    if graph.axes == axes:
        return graph
    return graph.mapped(lambda points: np.pad(points, ((0, 0), (0, 1)))[:, :axes])


def on_image(graph: Graph, image: Affine, size: Ints, *, pixels: bool) -> Graph:
    """In the image's coordinates, or with `pixels` in its pixels. One that names no frame is in whichever fits."""
    unit, crs = graph.attributes.get("unit"), graph.attributes.get("crs")
    if crs and image.unit == PIXEL:
        raise GeographyError("the graph is in map coordinates, but the image has no georeference. Name the GeoTIFF")
    if unit in METRES and image.unit == PIXEL:
        raise GeographyError(
            f"the graph is in {unit}, but the image records no pixel size. Name one that does with --image"
        )
    for reading in (graph, *[graph.described(unit=PIXEL)] * (unit is None and crs is None)):
        located = image.located(with_axes(reading, len(size)))
        starts, ends = (
            np.minimum.reduce(located.points, initial=np.inf),
            np.maximum.reduce(located.points, initial=-np.inf),
        )
        if not len(graph.positions) or ((starts < size * image.spacing) & (ends > -image.spacing)).all():
            if (
                not pixels
                and reading.attributes.get("unit") != PIXEL
                and crs in (None, image.crs)
                and unit in (None, image.unit)
            ):
                return graph.described(crs=image.crs, unit=image.unit, pixel_size=image.pixel_size)
            return image.placed(located, in_pixels=pixels)
    raise GeographyError("the graph lies off the image. Check that they belong together, and that x comes first")


def within(graph: Graph, image: Affine, size: Ints) -> Graph:
    """Of a network that reaches beyond the image, as a whole map does, the part that is on it."""
    located, spacing = image.located(with_axes(graph, len(size))), image.spacing
    if graph.boxes is not None or (np.abs(located.points / spacing - (size - 1) / 2) < size / 2 + 2).all():
        return graph
    from unraster.graphs.kdtree import KDTree
    from unraster.graphs.topology import clipped, contracted

    cut = clipped(located, -0.5 * spacing, (size - 0.5) * spacing)
    return image.placed(contracted(cut, keep=KDTree(located.positions).query(cut.positions)[0] == 0))


def in_metres(graph: Graph, pixel_size: float | None) -> Graph:
    if pixel_size is None or graph.attributes.get("unit", PIXEL) not in (PIXEL, "unknown"):
        return graph
    return _scaled(graph.described(pixel_size=graph.attributes.get("pixel_size", 1)), pixel_size, "m")


def _scaled(graph: Graph, factor: float, unit: str) -> Graph:
    pixel_size = graph.attributes.get("pixel_size")
    return graph.mapped(lambda points: points * factor, factor).described(
        unit=unit, pixel_size=pixel_size and pixel_size * factor
    )


def in_crs(graph: Graph, name: str) -> Graph:
    crs = geography.name(name)
    if "crs" in graph.attributes:
        return geography.reprojected(graph, crs)
    if graph.attributes.get("unit") == PIXEL:
        raise GeographyError("it is in pixels, which no CRS can place. Name its GeoTIFF with --image")
    return graph.described(crs=crs, unit="m")


def with_lengths(graph: Graph) -> Graph:
    """Those of a network's edges, unless its file has stated them."""
    if graph.lengths is not None or graph.directed or graph.attributes.get("unit") == "angstrom":
        return graph
    measured = geography.reprojected(graph, geography.metric(graph)) if "crs" in graph.attributes else graph
    return replace(graph, lengths=measured.polylines.lengths)


def comparable(predicted: Graph, truth: Graph) -> tuple[Graph, Graph]:
    predicted, truth = _in_one_frame(predicted, truth)
    if len(predicted.edges) and len(truth.edges):
        apart = np.abs(predicted.points.mean(0) - truth.points.mean(0)).max()
        if apart > 50 * max(100, *(np.ptp(graph.points, axis=0).max() for graph in (predicted, truth))):
            raise GeographyError(
                f"they lie {apart:.3g} apart, and are of different places. Check their CRS, and that x comes first"
            )
    return predicted, truth


def _in_one_frame(predicted: Graph, truth: Graph) -> tuple[Graph, Graph]:
    """Both in the truth's unit, or in metres if they are on a map. A graph that names no frame is in the other's."""
    graphs = [predicted, truth]
    told = [graph.attributes for graph in graphs if len(graph.positions)]
    units = {each["unit"] for each in told if "unit" in each} - {"unknown"}
    if len(units) > 1 and not units <= METRES.keys():
        raise GeographyError(
            f"one is in the unit {min(units)!r} and the other in {max(units)!r}. Name their image with --image"
        )
    if maps := [each["crs"] for each in told if "crs" in each]:
        graphs = [with_axes(graph, 2).described(crs=graph.attributes.get("crs", maps[0])) for graph in graphs]
        target = geography.metric(graphs[1] if len(truth.positions) else graphs[0])
        return geography.reprojected(graphs[0], target), geography.reprojected(graphs[1], target)
    if len(units) > 1:
        factor = METRES[predicted.attributes["unit"]] / METRES[truth.attributes["unit"]]
        predicted = _scaled(predicted, factor, truth.attributes["unit"])
    axes = max(predicted.axes, truth.axes)
    return with_axes(predicted, axes), with_axes(truth, axes)
