"""The graph that users' programs get, with its conversions to other libraries, to files and to plots."""

import json
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unraster.errors import InputError
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats import FormatError, molecules, node_link, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.writing import format_lost_features, write_graphs
from unraster.runtime.output_names import require_suffix

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class PublicGraph(Graph):
    """The class `unraster.Graph`. It is apart from `Graph` because it imports the file formats, which import that."""

    def to_networkx(self) -> Any:
        """Return a NetworkX graph with the attributes of the JSON format."""
        import networkx

        return networkx.node_link_graph(json.loads(node_link.to_json_line(self)), edges="edges")

    def to_ase(self) -> Any:
        """Return ASE `Atoms`, with the atoms' scores as the array `score` and the bonds in `info`."""
        from ase import Atoms

        self._to_molfile()  # refuses a graph that is no molecule
        atoms = Atoms(self.labels.tolist(), self.positions.reshape(-1, 3), info=self.attributes | {"bonds": self.edges})
        if self.node_scores is not None:
            atoms.new_array("score", self.node_scores)
        return atoms

    def to_rdkit(self) -> Any:
        """Return an RDKit molecule with a conformer, bonds without an order, and a `score` property on each atom."""
        from rdkit import Chem

        supplier = Chem.SDMolSupplier()
        supplier.SetData(self._to_molfile(), removeHs=False)
        return next(supplier)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph in the format of the suffix, replacing any such file. Warn of what the format cannot hold."""
        path = Path(path)
        require_suffix(path, writable_suffixes())
        if lost := write_graphs([self], path):
            warnings.warn(format_lost_features(lost, path), stacklevel=2)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the graph into `axes`, or into a new pyplot figure, and return the axes."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots()[1]
        self._draw(axes)
        return axes

    def _draw(self, axes: Axes) -> None:
        """Draw it as seen along z. A prediction overrides this to show its image too."""
        from matplotlib.collections import LineCollection

        lines = self.polylines
        axes.add_collection(LineCollection(lines.split(lines.points[:, :2]), colors="#ffb000"))
        axes.scatter(self.positions[:, 0], self.positions[:, 1], s=12, color="black", zorder=3)
        for label, position in zip(self.labels.tolist(), self.positions.tolist(), strict=True):
            if label:
                axes.annotate(label, position[:2], (3, 3), textcoords="offset points", parse_math=False)
        axes.set_aspect("equal")
        axes.yaxis.set_inverted(self.attributes.get("unit") == PIXEL)

    def _to_molfile(self) -> str:
        try:
            return molecules.Sdf().encode(self)
        except FormatError:
            raise InputError("This graph is no molecule, whose nodes are elements in 3D. Use to_networkx().") from None
