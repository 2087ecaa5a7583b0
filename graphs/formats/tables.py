"""CSV files: SpaceNet's lines as WKT, and Voreen's pair of tables of nodes and edges."""

import csv
import functools
import io
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from unraster.array_types import Floats
from unraster.errors import format_list, require_extra
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import FormatError, from_lines, rows_of, source_name, without_flat_z
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines
from unraster.runtime.spreadsheets import Row, TableError, as_text, from_text, is_missing, parse_number, read_table

_ID_COLUMNS = ("imageid", "imagename", "image", "imgid", "filename", "file", "tileid", "tile")
_KEY_COLUMNS = ("wktpix", "posx", "node1id")


def read(path: Path) -> list[Graph]:
    columns, rows = _table(path)
    if "wktpix" in columns:
        return _wkt_graphs(rows, _id_column(columns))
    own, other = ("nodes", "edges") if "posx" in columns else ("edges", "nodes")
    if (partner := _renamed(path, own, other)) is None or not partner.is_file():
        raise FormatError(f"it holds Voreen's {own}, and its {other} are missing. Save them as {partner or other}")
    try:
        others = _table(partner)[1]
    except FormatError as error:
        raise FormatError(f"in {partner.name}, {error}") from None
    return [_voreen_graph(*((rows, others) if own == "nodes" else (others, rows)))]


def _renamed(path: Path, old: str, new: str) -> Path | None:
    before, found, after = path.name.lower().rpartition(old)
    if not found:
        return None
    likeliest = path.with_name(path.name[: len(before)] + new + path.name[len(path.name) - len(after) :])
    if likeliest.is_file():
        return likeliest
    return _by_lower_case(path.parent.absolute(), path.parent.stat().st_mtime_ns).get(likeliest.name.lower(), likeliest)


@functools.lru_cache(maxsize=1)
def _by_lower_case(folder: Path, changed_at: int) -> dict[str, Path]:
    return {each.name.lower(): each for each in folder.iterdir()}


def _id_column(columns: list[str]) -> str | None:
    """That of the image's name. With only lines and their measurements, all rows are of one image."""
    if named := next((name for name in _ID_COLUMNS if name in columns), None):
        return named
    if others := [name for name in columns if name and name != "wktpix" and not re.search("length|speed|time", name)]:
        raise FormatError(
            f"it has no column ImageId, and {format_list(others)} may or may not name the images. Call that column "
            "ImageId; or if all lines are of one image, add such a column"
        )
    return None


def _table(path: Path) -> tuple[list[str], list[Row]]:
    try:
        return read_table(path, _KEY_COLUMNS, "WKT_Pix (SpaceNet), or with pos_x or node1id (Voreen)")
    except TableError as error:
        raise FormatError(str(error)) from None


def _wkt_graphs(rows: list[Row], id_column: str | None) -> list[Graph]:
    require_extra("maps", "shapely")
    import shapely

    by_image = defaultdict(list)
    for line, cells in rows:
        text = cells.get("wktpix", "")
        # GEOS would crash on collections within collections, thousands deep.
        shape = (
            None
            if "collection" in text.lower() and text.count("(") > 1
            else shapely.from_wkt(text, on_invalid="ignore")
        )
        if shape is None or not (shape.is_empty or shape.geom_type in ("LineString", "MultiLineString", "Point")):
            raise FormatError(f'line {line} holds no line as WKT, such as "LINESTRING (3 405, 125 409)". Mend it')
        by_image[from_text(cells.get(id_column or "", ""))].append(shape)
    graphs = []
    for name, shapes in by_image.items():
        parts = shapely.get_parts(shapes)
        counts, heights = shapely.get_num_coordinates(parts), bool(shapely.has_z(parts).any())
        points, lone = (shapely.get_coordinates(parts[some], include_z=heights) for some in (counts > 1, counts == 1))
        graph = from_lines(Polylines(points, counts[counts > 1].astype(np.int64)), lone)[0]
        graphs.append(without_flat_z(graph).described(source=name, unit=PIXEL))
    return graphs


def wkt_rows(graph: Graph) -> str:
    """`source`, without folder and suffix, is the image's id."""
    if graph.attributes.get("unit", PIXEL) != PIXEL:
        raise FormatError("SpaceNet's CSV holds pixels, and this graph is in world units. Name its image with --image")
    name = source_name(graph) or "image"
    paths, tag = graph.polylines, " Z" * (graph.axes == 3)

    def listed(points: list[list[float]]) -> str:
        return ", ".join(" ".join(map(repr, point)) for point in points)

    shapes = [f"LINESTRING{tag} ({listed(line)})" for line in paths.split(paths.points)]
    shapes += [f"POINT{tag} ({listed([point])})" for point in graph.positions[graph.degrees == 0].tolist()]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([as_text(name), shape] for shape in shapes or ["LINESTRING EMPTY"])
    return text.getvalue()


def _voreen_graph(nodes: list[Row], edges: list[Row]) -> Graph:
    positions = np.stack([_numbers(nodes, f"pos{axis}", "nodes") for axis in "xyz"], 1)
    ends = np.stack([_numbers(edges, name, "edges") for name in ("node1id", "node2id")], 1)
    graph = Graph.plain(positions, rows_of(_numbers(nodes, "id", "nodes").tolist(), ends.ravel().tolist(), "an edge"))
    optional = {"lengths": "length", "edge_radii": "avgradiusavg"}
    measured = {field: _numbers(edges, name, "edges", optional=True) for field, name in optional.items()}
    return replace(graph, **{field: values for field, values in measured.items() if np.isfinite(values).any()})  # type: ignore[arg-type]


def _numbers(rows: list[Row], name: str, table: str, *, optional: bool = False) -> Floats:
    values = []
    for line, cells in rows:
        try:
            values.append(np.nan if optional and is_missing(cells.get(name, "")) else parse_number(cells[name]))
        except KeyError, ValueError:
            raise FormatError(
                f"line {line} of the {table} has {cells.get(name, '')!r} as its {name}. Give a number such as 12.5"
            ) from None
    return np.where(optional & np.isinf(values), np.nan, values)


@FORMATS.register(".csv")
class Csv(GraphFormat):
    """Either kind of table is read, and SpaceNet's is written."""

    holds_several = True
    needs_distinct_names = True
    header = "ImageId,WKT_Pix\n"
    pixels_only = True
    cannot_hold = features.ALL_BUT_LINES
    suits = (GraphKind.CURVES,)

    def read(self, path: Path) -> list[Graph]:
        return read(path)

    def encode(self, graph: Graph) -> str:
        return wkt_rows(graph)

    def companion_file(self, path: Path) -> Path | None:
        return _renamed(path, "nodes", "edges") or _renamed(path, "edges", "nodes")

    def is_secondary_file(self, path: Path) -> bool:
        nodes_file = _renamed(path, "edges", "nodes")
        return nodes_file is not None and nodes_file.is_file()
