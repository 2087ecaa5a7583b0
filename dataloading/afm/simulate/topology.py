"""What the graph of an RDKit molecule says: its atoms, its bonds and their lengths, and whether its rings curve."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem

from unraster.configs.afm.elements import SYMBOLS

COVALENT_RADII = np.array([Chem.GetPeriodicTable().GetRcovalent(number) for number in range(len(SYMBOLS))])  # angstrom

_MAX_FLAT_CURVATURE = 30.0  # degrees; pyracylene has 24 and is flat, corannulene has 60


def list_atoms(molecule: Chem.Mol) -> list[Chem.Atom]:
    """Return the atoms of an RDKit molecule, in a third of the time that its own iterator takes."""
    return list(map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms())))


def atomic_numbers(molecule: Chem.Mol) -> NDArray[np.int64]:
    """Return the (N,) atomic numbers of an RDKit molecule."""
    return np.array([atom.GetAtomicNum() for atom in list_atoms(molecule)], np.int64)


def bonded_pairs(molecule: Chem.Mol) -> NDArray[np.int64]:
    """Return the (E, 2) bonds of an RDKit molecule, sorted, with the smaller index first."""
    return np.argwhere(np.triu(Chem.GetAdjacencyMatrix(molecule, force=True)))


def find_matches(molecule: Chem.Mol, pattern: Chem.Mol, uniquify: bool = True) -> list[tuple[int, ...]]:
    """Return the atoms of every match of a SMARTS pattern. By itself, RDKit stops at 1000."""
    return list(molecule.GetSubstructMatches(pattern, uniquify=uniquify, maxMatches=10**7))


def estimate_bond_length(bond: Chem.Bond) -> float:
    """Return a bond's length in angstrom, from the covalent radii and Pauling's rule for its order."""
    radii = COVALENT_RADII[bond.GetBeginAtom().GetAtomicNum()] + COVALENT_RADII[bond.GetEndAtom().GetAtomicNum()]
    return float(radii) - 0.65 * math.log10(max(bond.GetBondTypeAsDouble(), 1.0))


def has_curved_rings(molecule: Chem.Mol) -> bool:
    """Return whether fused rings, as regular polygons, would make a bowl or a saddle rather than tile the plane."""
    corners = defaultdict(list)  # degrees, at each atom
    for ring in molecule.GetRingInfo().AtomRings():
        for atom in ring:
            corners[atom].append(180 - 360 / len(ring))
    return abs(sum(360 - sum(angles) for angles in corners.values() if len(angles) == 3)) > _MAX_FLAT_CURVATURE
