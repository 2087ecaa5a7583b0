"""Bonds from distances, and telling molecules apart by them."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.configs.afm.elements import BOND_FACTOR
from unraster.runtime.seeding import derive_seeds

_HASH_ROUNDS = 3


def find_bonds(positions: Tensor, radii: Tensor) -> Tensor:
    """Return the (B, N, N) bool adjacency of atoms that are nearer than 1.2 times the sum of their radii.

    `positions` is (B, N, 3) and `radii` (B, N), both in angstrom. A radius of 0 marks padding.
    """
    distances = torch.cdist(positions, positions, compute_mode="donot_use_mm_for_euclid_dist")
    real = radii > 0
    bonds = (distances < BOND_FACTOR * (radii[:, :, None] + radii[:, None])) & real[:, :, None] & real[:, None]
    bonds.diagonal(dim1=1, dim2=2).fill_(False)
    return bonds


def hash_molecules(numbers: NDArray[np.integer], bonds: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Return (B,) Weisfeiler-Lehman hashes, which are equal for all poses and atom orders of a molecule.

    `numbers` is (B, N) atomic numbers with 0 as padding, and `bonds` (B, N, N).
    """
    return hash_bonded_atoms(numbers, *np.nonzero(bonds))


def hash_bonded_atoms(numbers: NDArray[np.integer], sample: Any, atom: Any, neighbour: Any) -> NDArray[np.uint64]:
    """Return the hashes of `hash_molecules` from a list of the bonds, which has each of them in both directions."""
    colours = derive_seeds(numbers)
    for _ in range(_HASH_ROUNDS):
        neighbour_sums = np.zeros_like(colours)
        np.add.at(neighbour_sums, (sample, atom), colours[sample, neighbour])
        colours = derive_seeds(colours, neighbour_sums)
    return np.where(numbers > 0, colours, np.uint64(0)).sum(1, dtype=np.uint64)
