"""What the JSON layouts share: parsing, and the values of nodes and edges under the keys that they have in a file."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.formats.common import parse_column, parse_points, round_measurements
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError

type Record = dict[str, Any]  # one node or edge
type Columns = dict[str, list[Any]]  # by key, a value for each node or edge

_SCORE_DECIMALS = 4


def parse_json(text: bytes | str, line_number: int | None = None) -> Any:
    """Parse JSON, with NaN and Infinity as None. `line_number` is for the message, if `text` is one line of a file."""
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        place = f"line {line_number or error.lineno}, column {error.colno}"
        raise FormatError(f"{place} is not JSON: {error.msg}") from None
    except RecursionError:
        raise FormatError(
            "its JSON is nested hundreds deep, which no graph is. Check that it is the right file"
        ) from None
    except UnicodeDecodeError:
        raise
    except ValueError as error:  # a number of thousands of digits
        raise FormatError(f"it is not JSON that can be read ({str(error).partition(';')[0]})") from None


def node_columns(graph: Graph) -> Columns:
    """Return the nodes' labels, scores, radii and boxes, as far as the graph has them."""
    columns: Columns = {}
    if (graph.labels != "").any():
        columns["label"] = graph.labels.tolist()
    if graph.node_scores is not None:
        columns["score"] = graph.node_scores.astype(np.float64).round(_SCORE_DECIMALS).tolist()
    if graph.radii is not None:
        columns["radius"] = round_measurements(graph.radii).tolist()
    if graph.boxes is not None:
        columns["box"] = graph.boxes.tolist()
    return columns


def edge_columns(graph: Graph) -> Columns:
    """Return the edges' ends, and their labels, scores, lengths and radii as far as the graph has them."""
    columns = {"source": graph.edges[:, 0].tolist(), "target": graph.edges[:, 1].tolist()}
    if graph.edge_labels is not None:
        columns["label"] = graph.edge_labels.tolist()
    if graph.edge_scores is not None:
        columns["score"] = graph.edge_scores.astype(np.float64).round(_SCORE_DECIMALS).tolist()
    if graph.lengths is not None:
        columns["length"] = round_measurements(graph.lengths).tolist()
    if graph.edge_radii is not None:
        columns["radius"] = round_measurements(graph.edge_radii).tolist()
    return columns


def to_records(columns: Columns) -> list[Record]:
    """Turn columns into a dictionary for each row, leaving out NaN, which alone is not equal to itself."""
    rows = zip(*columns.values(), strict=True)
    return [{key: value for key, value in zip(columns, row, strict=True) if value == value} for row in rows]


def parse_node_fields(nodes: Sequence[Record], axes: int) -> dict[str, Any]:
    """Read what `node_columns` writes, and return it as keyword arguments for `Graph`."""
    return {
        "labels": np.array([_parse_label(node) for node in nodes], np.str_),
        "node_scores": parse_column(nodes, "score"),
        "radii": parse_column(nodes, "radius"),
        "boxes": _parse_boxes(nodes, axes),
    }


def parse_edge_fields(edges: Sequence[Record]) -> dict[str, Any]:
    """Read what `edge_columns` writes, except the ends, and return it as keyword arguments for `Graph`."""
    labels = [_parse_label(edge) for edge in edges]
    return {
        "edge_scores": parse_column(edges, "score"),
        "edge_radii": parse_column(edges, "radius"),
        "lengths": parse_column(edges, "length"),
        "edge_labels": np.array(labels) if any(labels) else None,
    }


def parse_path_radii(edges: Sequence[Record], counts: list[int]) -> Floats | None:
    """Return the radii (P,) at the points of all paths, or None unless each edge has as many as `counts` says."""
    for edge, count in zip(edges, counts, strict=True):
        if not isinstance(edge.get("radii"), list) or len(edge["radii"]) != count:
            return None
    radii = parse_column([{"radius": radius} for edge in edges for radius in edge["radii"]], "radius")
    return None if radii is None else np.nan_to_num(radii)


def check_attributes(attributes: dict[str, Any]) -> None:
    """Raise a FormatError if a graph's attributes could not be used, or not be written again."""
    for key, value_type, example in (("unit", str, "m"), ("pixel_size", int | float, 0.5)):
        value = attributes.get(key)
        if value is not None and not isinstance(value, value_type):
            raise FormatError(f"its {key} is {str(value)[:40]}. Give one such as {example}")
    try:
        json.dumps(attributes, allow_nan=False)
    except ValueError:
        raise FormatError("an attribute of its graph is not a finite number. Give null in its place") from None


def describe_unread_keys(records: Sequence[Record], read_keys: Collection[str], kind: str) -> frozenset[str]:
    """Describe, for `Graph.unread`, the keys that are not among `read_keys`. `kind` is "node" or "edge"."""
    return frozenset(f"the {kind} key {key!r}" for key in set().union(*records).difference(read_keys))


def _parse_label(record: Record) -> str:
    return "" if record.get("label") is None else str(record["label"])


def _parse_boxes(nodes: Sequence[Record], axes: int) -> Floats | None:
    boxes: list[Any] = [node.get("box") for node in nodes]
    if all(box is None for box in boxes):
        return None
    if not all(isinstance(box, list) and len(box) == 2 * axes for box in boxes):
        raise FormatError("if one node has a box, each needs one, as its lowest corner and then its highest")
    corners = parse_points([corner for box in boxes for corner in (box[:axes], box[axes:])], "the corners of boxes")
    if not (corners[::2] <= corners[1::2]).all():
        raise FormatError("a box ends before it begins. Give [x0, y0, x1, y1], not a width and a height")
    return corners.reshape(len(nodes), -1)
