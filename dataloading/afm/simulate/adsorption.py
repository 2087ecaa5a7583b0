"""How a molecule gives way to the surface that it lies on. Lengths are in angstrom, and angles in radians."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unraster.configs.afm.elements import METALS, SYMBOLS
from unraster.dataloading.afm.simulate.geometry import Geometry, rotate_about_axis

_MIN_HALF_SIZE = 3.0  # a smaller molecule is too stiff to bend as far at its rim
_PHENYL_HALF_WIDTH = 2.2  # the surface lets a wider group turn less
_METHYL_FREEDOM = 1.8  # so that the usual range of twists gives all its orientations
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
    hinge: NDArray[np.float64]  # (2, 3): the ends of that bond
    freedom: float  # the angle by which it turns for a twist of 1

    def turn(self, positions: NDArray[np.float64], angle: float) -> None:
        """Turn the group's atoms among the molecule's (N, 3) `positions`, in place."""
        start, end = self.hinge
        positions[self.atoms] = start + rotate_about_axis(positions[self.atoms] - start, end - start, angle)


class FlexibleMolecule:
    """A molecule that lies in the xy plane, centred on the origin, with the ways in which it can deform."""

    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self.fragments = find_methyls(geometry) + _find_fragments(geometry)  # a methyl then turns with its ring
        x, y = (geometry.positions[:, :2] / np.maximum(np.abs(geometry.positions[:, :2]).max(0), _MIN_HALF_SIZE)).T
        modes = np.column_stack([x, y, x * x, y * y, x * y])
        sinking = [(geometry.numbers == 8) & (geometry.bond_counts == 1), _IS_METAL[geometry.numbers]]
        self._modes = np.column_stack([modes - modes.mean(0), -np.column_stack(sinking).astype(float)])

    def deform(self, deformation: Deformation) -> NDArray[np.float64]:
        """Return the (N, 3) positions of the deformed molecule."""
        positions = self.geometry.positions.copy()
        for fragment, twist in zip(self.fragments, deformation.twists, strict=True):
            fragment.turn(positions, twist * fragment.freedom)
        positions[:, 2] += self._modes @ [
            *deformation.tilt,
            *deformation.bend,
            deformation.oxygen_sink,
            deformation.metal_sink,
        ]
        return positions


def find_methyls(geometry: Geometry) -> list[Fragment]:
    """Return the hydrogens of each methyl or similar group, which turns almost freely."""
    ends = geometry.directed_bonds
    to_hydrogen = geometry.numbers[ends[:, 1]] == 1
    hydrogens, others = (
        np.bincount(ends[kind, 0], minlength=len(geometry.numbers)) for kind in (to_hydrogen, ~to_hydrogen)
    )
    methyls = []
    for centre in np.flatnonzero((hydrogens == 3) & (others == 1)):
        is_own = ends[:, 0] == centre
        hinge = geometry.positions[ends[is_own & ~to_hydrogen][0]]
        methyls.append(Fragment(ends[is_own & to_hydrogen, 1], hinge, _METHYL_FREEDOM))
    return methyls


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
            start, end = hinge = geometry.positions[hinges[0]]
            offsets = geometry.positions[atoms] - start
            along = offsets @ (end - start) / np.linalg.norm(end - start)
            half_width = np.sqrt(max(((offsets**2).sum(1) - along**2).max(), _PHENYL_HALF_WIDTH**2))
            fragments.append(Fragment(atoms, hinge, _PHENYL_HALF_WIDTH / half_width))
    return fragments


def _is_bridge(bonds: NDArray[np.int64], count: int) -> NDArray[np.bool_]:
    """Mark the bonds that are in no ring: with every bond a unit resistor, only these have a resistance of 1."""
    one, other = bonds.T
    laplacian = np.diag(np.bincount(bonds.ravel(), minlength=count) + 1e-7)
    laplacian[one, other] = laplacian[other, one] = -1
    inverse = np.linalg.inv(laplacian)
    return inverse[one, one] + inverse[other, other] - 2 * inverse[one, other] > 0.995
