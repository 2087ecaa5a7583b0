"""Graphs into the files that `--out` names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Protocol

from ..errors import InputError
from ..runtime.files import replacing
from .formats import HEADERS, WRITERS
from .formats.parts import FormatError
from .graph import Graph

PICTURE = ".png"
IN_PIXELS = (".csv", ".p")  # formats that have no other coordinates
NAME = "{name}"


class Answer(Protocol):
    """A graph, and how to show it on its image."""

    @property
    def graph(self) -> Graph: ...

    def save_picture(self, stream: IO[bytes]) -> None: ...


def checked_suffix(out: Path, allowed: Sequence[str]) -> str:
    if (suffix := out.suffix.lower()) not in allowed:
        raise InputError(f"{out}: the suffix picks the format, so end the name with one of {', '.join(allowed)}.")
    return suffix


def destinations(out: Path, names: Sequence[str], inputs: Iterable[Path] = ()) -> list[Path]:
    """The file of each graph. Where they cannot share one, a graph's name replaces {name}, or is added to the stem."""
    if NAME in str(out):
        paths = [Path(str(out).replace(NAME, name)) for name in names]
    elif len(names) == 1 or out.suffix.lower() in HEADERS:
        paths = [out] * len(names)
    else:
        paths = [out.with_stem(f"{out.stem}_{name}") for name in names]
    twice = [name for name, uses in Counter(names).items() if uses > 1]
    if twice and (out not in paths or out.suffix.lower() == ".csv"):
        raise InputError(
            f"Two inputs are named {twice[0]!r}, and {out} tells graphs by name. Rename one, or write a .jsonl."
        )
    if read := {path.resolve() for path in inputs} & {path.resolve() for path in set(paths)}:
        raise InputError(f"--out {out} would overwrite the input {min(read)}. Choose another place.")
    return paths


def numbered(count: int) -> list[str]:
    return [f"{number:0{len(str(count - 1))}}" for number in range(count)]


def summary(paths: Sequence[Path]) -> str:
    where = paths[0] if paths[0] == paths[-1] else f"{paths[0]} ... {paths[-1].name}"
    return f"Wrote {len(paths)} graph(s) to {where}"


def write_answers(answers: Iterable[Answer], paths: Sequence[Path]) -> None:
    """`paths` is what `destinations` gave."""
    if paths and paths[0].suffix.lower() != PICTURE:
        write_graphs((answer.graph for answer in answers), paths)
        return
    for answer, path in zip(answers, paths, strict=True):
        with replacing(path) as partial, partial.open("wb") as stream:
            answer.save_picture(stream)


def write_graphs(graphs: Iterable[Graph], paths: Sequence[Path]) -> None:
    if len(set(paths)) == 1:
        _write_file(graphs, paths[0])
        return
    for graph, path in zip(graphs, paths, strict=True):
        _write_file([graph], path)


def _write_file(graphs: Iterable[Graph], path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as partial, partial.open("wb") as stream:
        stream.write(HEADERS.get(suffix, "").encode())
        for graph in graphs:
            try:
                contents = WRITERS[suffix](graph)
            except FormatError as error:
                raise InputError(f"{path} cannot hold this graph: {error}.") from None
            stream.write(contents.encode(errors="replace") if isinstance(contents, str) else contents)
