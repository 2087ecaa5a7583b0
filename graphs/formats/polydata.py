"""VTK's lines: XML (.vtp) and legacy (.vtk)."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.errors import require_extra
from unraster.graphs.coordinates.affine import METRES, PIXEL
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import MOST_NODES, FormatError, joined, without_flat_z
from unraster.graphs.graph import Graph

_LINE_CELLS = (3, 4)  # VTK_LINE and VTK_POLY_LINE
_MOST_POINTS = 4 * MOST_NODES  # with the bends
_OURS = "unraster"  # marks a file whose lines meet only at the points that they share by number


def read(path: Path) -> list[Graph]:
    """A polyline's ends, and points that several lines use, are nodes."""
    data = _load(path)
    from vtkmodules.util.numpy_support import vtk_to_numpy

    from unraster.graphs.merge_duplicates import welded

    points = (
        vtk_to_numpy(data.GetPoints().GetData()).astype(np.float64) if data.GetNumberOfPoints() else np.zeros((0, 3))
    )
    cells = data.GetLines() if data.IsA("vtkPolyData") else data.GetCells()
    kinds = {data.GetCellType(cell) for cell in range(data.GetNumberOfCells())}
    if kinds - {1, 2, *_LINE_CELLS}:
        raise FormatError("it holds a surface or a volume, not centre lines. Extract those, or use a mask")
    rows, counts = (
        vtk_to_numpy(cells.GetConnectivityArray()).astype(np.int64),
        np.diff(vtk_to_numpy(cells.GetOffsetsArray())),
    )
    if len(rows) and not 0 <= rows.min() <= rows.max() < len(points):
        raise FormatError("a line names a point that is not there. Export it again")
    skipped = data.GetNumberOfVerts() if data.IsA("vtkPolyData") else 0  # their values come first

    def array(holder: Any, word: str) -> Floats | None:
        found = (holder.GetArray(number) for number in range(holder.GetNumberOfArrays()))
        named = [
            each
            for each in found
            if each and word in (each.GetName() or "").lower() and each.GetNumberOfComponents() == 1
        ]
        return np.nan_to_num(vtk_to_numpy(named[0]).astype(np.float64), posinf=0, neginf=0) if named else None

    radii, long = array(data.GetPointData(), "radius"), counts > 1
    rows, counts = rows[np.repeat(long, counts)], counts[long]
    graph, lines = joined(points, radii, rows, counts)
    # Where no two lines share a point, as after vtkAppendPolyData, only their coordinates say where they meet.
    ours = data.GetFieldData().HasArray(_OURS)
    if not ours and len(np.unique(rows)) == len(rows) > 0 and welded(graph) is graph:
        graph, lines = joined(points, radii, _met_at_ends(points, rows, counts), counts)
        graph = graph.subgraph(graph.degrees > 0)
    whole_lines = len(lines) == len(np.unique(lines))
    lines = skipped + long.nonzero()[0][lines]
    for field, word in (("edge_radii", "radius"), ("edge_scores", "score"), ("lengths", "length")):
        if (values := array(data.GetCellData(), word)) is not None and (field != "lengths" or whole_lines):
            graph = replace(graph, **{field: values[lines]})
    unit = next((unit for unit in (*METRES, PIXEL) if data.GetFieldData().HasArray(f"unit_{unit}")), None)
    sizes = array(data.GetFieldData(), "pixel_size")
    return [
        without_flat_z(graph).described(
            unit=unit, pixel_size=sizes.item() if sizes is not None and sizes.size == 1 else None
        )
    ]


def _met_at_ends(points: Floats, rows: Ints, counts: Ints) -> Ints:
    """`rows`, with one number for all the points at a place where some line ends."""
    _, first, places = np.unique(points, axis=0, return_index=True, return_inverse=True)
    lasts, visited = np.cumsum(counts) - 1, places[rows]
    at_end = np.isin(visited, visited[np.concatenate([lasts, lasts + 1 - counts])])
    return np.where(at_end, first[visited], rows)


def _load(path: Path) -> Any:
    require_extra("vtk", "vtkmodules")
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

    # VTK raises nothing: it prints its complaints, and goes on with what it has.
    complaints = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(complaints)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    reader = vtkXMLPolyDataReader() if path.suffix.lower() == ".vtp" else vtkDataSetReader()
    reader.SetFileName(str(path))
    with path.open("rb") as file:  # VTK would take the memory for as many points as the header declares
        for declared in re.findall(
            rb'(?:NumberOf(?:Points|Lines)="\s*|\n(?:POINTS|LINES|CELLS)\s+)(\d{1,30})', file.read(1 << 16)
        ):
            if int(declared) > _MOST_POINTS:
                raise FormatError(
                    f"it declares {int(declared):,} points or lines, and the limit is {_MOST_POINTS:,}. Cut it up"
                )
    reader.Update()
    data = reader.GetOutput()
    if complaints.GetOutput() or not data or not (data.IsA("vtkPolyData") or data.IsA("vtkUnstructuredGrid")):
        raise FormatError("VTK cannot read it as lines. Check that it is whole, and that ParaView opens it")
    return data


def text(graph: Graph) -> str:
    """A polyline for each edge. The nodes are the first points."""
    from unraster.graphs.topology import expanded

    if "crs" in graph.attributes:
        raise FormatError("VTP has no place for a CRS. Write .geojson or .json")
    flat, paths = expanded(graph), graph.polylines
    rows = np.insert(flat.edges[:, 0], np.cumsum(paths.counts - 1), graph.edges[:, 1])

    def array(name: str, values: Any, kind: str = "Float64", more: str = "") -> str:
        if values is None:
            return ""
        numbers = " ".join(map(repr, np.nan_to_num(np.ravel(values)).tolist()))
        return f'<DataArray type="{kind}" Name="{name}" {more}format="ascii">{numbers}</DataArray>'

    unit = graph.attributes.get("unit")
    marks = array(f"unit_{unit}", [1], "Int8", 'NumberOfTuples="1" ') if unit in (*METRES, PIXEL) else ""
    marks += array(_OURS, [1], "Int8", 'NumberOfTuples="1" ')
    if isinstance(size := graph.attributes.get("pixel_size"), int | float):
        marks += array("pixel_size", [size], more='NumberOfTuples="1" ')
    points = array("Points", np.pad(flat.positions, ((0, 0), (0, 3 - flat.axes))), more='NumberOfComponents="3" ')
    of_edges = array("radius", graph.edge_radii) + array("length", graph.lengths) + array("score", graph.edge_scores)
    return f"""<?xml version="1.0"?>
<VTKFile type="PolyData" version="0.1" byte_order="LittleEndian"><PolyData>
<FieldData>{marks}</FieldData>
<Piece NumberOfPoints="{len(flat.positions)}" NumberOfLines="{len(graph.edges)}">
<PointData>{array("radius", flat.radii)}</PointData>
<CellData>{of_edges}</CellData>
<Points>{points}</Points>
<Lines>{array("connectivity", rows, "Int64")}{array("offsets", paths.last + 1, "Int64")}</Lines>
</Piece></PolyData></VTKFile>
"""


@FORMATS.register(".vtk")
class Vtk(GraphFormat):
    """VTK's legacy format, which is only read."""

    def read(self, path: Path) -> list[Graph]:
        return read(path)


@FORMATS.register(".vtp")
class Vtp(Vtk):
    """VTK's XML format."""

    cannot_hold = (*features.SCENE_DETAILS, features.NODE_LABELS, features.NODE_SCORES)
    suits = (GraphKind.CURVES,)

    def encode(self, graph: Graph) -> str:
        return text(graph)
