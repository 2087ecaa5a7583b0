"""GeoJSON: a LineString for each edge, and a Point for each node that has none."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.formats.common import check_node_count, drop_zero_z, parse_points, round_measurements
from unraster.graphs.formats.json_values import (
    Record,
    check_attributes,
    describe_unread_keys,
    edge_columns,
    node_columns,
    parse_edge_fields,
    parse_node_fields,
    parse_path_radii,
    to_records,
)
from unraster.graphs.formats.line_graphs import join_by_position
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms
from unraster.graphs.read_errors import FormatError

# Lines are taken to be in degrees if their median segment is short (a kilometre), or if it is not long (50 km) and
# they lie within one region.
_SHORT_SEGMENT, _LONG_SEGMENT, _REGION_WIDTH = 0.01, 0.5, 3.0
# Other tools' lengths and radii may be of whole roads, in any unit, or words. So only these keys of theirs are read.
_FOREIGN_KEYS = ("score", "label")


def to_text(graph: Graph) -> str:
    """Return the graph as a FeatureCollection on one line."""
    paths = graph.polylines
    edges = edge_columns(graph)
    if paths.radii is not None:
        edges["radii"] = paths.split(round_measurements(paths.radii))
    lines = zip(paths.split(paths.points), to_records(edges), strict=True)
    features = [_feature("LineString", line, properties) for line, properties in lines]
    isolated = np.flatnonzero(graph.degrees == 0).tolist()
    features += [_feature("Point", graph.positions[node].tolist(), {"node": node}) for node in isolated]

    document: dict[str, Any] = {"type": "FeatureCollection"}
    crs = graph.attributes.get("crs", geography.LON_LAT)
    if crs != geography.LON_LAT:
        is_wkt = "[" in crs
        crs_name = crs if is_wkt else f"urn:ogc:def:crs:{crs.replace(':', '::')}"
        document["crs"] = {"type": "name", "properties": {"name": crs_name}}
    # GIS programs ignore these members, and so see only a layer of lines.
    if nodes := node_columns(graph):
        document["unraster_nodes"] = to_records(nodes)
    if graph.directed:
        document["unraster_directed"] = True
    return json.dumps(document | {"unraster": graph.attributes, "features": features}, allow_nan=False) + "\n"


def _feature(kind: str, coordinates: list[Any], properties: Record) -> dict[str, Any]:
    return {"type": "Feature", "properties": properties, "geometry": {"type": kind, "coordinates": coordinates}}


@dataclass
class _Geometries:
    """The lines and points of a file, as its lists of coordinates."""

    lines: list[Any] = field(default_factory=list)
    line_properties: list[Record] = field(default_factory=list)
    points: list[Any] = field(default_factory=list)

    def add(self, geometry: Any, properties: Record) -> None:
        match geometry["type"] if geometry else None:
            case "GeometryCollection":
                for part in geometry["geometries"]:
                    self.add(part, properties)
            case "LineString":
                self._add_lines([geometry["coordinates"]], properties)
            case "MultiLineString":
                self._add_lines(geometry["coordinates"], properties)
            case "Point":
                self.points.append(geometry["coordinates"])
            case "Polygon" | "MultiPolygon":
                raise FormatError("it holds polygons, and a graph is made of lines. Rasterise them, and use that mask")
            case "MultiPoint" | None:
                pass
            case kind:
                raise FormatError(f"it holds a {kind!r}, which is not GeoJSON. Export it as that")

    def _add_lines(self, lines: list[Any], properties: Record) -> None:
        lines = [line for line in lines if len(line) > 1]
        self.lines += lines
        self.line_properties += [{**properties}] * len(lines)  # a TypeError if they are no JSON object


def from_document(document: dict[str, Any]) -> Graph:
    """Build a graph from parsed GeoJSON: a FeatureCollection, a Feature or a bare geometry."""
    geometries = _Geometries()
    try:
        for feature in document.get("features", [document]):
            geometries.add(feature.get("geometry", feature), feature.get("properties") or {})
        coordinates = [point[:3] for line in [*geometries.lines, geometries.points] for point in line]
        crs = document["crs"]["properties"]["name"] if document.get("crs") else None
    except AttributeError, KeyError, TypeError, RecursionError:
        raise FormatError("it is not GeoJSON as the standard has it. Export it again, as lines") from None

    unread = set()
    if len({len(point) for point in coordinates}) > 1:
        unread.add("a z that only some points have")
        coordinates = [point[:2] for point in coordinates]
    counts = np.array([len(line) for line in geometries.lines], np.int64)
    line_points, isolated = np.split(parse_points(coordinates, "its coordinates"), [counts.sum()])
    check_node_count(len(counts) + len(isolated))
    paths = Polylines(line_points, counts)

    is_ours = isinstance(document.get("unraster"), dict)
    graph = _from_node_ids(paths, geometries.line_properties, isolated, document) if is_ours else None
    if graph is None:
        if len(counts) and len(isolated) and not is_ours:
            unread.add("points beside its lines")
            isolated = isolated[:0]
        graph = _from_coordinates(paths, geometries.line_properties, isolated)
        graph = replace(graph, unread=graph.unread | unread)

    if is_ours:
        check_attributes(document["unraster"])
        graph = graph.with_attributes(**document["unraster"])
    elif crs is None and _looks_like_degrees(graph):
        crs = geography.LON_LAT
    crs = crs or graph.attributes.get("crs")
    return graph.with_attributes(crs=geography.canonical_name(str(crs)), unit="m") if crs else graph


def _from_coordinates(paths: Polylines, properties: list[Record], isolated: Floats) -> Graph:
    """Join the lines wherever they share a point."""
    graph, parent_lines = join_by_position(paths, isolated)
    edges = [{key: properties[line].get(key) for key in _FOREIGN_KEYS} for line in parent_lines.tolist()]
    unread = describe_unread_keys(properties, _FOREIGN_KEYS, "edge")
    return drop_zero_z(replace(graph, unread=unread, **parse_edge_fields(edges)))


def _from_node_ids(
    paths: Polylines, properties: list[Record], isolated: Floats, document: dict[str, Any]
) -> Graph | None:
    """Join the lines by the node ids that our files have. Return None if the lines have been edited since."""
    point_ids = [feature["properties"].get("node") for feature in document.get("features", ()) if _is_point(feature)]
    used_ids = [edge.get(end) for edge in properties for end in ("source", "target")] + point_ids
    if len(point_ids) != len(isolated) or not all(isinstance(node_id, int) for node_id in used_ids):
        return None
    node_ids, first_uses, indices = np.unique(np.array(used_ids, np.int64), return_index=True, return_inverse=True)
    used_positions = np.concatenate([paths.points[paths.ends.ravel()], isolated])
    positions = used_positions[first_uses]
    if not np.array_equal(positions[indices], used_positions):
        return None

    edges = indices[: 2 * len(properties)]
    paths = replace(paths, radii=parse_path_radii(properties, paths.counts.tolist()))
    radii = None
    if paths.radii is not None:
        radii = np.zeros(len(positions))
        np.maximum.at(radii, edges, paths.radii[~paths.inner])
    graph = Graph.from_edges(
        positions,
        edges,
        paths=paths if paths.inner.any() else None,
        radii=radii,
        directed=document.get("unraster_directed") is True,
        **parse_edge_fields(properties),
    )
    nodes = document.get("unraster_nodes")
    if not isinstance(nodes, list) or not all(isinstance(node, dict) for node in nodes):
        return graph
    if not len(node_ids) or node_ids[0] < 0 or node_ids[-1] >= len(nodes):
        return graph
    return replace(graph, **parse_node_fields([nodes[node_id] for node_id in node_ids], graph.axes))


def _is_point(feature: dict[str, Any]) -> bool:
    return (feature.get("geometry") or {}).get("type") == "Point" and isinstance(feature.get("properties"), dict)


def _looks_like_degrees(graph: Graph) -> bool:
    """The standard says that coordinates are degrees, but tools also save pixels and metres without saying so."""
    paths = graph.polylines
    points = graph.points[:, :2]
    if not len(graph.edges) or np.abs(points).max() > 180:
        return False
    starts = paths.segment_starts
    segment = np.median(norms(paths.points[starts + 1, :2] - paths.points[starts, :2]))
    return bool(segment < _SHORT_SEGMENT or (segment < _LONG_SEGMENT and np.ptp(points, axis=0).max() <= _REGION_WIDTH))
