"""Graph files, by their suffix. docs/graph_files.md describes each format."""

import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from unraster.errors import OUT_OF_MEMORY, InputError
from unraster.graphs.coordinates.crs import GeographyError
from unraster.graphs.formats import geojson, molecules, node_link, polydata, sat2graph, swc, tables, visual_genome
from unraster.graphs.formats.common import MOST_BYTES, FormatError, require_few_nodes, source_name
from unraster.graphs.formats.tables import is_second_half, other_half
from unraster.graphs.graph import Graph

__all__ = ["READERS", "WRITERS", "is_second_half", "other_half", "read_graph", "read_graphs", "source_name"]


def _read_json(path: Path) -> list[Graph]:
    document = node_link.parse(path.read_bytes())
    if isinstance(document, list):
        return visual_genome.from_records(document, path)
    return [
        geojson.from_document(document)
        if isinstance(document, dict) and "type" in document and "nodes" not in document
        else node_link.from_document(document)
    ]


READERS: dict[str, Callable[[Path], list[Graph]]] = {
    ".json": _read_json,
    ".jsonl": node_link.read_lines,
    ".geojson": _read_json,
    ".csv": tables.read,
    ".swc": swc.read,
    ".vtp": polydata.read,
    ".vtk": polydata.read,
    **dict.fromkeys((".p", ".pkl", ".pickle"), sat2graph.read),
}

WRITERS: dict[str, Callable[[Graph], str | bytes]] = {
    ".json": node_link.json_line,
    ".jsonl": node_link.json_line,
    ".geojson": geojson.text,
    ".csv": tables.wkt_rows,
    ".swc": swc.text,
    ".vtp": polydata.text,
    ".p": sat2graph.pickled,
    ".xyz": molecules.xyz_frame,
    ".sdf": molecules.sdf_record,
}
# What a file of several graphs begins with. The other formats hold one.
HEADERS = {".jsonl": "", ".xyz": "", ".sdf": "", ".csv": tables.WKT_HEADER}


def read_graphs(path: Path) -> list[Graph]:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is not a graph file that can be read. Those end in {', '.join(READERS)}.")
    if path.stat().st_size > (most := _most_bytes(path)):
        raise InputError(f"{path} is over {most >> 20} MB, which is the limit for such a file. Cut it into parts.")
    try:
        graphs = reader(path)
        require_few_nodes(max((len(graph.positions) for graph in graphs), default=0))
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


def _most_bytes(path: Path) -> int:
    """A .jsonl is limited line by line. A JSON list is Visual Genome's, with all its graphs."""
    with suppress(OSError), path.open("rb") as file:
        if path.suffix.lower() == ".jsonl":
            return sys.maxsize
        if path.suffix.lower() == ".json" and file.read(64).lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"["):
            return 4 * MOST_BYTES
    return MOST_BYTES


def read_graph(path: Path) -> Graph:
    """The one graph of a file."""
    graphs = read_graphs(path)
    if len(graphs) != 1:
        raise InputError(f"{path} holds {len(graphs)} graphs, where one is needed. Give each a file of its own.")
    return graphs[0]
