"""Graphs into the files that `--out` names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Protocol

from unraster.errors import InputError
from unraster.graphs.formats import graph_format
from unraster.graphs.formats.common import FormatError
from unraster.graphs.graph import Graph
from unraster.runtime.files import atomic_write

PICTURE = ".png"
NAME = "{name}"


class GraphPrediction(Protocol):
    """A graph, and how to show it on its image."""

    @property
    def graph(self) -> Graph: ...

    def save_picture(self, stream: IO[bytes]) -> None: ...


def checked_suffix(out: Path, allowed: Sequence[str]) -> str:
    if (suffix := out.suffix.lower()) not in allowed:
        raise InputError(f"{out}: the suffix picks the format, so end the name with one of {', '.join(allowed)}.")
    return suffix


def destinations(out: Path, names: Sequence[str], shareable: bool) -> list[Path]:
    """The file of each result. Unless they share one, a result's name replaces {name}, or is added to the stem."""
    if NAME in str(out):
        paths = [Path(str(out).replace(NAME, name)) for name in names]
    elif len(names) == 1 or shareable:
        return [out] * len(names)
    else:
        paths = [out.with_stem(f"{out.stem}_{name}") for name in names]
    require_distinct(names, out)
    return paths


def graph_destinations(out: Path, names: Sequence[str]) -> list[Path]:
    file_format = graph_format(out)
    if file_format.needs_distinct_names:
        require_distinct(names, out)
    return destinations(out, names, file_format.holds_several)


def require_distinct(names: Sequence[str], out: Path) -> None:
    if twice := [name for name, uses in Counter(names).items() if uses > 1]:
        raise InputError(f"Two inputs are named {twice[0]!r}, and {out} tells their results by name. Rename one.")


def numbered(count: int) -> list[str]:
    return [f"{number:0{len(str(count - 1))}}" for number in range(count)]


def span_of(paths: Sequence[Path]) -> str:
    return str(paths[0]) if paths[0] == paths[-1] else f"{paths[0]} ... {paths[-1].name}"


def write_graphs(graphs: Iterable[Graph], path: Path) -> set[str]:
    """Write them into one file, and give the names of what its format could not hold."""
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
    return f"The {path.suffix.lower()} format cannot hold {'; '.join(sorted(lost))}. A .json keeps everything."


def write_pairs(pairs: Sequence[tuple[Graph, Graph]], stem: Path) -> None:
    """The predicted and the true graphs, as two files that `unraster score` takes."""
    for side, name in enumerate(("predicted", "true")):
        write_graphs((pair[side] for pair in pairs), stem.with_name(f"{stem.name}_{name}.jsonl"))
