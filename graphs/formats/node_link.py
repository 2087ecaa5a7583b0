"""NetworkX's node-link JSON, which holds all that a `Graph` does."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from unraster.graphs.coordinates import crs as geography
from unraster.graphs.formats.common import (
    FormatError,
    checked_attributes,
    column,
    edge_fields,
    edge_properties,
    label_of,
    other_keys,
    path_radii,
    points_of,
    records,
    require_few_nodes,
    rows_of,
    short,
)
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms

_NODE_KEYS = ("id", "pos", "x", "y", "z", "label", "score", "radius", "box")
_EDGE_KEYS = ("source", "target", "u", "v", "key", "label", "score", "length", "radius", "path", "xy", "radii")


def node_values(graph: Graph) -> dict[str, list[Any]]:
    """What is known of each node beside its position, by the name that it has in a file."""
    values: dict[str, list[Any]] = {}
    if (graph.labels != "").any():
        values["label"] = graph.labels.tolist()
    if graph.node_scores is not None:
        values["score"] = graph.node_scores.astype(np.float64).round(4).tolist()
    if graph.radii is not None:
        values["radius"] = short(graph.radii).tolist()
    if graph.boxes is not None:
        values["box"] = graph.boxes.tolist()
    return values


def node_fields(nodes: list[dict[str, Any]], axes: int) -> dict[str, Any]:
    """The inverse of `node_values`, as fields of a `Graph`."""
    return {
        "labels": np.array([label_of(node) for node in nodes], np.str_),
        "node_scores": column(nodes, "score"),
        "radii": column(nodes, "radius"),
        "boxes": _boxes(nodes, axes),
    }


def node_link(graph: Graph) -> dict[str, Any]:
    nodes = {"id": list(range(len(graph.positions))), "pos": graph.positions.tolist(), **node_values(graph)}
    edges = edge_properties(graph)
    if (paths := graph.paths) is not None:
        edges["path"] = paths.split(paths.points)
        if paths.radii is not None:
            edges["radii"] = paths.split(short(paths.radii))
    pairs = (graph.edges if graph.directed else np.sort(graph.edges, 1)) @ (len(graph.positions), 1)
    kind = {"directed": graph.directed, "multigraph": len(set(pairs.tolist())) < len(pairs)}
    return {**kind, "graph": graph.attributes, "nodes": records(nodes), "edges": records(edges)}


def json_line(graph: Graph) -> str:
    return json.dumps(node_link(graph), allow_nan=False) + "\n"


def parse(text: bytes | str, line: int | None = None) -> Any:
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise FormatError(f"line {line or error.lineno}, column {error.colno} is not JSON: {error.msg}") from None
    except RecursionError:
        raise FormatError(
            "its JSON is nested hundreds deep, which no graph is. Check that it is the right file"
        ) from None
    except UnicodeDecodeError:
        raise
    except ValueError as error:  # a number of thousands of digits
        raise FormatError(f"it is not JSON that can be read ({str(error).partition(';')[0]})") from None


def _id_of(value: object) -> str:
    """A table that has been through pandas has 1.0 for 1."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def from_document(document: Any) -> Graph:
    """Also takes the names that other writers use: links, x and y, u and v, xy, epsg."""
    document = document if isinstance(document, dict) else {}
    nodes, edges = document.get("nodes"), document.get("edges", document.get("links"))
    if not all(isinstance(items, list) and all(isinstance(item, dict) for item in items) for items in (nodes, edges)):
        raise FormatError(
            'a graph has "nodes" like {"id": 0, "pos": [x, y]} and "edges" like {"source": 0, "target": 1}'
        )
    assert nodes is not None
    assert edges is not None
    require_few_nodes(len(nodes))
    places = [node["pos"] if "pos" in node else [node[axis] for axis in "xyz" if axis in node] for node in nodes]
    ids = [_id_of(node.get("id", row)) for row, node in enumerate(nodes)]
    ends = [
        _id_of(edge.get(name, edge.get(other))) for edge in edges for name, other in (("source", "u"), ("target", "v"))
    ]
    attributes = checked_attributes(dict(document["graph"])) if isinstance(document.get("graph"), dict) else {}
    if crs := attributes.get("crs", document.get("epsg") and f"EPSG:{document['epsg']}"):
        attributes["crs"] = geography.name(str(crs))
    positions = points_of(places, "the nodes' positions (pos)")
    graph = Graph(
        positions=positions,
        edges=rows_of(ids, ends, "an edge").reshape(-1, 2),
        attributes=attributes,
        unread=other_keys(nodes, _NODE_KEYS, "node") | other_keys(edges, _EDGE_KEYS, "edge"),
        directed=document.get("directed") is True,
        **node_fields(nodes, positions.shape[1]),
        **edge_fields(edges),
    )
    return replace(graph, paths=_paths(edges, graph))


def _boxes(nodes: list[dict[str, Any]], axes: int) -> Any:
    if not any(node.get("box") is not None for node in nodes):
        return None
    if not all(isinstance(node.get("box"), list) and len(node["box"]) == 2 * axes for node in nodes):
        raise FormatError("if one node has a box, each needs one, as its lowest corner and then its highest")
    corners = points_of([node["box"][at : at + axes] for node in nodes for at in (0, axes)], "the corners of boxes")
    if not (corners[::2] <= corners[1::2]).all():
        raise FormatError("a box ends before it begins. Give [x0, y0, x1, y1], not a width and a height")
    return corners.reshape(len(nodes), -1)


def _paths(edges: list[dict[str, Any]], graph: Graph) -> Polylines | None:
    lines: list[Any] = [edge.get("path", edge.get("xy")) for edge in edges]
    if not any(lines):
        return None
    lines = [line or straight for line, straight in zip(lines, graph.positions[graph.edges].tolist(), strict=True)]
    if not all(isinstance(line, list) and len(line) > 1 for line in lines):
        raise FormatError("a path is a list of two or more points, from the edge's source to its target")
    points = points_of([point for line in lines for point in line], "the points of paths")
    if points.shape[1] != graph.axes:
        raise FormatError(f"its nodes have {graph.axes} coordinates, and its paths {points.shape[1]}. Make them alike")
    counts = [len(line) for line in lines]
    paths = Polylines(points, np.array(counts), path_radii(edges, counts))
    # An undirected graph that has been through NetworkX may list an edge's ends the other way round.
    tips, nodes = points[np.stack([paths.first, paths.last], 1)], graph.positions[graph.edges]
    paths = paths.select(np.arange(len(lines)), norms(tips - nodes).sum(1) > norms(tips[:, ::-1] - nodes).sum(1))
    # And some paths leave their ends out.

    rows = np.repeat(np.arange(len(points)), 1 + ~paths.inner)
    whole = Polylines(paths.points[rows], paths.counts + 2, None if paths.radii is None else paths.radii[rows])
    whole.points[whole.first], whole.points[whole.last] = nodes.swapaxes(0, 1)
    doubled = np.zeros(len(rows), bool)
    for end, beside in ((whole.first, whole.first + 1), (whole.last, whole.last - 1)):
        doubled[beside] |= np.isclose(whole.points[end], whole.points[beside], rtol=1e-12, atol=0).all(1)
    return whole.keeping(~doubled)
