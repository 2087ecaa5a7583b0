"""RDKit's force fields for any molecule: MMFF94s where it serves, else UFF with restraints round the metals."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdForceFieldHelpers, rdMolTransforms

from unraster.configs.afm.elements import METALS
from unraster.dataloading.afm.simulate.topology import (
    estimate_bond_length,
    find_matches,
    has_curved_rings,
    list_atoms,
)

type Positions = NDArray[np.float64]  # (N, 3) angstrom
type Dihedral = tuple[int, int, int, int]  # indices of atoms

_PAIR_CUTOFF = 8.0  # angstrom, for van der Waals and electrostatic terms
_FORCE_TOLERANCE = 1e-2
_MAX_STEPS = 400
_ROUGH_STEPS = 25
_ROUGH_FORCE = 8.0  # kcal/mol/angstrom, as from a bond that is 0.01 angstrom off its length
_AROMATIC_CARBONS = Chem.MolFromSmarts("c:c")
_LONGEST_AROMATIC_BOND = 1.44  # angstrom
_BOND_STIFFNESS = 500.0  # kcal/mol/angstrom^2
_ANGLE_STIFFNESS = 0.05  # kcal/mol/degree^2, also for dihedrals
_LEAST_ANGLE_AT_METAL = {2: 178.0, 3: 118.0}  # by the number of ligands: linear and trigonal; else square
_ANGLE_AT_LIGAND = {Chem.HybridizationType.SP: (175.0, 180.0), Chem.HybridizationType.SP2: (118.0, 128.0)}


class ForceField:
    """Gives the energy, in kcal/mol, of the shapes of one molecule with its hydrogens, and relaxes them."""

    def __init__(self, molecule: Chem.Mol) -> None:
        self._molecule = molecule
        self._typed = Chem.Mol(molecule)  # a copy, as MMFF changes which rings count as aromatic
        has_metal = any(atom.GetAtomicNum() in METALS for atom in list_atoms(molecule))
        self._mmff = None
        if not has_metal and not has_curved_rings(molecule):  # MMFF makes corannulene flat
            self._mmff = rdForceFieldHelpers.MMFFGetMoleculeProperties(self._typed, "MMFF94s")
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

    def relax(self, positions: Positions, held: Iterable[Dihedral], roughly: bool) -> Positions:
        """Return the shape after a minimisation in which the dihedrals `held` keep their angles.

        `roughly` stops once the bond lengths are right, which is enough for a shape that stays in one plane.
        """
        field = self._build(positions, _PAIR_CUTOFF)
        conformer = self._typed.GetConformer()
        for dihedral in held:
            angle = rdMolTransforms.GetDihedralDeg(conformer, *dihedral)
            field.UFFAddTorsionConstraint(*dihedral, False, angle, angle, _ANGLE_STIFFNESS)
        if roughly:
            field.Minimize(_ROUGH_STEPS, _FORCE_TOLERANCE)
        if not roughly or np.abs(field.CalcGrad()).max() > _ROUGH_FORCE:
            field.Minimize(_MAX_STEPS, _FORCE_TOLERANCE)
        return np.array(conformer.GetPositions())

    def _build(self, positions: Positions, cutoff: float) -> Any:
        self._typed.GetConformer().SetPositions(np.ascontiguousarray(positions))
        if self._mmff is not None:
            field = rdForceFieldHelpers.MMFFGetMoleculeForceField(self._typed, self._mmff, nonBondedThresh=cutoff)
            # MMFF takes some aromatic bonds for single ones, which gives a porphyrin bonds of 1.57 angstrom.
            for pair in find_matches(self._molecule, _AROMATIC_CARBONS):
                stretch = self._mmff.GetMMFFBondStretchParams(self._typed, *pair)  # type, stiffness and length
                if stretch is None or stretch[2] > _LONGEST_AROMATIC_BOND:
                    field.MMFFAddDistanceConstraint(*pair, False, 0.0, _LONGEST_AROMATIC_BOND, 3 * _BOND_STIFFNESS)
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
        ligands = [neighbour.GetIdx() for neighbour in atom.GetNeighbors()]
        for bond in atom.GetBonds():
            ligand, length = bond.GetOtherAtom(atom), estimate_bond_length(bond)
            field.UFFAddDistanceConstraint(centre, ligand.GetIdx(), False, length, length, _BOND_STIFFNESS)
            if ligand.GetAtomicNum() in METALS:
                continue
            low, high = _ANGLE_AT_LIGAND.get(ligand.GetHybridization(), (105.0, 125.0))
            for other in (neighbour.GetIdx() for neighbour in ligand.GetNeighbors()):
                if other != centre and other not in ligands:
                    field.UFFAddAngleConstraint(centre, ligand.GetIdx(), other, False, low, high, _ANGLE_STIFFNESS)
        without_centre = Chem.RWMol(self._molecule)
        for index in ligands:
            without_centre.RemoveBond(centre, index)
        hops = Chem.GetDistanceMatrix(without_centre, force=True)
        least = _LEAST_ANGLE_AT_METAL.get(len(ligands), 88.0)
        for first, second in combinations(ligands, 2):
            if hops[first, second] > 3:  # else their own ring sets the angle, as in bipyridine or ferrocene
                field.UFFAddAngleConstraint(first, centre, second, False, least, 180.0, _ANGLE_STIFFNESS)
