"""The molecule formats XYZ and SDF, which are only written. Node labels are elements, and positions are in Å."""

import json
import textwrap

import numpy as np

from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError

type Atom = tuple[str, list[float]]  # the element, and (x, y, z)

_ANY_BOND = 8  # a molfile's way to say "bonded" without naming an order
_V2000_MAX_COUNT = 999  # of atoms, and of bonds
_V2000_MAX_COORDINATE = 9999


@FORMATS.register(".xyz")
class Xyz(GraphFormat):
    """Extended XYZ: a frame of atoms for each molecule."""

    holds_several = True
    cannot_hold = (features.EDGES, features.BOXES, features.NODE_SCORES, features.NODE_RADII)
    suits = (GraphKind.MOLECULES,)

    def encode(self, graph: Graph) -> str:
        lines = [f"{element:<2} {x:10.4f} {y:10.4f} {z:10.4f}" for element, (x, y, z) in _list_atoms(graph)]
        return "\n".join([str(len(lines)), _title_line(graph), *lines, ""])


@FORMATS.register(".sdf")
class Sdf(GraphFormat):
    """A molfile record for each molecule.

    Bonds have no order, and so add nothing to a valence. Each atom's valence is therefore stated as zero (15 in V2000,
    -1 in V3000), which stops a reader from adding hydrogens.
    """

    holds_several = True
    cannot_hold = (*features.SCENE_DETAILS, *features.EDGE_MEASUREMENTS, features.NODE_RADII, features.CURVES)
    suits = (GraphKind.MOLECULES,)

    def encode(self, graph: Graph) -> str:
        atoms = _list_atoms(graph)
        bonds = (graph.edges + 1).tolist()
        fits_v2000 = (
            max(len(atoms), len(bonds)) <= _V2000_MAX_COUNT
            and np.abs(graph.positions).max(initial=0) < _V2000_MAX_COORDINATE
        )
        table = _v2000_table(atoms, bonds) if fits_v2000 else _v3000_table(atoms, bonds)
        lines = [_title_line(graph), f"  unraster{'':10}3D", "", *table, "M  END"]
        if graph.node_scores is not None and atoms:
            scores = " ".join(f"{score:.3f}" for score in graph.node_scores).replace("nan", "n/a")
            lines += [">  <atom.dprop.score>", *textwrap.wrap(scores, 80), ""]  # RDKit hands these out to the atoms
        return "\n".join([*lines, "$$$$", ""])


def _v2000_table(atoms: list[Atom], bonds: list[list[int]]) -> list[str]:
    return [
        f"{len(atoms):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000",
        *(f"{x:10.4f}{y:10.4f}{z:10.4f} {element:<3} 0  0  0  0  0 15" for element, (x, y, z) in atoms),
        *(f"{source:3}{target:3}{_ANY_BOND:3}  0" for source, target in bonds),
    ]


def _v3000_table(atoms: list[Atom], bonds: list[list[int]]) -> list[str]:
    lines = ["BEGIN CTAB", f"COUNTS {len(atoms)} {len(bonds)} 0 0 0", "BEGIN ATOM"]
    for number, (element, (x, y, z)) in enumerate(atoms, 1):
        lines.append(f"{number} {element} {x:.4f} {y:.4f} {z:.4f} 0 VAL=-1")
    lines.append("END ATOM")
    if bonds:
        rows = [f"{number} {_ANY_BOND} {source} {target}" for number, (source, target) in enumerate(bonds, 1)]
        lines += ["BEGIN BOND", *rows, "END BOND"]
    lines.append("END CTAB")
    return ["  0  0  0  0  0  0  0  0  0  0999 V3000", *(f"M  V30 {line}" for line in lines)]


def _list_atoms(graph: Graph) -> list[Atom]:
    if len(graph.labels) and (graph.axes != 3 or not np.strings.isalpha(graph.labels).all()):
        raise FormatError("it is for molecules, whose nodes are elements in 3D. Write .json")
    return list(zip(graph.labels.tolist(), graph.round_points(4).positions.tolist(), strict=True))


def _title_line(graph: Graph) -> str:
    """The attributes as extended XYZ writes them. JSON's quoting keeps any file name on its one line."""
    return " ".join(f"{key}={json.dumps(value)}" for key, value in graph.attributes.items())
