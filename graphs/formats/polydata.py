"""VTK's polylines, in its XML format (.vtp) and its legacy format (.vtk). Only reading needs the vtk package."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.errors import require_extra
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, PIXEL
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import MAX_NODES, drop_zero_z, positions_in_3d, require_no_crs
from unraster.graphs.formats.line_graphs import join_by_index
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError

_POINT_AND_LINE_CELLS = {1, 2, 3, 4}  # VTK_VERTEX, VTK_POLY_VERTEX, VTK_LINE and VTK_POLY_LINE
_MAX_POINTS = 4 * MAX_NODES  # with the bends
_DECLARED_COUNT = re.compile(rb'(?:NumberOf(?:Points|Lines)="\s*|\n(?:POINTS|LINES|CELLS)\s+)(\d{1,30})')
_HEADER_BYTES = 1 << 16
_UNITS = (*METRES_PER_UNIT, PIXEL)  # a field such as unit_mm marks a file's unit
_OUR_MARK = "unraster"  # a field that marks a file whose lines meet only at the points that they share by index


@FORMATS.register(".vtk")
class Vtk(GraphFormat):
    """VTK's legacy format, which is only read. A polyline's ends, and the points that lines share, become nodes."""

    def read(self, path: Path) -> list[Graph]:
        dataset = _load_dataset(path)
        graph, edge_cells = _build_graph(dataset)
        cell_data = dataset.GetCellData()
        fields: dict[str, Any] = {
            "edge_radii": _find_array(cell_data, "radius"),
            "edge_scores": _find_array(cell_data, "score"),
        }
        if len(edge_cells) == len(np.unique(edge_cells)):  # a line's length does not hold for its parts
            fields["lengths"] = _find_array(cell_data, "length")
        graph = replace(graph, **{name: values[edge_cells] for name, values in fields.items() if values is not None})

        field_data = dataset.GetFieldData()
        unit = next((unit for unit in _UNITS if field_data.HasArray(f"unit_{unit}")), None)
        pixel_sizes = _find_array(field_data, "pixel_size")
        pixel_size = pixel_sizes.item() if pixel_sizes is not None and pixel_sizes.size == 1 else None
        return [drop_zero_z(graph).with_attributes(unit=unit, pixel_size=pixel_size)]


@FORMATS.register(".vtp")
class Vtp(Vtk):
    """VTK's XML format. It is written with a polyline for each edge, and with the nodes as the first points."""

    cannot_hold = (*features.SCENE_DETAILS, features.NODE_LABELS, features.NODE_SCORES)
    suits = (GraphKind.CURVES,)

    def encode(self, graph: Graph) -> str:
        from unraster.graphs.topology import expand_bends

        require_no_crs(graph, "VTP")
        straight = expand_bends(graph)
        paths = graph.polylines
        connectivity = np.insert(straight.edges[:, 0], np.cumsum(paths.counts - 1), graph.edges[:, 1])

        one_tuple = 'NumberOfTuples="1" '
        field_data = ""
        if (unit := graph.attributes.get("unit")) in _UNITS:
            field_data += _to_xml(f"unit_{unit}", [1], "Int8", one_tuple)
        field_data += _to_xml(_OUR_MARK, [1], "Int8", one_tuple)
        if isinstance(pixel_size := graph.attributes.get("pixel_size"), int | float):
            field_data += _to_xml("pixel_size", [pixel_size], xml_attributes=one_tuple)
        points = _to_xml("Points", positions_in_3d(straight), xml_attributes='NumberOfComponents="3" ')
        cell_data = (
            _to_xml("radius", graph.edge_radii) + _to_xml("length", graph.lengths) + _to_xml("score", graph.edge_scores)
        )
        return f"""<?xml version="1.0"?>
<VTKFile type="PolyData" version="0.1" byte_order="LittleEndian"><PolyData>
<FieldData>{field_data}</FieldData>
<Piece NumberOfPoints="{len(straight.positions)}" NumberOfLines="{len(graph.edges)}">
<PointData>{_to_xml("radius", straight.radii)}</PointData>
<CellData>{cell_data}</CellData>
<Points>{points}</Points>
<Lines>{_to_xml("connectivity", connectivity, "Int64")}{_to_xml("offsets", paths.last + 1, "Int64")}</Lines>
</Piece></PolyData></VTKFile>
"""


def _to_xml(name: str, values: Any, dtype: str = "Float64", xml_attributes: str = "") -> str:
    """Return a DataArray element, or nothing if `values` is None."""
    if values is None:
        return ""
    numbers = " ".join(map(repr, np.nan_to_num(np.ravel(values)).tolist()))
    return f'<DataArray type="{dtype}" Name="{name}" {xml_attributes}format="ascii">{numbers}</DataArray>'


