"""The shapes in which the molecule of a SMILES could lie on a surface.

A molecule that can be flat starts from its 2D drawing, which is far quicker than distance geometry. A force field
keeps a flat start flat, as the forces have its mirror symmetry. Where flatness is in doubt, 3D starts compete with it.
"""

from contextlib import suppress

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDepictor, rdDistGeom, rdMolTransforms

from unraster.dataloading.afm.simulate.charges import atomic_numbers, bonded_pairs, charges_from_molecule
from unraster.dataloading.afm.simulate.force_field import METALS, Positions, estimate_bond_length
from unraster.dataloading.afm.simulate.geometry import Geometry, lay_flat
from unraster.dataloading.afm.simulate.rotamers import Rotamers, Shape, is_new
from unraster.errors import InputError

METHOD_VERSION = 1  # raise it when the shapes or the charges change, as cached ones are kept under it

_RING_BOND = 1.4  # angstrom
_FLAT_STEPS = 20  # of minimisation; a regular drawing is within 0.02 angstrom of its bond lengths by then
_FULL_STEPS = 400
_EMBEDDINGS = 3
_ENERGY_WINDOW = 8.0  # kcal/mol above the best shape
_MAX_FLAT_CURVATURE = 30.0  # degrees; pyracylene has 24 and is flat, corannulene has 60
_BOND_TOLERANCE = 0.25  # a share of the length; beyond it the minimisation has failed

_BRANCH = Chem.MolFromSmarts("[$([^3;!$(*(~[#1])~[#1])](~[!#1])(~[!#1])~[!#1]),$([#14,#15,#16;D4]),D{5-}]")
_PUCKERED_RING = Chem.MolFromSmarts("[^3]@[^3]")
_LARGE_SATURATED_RING = Chem.MolFromSmarts("[^3;r{6-}]@[^3;r{6-}]")
_ACYCLIC_BOND = Chem.MolFromSmarts("*!@*")


def build_conformers(smiles: str, seed: int = 0, most: int = 1) -> list[Geometry]:
    """Return between one and `most` distinct shapes of a molecule, laid flat, with the flattest and likeliest first.

    The atoms are in the order of `Chem.AddHs(Chem.MolFromSmiles(smiles))`. Mirror images and symmetry copies count as
    one shape. The result is a function of the arguments alone. Raises InputError if no shape can be built.
    """
    with rdBase.BlockLogs():
        parsed = Chem.MolFromSmiles(smiles)
        if parsed is None or not parsed.GetNumAtoms() or ("." in smiles and len(Chem.GetMolFrags(parsed)) > 1):
            raise InputError(f"{smiles!r} is not the SMILES of one molecule. Mend it, or remove it.")
        molecule = Chem.AddHs(parsed)
        shapes = _find_shapes(_prepare_metals(parsed), seed, most)
        if not shapes:
            raise InputError(f"no geometry can be built for {smiles}. Remove it, or give it as XYZ.")
        numbers, charges, bonds = atomic_numbers(molecule), charges_from_molecule(molecule), bonded_pairs(molecule)
    return [Geometry(lay_flat(positions, numbers), numbers, charges, bonds) for positions in shapes]


