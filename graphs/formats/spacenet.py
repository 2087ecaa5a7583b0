"""SpaceNet's table: a row for each line, with the name of its image and its pixels as WKT."""

import csv
import io
import re
from collections import defaultdict
from typing import Any

import numpy as np

from unraster.errors import format_list, require_extra
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats.common import drop_zero_z, source_name
from unraster.graphs.formats.line_graphs import join_by_position
from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import Row, escape_formula, unescape_formula

# Column names as `read_table` returns them: in lower case, and with only letters and digits.
WKT_COLUMN = "wktpix"
_IMAGE_COLUMNS = ("imageid", "imagename", "image", "imgid", "filename", "file", "tileid", "tile")
_MEASUREMENT_COLUMN = re.compile("length|speed|time")


def from_table(columns: list[str], rows: list[Row]) -> list[Graph]:
    """Build a graph for each image that the table names. That name is its `source`."""
    image_column = _find_image_column(columns)
    require_extra("maps", "shapely")
    import shapely

    shapes_by_image = defaultdict(list)
    for line_number, cells in rows:
        shape = _parse_wkt(cells.get(WKT_COLUMN, ""), line_number)
        shapes_by_image[unescape_formula(cells.get(image_column, ""))].append(shape)
    graphs = []
    for image_name, shapes in shapes_by_image.items():
        parts = shapely.get_parts(shapes)
        counts = shapely.get_num_coordinates(parts)
        has_z = bool(shapely.has_z(parts).any())
        line_points = shapely.get_coordinates(parts[counts > 1], include_z=has_z)
        isolated = shapely.get_coordinates(parts[counts == 1], include_z=has_z)
        graph, _ = join_by_position(Polylines(line_points, counts[counts > 1].astype(np.int64)), isolated)
        graphs.append(drop_zero_z(graph).with_attributes(source=image_name, unit=PIXEL))
    return graphs


def to_rows(graph: Graph) -> str:
    """Return the graph's rows of CSV. The image's name is the graph's `source`, without folder and suffix."""
    if graph.attributes.get("unit", PIXEL) != PIXEL:
        raise FormatError("SpaceNet's CSV holds pixels, and this graph is in world units. Name its image with --image")
    z_tag = " Z" if graph.axes == 3 else ""

    def to_wkt(kind: str, points: list[list[float]]) -> str:
        coordinates = ", ".join(" ".join(map(repr, point)) for point in points)
        return f"{kind}{z_tag} ({coordinates})"

    paths = graph.polylines
    shapes = [to_wkt("LINESTRING", line) for line in paths.split(paths.points)]
    shapes += [to_wkt("POINT", [point]) for point in graph.positions[graph.degrees == 0].tolist()]
    image_name = escape_formula(source_name(graph) or "image")
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([image_name, shape] for shape in shapes or ["LINESTRING EMPTY"])
    return stream.getvalue()


def _find_image_column(columns: list[str]) -> str:
    """Return the column of image names; empty if the table has only lines and their measurements, all of one image."""
    for column in _IMAGE_COLUMNS:
        if column in columns:
            return column
    unknown = [
        column for column in columns if column not in ("", WKT_COLUMN) and not _MEASUREMENT_COLUMN.search(column)
    ]
    if unknown:
        raise FormatError(
            f"it has no column ImageId, and {format_list(unknown)} may or may not name the images. Call that column "
            "ImageId; or if all lines are of one image, add such a column"
        )
    return ""


def _parse_wkt(wkt: str, line_number: int) -> Any:
    import shapely

    # GEOS would crash on collections within collections, thousands deep.
    is_nested = "collection" in wkt.lower() and wkt.count("(") > 1
    shape = None if is_nested else shapely.from_wkt(wkt, on_invalid="ignore")
    if shape is None or not (shape.is_empty or shape.geom_type in ("LineString", "MultiLineString", "Point")):
        raise FormatError(f'line {line_number} holds no line as WKT, such as "LINESTRING (3 405, 125 409)". Mend it')
    return shape
