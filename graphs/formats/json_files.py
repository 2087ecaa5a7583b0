"""The JSON files. A file's contents, not its suffix, tell node-link JSON, GeoJSON and Visual Genome apart."""

import codecs
import sys
from contextlib import suppress
from pathlib import Path

from unraster.graphs.formats import geojson, node_link, visual_genome
from unraster.graphs.formats.base import FORMATS, MAX_BYTES, GraphFormat, GraphKind
from unraster.graphs.formats.json_values import parse_json
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError


def _read_any_json(path: Path) -> list[Graph]:
    document = parse_json(path.read_bytes())
    if isinstance(document, list):
        return visual_genome.from_records(document, path)
    if isinstance(document, dict) and "type" in document and "nodes" not in document:
        return [geojson.from_document(document)]
    return [node_link.from_document(document)]


@FORMATS.register(".json")
class Json(GraphFormat):
    """One graph, written as node-link JSON."""

    def read(self, path: Path) -> list[Graph]:
        return _read_any_json(path)

    def encode(self, graph: Graph) -> str:
        return node_link.to_json_line(graph)

    def max_bytes(self, path: Path) -> int:
        with suppress(OSError), path.open("rb") as file:
            if file.read(64).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
                return 4 * MAX_BYTES  # a list is Visual Genome's, with all of its graphs
        return MAX_BYTES


@FORMATS.register(".jsonl")
class JsonLines(Json):
    """A graph on each line, as node-link JSON."""

    holds_several = True

    def read(self, path: Path) -> list[Graph]:
        graphs = []
        with path.open(encoding="utf-8-sig") as file:
            for line_number, line in enumerate(iter(lambda: file.readline(MAX_BYTES), ""), 1):
                if len(line) == MAX_BYTES:
                    raise FormatError(
                        f"line {line_number} is over {MAX_BYTES >> 20} MB, the limit for a graph. Cut it into tiles"
                    )
                if line.strip():
                    graphs.append(node_link.from_document(parse_json(line, line_number)))
        return graphs

    def max_bytes(self, path: Path) -> int:
        return sys.maxsize  # `read` limits each line instead


@FORMATS.register(".geojson")
class GeoJson(GraphFormat):
    """One graph, written as GeoJSON."""

    suits = (GraphKind.CURVES,)

    def read(self, path: Path) -> list[Graph]:
        return _read_any_json(path)

    def encode(self, graph: Graph) -> str:
        return geojson.to_text(graph)