def _prepare_metals(parsed: Chem.Mol) -> Chem.Mol:
    """Return a copy whose dative bonds close rings as other bonds do, and whose metals are linear or planar."""
    skeleton = Chem.Mol(parsed)
    metals = [atom for atom in skeleton.GetAtoms() if atom.GetAtomicNum() in METALS]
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
    is_flat = False
    if not molecule.HasSubstructMatch(_BRANCH):
        starts.append(rotamers.arrange(_draw(skeleton)))
        is_flat = not _may_buckle(molecule) and not rotamers.overlap(starts[0].positions)
    if is_flat:
        is_twisted = np.abs(starts[0].positions[atomic_numbers(molecule) > 1, 2]).max(initial=0) > 0.5
        steps = _FULL_STEPS if is_twisted or most > 1 else _FLAT_STEPS
        if shapes := _relax_best(molecule, rotamers, starts, most, steps):
            return shapes
    starts += [rotamers.arrange(positions) for positions in _embed(molecule, seed, _EMBEDDINGS + most - 1)]
    if shapes := _relax_best(molecule, rotamers, starts, most, _FULL_STEPS):
        return shapes
    # Distance geometry fails on some cages and complexes, which a crumpled drawing can still relax into.
    noise = np.random.default_rng(seed % 2**32).normal(0, 0.5, (_EMBEDDINGS, molecule.GetNumAtoms(), 3))
    crumpled = [Shape(positions, frozenset()) for positions in _draw(skeleton) + noise]
    return _relax_best(molecule, rotamers, crumpled, most, _FULL_STEPS)


def _relax_best(molecule: Chem.Mol, rotamers: Rotamers, starts: list[Shape], most: int, steps: int) -> list[Positions]:
    """Relax the starts, and rotamers of the best one, and return up to `most` that are sound and distinct."""

    def relax_all(shapes: list[Shape]) -> list[Shape]:
        relaxed = []
        for shape in shapes:
            with suppress(RuntimeError):  # RDKit's minimiser gives up where atoms coincide
                relaxed.append(Shape(rotamers.relax(shape, steps), shape.flat_rotors))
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
    rdDepictor.Compute2DCoords(drawn, forceRDKit=True, useRingTemplates=True)
    conformer = drawn.GetConformer()
    conformer.SetPositions(conformer.GetPositions() * _RING_BOND / 1.5)  # RDKit draws every bond 1.5 long
    conformer.Set3D(True)
    for first, second in drawn.GetSubstructMatches(_ACYCLIC_BOND, maxMatches=10**6):
        length = estimate_bond_length(drawn.GetBondBetweenAtoms(first, second))
        rdMolTransforms.SetBondLength(conformer, first, second, length)
    return np.array(Chem.AddHs(drawn, addCoords=True).GetConformer().GetPositions())


def _may_buckle(molecule: Chem.Mol) -> bool:
    """Return whether a ring is saturated or large, or fused rings curve as in a bowl or a saddle."""
    rings = molecule.GetRingInfo().AtomRings()
    if molecule.HasSubstructMatch(_PUCKERED_RING) or any(len(ring) > 7 for ring in rings):
        return True
    angles: dict[int, list[float]] = {}  # that regular polygons have at each atom
    for ring in rings:
        for atom in ring:
            angles.setdefault(atom, []).append(180 - 360 / len(ring))
    curvature = sum(360 - sum(corners) for corners in angles.values() if len(corners) == 3)
    return abs(curvature) > _MAX_FLAT_CURVATURE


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
    """Return whether a shape has plausible bond lengths, and the stereochemistry of the molecule."""
    table = Chem.GetPeriodicTable()
    radii = np.array([table.GetRcovalent(number) for number in atomic_numbers(molecule).tolist()])
    bonds = bonded_pairs(molecule)
    lengths = np.linalg.norm(positions[bonds[:, 0]] - positions[bonds[:, 1]], axis=1)
    if not (np.abs(lengths / radii[bonds].sum(1) - 1) < _BOND_TOLERANCE).all():
        return False
    if not any(mark in Chem.MolToSmiles(molecule, canonical=False) for mark in "@/\\"):
        return True
    placed = Chem.Mol(molecule)
    conformer = Chem.Conformer(len(positions))
    conformer.SetPositions(positions)
    placed.RemoveAllConformers()
    placed.AddConformer(conformer)
    Chem.AssignStereochemistryFrom3D(placed)
    return bool(
        Chem.RemoveHs(placed, sanitize=False).HasSubstructMatch(
            Chem.RemoveHs(molecule, sanitize=False), useChirality=True
        )
    )
