"""RDKit's force fields for any molecule: MMFF94s where it has parameters, else UFF with restraints round the metals."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdForceFieldHelpers, rdMolTransforms

from unraster.configs.afm.elements import SYMBOLS

type Positions = NDArray[np.float64]  # (N, 3) angstrom
type Dihedral = tuple[int, int, int, int]  # indices of atoms

_NON_METALS = "H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn"
METALS = frozenset(number for number, symbol in enumerate(SYMBOLS) if number and symbol not in _NON_METALS.split())

_PAIR_CUTOFF = 8.0  # angstrom, for van der Waals and electrostatic terms
_FORCE_TOLERANCE = 1e-2
_BOND_STIFFNESS = 300.0  # kcal/mol/angstrom^2
_ANGLE_STIFFNESS = 0.05  # kcal/mol/degree^2, also for dihedrals
_LEAST_ANGLE_AT_METAL = {2: 178.0, 3: 118.0}  # by the number of ligands: linear and trigonal; else square
_ANGLE_AT_LIGAND = {Chem.HybridizationType.SP: (175.0, 180.0), Chem.HybridizationType.SP2: (118.0, 128.0)}


def estimate_bond_length(bond: Chem.Bond) -> float:
    """Return a bond's length in angstrom, from the covalent radii and Pauling's rule for its order."""
    table = Chem.GetPeriodicTable()
    radii = table.GetRcovalent(bond.GetBeginAtom().GetAtomicNum()) + table.GetRcovalent(
        bond.GetEndAtom().GetAtomicNum()
    )
    return float(radii - 0.65 * np.log10(max(bond.GetBondTypeAsDouble(), 1.0)))


class ForceField:
    """Gives the energy, in kcal/mol, of the shapes of one molecule with its hydrogens, and relaxes them."""

    def __init__(self, molecule: Chem.Mol) -> None:
        self._molecule = molecule
        self._typed = Chem.Mol(molecule)  # a copy, as MMFF changes which rings count as aromatic
        metals = [atom for atom in self._typed.GetAtoms() if atom.GetAtomicNum() in METALS]
        self._mmff = None if metals else rdForceFieldHelpers.MMFFGetMoleculeProperties(self._typed, "MMFF94s")
        if self._mmff is None:
            self._typed = Chem.Mol(molecule)
            for atom in self._typed.GetAtoms():
                if atom.GetAtomicNum() in METALS:  # UFF knows one coordination of each, seldom that on a surface
                    atom.SetAtomicNum(0)
        self._typed.RemoveAllConformers()
        self._typed.AddConformer(Chem.Conformer(molecule.GetNumAtoms()))
        self._unrestrained: Any = None

    def energy(self, positions: Positions) -> float:
        """Return the energy of a shape. It is infinite where atoms coincide."""
        if self._unrestrained is None:
            self._unrestrained = self._build(positions, np.inf)
        energy = self._unrestrained.CalcEnergy(positions.ravel().tolist())
        return float(energy) if np.isfinite(energy) else np.inf

    def relax(self, positions: Positions, held: Iterable[Dihedral], steps: int) -> Positions:
        """Return the shape after at most `steps` of minimisation, in which the dihedrals `held` keep their angles."""
        field = self._build(positions, _PAIR_CUTOFF)
        conformer = self._typed.GetConformer()
        for dihedral in held:
            angle = rdMolTransforms.GetDihedralDeg(conformer, *dihedral)
            field.UFFAddTorsionConstraint(*dihedral, False, angle, angle, _ANGLE_STIFFNESS)
        field.Minimize(steps, _FORCE_TOLERANCE)
        return np.array(conformer.GetPositions())

    def _build(self, positions: Positions, cutoff: float) -> Any:
        self._typed.GetConformer().SetPositions(np.ascontiguousarray(positions))
        if self._mmff is not None:
            field = rdForceFieldHelpers.MMFFGetMoleculeForceField(self._typed, self._mmff, nonBondedThresh=cutoff)
        else:
            field = rdForceFieldHelpers.UFFGetMoleculeForceField(self._typed)
            for atom in self._molecule.GetAtoms():
                if self._lacks_uff_parameters(atom):
                    self._restrain_surroundings(field, atom)
        field.Initialize()
        return field

    def _lacks_uff_parameters(self, atom: Chem.Atom) -> bool:
        if atom.GetAtomicNum() in (1, 6):  # only to save time, as each question types the whole molecule
            return False
        return rdForceFieldHelpers.GetUFFVdWParams(self._typed, atom.GetIdx(), atom.GetIdx()) is None

    def _restrain_surroundings(self, field: Any, atom: Chem.Atom) -> None:
        """UFF leaves out every term of an atom that it does not know, so restraints stand in for them."""
        centre = atom.GetIdx()
        for bond in atom.GetBonds():
            ligand, length = bond.GetOtherAtom(atom), estimate_bond_length(bond)
            field.UFFAddDistanceConstraint(centre, ligand.GetIdx(), False, length, length, _BOND_STIFFNESS)
            if ligand.GetAtomicNum() in METALS:
                continue
            for other in ligand.GetNeighbors():
                if other.GetIdx() != centre:
                    low, high = _ANGLE_AT_LIGAND.get(ligand.GetHybridization(), (105.0, 125.0))
                    self._restrain_angle(field, (centre, ligand.GetIdx(), other.GetIdx()), low, high)
        least = _LEAST_ANGLE_AT_METAL.get(atom.GetDegree(), 88.0)
        for first, second in combinations(atom.GetNeighbors(), 2):
            self._restrain_angle(field, (first.GetIdx(), centre, second.GetIdx()), least, 180.0)

    def _restrain_angle(self, field: Any, atoms: tuple[int, int, int], low: float, high: float) -> None:
        """An angle inside a small ring is left to the ring."""
        if not any(len(ring) < 6 and set(atoms) <= set(ring) for ring in self._molecule.GetRingInfo().AtomRings()):
            field.UFFAddAngleConstraint(*atoms, False, low, high, _ANGLE_STIFFNESS)
