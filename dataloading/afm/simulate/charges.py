"""Estimating partial charges by the method of Gasteiger and Marsili, Tetrahedron 36, 3219 (1980)."""

import numpy as np
from numpy.typing import NDArray
from rdkit import Chem
from rdkit.Chem import rdPartialCharges

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.simulate.topology import atomic_numbers, bonded_pairs, list_atoms

_SP, _SP2, _SP3 = Chem.HybridizationType.SP, Chem.HybridizationType.SP2, Chem.HybridizationType.SP3
# The non-metals that RDKit has parameters for, with their hybridisation for 1, 2, 3 and more neighbours.
_HYBRIDISATIONS = {
    SYMBOLS.index(symbol): hybridisations
    for symbols, hybridisations in (
        ("H", (Chem.HybridizationType.S,) * 4),
        ("F Cl Br I P", (_SP3, _SP3, _SP3, _SP3)),
        ("B", (_SP2, _SP2, _SP2, _SP3)),
        ("C Si", (_SP, _SP, _SP2, _SP3)),
        ("N", (_SP, _SP2, _SP3, _SP3)),
        ("O S", (_SP2, _SP3, _SP3, _SP3)),
    )
    for symbol in symbols.split()
}


def charges_from_molecule(molecule: Chem.Mol) -> NDArray[np.float64]:
    """Return the (N,) charges, in e, of an RDKit molecule whose hydrogens are atoms. A metal gets 0."""
    numbers = atomic_numbers(molecule)
    if _HYBRIDISATIONS.keys() >= set(numbers.tolist()):
        charges = _run_gasteiger(molecule)
        if np.isfinite(charges).all():
            return charges
    return charges_from_bonds(numbers, bonded_pairs(molecule))


def charges_from_bonds(numbers: NDArray[np.int64], bonds: NDArray[np.int64]) -> NDArray[np.float64]:
    """Return the (N,) charges, in e, of neutral matter with these atomic numbers and (E, 2) bonds of unknown order.

    An atom's hybridisation follows from its number of neighbours. Metals and other elements without parameters get 0.
    """
    neighbours = np.bincount(bonds.ravel(), minlength=len(numbers))
    is_unsaturated_carbon = (numbers == 6) & (neighbours < 4)
    is_conjugated = np.zeros(len(numbers), bool)  # the lone pair of an N or an O beside such a carbon
    is_conjugated[bonds[is_unsaturated_carbon[bonds[:, ::-1]]]] = True
    is_conjugated &= np.isin(numbers, (7, 8)) & (neighbours < 4)

    has_parameters = np.isin(numbers, list(_HYBRIDISATIONS))
    molecule = Chem.RWMol()
    for index in np.flatnonzero(has_parameters):
        atom = Chem.Atom(int(numbers[index]))
        hybridisation = _HYBRIDISATIONS[numbers[index]][min(max(neighbours[index], 1), 4) - 1]
        atom.SetHybridization(_SP2 if hybridisation == _SP3 and is_conjugated[index] else hybridisation)
        atom.SetNoImplicit(True)
        molecule.AddAtom(atom)
    new_index = np.cumsum(has_parameters) - 1
    for first, second in new_index[bonds[has_parameters[bonds].all(1)]].tolist():
        molecule.AddBond(first, second, Chem.BondType.SINGLE)
    molecule.UpdatePropertyCache(strict=False)
    charges = np.zeros(len(numbers))
    charges[has_parameters] = _run_gasteiger(molecule)
    return np.where(np.isfinite(charges), charges, 0.0)


def _run_gasteiger(molecule: Chem.Mol) -> NDArray[np.float64]:
    rdPartialCharges.ComputeGasteigerCharges(molecule)
    return np.array([atom.GetDoubleProp("_GasteigerCharge") for atom in list_atoms(molecule)], np.float64)
