"""How a molecule gives way to the surface that it lies on. Lengths are in angstrom, and angles in radians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unraster.configs.afm.elements import METALS, SYMBOLS
from unraster.dataloading.afm.simulate.geometry import Geometry

_MIN_HALF_SIZE = 3.0  # a smaller molecule is too stiff to bend as far at its rim
_PHENYL_HALF_WIDTH = 2.2
_IS_METAL = np.isin(np.arange(len(SYMBOLS)), list(METALS))
_MAX_FLEXIBLE_ATOMS = 400  # a larger structure is a flake or a cluster, and is not searched for single bonds


class Deformation(NamedTuple):
    """How far a molecule departs from its free shape."""

    twists: NDArray[np.float64]  # one angle for each of `FlexibleMolecule.fragments`
    tilt: tuple[float, float] = (0.0, 0.0)  # the lift of its rim at +x and at +y
    bend: tuple[float, float, float] = (0.0, 0.0, 0.0)  # the lift of both rims along x, along y, and on one diagonal
    oxygen_sink: float = 0.0  # of oxygens that have one bond, which the substrate attracts
    metal_sink: float = 0.0  # of metal atoms, which stay bound to the substrate too


@dataclass(frozen=True, eq=False)
class Fragment:
    """A rigid group, such as a ring, that can turn about the single bond which holds it."""

    atoms: NDArray[np.int64]
    along: NDArray[np.float64]  # (atoms, 3): each atom's distance from the axis, as a vector
    across: NDArray[np.float64]  # the same, turned by a right angle about the axis
    freedom: float  # 1 up to the width of a phenyl; the surface lets a wider group turn less


class FlexibleMolecule:
    """A molecule that lies in the xy plane, centred on the origin, with the ways in which it can deform."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.fragments = _find_fragments(geometry)
        x, y = (geometry.positions[:, :2] / np.maximum(np.abs(geometry.positions[:, :2]).max(0), _MIN_HALF_SIZE)).T
        modes = np.column_stack([x, y, x * x, y * y, x * y])
        bond_counts = np.bincount(geometry.bonds.ravel(), minlength=len(x))
        sinking = [(geometry.numbers == 8) & (bond_counts == 1), _IS_METAL[geometry.numbers]]
        self._modes = np.column_stack([modes - modes.mean(0), -np.column_stack(sinking).astype(float)])

    def deform(self, deformation: Deformation) -> NDArray[np.float64]:
        """Return the (N, 3) positions of the deformed molecule."""
        positions = self.geometry.positions.copy()
        for fragment, twist in zip(self.fragments, deformation.twists, strict=True):
            angle = twist * fragment.freedom
            positions[fragment.atoms] += (np.cos(angle) - 1) * fragment.along + np.sin(angle) * fragment.across
        positions[:, 2] += self._modes @ [
            *deformation.tilt,
            *deformation.bend,
            deformation.oxygen_sink,
            deformation.metal_sink,
        ]
        return positions


def _find_fragments(geometry: Geometry) -> list[Fragment]:
    """Cut the skeleton at its rotatable bonds. Each piece turns by itself, as the surface holds the others down."""
    bonds, count = geometry.bonds, len(geometry.numbers)
    if count > _MAX_FLEXIBLE_ATOMS:
        return []
    is_heavy_bond = (geometry.numbers[bonds] > 1).all(1)
    heavy_neighbours = np.bincount(bonds[is_heavy_bond].ravel(), minlength=count)
    is_rotatable = (heavy_neighbours[bonds] > 1).all(1) & _is_bridge(bonds, count)
    if not is_rotatable.any():
        return []
    rigid = bonds[~is_rotatable]
    pieces, piece_of = connected_components(coo_array((np.ones(len(rigid)), rigid.T), (count, count)), directed=False)
    fragments = []
    for piece in range(pieces):
        atoms = np.flatnonzero(piece_of == piece)
        hinges = bonds[is_rotatable & (piece_of[bonds] == piece).any(1)]
        if len(hinges) and (geometry.numbers[atoms] > 1).sum() > 1:
            start, end = geometry.positions[hinges[0]]
            x, y, z = axis = (end - start) / np.linalg.norm(end - start)
            offsets = geometry.positions[atoms] - start
            along = offsets - np.outer(offsets @ axis, axis)
            across = along @ np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])
            half_width = max(np.linalg.norm(along, axis=1).max(), _PHENYL_HALF_WIDTH)
            fragments.append(Fragment(atoms, along, across, _PHENYL_HALF_WIDTH / half_width))
    return fragments


def _is_bridge(bonds: NDArray[np.int64], count: int) -> NDArray[np.bool_]:
    """Mark the bonds that are in no ring: with every bond a unit resistor, only these have a resistance of 1."""
    one, other = bonds.T
    laplacian = np.diag(np.bincount(bonds.ravel(), minlength=count) + 1e-7)
    laplacian[one, other] = laplacian[other, one] = -1
    inverse = np.linalg.inv(laplacian)
    return inverse[one, one] + inverse[other, other] - 2 * inverse[one, other] > 0.995
