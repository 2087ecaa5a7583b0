"""The shapes in which the molecule of a SMILES could lie on a surface.

A molecule that can be flat starts from its 2D drawing, which is far quicker than distance geometry. A force field
keeps a flat start flat, as the forces have its mirror symmetry. Where flatness is in doubt, 3D starts compete with it.
"""

from contextlib import suppress

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDepictor, rdDistGeom, rdMolTransforms
from scipy.spatial.distance import cdist

from unraster.configs.afm.elements import METALS
from unraster.dataloading.afm.simulate.charges import charges_from_molecule
from unraster.dataloading.afm.simulate.force_field import Positions
from unraster.dataloading.afm.simulate.geometry import Geometry, lay_flat
from unraster.dataloading.afm.simulate.rotamers import Rotamers, Shape, is_new
from unraster.dataloading.afm.simulate.topology import (
    COVALENT_RADII,
    atomic_numbers,
    bonded_pairs,
    estimate_bond_length,
    find_matches,
    has_curved_rings,
    list_atoms,
)
from unraster.errors import InputError

METHOD_VERSION = 2  # raise it when the shapes or the charges change, as cached ones are kept under it

_RING_BOND = 1.4  # angstrom
_EMBEDDINGS = 3
_ENERGY_WINDOW = 12.0  # kcal/mol above the best shape
_BOND_TOLERANCE = 0.25  # a share of the length; beyond it the minimisation has failed
_LEAST_UNBONDED = 1.1  # times the sum of two covalent radii

_BRANCH = Chem.MolFromSmarts("[$([^3](~[!#1])(~[!#1])~[!#1]),D{5-}]")  # an atom whose neighbours cannot lie flat
_SATURATED_RING = Chem.MolFromSmarts("[^3]@[^3]")
_LARGE_RING = Chem.MolFromSmarts("[k{8-}]")
_STEREO_MARKS = frozenset("@/\\")
_LARGE_SATURATED_RING = Chem.MolFromSmarts("[^3;r{6-}]@[^3;r{6-}]")
_ACYCLIC_BOND = Chem.MolFromSmarts("*!@*")


def build_conformers(smiles: str, seed: int = 0, most: int = 1) -> list[Geometry]:
    """Return between one and `most` distinct shapes of a molecule, laid flat, with the flattest and likeliest first.

    The atoms are in the order of `Chem.AddHs(Chem.MolFromSmiles(smiles))`. Mirror images and symmetry copies count as
    one shape. The result is a function of the arguments alone. Raises InputError if no shape can be built.
    """
    with rdBase.BlockLogs():
        parsed = Chem.MolFromSmiles(smiles)
        if parsed is None or not parsed.GetNumAtoms() or len(Chem.GetMolFrags(parsed)) > 1:
            raise InputError(f"{smiles!r} is not the SMILES of one molecule. Mend it, or remove it.")
        molecule = Chem.AddHs(parsed)
        shapes = _find_shapes(_prepare_metals(parsed), seed, most)
        if not shapes:
            raise InputError(format_failure(smiles))
        numbers, charges, bonds = atomic_numbers(molecule), charges_from_molecule(molecule), bonded_pairs(molecule)
    return [Geometry(lay_flat(positions, numbers), numbers, charges, bonds) for positions in shapes]


def format_failure(smiles: str) -> str:
    """Return the message for a SMILES that has no shape, to follow its location."""
    return f"no geometry can be built for {smiles}. Remove it, or give it as XYZ."


def _prepare_metals(parsed: Chem.Mol) -> Chem.Mol:
    """Return a copy whose dative bonds close rings as other bonds do, and whose metals are linear or planar."""
    skeleton = Chem.Mol(parsed)
    metals = [atom for atom in list_atoms(skeleton) if atom.GetAtomicNum() in METALS]
    if metals:
        skeleton.ClearComputedProps()
        Chem.GetSymmSSSR(skeleton, includeDativeBonds=True)
    for metal in metals:
        is_linear = metal.GetDegree() == 2 and not metal.IsInRing()
        metal.SetHybridization(Chem.HybridizationType.SP if is_linear else Chem.HybridizationType.UNSPECIFIED)
    return skeleton


def _find_shapes(skeleton: Chem.Mol, seed: int, most: int) -> list[Positions]:
    """Return the relaxed positions, with hydrogens, of the best distinct shapes."""
    molecule = Chem.AddHs(skeleton)
    if molecule.GetNumAtoms() == 1:
        return [np.zeros((1, 3))]
    rotamers = Rotamers(molecule)
    starts: list[Shape] = []
    if not molecule.HasSubstructMatch(_BRANCH):
        drawing = rotamers.arrange(_draw(skeleton))
        starts.append(drawing)
        may_buckle = has_curved_rings(molecule) or any(map(molecule.HasSubstructMatch, (_SATURATED_RING, _LARGE_RING)))
        if not may_buckle and not rotamers.overlap(drawing.positions):
            roughly = most == 1 and rotamers.is_in_plane(drawing.positions)  # else energies are compared
            if shapes := _relax_best(molecule, rotamers, starts, most, roughly):
                return shapes
    random = np.random.default_rng(seed % 2**63)
    for positions in _embed(molecule, seed, _EMBEDDINGS + most - 1):
        starts.append(rotamers.arrange(random.normal(positions, 0.05)))  # without noise, a bowl would stay flat
    if shapes := _relax_best(molecule, rotamers, starts, most):
        return shapes
    # Distance geometry fails on some cages and complexes, which a crumpled drawing can still relax into.
    crumpled = [Shape(random.normal(_draw(skeleton), 0.5), frozenset()) for _ in range(3 * _EMBEDDINGS)]
    return _relax_best(molecule, rotamers, crumpled, most)


