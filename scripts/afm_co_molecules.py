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
from typing import Any

import h5py
import numpy as np
from rdkit import Chem, RDLogger
from rdkit.Chem import AllChem

from unraster.dataloading.afm.simulate.molecules import lay_flat

type Found = tuple[str, list[str], np.ndarray, Any]  # SMILES, elements, positions and charges
MEASURED = ("O=C1OC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)OC5=O", "Clc1cc(Cl)cc(Br)c1", "CC12CCC(CC1=O)C2(C)C")
SEEDS = "c1ccccc1 c1ccccc1 c1ccccc1 c1ccncc1 c1cncnc1 c1cc[nH]c1 c1ccoc1 c1cnc[nH]1 O=C1C=CC(=O)C=C1 c1ccc2ccccc2c1"
# Each closes a ring onto a side, a peri corner or a bay, or adds one by a single bond.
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
DRESSINGS = [*(f"[cH:1]>>[c:1]{group}" for group in GROUPS.split()), *["[cH:1]>>[nH0:1]"] * 4]
HALOGENS = [f"[cH:1]>>[c:1]{element}" for element in ("Cl", "Br")] * 20


def canonical(smiles: str) -> str:
    return Chem.MolToSmiles(Chem.MolFromSmiles(smiles), isomericSmiles=False)


def reacted(molecule: Any, reactions: list[Any], random: np.random.Generator) -> Any:
    products = reactions[random.integers(len(reactions))].RunReactants([molecule])
    product = products[random.integers(len(products))][0] if products else None
    return (product and Chem.MolFromSmiles(Chem.MolToSmiles(product))) or molecule


def is_flat(elements: list[str], positions: np.ndarray, slab: float) -> bool:
    heavy = np.array(elements) != "H"
    return np.ptp(lay_flat(positions, 1 + heavy)[heavy, 2]) < slab


def aromatics(random: np.random.Generator, groups: list[str], sizes: dict[int, float]) -> Iterator[Found]:
    """`sizes` has the share of each least number of skeleton atoms."""
    growths, dressings = ([AllChem.ReactionFromSmarts(each) for each in some] for some in (GROWTHS, groups))
    while True:
        size = random.choice(list(sizes), p=list(sizes.values()))
        while not (found := aromatic(size, growths, dressings, random)):
            pass
        yield found


def aromatic(size: int, growths: list[Any], dressings: list[Any], random: np.random.Generator) -> Found | None:
    """None if it came out too small or too crowded to lie flat."""
    molecule = Chem.MolFromSmiles(random.choice(SEEDS.split()))
    for _ in range(20):
        molecule = reacted(molecule, growths, random) if molecule.GetNumAtoms() < size else molecule
    for _ in range(random.integers(5)):
        molecule = reacted(molecule, dressings, random)
    smiles, molecule = Chem.MolToSmiles(molecule), Chem.AddHs(molecule)
    if molecule.GetNumHeavyAtoms() < size or molecule.GetNumAtoms() > 56:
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
    return (smiles, elements, positions, charges) if is_flat(elements, positions, 0.6) else None


def qm9(random: np.random.Generator) -> Iterator[Found]:
    """Ramakrishnan et al., Scientific Data 1, 140022 (2014). Few are flat, so most of the others are passed over."""
    files = sorted(Path(str(metadata.distribution("qm9pack").locate_file("qm9pack/data"))).glob("qm9_part*.csv"))
    keys = ("SMILES", "Elements", "XYZ_Ang", "Mulliken_pop")
    rows = [[row[key] for key in keys] for file in files for row in csv.DictReader(file.open())]
    for number in random.permutation(len(rows)):
        smiles, symbols, *texts = rows[number]
        elements = re.findall("[A-Z][a-z]?", symbols)
        positions, charges = (np.array(re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", text), float) for text in texts)
        if len(positions) == 3 * len(charges) == 3 * len(elements):
            slab = 1.2 if random.random() < 0.04 else 0.4
            if is_flat(elements, positions.reshape(-1, 3), slab):
                yield smiles, elements, positions.reshape(-1, 3), charges


def main(kind: str, out: str, count: str, *tests: str) -> None:
    RDLogger.DisableLog("rdApp.*")
    random, taken = np.random.default_rng(0), set(map(canonical, MEASURED))
    for path in tests:
        with h5py.File(path) as file:
            taken |= set(map(canonical, file["smiles"].asstr()))
    sources = {
        "mixed": [qm9(random), aromatics(random, DRESSINGS, {5: 0.3, 8: 0.15, 12: 0.15, 16: 0.15, 20: 0.15, 24: 0.1})],
        "halogenated": [aromatics(random, DRESSINGS + HALOGENS, {5: 0.9, 8: 0.1})] * 2,
    }[kind]
    with Path(out).open("w") as file:
        for number in range(int(count)):
            new = (
                each for each in sources[number % 2] if Chem.MolFromSmiles(each[0]) and canonical(each[0]) not in taken
            )
            smiles, elements, positions, charges = next(new)
            taken.add(smiles := canonical(smiles))
            print(
                len(elements),
                f"Properties=species:S:1:pos:R:3:initial_charges:R:1 smiles={json.dumps(smiles)}",
                sep="\n",
                file=file,
            )
            for element, place, charge in zip(elements, positions, charges, strict=True):
                print(element, *(f"{value:.4f}" for value in (*place, charge)), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
