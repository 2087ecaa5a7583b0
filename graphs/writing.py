"""Naming the files that `--out` asks for, and writing graphs into them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Protocol

from unraster.errors import InputError
from unraster.graphs.formats import FormatError, graph_format
from unraster.graphs.graph import Graph
from unraster.runtime.files import atomic_write

PICTURE = ".png"  # the suffix that asks for a picture in place of a graph file
NAME = "{name}"  # in `--out`, this stands for each input's name


class GraphPrediction(Protocol):
    """A predicted graph that can also be drawn over its image."""

    @property
    def graph(self) -> Graph:
        """The graph, in the coordinates in which it is written."""

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write a PNG of the graph over its image."""


def checked_suffix(out: Path, allowed: Sequence[str]) -> str:
    """Return the lower-case suffix of `out`, or raise an InputError if it is not among `allowed`."""
    suffix = out.suffix.lower()
    if suffix not in allowed:
        raise InputError(f"{out}: the suffix picks the format, so end the name with one of {', '.join(allowed)}.")
    return suffix


def destinations(out: Path, names: Sequence[str], shareable: bool) -> list[Path]:
    """Return the output file of each named result.

    A result's name replaces {name} in `out`. Without that, all results go to `out` itself if there is only one or the
    file is `shareable`; otherwise each name is appended to the stem.
    """
    if NAME in str(out):
        paths = [Path(str(out).replace(NAME, name)) for name in names]
    elif len(names) == 1 or shareable:
        return [out] * len(names)
    else:
        paths = [out.with_stem(f"{out.stem}_{name}") for name in names]
    require_distinct(names, out)
    return paths


def graph_destinations(out: Path, names: Sequence[str]) -> list[Path]:
    """Return the output file of each named graph. They share one file if its format holds several graphs."""
    file_format = graph_format(out)
    if file_format.needs_distinct_names:
        require_distinct(names, out)
    return destinations(out, names, file_format.holds_several)


def require_distinct(names: Sequence[str], out: Path) -> None:
    """Raise an InputError if two results that are to be written to `out` have the same name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two inputs are named {repeated[0]!r}, and {out} tells their results by name. Rename one.")


def numbered(count: int) -> list[str]:
    """Return the numbers from 0 to `count` - 1 as names, padded with zeros to one width."""
    width = len(str(count - 1))
    return [f"{number:0{width}}" for number in range(count)]


def span_of(paths: Sequence[Path]) -> str:
    """Name the written files in a message, by the first and the last."""
    return str(paths[0]) if paths[0] == paths[-1] else f"{paths[0]} ... {paths[-1].name}"


def write_graphs(graphs: Iterable[Graph], path: Path) -> set[str]:
    """Write graphs into one file, in the format of its suffix, and describe what that format could not hold."""
    file_format = graph_format(path)
    lost: set[str] = set()
    with atomic_write(path) as partial, partial.open("wb") as stream:
        stream.write(file_format.header.encode())
        for graph in graphs:
            try:
                contents = file_format.encode(graph)
            except FormatError as error:
                raise InputError(f"{path} cannot hold this graph: {error}.") from None
            stream.write(contents.encode(errors="replace") if isinstance(contents, str) else contents)
            lost |= file_format.lost_features(graph)
    return lost


def loss_note(lost: set[str], path: Path) -> str:
    """Return the warning for what `write_graphs` could not put into `path`."""
    return f"The {path.suffix.lower()} format cannot hold {'; '.join(sorted(lost))}. A .json keeps everything."


def write_pairs(pairs: Sequence[tuple[Graph, Graph]], stem: Path) -> None:
    """Write pairs of a predicted and a true graph to STEM_predicted.jsonl and STEM_true.jsonl, for `unraster score`."""
    write_graphs((predicted for predicted, _ in pairs), stem.with_name(f"{stem.name}_predicted.jsonl"))
    write_graphs((truth for _, truth in pairs), stem.with_name(f"{stem.name}_true.jsonl"))
