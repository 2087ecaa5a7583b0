"""What the readers and writers of graph files share: their error, their limit, and parsing and rounding numbers."""

import re
from collections.abc import Hashable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.formats.base import readable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import is_missing, parse_number

MAX_NODES = 5_000_000  # in one graph of a file
_SIGNIFICANT_DIGITS = 6
_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|tiff?|gif|bmp|p[pg]m|jp2|nii(\.gz)?|h5|hdf5|np[yz]|tar|sxm)$", re.IGNORECASE)


def source_name(graph: Graph) -> str:
    """Return the name of the graph's `source` file, without its folder and suffix; empty if it has no source."""
    source = PurePath(str(graph.attributes.get("source", "")))
    # Only the suffixes of images and graphs are removed: in a name such as town.east, the end is no suffix.
    stem = _IMAGE_SUFFIX.sub("", source.name)
    if stem == source.name and source.suffix and source.suffix.lower() in readable_suffixes():
        return source.stem
    return stem


def check_node_count(count: int) -> None:
    """Raise a FormatError if a graph has more nodes than the limit."""
    if count > MAX_NODES:
        raise FormatError(f"it has over {MAX_NODES:,} nodes, which is the limit for a graph. Cut it into tiles")


def require_no_crs(graph: Graph, format_name: str) -> None:
    """Raise a FormatError for a graph in map coordinates, on behalf of a format that cannot say which."""
    if "crs" in graph.attributes:
        raise FormatError(f"{format_name} has no place for a CRS. Write .geojson or .json")


def parse_points(rows: Sequence[Any], what: str) -> Floats:
    """Turn lists of numbers into points (n, 2 or 3). `what` names them in the error message."""
    if not len(rows):
        return np.zeros((0, 2))
    try:
        points = np.array(rows, np.float64)
    except ValueError, TypeError, OverflowError:
        points = None
    if points is None or points.ndim != 2 or points.shape[1] not in (2, 3):
        raise FormatError(f"{what} must all be two numbers, or all three")
    return points


def parse_column(items: Sequence[dict[str, Any]], key: str) -> Floats | None:
    """Return each item's number under `key`, (n,), with NaN where it has none; or None if no item has one."""
    values = [item.get(key) for item in items]
    try:
        numbers = np.array(values, np.float64).reshape(len(values))
    except ValueError, TypeError, OverflowError:
        numbers = np.array([_parse_optional_number(value, key) for value in values])
    is_finite = np.isfinite(numbers)
    return np.where(is_finite, numbers, np.nan) if is_finite.any() else None


def _parse_optional_number(value: object, key: str) -> float:
    try:
        return np.nan if value is None or is_missing(str(value)) else parse_number(str(value))
    except ValueError:
        raise FormatError(f"a {key} is {str(value)[:40]!r}. Give a number, or null") from None


def node_indices(node_ids: Sequence[Hashable], references: Sequence[Hashable], what: str) -> Ints:
    """Return the index in `node_ids` of each of `references`. `what` names a reference in the error message."""
    index_by_id = {node_id: index for index, node_id in enumerate(node_ids)}
    if len(index_by_id) < len(node_ids):
        repeated = next(node_id for index, node_id in enumerate(node_ids) if index_by_id[node_id] != index)
        raise FormatError(f"two nodes have the id {repeated!r}. Give each its own")
    try:
        return np.array([index_by_id[node_id] for node_id in references], np.int64)
    except KeyError as error:
        raise FormatError(f"{what} names the node {error}, which is not there. Add it, or remove the edge") from None


def round_measurements(values: Floats) -> Floats:
    """Round lengths or radii to six significant digits."""
    magnitudes = np.floor(np.log10(np.where(values == 0, 1, np.abs(values))))
    scale = 10.0 ** (_SIGNIFICANT_DIGITS - 1 - magnitudes)
    return np.round(values.astype(np.float64) * scale) / scale


def drop_zero_z(graph: Graph) -> Graph:
    """Return a 2D graph if every z is 0, which is how many tools write a flat one."""
    if graph.axes == 3 and not graph.points[:, 2].any():
        return graph.map_points(lambda points: points[:, :2])
    return graph


def positions_in_3d(graph: Graph) -> Floats:
    """Return the nodes' positions (N, 3), with a z of 0 for a flat graph."""
    return np.pad(graph.positions, ((0, 0), (0, 3 - graph.axes)))
