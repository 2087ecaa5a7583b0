"""Graph files, by their suffix. docs/reference/graph-files.md describes each format."""

from pathlib import Path

import numpy as np

from unraster.errors import InputError
from unraster.graphs.formats.base import (
    FORMATS,
    GraphFormat,
    GraphKind,
    graph_format,
    readable_suffixes,
    writable_suffixes,
)
from unraster.graphs.formats.common import check_node_count, source_name
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError, explain_read_errors

__all__ = [
    "FORMATS",
    "FormatError",
    "GraphFormat",
    "GraphKind",
    "graph_format",
    "is_secondary_file",
    "read_graph",
    "read_graphs",
    "readable_suffixes",
    "source_name",
    "writable_suffixes",
]


def read_graphs(path: Path) -> list[Graph]:
    """Read all graphs of a file, in the format of its suffix. Whatever is wrong with it raises an InputError."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.suffix.lower() not in (suffixes := readable_suffixes()):
        raise InputError(f"{path} is not a graph file that can be read. Those end in {', '.join(suffixes)}.")
    file_format = graph_format(path)
    if path.stat().st_size > (limit := file_format.max_bytes(path)):
        raise InputError(f"{path} is over {limit >> 20} MB, which is the limit for such a file. Cut it into parts.")
    with explain_read_errors(path):
        graphs = file_format.read(path)
        check_node_count(max((len(graph.positions) for graph in graphs), default=0))
    for graph in graphs:
        if not np.isfinite(graph.points).all():
            raise InputError(f"{path} has a coordinate that is not a finite number. Mend or remove that point.")
        if ((graph.edges < 0) | (graph.edges >= len(graph.positions))).any():
            raise InputError(f"{path} has an edge to a node that it lacks. Mend or remove that edge.")
    return graphs


def read_graph(path: Path) -> Graph:
    """Read a file that must hold exactly one graph."""
    graphs = read_graphs(path)
    if len(graphs) != 1:
        raise InputError(f"{path} holds {len(graphs)} graphs, where one is needed. Give each a file of its own.")
    return graphs[0]


def is_secondary_file(path: Path) -> bool:
    """Return whether a search of a folder skips this file, because it is read along with another."""
    return graph_format(path).is_secondary_file(path)
