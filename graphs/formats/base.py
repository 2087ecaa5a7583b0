"""The base class of graph file formats, and their registry. A new format is a new file in this folder."""

from collections.abc import Collection
from enum import Enum, auto
from pathlib import Path

from unraster.graphs.formats.features import Feature
from unraster.graphs.graph import Graph
from unraster.registry import Registry

MAX_BYTES = 512 << 20  # of a file, unless its format has another limit


class GraphKind(Enum):
    """What a task's graphs show. It decides which formats `predict` offers."""

    MOLECULES = auto()
    CURVES = auto()
    SCENES = auto()


class GraphFormat:
    """A file format. Register a subclass under each lower-case suffix, as in `@FORMATS.register(".swc")`.

    Override `read`, `encode` or both. Either raises `FormatError` for a file or a graph that it must refuse.
    Every file of this folder is imported when a format is first looked up, so import large libraries in the methods.
    """

    holds_several: bool = False  # whether a file may hold several graphs, written one after the other
    needs_distinct_names: bool = False  # whether those are told apart only by the names of their images
    header: str = ""  # written once, before a file's first graph
    pixels_only: bool = False  # whether graphs are put into their image's pixels for writing
    cannot_hold: Collection[Feature] = ()  # the user is warned of those that a written graph has
    suits: Collection[GraphKind] = tuple(GraphKind)  # the kinds for which `predict` offers the format

    def read(self, path: Path) -> list[Graph]:
        """Return the graphs in a file."""
        raise NotImplementedError

    def encode(self, graph: Graph) -> str | bytes:
        """Return one graph as it stands in a file, without the header. Text is written as UTF-8."""
        raise NotImplementedError

    def max_bytes(self, path: Path) -> int:
        """Return the size above which this file is refused without being read."""
        return MAX_BYTES

    def companion_file(self, path: Path) -> Path | None:
        """Return the other file that is read along with this one, if its graph is kept in two."""
        return None

    def is_secondary_file(self, path: Path) -> bool:
        """Return whether a search of a folder skips this file, because its companion stands for both."""
        return False

    def lost_features(self, graph: Graph) -> set[str]:
        """Return descriptions of what `graph` has and a file of this format will lack."""
        if not len(graph.positions):
            return set()
        return {feature.description for feature in self.cannot_hold if feature.is_in(graph)}


FORMATS: Registry[type[GraphFormat]] = Registry("the graph format", package="unraster.graphs.formats")


def graph_format(path: Path) -> GraphFormat:
    """Return the format that the suffix of `path` names. Any other file, such as a picture, gets the base class."""
    suffix = path.suffix.lower()
    return FORMATS.get(suffix)() if suffix in FORMATS.names() else GraphFormat()


def readable_suffixes() -> list[str]:
    """Return the suffixes of the formats that can be read."""
    return [suffix for suffix in FORMATS.names() if FORMATS.get(suffix).read is not GraphFormat.read]


def writable_suffixes(kind: GraphKind | None = None) -> list[str]:
    """Return the suffixes of the formats that can be written; with `kind`, only of those that suit it."""
    suffixes = [suffix for suffix in FORMATS.names() if FORMATS.get(suffix).encode is not GraphFormat.encode]
    return [suffix for suffix in suffixes if kind is None or kind in FORMATS.get(suffix).suits]
