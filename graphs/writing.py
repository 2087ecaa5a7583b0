"""Writing graphs into the files that `--out` asks for."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Protocol

from unraster.errors import InputError
from unraster.graphs.formats import FormatError, graph_format
from unraster.graphs.formats.features import BENDS
from unraster.graphs.graph import Graph
from unraster.runtime.files import atomic_write
from unraster.runtime.output_names import name_output_files, require_distinct_names

PICTURE_SUFFIX = ".png"  # the suffix that asks for a picture in place of a graph file


class GraphPrediction(Protocol):
    """A predicted graph that can also be drawn over its image."""

    @property
    def graph(self) -> Graph:
        """The graph, in the coordinates in which it is written."""

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write a PNG of the graph over its image."""


def name_graph_files(out: Path, names: Sequence[str]) -> list[Path]:
    """Return the output file of each named graph. They share one file if its format holds several graphs."""
    file_format = graph_format(out)
    if file_format.needs_distinct_names:
        require_distinct_names(names, out)
    return name_output_files(out, names, file_format.holds_several)


def write_graphs(graphs: Iterable[Graph], path: Path) -> set[str]:
    """Write graphs into one file, in the format of its suffix, and describe what that format could not hold."""
    file_format = graph_format(path)
    lost: set[str] = set()
    with atomic_write(path) as partial, partial.open("wb") as stream:
        stream.write(file_format.header.encode())
        for graph in graphs:
            try:
                contents = file_format.encode(_straighten(graph) if BENDS in file_format.cannot_hold else graph)
            except FormatError as error:
                raise InputError(f"{path} cannot hold this graph: {error}.") from None
            stream.write(contents.encode(errors="replace") if isinstance(contents, str) else contents)
            lost |= file_format.lost_features(graph)
    return lost


def _straighten(graph: Graph) -> Graph:
    """Turn the bends of curved edges into nodes."""
    if graph.paths is None:
        return graph
    from unraster.graphs.topology import expand_bends  # it imports SciPy, which predicting molecules does without

    return expand_bends(graph)


def format_lost_features(lost: set[str], path: Path) -> str:
    """Return the warning for what `write_graphs` could not put into `path`."""
    return f"The {path.suffix.lower()} format cannot hold {'; '.join(sorted(lost))}. A .json keeps everything."


def write_graph_pairs(pairs: Sequence[tuple[Graph, Graph]], stem: Path) -> None:
    """Write pairs of a predicted and a true graph to STEM_predicted.jsonl and STEM_true.jsonl, for `unraster score`."""
    write_graphs((predicted for predicted, _ in pairs), stem.with_name(f"{stem.name}_predicted.jsonl"))
    write_graphs((truth for _, truth in pairs), stem.with_name(f"{stem.name}_true.jsonl"))
