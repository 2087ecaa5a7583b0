"""A graph as the objects of other libraries, as a file and as a plot."""

import json
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unraster.errors import InputError, require_extra
from unraster.graphs.formats import WRITERS, molecules, node_link
from unraster.graphs.formats.common import FormatError
from unraster.graphs.graph import Graph
from unraster.graphs.writing import checked_suffix, loss_note, write_graphs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def to_networkx(graph: Graph) -> Any:
    import networkx

    return networkx.node_link_graph(json.loads(node_link.json_line(graph)), edges="edges")


def to_ase(graph: Graph) -> Any:
    require_extra("molecules", "ase")
    from ase import Atoms

    _molfile(graph)
    atoms = Atoms(graph.labels.tolist(), graph.positions.reshape(-1, 3), info=graph.attributes | {"bonds": graph.edges})
    if graph.node_scores is not None:
        atoms.new_array("score", graph.node_scores)
    return atoms


def to_rdkit(graph: Graph) -> Any:
    require_extra("molecules", "rdkit")
    from rdkit import Chem

    supplier = Chem.SDMolSupplier()
    supplier.SetData(_molfile(graph), removeHs=False)
    return next(supplier)


def save(graph: Graph, path: Path) -> None:
    checked_suffix(path, list(WRITERS))
    if lost := write_graphs([graph], path):
        warnings.warn(loss_note(lost, path), stacklevel=3)


def _molfile(graph: Graph) -> str:
    try:
        return molecules.sdf_record(graph)
    except FormatError:
        raise InputError("This graph is no molecule, whose nodes are elements in 3D. Use to_networkx().") from None


def draw_plain(graph: Graph, axes: Axes) -> None:
    """Seen along z, without an image."""
    from matplotlib.collections import LineCollection

    lines = graph.polylines
    axes.add_collection(LineCollection(lines.split(lines.points[:, :2]), colors="#ffb000"))
    axes.scatter(graph.positions[:, 0], graph.positions[:, 1], s=12, color="black", zorder=3)
    for label, place in zip(graph.labels.tolist(), graph.positions.tolist(), strict=True):
        if label:
            axes.annotate(label, place[:2], (3, 3), textcoords="offset points", parse_math=False)
    axes.set_aspect("equal")
    axes.yaxis.set_inverted(graph.attributes.get("unit") == "pixel")
