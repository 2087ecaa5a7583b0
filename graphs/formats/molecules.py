"""A molecule as the text of an XYZ or SDF file."""

import json
import textwrap

import numpy as np

from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import FormatError
from unraster.graphs.graph import Graph

_ANY_BOND = 8  # a molfile's way to say "bonded" without naming an order
_V2000_MOST = 999


def xyz_frame(graph: Graph) -> str:
    atoms = [f"{label:<2} {x:10.4f} {y:10.4f} {z:10.4f}" for label, (x, y, z) in _atoms(graph)]
    return "\n".join([str(len(atoms)), _title(graph), *atoms, ""])


def sdf_record(graph: Graph) -> str:
    """Bonds have no order, and each atom's valence is stated, so that a reader adds no hydrogens."""
    atoms, bonds = _atoms(graph), (graph.edges + 1).tolist()
    # Bonds of unknown order add nothing to a valence, so the valence that leaves no room for hydrogen is zero.
    if max(len(atoms), len(bonds)) <= _V2000_MOST and np.abs(graph.positions).max(initial=0) < 9999:
        table = [
            f"{len(atoms):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000",
            *(f"{x:10.4f}{y:10.4f}{z:10.4f} {label:<3} 0  0  0  0  0 15" for label, (x, y, z) in atoms),
            *(f"{one:3}{other:3}{_ANY_BOND:3}  0" for one, other in bonds),
        ]
    else:
        lines = [
            *("BEGIN CTAB", f"COUNTS {len(atoms)} {len(bonds)} 0 0 0", "BEGIN ATOM"),
            *(f"{n} {label} {x:.4f} {y:.4f} {z:.4f} 0 VAL=-1" for n, (label, (x, y, z)) in enumerate(atoms, 1)),
            "END ATOM",
        ]
        if bonds:
            rows = (f"{n} {_ANY_BOND} {one} {other}" for n, (one, other) in enumerate(bonds, 1))
            lines += ["BEGIN BOND", *rows, "END BOND"]
        table = ["  0  0  0  0  0  0  0  0  0  0999 V3000", *(f"M  V30 {line}" for line in [*lines, "END CTAB"])]
    # Under this name RDKit gives each atom its own.
    scores = (
        [
            ">  <atom.dprop.score>",
            *textwrap.wrap(" ".join(f"{each:.3f}" for each in graph.node_scores).replace("nan", "n/a"), 80),
            "",
        ]
        if graph.node_scores is not None and atoms
        else []
    )
    return "\n".join([_title(graph), f"  unraster{'':10}3D", "", *table, "M  END", *scores, "$$$$", ""])


def _atoms(graph: Graph) -> list[tuple[str, list[float]]]:
    if len(graph.labels) and (graph.axes != 3 or not np.strings.isalpha(graph.labels).all()):
        raise FormatError("it is for molecules, whose nodes are elements in 3D. Write .json")
    return list(zip(graph.labels.tolist(), graph.rounded(4).positions.tolist(), strict=True))


def _title(graph: Graph) -> str:
    """The attributes as extended XYZ writes them. JSON's quoting keeps any file name on its one line."""
    return " ".join(f"{key}={json.dumps(value)}" for key, value in graph.attributes.items())


@FORMATS.register(".xyz")
class Xyz(GraphFormat):
    """Extended XYZ: a frame of atoms for each molecule."""

    holds_several = True
    cannot_hold = (features.EDGES, features.BOXES, features.NODE_SCORES, features.NODE_RADII)
    suits = (GraphKind.MOLECULES,)

    def encode(self, graph: Graph) -> str:
        return xyz_frame(graph)


@FORMATS.register(".sdf")
class Sdf(GraphFormat):
    """A molfile record for each molecule."""

    holds_several = True
    cannot_hold = (*features.SCENE_DETAILS, *features.EDGE_MEASUREMENTS, features.NODE_RADII, features.BENDS)
    suits = (GraphKind.MOLECULES,)

    def encode(self, graph: Graph) -> str:
        return sdf_record(graph)
