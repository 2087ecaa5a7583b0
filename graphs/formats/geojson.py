"""GeoJSON: a LineString for each edge, and a Point for each node that has none."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.formats.common import (
    FormatError,
    checked_attributes,
    edge_fields,
    edge_properties,
    from_lines,
    other_keys,
    path_radii,
    points_of,
    records,
    require_few_nodes,
    short,
    without_flat_z,
)
from unraster.graphs.formats.node_link import node_fields, node_values
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms

# A line in degrees has segments below a kilometre, or else lies within a region; and none has a typical one of 50 km.
_FINE_STEP, _LONGEST_STEP, _WIDEST_REGION = 0.01, 0.5, 3.0


def text(graph: Graph) -> str:
    paths, lone = graph.polylines, (graph.degrees == 0).nonzero()[0]
    more = {} if paths.radii is None else {"radii": paths.split(short(paths.radii))}
    lines = zip(records(edge_properties(graph) | more), paths.split(paths.points), strict=True)
    points = zip(lone.tolist(), graph.positions[lone].tolist(), strict=True)
    features = [_feature("LineString", line, properties) for properties, line in lines]
    features += [_feature("Point", point, {"node": node}) for node, point in points]
    document: dict[str, Any] = {"type": "FeatureCollection"}
    if (crs := graph.attributes.get("crs", geography.LON_LAT)) != geography.LON_LAT:
        name = crs if "[" in crs else f"urn:ogc:def:crs:{crs.replace(':', '::')}"
        document["crs"] = {"type": "name", "properties": {"name": name}}
    # GIS programs pass these by, and so see a layer of lines.
    if values := node_values(graph):
        document["unraster_nodes"] = records(values)
    if graph.directed:
        document["unraster_directed"] = True
    return json.dumps(document | {"unraster": graph.attributes, "features": features}, allow_nan=False) + "\n"


def _feature(kind: str, coordinates: list[Any], properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": {"type": kind, "coordinates": coordinates}}


def from_document(document: dict[str, Any]) -> Graph:
    lines: list[list[Any]] = []
    properties: list[dict[str, Any]] = []
    lone: list[Any] = []
    try:
        for feature in document.get("features", [document]):
            _collect(feature.get("geometry", feature), feature.get("properties") or {}, lines, properties, lone)
        points = [point[:3] for line in [*lines, lone] for point in line]
        crs = (document.get("crs") or {"properties": {"name": None}})["properties"]["name"]
    except AttributeError, KeyError, TypeError, RecursionError:
        raise FormatError("it is not GeoJSON as the standard has it. Export it again, as lines") from None
    if mixed := len({len(point) for point in points}) > 1:
        points = [point[:2] for point in points]
    counts = np.array([len(line) for line in lines], np.int64)
    on_lines, alone = np.split(points_of(points, "its coordinates"), [counts.sum()])
    paths = Polylines(on_lines, counts)

    ours = isinstance(attributes := document.get("unraster"), dict)
    require_few_nodes(len(lines) + len(lone))
    if not (ours and (graph := _as_numbered(paths, properties, alone, document))):
        graph, parents = from_lines(paths, alone if ours or not lines else None)
        # Other tools' lengths and radii may be of whole roads, in any unit, or words.
        fields = edge_fields(
            [{key: properties[line].get(key) for key in ("score", "label")} for line in parents.tolist()]
        )
        graph = without_flat_z(replace(graph, edge_scores=fields["edge_scores"], edge_labels=fields["edge_labels"]))
        others = {"points beside its lines": lines and lone and not ours, "a z that only some points have": mixed}
        unread = other_keys(properties, ("score", "label"), "edge") | {name for name, there in others.items() if there}
        graph = replace(graph, unread=unread)
    if crs is None and not ours and _may_be_degrees(graph):
        crs = geography.LON_LAT
    graph = graph.described(**checked_attributes(attributes)) if isinstance(attributes, dict) else graph
    crs = crs or graph.attributes.get("crs")
    return graph.described(crs=geography.name(str(crs)), unit="m") if crs else graph


def _collect(geometry: Any, own: dict[str, Any], lines: list[Any], properties: list[Any], lone: list[Any]) -> None:
    kind = geometry["type"] if geometry else None
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            _collect(part, own, lines, properties, lone)
    elif kind in ("LineString", "MultiLineString"):
        found = [geometry["coordinates"]] if kind == "LineString" else geometry["coordinates"]
        lines += (found := [line for line in found if len(line) > 1])
        properties += [dict(own)] * len(found)
    elif kind == "Point":
        lone.append(geometry["coordinates"])
    elif kind in ("Polygon", "MultiPolygon"):
        raise FormatError("it holds polygons, and a graph is made of lines. Rasterise them, and use that mask")
    elif kind not in (None, "MultiPoint"):
        raise FormatError(f"it holds a {kind!r}, which is not GeoJSON. Export it as that")


def _as_numbered(
    paths: Polylines, properties: list[dict[str, Any]], lone: Floats, document: dict[str, Any]
) -> Graph | None:
    """A file of ours says which nodes an edge joins. That holds unless the lines have been edited since."""
    points = [feature["properties"].get("node") for feature in document.get("features", ()) if _is_point(feature)]
    numbers = [*(each.get(end) for each in properties for end in ("source", "target")), *points]
    if len(points) != len(lone) or not all(isinstance(number, int) for number in numbers):
        return None
    ids, first, rows = np.unique(np.array(numbers, np.int64), return_index=True, return_inverse=True)
    places = np.concatenate([paths.points[np.stack([paths.first, paths.last], 1).ravel()], lone])
    if not np.array_equal(places[first][rows], places):
        return None
    edges = rows[: 2 * len(properties)]
    paths, radii = replace(paths, radii=path_radii(properties, paths.counts.tolist())), None
    if paths.radii is not None and len(edges):
        np.maximum.at(radii := np.zeros(len(first)), edges, paths.radii[~paths.inner])
    graph = Graph.plain(
        places[first], edges, paths=paths if paths.inner.any() else None, radii=radii, **edge_fields(properties)
    )
    nodes = document.get("unraster_nodes")
    if (
        isinstance(nodes, list)
        and len(ids)
        and 0 <= ids[0] <= ids[-1] < len(nodes)
        and all(isinstance(each, dict) for each in nodes)
    ):
        graph = replace(graph, **node_fields([nodes[number] for number in ids], graph.axes))
    return replace(graph, directed=document.get("unraster_directed") is True)


def _is_point(feature: dict[str, Any]) -> bool:
    return (feature.get("geometry") or {}).get("type") == "Point" and isinstance(feature.get("properties"), dict)


def _may_be_degrees(graph: Graph) -> bool:
    """The standard says that they are, but tools save pixels and metres without a word."""
    paths, points = graph.polylines, graph.points[:, :2]
    steps = norms(paths.points[paths.segments + 1, :2] - paths.points[paths.segments, :2])
    if not len(steps) or np.abs(points).max() > 180:
        return False
    step = np.median(steps)
    return bool(step < _FINE_STEP or (step < _LONGEST_STEP and np.ptp(points, axis=0).max() <= _WIDEST_REGION))
