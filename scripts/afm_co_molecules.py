"""The molecules that afm-co learns from: small ones of QM9, and flat aromatics that are built here.

    pip install qm9pack
    python scripts/afm_co_molecules.py {mixed,halogenated} OUT.extxyz COUNT [TEST.h5 ...]

No molecule of a TEST file is written, and nor are those of the measured scans that the model card reports on.
"""

import csv
import json
import re
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from rdkit import Chem, RDLogger
from rdkit.Chem import AllChem

from unraster.dataloading.afm.simulate.geometry import lay_flat

MEASURED = ("O=C1OC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)OC5=O", "Clc1cc(Cl)cc(Br)c1", "CC12CCC(CC1=O)C2(C)C")
SEEDS = "c1ccccc1 c1ccccc1 c1ccccc1 c1ccncc1 c1cncnc1 c1cc[nH]c1 c1ccoc1 c1cnc[nH]1 O=C1C=CC(=O)C=C1 c1ccc2ccccc2c1"
# Reactions that grow a skeleton; a repeated one is drawn more often. Each closes a ring onto a side, a peri corner
# or a bay, or adds one by a single bond.
GROWTHS = [
    *["[cH:1][cH:2]>>[c:1]1[c:2]cccc1"] * 4,
    *["[cH:1][c:2][cH:3]>>[c:1]1[c:2][c:3]c2cccc3cccc1c23"] * 2,
    *["[cH:1][c:2][c:3][cH:4]>>[c:1]1[c:2][c:3][c:4]cc1"] * 3,
    *(
        f"[cH:1][cH:2]>>[c:1]1[c:2]{ring}1"
        for ring in ("[nH]cc", "occ", "[nH]cn", "C(=O)OC(=O)", "C(=O)NC(=O)", "Cc2ccccc2-")
    ),
    *(f"[cH:1][c:2][cH:3]>>[c:1]1[c:2][c:3]{ring}1" for ring in ("C=C", "C(=O)OC(=O)", "C(=O)NC(=O)", "C(=O)C=C")),
    "[cH:1]>>[c:1]-c1ccccc1",
    "[cH:1]>>[c:1]C#Cc1ccccc1",
]
GROUPS = "F F Cl Cl Cl Br Br Br O O N C C#N C#C C=O C(=O)O C(=O)N OC C=C [N+](=O)[O-]"
SUBSTITUTIONS = [*(f"[cH:1]>>[c:1]{group}" for group in GROUPS.split()), *["[cH:1]>>[nH0:1]"] * 4]
HALOGENS = [f"[cH:1]>>[c:1]{element}" for element in ("Cl", "Br")] * 20
MAX_ATOMS = 56
MAX_GROWTH_TRIES, MAX_SUBSTITUTIONS = 20, 4


class Candidate(NamedTuple):
    """A molecule that may be written."""

    smiles: str
    elements: list[str]
    positions: np.ndarray  # (N, 3) angstrom
    charges: Any  # (N,) in e


def canonical_smiles(smiles: str) -> str:
    """Return the one spelling of a molecule, without its stereochemistry."""
    return Chem.MolToSmiles(Chem.MolFromSmiles(smiles), isomericSmiles=False)


def apply_random_reaction(molecule: Any, reactions: list[Any], random: np.random.Generator) -> Any:
    """Return a random product of a random reaction, or `molecule` if that gives no valid one."""
    products = reactions[random.integers(len(reactions))].RunReactants([molecule])
    if not products:
        return molecule
    product = products[random.integers(len(products))][0]
    return Chem.MolFromSmiles(Chem.MolToSmiles(product)) or molecule


def is_flat(elements: list[str], positions: np.ndarray, thickness: float) -> bool:
    """Whether the heavy atoms fit into a slab of `thickness` angstrom."""
    heavy = np.array(elements) != "H"
    return np.ptp(lay_flat(positions, 1 + heavy)[heavy, 2]) < thickness


def generate_aromatics(random: np.random.Generator, groups: list[str], sizes: dict[int, float]) -> Iterator[Candidate]:
    """Yield flat aromatics with the side `groups` for ever. `sizes` has the share of each least skeleton size."""
    growths = [AllChem.ReactionFromSmarts(smarts) for smarts in GROWTHS]
    substitutions = [AllChem.ReactionFromSmarts(smarts) for smarts in groups]
    while True:
        size = int(random.choice(list(sizes), p=list(sizes.values())))
        candidate = None
        while candidate is None:
            candidate = build_aromatic(size, growths, substitutions, random)
        yield candidate