def _relax_best(
    molecule: Chem.Mol, rotamers: Rotamers, starts: list[Shape], most: int, roughly: bool = False
) -> list[Positions]:
    """Relax the starts, and rotamers of the best one, and return up to `most` that are sound and distinct."""

    def relax_all(shapes: list[Shape]) -> list[Shape]:
        relaxed = []
        for shape in shapes:
            with suppress(RuntimeError):  # RDKit's minimiser gives up where atoms coincide
                relaxed.append(Shape(rotamers.relax(shape, roughly), shape.flat_rotors))
        return [shape for shape in relaxed if _is_sound(molecule, shape.positions)]

    shapes = relax_all(starts)
    if len(shapes) > 1:
        shapes.sort(key=lambda shape: rotamers.cost(shape.positions))
    if most == 1 or not shapes:
        return [shape.positions for shape in shapes[:1]]
    shapes += relax_all(rotamers.vary(shapes[0], 2 * most)[1:])
    costs = np.array([rotamers.cost(shape.positions) for shape in shapes])
    kept: list[Positions] = []
    fingerprints: list[Positions] = []
    for index in np.argsort(costs.round(3), kind="stable"):
        fingerprint = rotamers.fingerprint(shapes[index].positions)
        if costs[index] <= costs.min() + _ENERGY_WINDOW and is_new(fingerprint, fingerprints):
            kept.append(shapes[index].positions)
            fingerprints.append(fingerprint)
    return kept[:most]


def _draw(skeleton: Chem.Mol) -> Positions:
    """Return RDKit's drawing of the heavy atoms in z = 0, with hydrogens added in 3D."""
    drawn = Chem.Mol(skeleton)
    use_templates = drawn.HasSubstructMatch(_LARGE_RING)  # they take 0.1 s to load, and matter only to macrocycles
    rdDepictor.Compute2DCoords(drawn, forceRDKit=True, useRingTemplates=use_templates)
    conformer = drawn.GetConformer()
    conformer.SetPositions(conformer.GetPositions() * _RING_BOND / 1.5)  # RDKit draws every bond 1.5 long
    conformer.Set3D(True)
    for first, second in find_matches(drawn, _ACYCLIC_BOND):
        length = estimate_bond_length(drawn.GetBondBetweenAtoms(first, second))
        rdMolTransforms.SetBondLength(conformer, first, second, length)
    return np.array(Chem.AddHs(drawn, addCoords=True).GetConformer().GetPositions())


def _embed(molecule: Chem.Mol, seed: int, conformers: int) -> list[Positions]:
    """Return shapes from distance geometry; none if it fails."""
    embedded = Chem.Mol(molecule)
    options = rdDistGeom.srETKDGv3()
    options.randomSeed = seed % 2**20 + 1  # RDKit multiplies it by the conformer's number
    options.maxIterations = 10
    # The tables of torsions are slow, and matter only to chairs: the other torsions are set afterwards.
    options.useExpTorsionAnglePrefs = molecule.HasSubstructMatch(_LARGE_SATURATED_RING)
    with suppress(RuntimeError, ValueError):
        if not rdDistGeom.EmbedMultipleConfs(embedded, conformers, options):
            options.useBasicKnowledge = options.useExpTorsionAnglePrefs = False  # which insist on flat aromatic rings
            options.useRandomCoords = options.ignoreSmoothingFailures = True
            rdDistGeom.EmbedMultipleConfs(embedded, conformers, options)
    return [conformer.GetPositions() for conformer in embedded.GetConformers()]


def _is_sound(molecule: Chem.Mol, positions: Positions) -> bool:
    """Return whether a shape has plausible bond lengths, no bonds besides, and the stereochemistry of the molecule."""
    radii = COVALENT_RADII[atomic_numbers(molecule)]
    stretch = cdist(positions, positions) / (radii[:, None] + radii)
    hops = Chem.GetDistanceMatrix(molecule)
    if not (np.abs(stretch[hops == 1] - 1) < _BOND_TOLERANCE).all():
        return False
    is_metal = np.isin(atomic_numbers(molecule), list(METALS))  # whose radii overstate their reach
    if (stretch[(hops > 1) & ~is_metal & ~is_metal[:, None]] < _LEAST_UNBONDED).any():
        return False
    if _STEREO_MARKS.isdisjoint(Chem.MolToSmiles(molecule, canonical=False)):
        return True
    placed = Chem.Mol(molecule)
    conformer = Chem.Conformer(len(positions))
    conformer.SetPositions(positions)
    placed.RemoveAllConformers()
    placed.AddConformer(conformer)
    Chem.AssignStereochemistryFrom3D(placed)
    found, wanted = (Chem.RemoveHs(each, sanitize=False) for each in (placed, molecule))
    return bool(found.HasSubstructMatch(wanted, useChirality=True))
