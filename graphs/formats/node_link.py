"""NetworkX's node-link JSON, which holds everything that a `Graph` does."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates import crs as geography
from unraster.graphs.formats.common import check_node_count, node_indices, parse_points, round_measurements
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
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms
from unraster.graphs.read_errors import FormatError

_NODE_KEYS = ("id", "pos", "x", "y", "z", "label", "score", "radius", "box")
_EDGE_KEYS = ("source", "target", "u", "v", "key", "label", "score", "length", "radius", "path", "xy", "radii")


def to_document(graph: Graph) -> dict[str, Any]:
    """Return the graph as the dictionary that `networkx.node_link_graph` takes."""
    nodes = {"id": list(range(len(graph.positions))), "pos": graph.positions.tolist(), **node_columns(graph)}
    edges = edge_columns(graph)
    if (paths := graph.paths) is not None:
        edges["path"] = paths.split(paths.points)
        if paths.radii is not None:
            edges["radii"] = paths.split(round_measurements(paths.radii))
    ends = graph.edges if graph.directed else np.sort(graph.edges, 1)
    pair_ids = ends[:, 0] * np.int64(len(graph.positions)) + ends[:, 1]
    return {
        "directed": graph.directed,
        "multigraph": len(set(pair_ids.tolist())) < len(pair_ids),
        "graph": graph.attributes,
        "nodes": to_records(nodes),
        "edges": to_records(edges),
    }


def to_json_line(graph: Graph) -> str:
    """Return the graph as one line of JSON, with its line break."""
    return json.dumps(to_document(graph), allow_nan=False) + "\n"


def from_document(document: Any) -> Graph:
    """Build a graph from parsed JSON. The keys of other writers work too: links, x and y, u and v, xy, and epsg."""
    if not isinstance(document, dict):
        document = {}
    nodes = _require_records(document.get("nodes"))
    edges = _require_records(document.get("edges", document.get("links")))
    check_node_count(len(nodes))

    attributes = dict(document["graph"]) if isinstance(document.get("graph"), dict) else {}
    check_attributes(attributes)
    if document.get("epsg"):
        attributes.setdefault("crs", f"EPSG:{document['epsg']}")
    if attributes.get("crs"):
        attributes["crs"] = geography.canonical_name(str(attributes["crs"]))

    coordinates = [node["pos"] if "pos" in node else [node[axis] for axis in "xyz" if axis in node] for node in nodes]
    positions = parse_points(coordinates, "the nodes' positions (pos)")
    node_ids = [_parse_id(node.get("id", index)) for index, node in enumerate(nodes)]
    end_ids = [
        _parse_id(end)
        for edge in edges
        for end in (edge.get("source", edge.get("u")), edge.get("target", edge.get("v")))
    ]
    graph = Graph(
        positions=positions,
        edges=node_indices(node_ids, end_ids, "an edge").reshape(-1, 2),
        attributes=attributes,
        unread=describe_unread_keys(nodes, _NODE_KEYS, "node") | describe_unread_keys(edges, _EDGE_KEYS, "edge"),
        directed=document.get("directed") is True,
        **parse_node_fields(nodes, positions.shape[1]),
        **parse_edge_fields(edges),
    )
    return replace(graph, paths=_parse_paths(edges, graph))


def _require_records(value: object) -> list[Record]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise FormatError(
            'a graph has "nodes" like {"id": 0, "pos": [x, y]} and "edges" like {"source": 0, "target": 1}'
        )
    return value


def _parse_id(value: object) -> str:
    # A table that has been through pandas has 1.0 for 1.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _parse_paths(edges: list[Record], graph: Graph) -> Polylines | None:
    lines: list[Any] = [edge.get("path", edge.get("xy")) for edge in edges]
    if not any(lines):
        return None
    end_positions = graph.positions[graph.edges]
    lines = [line or straight for line, straight in zip(lines, end_positions.tolist(), strict=True)]
    if not all(isinstance(line, list) and len(line) > 1 for line in lines):
        raise FormatError("a path is a list of two or more points, from the edge's source to its target")
    points = parse_points([point for line in lines for point in line], "the points of paths")
    if points.shape[1] != graph.axes:
        raise FormatError(f"its nodes have {graph.axes} coordinates, and its paths {points.shape[1]}. Make them alike")
    counts = [len(line) for line in lines]
    paths = Polylines(points, np.array(counts), parse_path_radii(edges, counts))

    # An undirected graph that has been through NetworkX may list an edge's ends the other way round.
    tips = points[paths.ends]
    reverse = norms(tips - end_positions).sum(1) > norms(tips[:, ::-1] - end_positions).sum(1)
    return _extend_to_nodes(paths.select(np.arange(len(lines)), reverse), end_positions)


def _extend_to_nodes(paths: Polylines, end_positions: Floats) -> Polylines:
    """Add the nodes (E, 2, D) to the ends of those paths that leave them out, as some writers' do."""
    with_doubled_ends = np.repeat(np.arange(len(paths.points)), np.where(paths.inner, 1, 2))
    paths = paths.take_points(with_doubled_ends, paths.counts + 2)
    paths.points[paths.ends] = end_positions
    is_repeat = np.zeros(len(paths.points), bool)
    for end, beside in ((paths.first, paths.first + 1), (paths.last, paths.last - 1)):
        is_repeat[beside] |= np.isclose(paths.points[end], paths.points[beside], rtol=1e-12, atol=0).all(1)
    return paths.keep_bends(~is_repeat)
