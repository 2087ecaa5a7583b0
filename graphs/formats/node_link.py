"""NetworkX's node-link JSON, which holds all that a `Graph` does."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import crs as geography
from ..graph import Graph
from ..paths import Paths, norms
from .parts import FormatError, column, edge_fields, edge_properties, path_radii, points_of, records, rows_of, short


def node_link(graph: Graph) -> dict[str, Any]:
    nodes: dict[str, list[Any]] = {"id": list(range(len(graph.positions))), "pos": graph.positions.tolist()}
    if (graph.labels != "").any():
        nodes["label"] = graph.labels.tolist()
    if graph.node_scores is not None:
        nodes["score"] = graph.node_scores.astype(np.float64).round(4).tolist()
    if graph.radii is not None:
        nodes["radius"] = short(graph.radii).tolist()
    if graph.boxes is not None:
        nodes["box"] = graph.boxes.tolist()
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


def read_lines(path: Path) -> list[Graph]:
    with path.open(encoding="utf-8-sig") as lines:
        return [from_document(parse(line, number)) for number, line in enumerate(lines, 1) if line.strip()]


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
    places = [node["pos"] if "pos" in node else [node[axis] for axis in "xyz" if axis in node] for node in nodes]
    ids = [str(node.get("id", row)) for row, node in enumerate(nodes)]
    ends = [
        str(edge.get(name, edge.get(other))) for edge in edges for name, other in (("source", "u"), ("target", "v"))
    ]
    attributes = dict(document["graph"]) if isinstance(document.get("graph"), dict) else {}
    if crs := attributes.get("crs", document.get("epsg") and f"EPSG:{document['epsg']}"):
        attributes["crs"] = geography.name(str(crs))
    graph = Graph(
        positions=points_of(places, "the nodes' positions (pos)"),
        labels=np.array([str(node.get("label", "")) for node in nodes], np.str_),
        edges=rows_of(ids, ends, "an edge").reshape(-1, 2),
        node_scores=column(nodes, "score"),
        radii=column(nodes, "radius"),
        attributes=attributes,
        directed=document.get("directed") is True,
        **edge_fields(edges),
    )
    return replace(graph, boxes=_boxes(nodes, graph.axes), paths=_paths(edges, graph))


def _boxes(nodes: list[dict[str, Any]], axes: int) -> Any:
    if not any("box" in node for node in nodes):
        return None
    if not all(isinstance(node.get("box"), list) and len(node["box"]) == 2 * axes for node in nodes):
        raise FormatError("if one node has a box, each needs one, as its lowest corner and then its highest")
    corners = points_of([node["box"][at : at + axes] for node in nodes for at in (0, axes)], "the corners of boxes")
    if not (corners[::2] <= corners[1::2]).all():
        raise FormatError("a box ends before it begins. Give [x0, y0, x1, y1], not a width and a height")
    return corners.reshape(len(nodes), -1)


def _paths(edges: list[dict[str, Any]], graph: Graph) -> Paths | None:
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
    paths = Paths(points, np.array(counts), path_radii(edges, counts))
    # An undirected graph that has been through NetworkX may list an edge's ends the other way round.
    tips, nodes = points[np.stack([paths.first, paths.last], 1)], graph.positions[graph.edges]
    paths = paths.select(np.arange(len(lines)), norms(tips - nodes).sum(1) > norms(tips[:, ::-1] - nodes).sum(1))
    # And some paths leave their ends out.

    rows = np.repeat(np.arange(len(points)), 1 + ~paths.inner)
    whole = Paths(paths.points[rows], paths.counts + 2, None if paths.radii is None else paths.radii[rows])
    whole.points[whole.first], whole.points[whole.last] = nodes.swapaxes(0, 1)
    doubled = np.zeros(len(rows), bool)
    for end, beside in ((whole.first, whole.first + 1), (whole.last, whole.last - 1)):
        doubled[beside] |= np.isclose(whole.points[end], whole.points[beside], rtol=1e-12, atol=0).all(1)
    return whole.keeping(~doubled)
