"""Finding the bonds, the lattice and the charges of atoms whose coordinates a file gives."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.simulate.charges import charges_from_bonds
from unraster.dataloading.afm.simulate.geometry import Geometry, bonds_by_distance
from unraster.graphs.kdtree import KDTree

_CONTACT = 4.2  # angstrom; the cell of an ionic film or of an island has no bonds across its edge
_SHORTEST_PERIOD = 1.1  # angstrom; PDB files without a cell give one of 1 angstrom
_IN_PLANE = 1e-2  # the largest z of a cell vector in the xy plane, as a share of its length


def complete_geometry(
    positions: NDArray[np.float64],
    numbers: NDArray[np.int64],
    charges: NDArray[np.float64] | None = None,
    periods: NDArray[np.float64] | None = None,
) -> Geometry:
    """Return the geometry of atoms at (N, 3) positions in angstrom, with estimated charges where none are given.

    `periods` are the (P, 3) cell vectors along which the file says that the atoms repeat. Those that lie in the xy
    plane and along which the atoms touch their copies become the lattice.
    """
    in_plane = []
    for vector in () if periods is None else periods:
        length = np.linalg.norm(vector)
        if length >= _SHORTEST_PERIOD and abs(vector[2]) <= _IN_PLANE * length:
            in_plane.append(vector)
        elif length >= _SHORTEST_PERIOD:
            positions = _join_across_height(positions, vector)
    vectors = np.array(in_plane[:2]).reshape(-1, 3)
    pairs, shifts = _find_periodic_bonds(positions, numbers, vectors)
    is_crossed = np.array([_touches_its_copy(positions, vector) for vector in vectors], bool) | shifts.any(0)
    if charges is None:
        charges = _estimate_periodic_charges(numbers, pairs, shifts[:, is_crossed])
    lattice = vectors[is_crossed] if is_crossed.any() else None
    return Geometry(positions, numbers, charges, pairs[~shifts.any(1)], lattice)


def _join_across_height(positions: NDArray[np.float64], vector: NDArray[np.float64]) -> NDArray[np.float64]:
    """A layer at z = 0 is often wrapped, with its lower atoms at the top of the cell. Put the widest gap above it."""
    heights = np.sort(positions[:, 2])
    gaps = np.diff(heights)
    outer_gap = abs(vector[2]) - (heights[-1] - heights[0])
    if not len(gaps) or not 0 <= outer_gap < gaps.max() - 1:
        return positions
    is_above = positions[:, 2] > heights[gaps.argmax()]
    return np.where(is_above[:, None], positions - np.sign(vector[2]) * vector, positions)


def _touches_its_copy(positions: NDArray[np.float64], vector: NDArray[np.float64]) -> bool:
    return bool(KDTree(positions).query(positions + vector)[0].min() < _CONTACT)


def _find_periodic_bonds(
    positions: NDArray[np.float64], numbers: NDArray[np.int64], vectors: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return (E, 2) pairs of atoms, and the (E, P) cell of each pair's second atom when the first is in cell 0."""
    cells = np.array(list(product((0, 1, -1), repeat=len(vectors))), np.int64)
    tiled = (positions + (cells @ vectors)[:, None]).reshape(-1, 3)
    bonds = bonds_by_distance(tiled, np.tile(numbers, len(cells)))
    bonds = bonds[bonds[:, 0] < len(numbers)]
    return bonds % len(numbers), cells[bonds[:, 1] // len(numbers)]


def _estimate_periodic_charges(
    numbers: NDArray[np.int64], pairs: NDArray[np.int64], shifts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """The cell is repeated three times each way and closed on itself, so that no pair of atoms is bonded twice."""
    dimensions = shifts.shape[1]
    first_atom = len(numbers) * 3 ** np.arange(dimensions)  # of a cell, for each step along a vector
    bonds = [
        pairs + np.stack([np.full(len(pairs), cell @ first_atom), (cell + shifts) % 3 @ first_atom], axis=1)
        for cell in np.array(list(product(range(3), repeat=dimensions)), np.int64)
    ]
    unique = np.unique(np.sort(np.concatenate(bonds), axis=1), axis=0)
    return charges_from_bonds(np.tile(numbers, 3**dimensions), unique)[: len(numbers)]
