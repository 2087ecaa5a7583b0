"""What the readers and writers of graph files share."""

import json
import re
from collections.abc import Collection, Hashable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.formats.base import readable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines
from unraster.runtime.spreadsheets import is_missing, parse_number

MOST_NODES = 5_000_000  # in one graph of a file
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|tiff?|gif|bmp|p[pg]m|jp2|nii(\.gz)?|h5|hdf5|np[yz]|tar|sxm)$", re.IGNORECASE)


class FormatError(ValueError):
    """What is wrong with a file, and the cure. The caller knows the file."""


def source_name(graph: Graph) -> str:
    """Return the name of the graph's `source` file, without its folder and suffix; empty if it has no source."""
    source = PurePath(str(graph.attributes.get("source", "")))
    # Only the suffixes of graphs and images are removed: in a name such as town.east, the end is no suffix.
    if source.suffix.lower() in readable_suffixes():
        return source.stem
    return _IMAGE_SUFFIX.sub("", source.name)


def require_few_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise FormatError(f"it has over {MOST_NODES:,} nodes, which is the limit for a graph. Cut it into tiles")


def points_of(rows: Sequence[Any], what: str) -> Floats:
    """(n, 2 or 3) from lists of numbers."""
    try:
        points = np.array(rows, np.float64) if len(rows) else np.zeros((0, 2))
    except ValueError, TypeError, OverflowError:
        points = np.zeros(0)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise FormatError(f"{what} must all be two numbers, or all three")
    return points


def rows_of(ids: Sequence[Hashable], wanted: Sequence[Hashable], what: str) -> Ints:
    """Where each of `wanted` stands among the node `ids`."""
    rows = {name: row for row, name in enumerate(ids)}
    if len(rows) < len(ids):
        twice = next(name for row, name in enumerate(ids) if rows[name] != row)
        raise FormatError(f"two nodes have the id {twice!r}. Give each its own")
    try:
        return np.array([rows[name] for name in wanted], np.int64)
    except KeyError as error:
        raise FormatError(f"{what} names the node {error}, which is not there. Add it, or remove the edge") from None


def joined(points: Floats, radii: Floats | None, rows: Ints, counts: Ints) -> tuple[Graph, Ints]:
    """Polylines through these `rows` of `points`, cut at the points they share; and the line that each edge is from."""
    lines = Polylines(points[rows], counts.astype(np.int64))
    is_node = np.bincount(rows, minlength=len(points)) != 1
    is_node[rows[~lines.inner]] = True
    steps = np.repeat(np.arange(len(rows)), 1 + (is_node[rows] & lines.inner))
    visited = rows[steps]
    ends = is_node[visited].nonzero()[0].reshape(-1, 2)
    paths = Polylines(points[visited], ends[:, 1] - ends[:, 0] + 1, None if radii is None else radii[visited])
    graph = Graph.plain(
        points[is_node],
        (np.cumsum(is_node) - 1)[visited[ends]],
        paths=paths if paths.inner.any() else None,
        radii=None if radii is None else radii[is_node],
    )
    return graph, lines.owners[steps[ends[:, 0]]]


def from_lines(lines: Polylines, lone: Floats | None = None) -> tuple[Graph, Ints]:
    """As `joined`, where points at one place are one. Lines that cross between points stay apart, as at a bridge."""
    repeated, at = np.zeros(len(lines.points), bool), lines.segments
    repeated[at + 1] = (lines.points[at + 1] == lines.points[at]).all(1)
    repeated[lines.last - 1] |= repeated[lines.last]
    lines = lines.keeping(~repeated)
    points = lines.points if lone is None else np.concatenate([lines.points, lone])
    _, first, place = np.unique(points + 0.0, axis=0, return_index=True, return_inverse=True)
    kept = np.sort(first)  # in the order of the file
    return joined(points[kept], None, np.searchsorted(kept, first[place[: len(lines.points)]]), lines.counts)


def without_flat_z(graph: Graph) -> Graph:
    """Many tools give a flat graph a third coordinate of 0."""
    return graph.mapped(lambda points: points[:, :2]) if graph.axes == 3 and not graph.points[:, 2].any() else graph


def short(values: Floats) -> Floats:
    """To six significant digits, for measurements."""
    scale = 10.0 ** (5 - np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))))
    return np.round(values.astype(np.float64) * scale) / scale


def edge_properties(graph: Graph) -> dict[str, list[Any]]:
    """What is known of each edge, by the name that it has in a file."""
    properties = {"source": graph.edges[:, 0].tolist(), "target": graph.edges[:, 1].tolist()}
    if graph.edge_labels is not None:
        properties["label"] = graph.edge_labels.tolist()
    if graph.edge_scores is not None:
        properties["score"] = graph.edge_scores.astype(np.float64).round(4).tolist()
    for name, values in (("length", graph.lengths), ("radius", graph.edge_radii)):
        if values is not None:
            properties[name] = short(values).tolist()
    return properties


def records(columns: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """A dictionary for each row, without the numbers that are not known."""
    rows = zip(*columns.values(), strict=True)
    return [{name: value for name, value in zip(columns, row, strict=True) if value == value} for row in rows]


def column(items: Sequence[dict[str, Any]], name: str) -> Floats | None:
    """A number of each item, or NaN where it has none; None if no item has one."""
    values = [item.get(name) for item in items]
    try:
        numbers = np.array(values, np.float64).reshape(len(values))
    except ValueError, TypeError, OverflowError:
        numbers = np.array([_number_in(value, name) for value in values])
    known = np.isfinite(numbers)
    return np.where(known, numbers, np.nan) if known.any() else None


def _number_in(value: object, name: str) -> float:
    try:
        return np.nan if value is None or is_missing(str(value)) else parse_number(str(value))
    except ValueError:
        raise FormatError(f"a {name} is {str(value)[:40]!r}. Give a number, or null") from None


def checked_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """Of a graph in a JSON file."""
    for name, kinds in {"unit": str, "pixel_size": int | float}.items():
        if not isinstance(value := attributes.get(name), kinds | None):
            raise FormatError(f"its {name} is {str(value)[:40]}. Give one such as {'m' if name == 'unit' else 0.5}")
    try:
        json.dumps(attributes, allow_nan=False)
    except ValueError:
        raise FormatError("an attribute of its graph is not a finite number. Give null in its place") from None
    return attributes


def other_keys(items: Sequence[dict[str, Any]], read: Collection[str], of: str) -> frozenset[str]:
    """Names for the keys of `items` that are not `read`."""
    return frozenset(f"the {of} key {key!r}" for key in set().union(*items).difference(read))


def label_of(item: dict[str, Any]) -> str:
    return "" if item.get("label") is None else str(item["label"])


def path_radii(items: Sequence[dict[str, Any]], counts: list[int]) -> Floats | None:
    """Those at all points of all paths, if each item has as many as its path has points."""
    if [len(radii) if isinstance(radii := item.get("radii"), list) else 0 for item in items] != counts:
        return None
    radii = column([{"radius": radius} for item in items for radius in item["radii"]], "radius")
    return None if radii is None else np.nan_to_num(radii)


def edge_fields(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The inverse of `edge_properties`, as fields of a `Graph`."""
    labelled = any(map(label_of, items))
    return {
        "edge_scores": column(items, "score"),
        "edge_radii": column(items, "radius"),
        "lengths": column(items, "length"),
        "edge_labels": np.array([label_of(item) for item in items]) if labelled else None,
    }
