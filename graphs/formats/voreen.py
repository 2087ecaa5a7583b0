"""Voreen's vessel graphs: a table of nodes and a table of edges."""

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.formats.common import node_indices
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import Row, is_missing, parse_number


def from_tables(nodes: list[Row], edges: list[Row]) -> Graph:
    """Build a graph from the rows of both tables, with the edges' lengths and mean radii if they are given."""
    positions = np.stack([_parse_numbers(nodes, f"pos{axis}", "nodes") for axis in "xyz"], 1)
    end_ids = np.stack([_parse_numbers(edges, column, "edges") for column in ("node1id", "node2id")], 1)
    node_ids = _parse_numbers(nodes, "id", "nodes")
    return Graph.from_edges(
        positions,
        node_indices(node_ids.tolist(), end_ids.ravel().tolist(), "an edge"),
        lengths=_parse_measurements(edges, "length"),
        edge_radii=_parse_measurements(edges, "avgradiusavg"),
    )


def _parse_measurements(edges: list[Row], column: str) -> Floats | None:
    values = _parse_numbers(edges, column, "edges", optional=True)
    is_finite = np.isfinite(values)
    return np.where(is_finite, values, np.nan) if is_finite.any() else None


def _parse_numbers(rows: list[Row], column: str, table_name: str, *, optional: bool = False) -> Floats:
    values = []
    for line_number, cells in rows:
        cell = cells.get(column, "")
        try:
            values.append(np.nan if optional and is_missing(cell) else parse_number(cells[column]))
        except KeyError, ValueError:
            raise FormatError(
                f"line {line_number} of the {table_name} has {cell!r} as its {column}. Give a number such as 12.5"
            ) from None
    return np.array(values, np.float64)