def _load_dataset(path: Path) -> Any:
    require_extra("vtk", "vtkmodules")
    from vtkmodules.vtkCommonCore import vtkLogger, vtkOutputWindow, vtkStringOutputWindow
    from vtkmodules.vtkIOLegacy import vtkDataSetReader
    from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

    # VTK would allocate memory for as many points as the header declares.
    with path.open("rb") as file:
        declared_counts = _DECLARED_COUNT.findall(file.read(_HEADER_BYTES))
    for count in map(int, declared_counts):
        if count > _MAX_POINTS:
            raise FormatError(f"it declares {count:,} points or lines, and the limit is {_MAX_POINTS:,}. Cut it up")

    # VTK raises nothing: it prints its errors, and goes on with what it has.
    errors = vtkStringOutputWindow()
    vtkOutputWindow.SetInstance(errors)
    vtkLogger.SetStderrVerbosity(vtkLogger.VERBOSITY_OFF)
    reader = vtkXMLPolyDataReader() if path.suffix.lower() == ".vtp" else vtkDataSetReader()
    reader.SetFileName(str(path))
    reader.Update()
    dataset = reader.GetOutput()
    if errors.GetOutput() or not dataset or not (dataset.IsA("vtkPolyData") or dataset.IsA("vtkUnstructuredGrid")):
        raise FormatError("VTK cannot read it as lines. Check that it is whole, and that ParaView opens it")
    return dataset


def _build_graph(dataset: Any) -> tuple[Graph, Ints]:
    """Return the graph of a VTK dataset's lines, and for each edge the index of the cell that it is a part of."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    from unraster.graphs.merge_duplicates import merge_shared_trunks

    if {dataset.GetCellType(cell) for cell in range(dataset.GetNumberOfCells())} - _POINT_AND_LINE_CELLS:
        raise FormatError("it holds a surface or a volume, not centre lines. Extract those, or use a mask")
    points: Floats = np.zeros((0, 3))
    if dataset.GetNumberOfPoints():
        points = vtk_to_numpy(dataset.GetPoints().GetData()).astype(np.float64)
    is_polydata = dataset.IsA("vtkPolyData")
    cells = dataset.GetLines() if is_polydata else dataset.GetCells()
    first_cell = dataset.GetNumberOfVerts() if is_polydata else 0  # the vertices' cell data come first
    indices = vtk_to_numpy(cells.GetConnectivityArray()).astype(np.int64)
    if len(indices) and not 0 <= indices.min() <= indices.max() < len(points):
        raise FormatError("a line names a point that is not there. Export it again")

    counts = np.diff(vtk_to_numpy(cells.GetOffsetsArray()))
    is_line = counts > 1
    indices = indices[np.repeat(is_line, counts)]
    counts = counts[is_line]
    radii = _find_array(dataset.GetPointData(), "radius")
    graph, parent_lines = join_by_index(points, radii, indices, counts)

    # Where no two lines share a point, as after vtkAppendPolyData, only their coordinates say where they meet.
    # VMTK's lines, which overlap along a shared trunk, are left for `merge_shared_trunks`.
    is_ours = dataset.GetFieldData().HasArray(_OUR_MARK)
    if not is_ours and len(np.unique(indices)) == len(indices) > 0 and merge_shared_trunks(graph) is graph:
        graph, parent_lines = join_by_index(points, radii, _merge_points_at_ends(points, indices, counts), counts)
        graph = graph.without_isolated_nodes()
    return graph, first_cell + is_line.nonzero()[0][parent_lines]


def _find_array(arrays: Any, word: str) -> Floats | None:
    """Return the first scalar array of VTK's point, cell or field data that has `word` in its name."""
    from vtkmodules.util.numpy_support import vtk_to_numpy

    for index in range(arrays.GetNumberOfArrays()):
        array = arrays.GetArray(index)
        if array and word in (array.GetName() or "").lower() and array.GetNumberOfComponents() == 1:
            return np.nan_to_num(vtk_to_numpy(array).astype(np.float64), posinf=0, neginf=0)
    return None


def _merge_points_at_ends(points: Floats, indices: Ints, counts: Ints) -> Ints:
    """Return `indices` with one index for all the points at a position where some line ends."""
    _, first_points, position_ids = np.unique(points, axis=0, return_index=True, return_inverse=True)
    visited = position_ids[indices]
    last = np.cumsum(counts) - 1
    at_end = np.isin(visited, visited[np.concatenate([last, last + 1 - counts])])
    return np.where(at_end, first_points[visited], indices)
