"""The CSV files: SpaceNet's lines as WKT, and Voreen's two tables of nodes and edges. The columns tell them apart."""

import functools
from pathlib import Path

from unraster.graphs.formats import features, spacenet, voreen
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import Row, TableError, read_table

_KEY_COLUMNS = (spacenet.WKT_COLUMN, "posx", "node1id")  # a row with one of these is the header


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
        columns, rows = _read_csv(path)
        if spacenet.WKT_COLUMN in columns:
            return spacenet.from_table(columns, rows)
        if "posx" in columns:
            return [voreen.from_tables(nodes=rows, edges=_read_companion(path, "nodes", "edges"))]
        return [voreen.from_tables(nodes=_read_companion(path, "edges", "nodes"), edges=rows)]

    def encode(self, graph: Graph) -> str:
        return spacenet.to_rows(graph)

    def companion_file(self, path: Path) -> Path | None:
        return _replace_in_name(path, "nodes", "edges") or _replace_in_name(path, "edges", "nodes")

    def is_secondary_file(self, path: Path) -> bool:
        nodes_file = _replace_in_name(path, "edges", "nodes")
        return nodes_file is not None and nodes_file.is_file()


def _read_csv(path: Path) -> tuple[list[str], list[Row]]:
    try:
        return read_table(path, _KEY_COLUMNS, "WKT_Pix (SpaceNet), or with pos_x or node1id (Voreen)")
    except TableError as error:
        raise FormatError(str(error)) from None


def _read_companion(path: Path, present: str, absent: str) -> list[Row]:
    """Read the other of Voreen's two tables."""
    companion = _replace_in_name(path, present, absent)
    if companion is None or not companion.is_file():
        raise FormatError(
            f"it holds Voreen's {present}, and its {absent} are missing. Save them as {companion or absent}"
        )
    try:
        return _read_csv(companion)[1]
    except FormatError as error:
        raise FormatError(f"in {companion.name}, {error}") from None


def _replace_in_name(path: Path, old: str, new: str) -> Path | None:
    """Return the file whose name has `new` for the last `old`, in any case; None if this name has no `old`."""
    before, match, after = path.name.lower().rpartition(old)
    if not match:
        return None
    expected = path.with_name(path.name[: len(before)] + new + path.name[len(path.name) - len(after) :])
    if expected.is_file():
        return expected
    files = _files_by_lower_name(path.parent.absolute(), path.parent.stat().st_mtime_ns)
    return files.get(expected.name.lower(), expected)


@functools.lru_cache(maxsize=1)
def _files_by_lower_name(folder: Path, changed_at: int) -> dict[str, Path]:
    """`changed_at` is there only to invalidate the cache."""
    return {file.name.lower(): file for file in folder.iterdir()}
