"""Graph files, by their suffix. docs/reference/graph-files.md describes each format."""

import pickle
from pathlib import Path

import numpy as np

from unraster.errors import OUT_OF_MEMORY, InputError
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.formats.base import (
    FORMATS,
    GraphFormat,
    GraphKind,
    graph_format,
    readable_suffixes,
    writable_suffixes,
)
from unraster.graphs.formats.common import FormatError, check_node_count, source_name
from unraster.graphs.graph import Graph

__all__ = [
    "FORMATS",
    "FormatError",
    "GraphFormat",
    "GraphKind",
    "graph_format",
    "is_second_half",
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
    try:
        graphs = file_format.read(path)
        check_node_count(max((len(graph.positions) for graph in graphs), default=0))
    except MemoryError:
        raise InputError(f"{path} {OUT_OF_MEMORY}") from None
    except (FormatError, GeographyError) as error:
        raise InputError(f"{path}: {error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from None
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} cannot be read ({error}). Check that it is whole.") from None
    for graph in graphs:
        if not np.isfinite(graph.points).all():
            raise InputError(f"{path} has a coordinate that is not a finite number. Mend or remove that point.")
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