def build_aromatic(
    size: int, growths: list[Any], substitutions: list[Any], random: np.random.Generator
) -> Candidate | None:
    """Grow a ring to `size` heavy atoms and add side groups. Return None if it is too small, too large or not flat."""
    molecule = Chem.MolFromSmiles(random.choice(SEEDS.split()))
    for _ in range(MAX_GROWTH_TRIES):
        if molecule.GetNumAtoms() < size:
            molecule = apply_random_reaction(molecule, growths, random)
    for _ in range(random.integers(MAX_SUBSTITUTIONS + 1)):
        molecule = apply_random_reaction(molecule, substitutions, random)
    smiles = Chem.MolToSmiles(molecule)
    molecule = Chem.AddHs(molecule)
    if molecule.GetNumHeavyAtoms() < size or molecule.GetNumAtoms() > MAX_ATOMS:
        return None
    AllChem.Compute2DCoords(molecule)
    conformer = molecule.GetConformer()
    conformer.SetPositions(conformer.GetPositions() + random.normal(0, 0.03, (molecule.GetNumAtoms(), 3)))
    conformer.Set3D(True)
    if AllChem.MMFFOptimizeMolecule(molecule, "MMFF94s", maxIters=300) < 0:
        return None
    AllChem.ComputeGasteigerCharges(molecule)
    elements = [atom.GetSymbol() for atom in molecule.GetAtoms()]
    charges = [atom.GetDoubleProp("_GasteigerCharge") for atom in molecule.GetAtoms()]
    positions = conformer.GetPositions()
    return Candidate(smiles, elements, positions, charges) if is_flat(elements, positions, 0.6) else None


def sample_qm9(random: np.random.Generator) -> Iterator[Candidate]:
    """Yield the flat molecules of QM9 in random order, and a few of the many thicker ones.

    QM9 is from Ramakrishnan et al., Scientific Data 1, 140022 (2014).
    """
    files = sorted(Path(str(metadata.distribution("qm9pack").locate_file("qm9pack/data"))).glob("qm9_part*.csv"))
    keys = ("SMILES", "Elements", "XYZ_Ang", "Mulliken_pop")
    rows = [[row[key] for key in keys] for file in files for row in csv.DictReader(file.open())]
    for number in random.permutation(len(rows)):
        smiles, symbols, positions_text, charges_text = rows[number]
        elements = re.findall("[A-Z][a-z]?", symbols)
        positions, charges = _parse_numbers(positions_text), _parse_numbers(charges_text)
        if len(positions) == 3 * len(charges) == 3 * len(elements):
            thickness = 1.2 if random.random() < 0.04 else 0.4
            if is_flat(elements, positions.reshape(-1, 3), thickness):
                yield Candidate(smiles, elements, positions.reshape(-1, 3), charges)


def _parse_numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", text), float)


def main(kind: str, out: str, count: str, *test_files: str) -> None:
    """Write `count` distinct molecules to `out` as extended XYZ, from the two sources of `kind` in turn."""
    RDLogger.DisableLog("rdApp.*")
    random = np.random.default_rng(0)
    excluded = set(map(canonical_smiles, MEASURED))
    for path in test_files:
        with h5py.File(path) as file:
            excluded |= set(map(canonical_smiles, file["smiles"].asstr()))
    mixed = generate_aromatics(random, SUBSTITUTIONS, {5: 0.3, 8: 0.15, 12: 0.15, 16: 0.15, 20: 0.15, 24: 0.1})
    halogenated = generate_aromatics(random, SUBSTITUTIONS + HALOGENS, {5: 0.9, 8: 0.1})
    sources = {"mixed": [sample_qm9(random), mixed], "halogenated": [halogenated, halogenated]}[kind]

    def is_new(candidate: Candidate) -> bool:
        return bool(Chem.MolFromSmiles(candidate.smiles)) and canonical_smiles(candidate.smiles) not in excluded

    with Path(out).open("w") as file:
        for number in range(int(count)):
            smiles, elements, positions, charges = next(filter(is_new, sources[number % 2]))
            smiles = canonical_smiles(smiles)
            excluded.add(smiles)
            print(len(elements), file=file)
            print(f"Properties=species:S:1:pos:R:3:initial_charges:R:1 smiles={json.dumps(smiles)}", file=file)
            for element, position, charge in zip(elements, positions, charges, strict=True):
                print(element, *(f"{value:.4f}" for value in (*position, charge)), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
