"""The atoms of a molecule or a scene, and their bonds."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from unraster.configs.afm.elements import BOND_FACTOR, BOND_RADII, METAL_BOND_RADIUS, SYMBOLS
from unraster.graphs.kdtree import KDTree

_BOND_RADII = np.array([BOND_RADII.get(symbol, METAL_BOND_RADIUS) for symbol in SYMBOLS])


@dataclass(frozen=True, eq=False)
class Geometry:
    """The atoms of a molecule, or of a scene of several."""

    positions: NDArray[np.float64]  # (N, 3) angstrom
    numbers: NDArray[np.int64]  # (N,) atomic numbers
    charges: NDArray[np.float64]  # (N,) partial charges, in e
    bonds: NDArray[np.int64]  # (E, 2) indices of atoms, each pair once
    lattice: NDArray[np.float64] | None = None  # (1 or 2, 3) vectors by which a ribbon, a sheet or a slab repeats

    @property
    def directed_bonds(self) -> NDArray[np.int64]:
        """The (2 E, 2) bonds, each once from either of its atoms."""
        return np.concatenate([self.bonds, self.bonds[:, ::-1]])

    @property
    def bond_counts(self) -> NDArray[np.int64]:
        """The number of bonds of each atom, (N,)."""
        return np.bincount(self.bonds.ravel(), minlength=len(self.numbers))

    @property
    def in_skeleton(self) -> NDArray[np.bool_]:
        """A mask (N,) of the atoms other than hydrogen, or of all if there are no others."""
        is_heavy = self.numbers > 1
        return is_heavy if is_heavy.any() else ~is_heavy


def bond_reach(numbers: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return a length for each of the atomic `numbers`. Two atoms are bonded if they are nearer than its sum."""
    return BOND_FACTOR * _BOND_RADII[numbers]


def bonds_by_distance(positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the (E, 2) pairs of atoms that are nearer than 1.2 times the sum of their covalent radii, sorted."""
    reach = bond_reach(numbers)
    pairs = KDTree(positions).query_pairs(2 * reach.max(), output_type="ndarray")
    lengths = np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1)
    return np.unique(pairs[lengths < reach[pairs].sum(1)], axis=0)


def lay_flat(positions: NDArray[np.float64], numbers: NDArray[np.int64]) -> NDArray[np.float64]:
    """Rotate (N, 3) positions, without mirroring, so that the heavy atoms' plane is z = 0 and their centre is 0."""
    weights = np.where(numbers > 1, 1.0, 1e-3)  # hydrogens only settle what the skeleton leaves open
    centred = positions - np.average(positions, axis=0, weights=weights)
    axes = np.linalg.eigh((centred.T * weights) @ centred)[1][:, ::-1]
    return centred @ (axes * [1, 1, np.linalg.det(axes)])


def lie_on_face(molecule: Geometry, is_turned_over: bool) -> Geometry:
    """Return a molecule that is laid flat on the origin, on one of its two faces."""
    return replace(
        molecule, positions=lay_flat(molecule.positions, molecule.numbers) * ([1, -1, -1] if is_turned_over else 1)
    )


def rotate_about_axis(vectors: NDArray[np.float64], axis: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """Turn (N, 3) vectors anticlockwise about an `axis` (3,) of any length, by `angle` in radians."""
    x, y, z = axis / np.linalg.norm(axis)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross  # SciPy's takes ten times as long
    return vectors @ matrix.T


def rotate_about_z(positions: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """Turn (..., 3) positions anticlockwise about the z axis, by `angle` in radians."""
    cos, sin = np.cos(angle), np.sin(angle)
    return positions @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
