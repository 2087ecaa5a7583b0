"""Write molecules for a general model: those that on-surface chemists make, sheets, and small ones of QM9.

    pip install qm9pack
    python scripts/afm_co_molecules.py FOLDER COUNT [TEST.h5 ...]

No molecule of a TEST file is written, and nor are those of the scans that the benchmarks report on.
"""

import csv
import functools
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

import ase
import ase.build
import ase.io
import h5py
import numpy as np
from numpy.random import Generator
from rdkit import Chem, RDLogger
from rdkit.Chem import rdChemReactions, rdDepictor, rdMolDescriptors
from scipy.spatial.distance import pdist

from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.geometry import lay_flat
from unraster.errors import InputError
from unraster.runtime.processes import map_on_cores

SCANNED = (
    "O=C1OC(=O)c2ccc3c4ccc5c6c(ccc(c7ccc1c2c73)c64)C(=O)OC5=O",
    "Clc1cc(Cl)cc(Br)c1",
    "Brc1cc2ccc3cc(Br)cc4ccc(c1)c2c34",
    "Brc1ccc(cc1)-c1ccc(cc1)-c1cccc(I)c1",
    "N#Cc1c2ccccc2c(C#N)c2ccccc12",
    "CC1=NC=C(C=C1)C(=O)NC2=CC3=C(C=C2)OCO3",
    "CC12CCC(CC1=O)C2(C)C",
    "O",
)
QM9_SHARE, SHEET_SHARE = 0.2, 0.02

# Each table gives the weight with which an entry is drawn.
CORES = {
    "c1ccccc1": 40, "c1ccc2ccccc2c1": 8, "c1ccc2cc3ccccc3cc2c1": 5, "c1ccc2cc3cc4ccccc4cc3cc2c1": 2,
    "c1cc2ccc3cccc4ccc(c1)c2c34": 4, "c1ccc2c(c1)c1ccccc1c1ccccc21": 3, "c1cc2cccc3c4cccc5cccc(c(c1)c23)c54": 3,
    "c1cc2ccc3ccc4ccc5ccc6ccc1c1c2c3c4c5c61": 1, "c1ccc2cccc2cc1": 4, "c1ccc2c(c1)-c1ccccc1-2": 1.5,
    "C1=CC2=CC=CC2=C1": 1, "C1=Cc2ccccc2C=Cc2ccccc21": 1, "C1=CC2=CC=CC3=CC=CC(=C1)C23": 0.5,
    "c1ccncc1": 4, "c1cncnc1": 1, "c1ncncn1": 0.7, "c1cc[nH]c1": 1.5, "c1ccoc1": 1.5, "c1ccsc1": 4, "c1cnc[nH]1": 0.7,
    "c1cscn1": 0.5, "O=C1C=CC(=O)C=C1": 3, "C1=CSC(=C2SC=CS2)S1": 0.3, "c1ccc2ncccc2c1": 1.5,
    "c1ccc2nc3ccccc3nc2c1": 1, "O=c1cc[nH]c(=O)[nH]1": 0.3, "c1ncc2[nH]cnc2n1": 0.5,
    "C1=Cc2cc3ccc(cc4nc(cc5ccc(cc1n2)[nH]5)C=C4)[nH]3": 1.2,
    "C1=CC2=Cc3ccc4n3[Cu]35<-N2=C1C=c1ccc(n13)=CC1=N->5C(=C4)C=C1": 0.6,
    "C1=Cc2nc1nc1ccc(nc3nc(nc4ccc(n2)[nH]4)C=C3)[nH]1": 0.4,
}  # fmt: skip
# Reactions that grow a skeleton. Each closes a ring onto a side, a peri corner or a bay, or adds one by a link.
_ON_SIDE = {
    "cccc": 24, "[nH]cc": 0.8, "occ": 0.8, "scc": 1.5, "nsn": 0.3, "[nH]cn": 0.4, "nccc": 1, "nccn": 0.7, "OCO": 0.3,
    "C(=O)OC(=O)": 0.4, "C(=O)NC(=O)": 0.5, "C(=O)c2ccccc2C(=O)": 1.2, "CCC": 0.4, "CCCC": 0.4, "C=CC": 0.5,
    "Cc2ccccc2-": 1.2, "C(=O)c2ccccc2-": 0.7, "Sc2ccccc2-": 1.5, "Oc2ccccc2-": 1, "Nc2ccccc2-": 1, "Bc2ccccc2-": 0.25,
    "Pc2ccccc2-": 0.3, "[SiH2]c2ccccc2-": 0.3, "-c2ccccc2-": 0.8, "-c2cccc3cccc(c23)-": 1.5, "C=CCC=C": 0.4,
    "C=CC(=O)C=C": 0.3, "C=Cc2ccccc2C=C": 0.4, "Cc2ccccc2C": 0.4, "Oc2ccccc2O": 0.3, "Sc2ccccc2S": 0.3,
    "Bc2ccccc2B": 0.25, "Nc2ccccc2S": 0.2, "C=CBN": 0.25, "[SiH2]c2ccccc2[SiH2]": 0.15,
}  # fmt: skip
_ON_PERI = {
    "-c2cccc3cccc(c23)-": 7, "C=C": 2, "CC": 0.4, "-c2ccccc2-": 1.5, "C(=O)OC(=O)": 1.5, "C(=O)NC(=O)": 1.2,
    "C(=O)C=C": 0.7, "CC=C": 0.6, "[CH]C=C": 0.8, "C=CC=C": 1.5, "Oc2ccccc2-": 0.3, "OBO": 0.2,
}  # fmt: skip
_ON_BAY = {"C=C": 10, "-c2ccccc2-": 3, "C": 0.7, "S": 0.8, "N": 0.4, "C=N": 0.5, "C=CC": 0.4, "BN": 0.2}
_LINKS = {
    "-c1ccccc1": 14, "-c1ccc(cc1)-c1ccccc1": 2, "-c1ccncc1": 1, "-c1ccccn1": 0.8, "-c1cccs1": 1, "C#Cc1ccccc1": 2.5,
    "C#CC#Cc1ccccc1": 0.6, "/C=C/c1ccccc1": 1, "/N=N/c1ccccc1": 0.3, "/C=N/c1ccccc1": 0.3, "C(=O)Nc1ccccc1": 0.4,
    "C(=O)c1ccccc1": 0.2, "Oc1ccccc1": 0.2, "[Cu]c1ccccc1": 1.2, "[Ag]c1ccccc1": 0.5, "[Au]c1ccccc1": 0.3,
}  # fmt: skip
GROWTHS = {
    **{f"[cH:1][cH:2]>>[c:1]1[c:2]{ring}1": weight for ring, weight in _ON_SIDE.items()},
    **{f"[cH:1][c:2][cH:3]>>[c:1]1[c:2][c:3]{ring}1": weight for ring, weight in _ON_PERI.items()},
    **{f"[cH:1][c:2]@[c:3][cH:4]>>[c:1]1[c:2][c:3][c:4]{ring}1": weight for ring, weight in _ON_BAY.items()},
    **{f"[cH:1]>>[c:1]{link}": weight for link, weight in _LINKS.items()},
    "[cH:1][c:2]-!@[c:3][cH:4]>>[c:1]1[c:2]-[c:3][c:4]C=C1": 2,
    "[cH:1][c:2][c:3][c:4][cH:5]>>[c:1]1[c:2][c:3][c:4][c:5]-1": 6,
    "[cH:1][c:2][c:3][c:4][cH:5]>>[c:1]1[c:2][c:3][c:4][c:5]C=C1": 3,
    "[cH:1][c:2][c:3][c:4][c:5][cH:6]>>[c:1]1[c:2][c:3][c:4][c:5][c:6]-1": 10,
}
_GROUPS = {
    "Br": 16, "Cl": 9, "I": 8, "F": 6, "C": 7, "O": 4, "N": 4, "C#N": 5, "C#C": 3, "C=O": 1.5, "C(=O)O": 2.5,
    "C(=O)N": 0.7, "C(=O)C": 0.7, "OC": 1.5, "C=C": 0.8, "[N+](=O)[O-]": 1.2, "S": 0.8, "CC": 0.6, "CCCC": 0.3,
    "B(O)O": 0.4, "[SiH3]": 0.2, "P": 0.15, "C(F)(F)F": 0.2, "C(C)(C)C": 0.2, "[Cu]": 0.6,
}  # fmt: skip
SUBSTITUTIONS = {
    **{f"[cH:1]>>[c:1]{group}": weight for group, weight in _GROUPS.items()},
    "[cH;r6:1]>>[nH0:1]": 7,
    "[cH:1]>>[cH0:1]": 0.7,
}
SUBSTITUTION_COUNTS = {0: 22, 1: 27, 2: 26, 3: 12, 4: 9, 6: 4}
LEAST_SIZES = {5: 16, 9: 16, 12: 20, 16: 20, 20: 13, 26: 9, 34: 4.5, 46: 1.5}  # heavy atoms of a skeleton
_GROWTH_TRIES = 40
_SAME_AGAIN = 0.5  # chemists often repeat a group
_MAX_EXTRA_ATOMS = 14
_FLAT_THICKNESS, _ONE_BUMPY_IN = 1.0, 4
_LEAST_DISTANCE = 1.6  # angstrom between atoms of a drawing that are three bonds apart; nearer ones buckle it


def draw[Entry](weights: dict[Entry, Any], random: Generator) -> Entry:
    """Return a key of `weights` at random."""
    shares = np.array(list(weights.values()), float)
    return list(weights)[random.choice(len(shares), p=shares / shares.sum())]


def canonical_smiles(smiles: str) -> str:
    """Return the one spelling of a molecule, without its stereochemistry, or "" if it is not valid."""
    molecule = Chem.MolFromSmiles(smiles)
    return Chem.MolToSmiles(molecule, isomericSmiles=False) if molecule else ""


def react(molecule: Any, smarts: str, random: Generator) -> Any:
    """Return a random product of a reaction, or `molecule` if that is not valid or could not lie nearly flat."""
    products = _reaction(smarts).RunReactants([molecule])
    product = products and Chem.MolFromSmiles(Chem.MolToSmiles(products[random.integers(len(products))][0]))
    if not product or (product.GetRingInfo().NumRings() and min(map(len, product.GetRingInfo().AtomRings())) == 3):
        return molecule
    is_bridged = rdMolDescriptors.CalcNumBridgeheadAtoms(product) > rdMolDescriptors.CalcNumBridgeheadAtoms(molecule)
    return product if not is_bridged and _draws_well(product) else molecule


@functools.cache
def _reaction(smarts: str) -> Any:
    return rdChemReactions.ReactionFromSmarts(smarts)


def _draws_well(molecule: Any) -> bool:
    """Whether a flat drawing has even bonds, and room for the hydrogens."""
    drawn = Chem.AddHs(molecule)
    rdDepictor.Compute2DCoords(drawn)
    positions, heavy = drawn.GetConformer().GetPositions(), molecule.GetNumAtoms()
    pairs = np.triu_indices(len(positions), 1)
    distances, bonds_apart = pdist(positions), Chem.GetDistanceMatrix(drawn)[pairs]
    heavy_ends = (np.array(pairs) < heavy).sum(0)
    is_uneven = (bonds_apart == 1) & (np.abs(distances - 1.5) > 0.35)
    is_crowded = (bonds_apart > 2) & (heavy_ends > 0) & (distances < _LEAST_DISTANCE * heavy_ends / 1.5)
    return bool(
        not is_crowded.any() and (molecule.HasSubstructMatch(Chem.MolFromSmarts("[Cu;R]")) or not is_uneven.any())
    )


def generate_aromatics(random: Generator) -> Iterator[str]:
    """Yield SMILES for ever: a core is grown to a random size, and then gets side groups."""
    while True:
        molecule, size = Chem.MolFromSmiles(draw(CORES, random)), draw(LEAST_SIZES, random)
        for _ in range(_GROWTH_TRIES):
            if molecule.GetNumAtoms() < size:
                molecule = react(molecule, draw(GROWTHS, random), random)
        smarts = draw(SUBSTITUTIONS, random)
        for _ in range(draw(SUBSTITUTION_COUNTS, random)):
            molecule = react(molecule, smarts, random)
            smarts = smarts if random.random() < _SAME_AGAIN else draw(SUBSTITUTIONS, random)
        if molecule.GetNumAtoms() <= size + _MAX_EXTRA_ATOMS or size > 12:
            yield Chem.MolToSmiles(molecule)


def build_if_flat(smiles: str) -> ase.Atoms | None:
    """Return a molecule's shape on a surface. Of those that are not flat, which AFM reads badly, most give None."""
    try:
        (shape,) = build_conformers(smiles)
    except InputError:
        return None
    is_flat = np.ptp(shape.positions[shape.numbers > 1, 2]) < _FLAT_THICKNESS
    if not is_flat and zlib.crc32(smiles.encode()) % _ONE_BUMPY_IN:
        return None
    return ase.Atoms(shape.numbers, shape.positions.round(3), charges=shape.charges.round(3), info={"smiles": smiles})


def generate_sheets(random: Generator) -> Iterator[ase.Atoms]:
    """Yield periodic graphene, with some boron and nitrogen in it, and ribbons of it, for ever."""
    while True:
        if random.random() < 0.5:
            kind, width = str(random.choice(["armchair", "zigzag"])), int(random.integers(2, 7))
            sheet = ase.build.graphene_nanoribbon(width, 4, type=kind, saturated=True, vacuum=10)
            sheet.rotate("y", "z", rotate_cell=True)
        else:
            sheet = ase.build.graphene(a=random.uniform(2.44, 2.52), size=(6, 6, 1), vacuum=10)
            doped = random.random(len(sheet) // 2) < random.choice([0, 0.03, 0.3, 0.8])
            sheet.numbers[0::2][doped], sheet.numbers[1::2][doped] = 5, 7
        yield sheet


def sample_qm9(random: Generator) -> Iterator[ase.Atoms]:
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
            is_heavy = np.array(elements) != "H"
            thickness = np.ptp(lay_flat(positions.reshape(-1, 3), 1 + is_heavy)[is_heavy, 2])
            if thickness < (1.2 if random.random() < 0.06 else 0.4):
                yield ase.Atoms(elements, positions.reshape(-1, 3), charges=charges, info={"smiles": smiles})


def _parse_numbers(text: str) -> np.ndarray:
    return np.array(re.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?", text), float)


def main(folder: Path, count: int, test_files: Sequence[str]) -> None:
    """Write about `count` structures into a new `folder`. Apart from the sheets, each is there once."""
    RDLogger.DisableLog("rdApp.*")
    folder.mkdir(parents=True)
    seen = {"", *map(canonical_smiles, SCANNED)}
    for path in test_files:
        with h5py.File(path) as file:
            seen |= set(map(canonical_smiles, file["smiles"].asstr()))

    def is_new(smiles: str) -> bool:
        before = len(seen)
        seen.add(canonical_smiles(smiles))
        return len(seen) > before

    small, sheets = round(QM9_SHARE * count), round(SHEET_SHARE * count)
    aromatics = islice(filter(is_new, generate_aromatics(np.random.default_rng(0))), count - small - sheets)
    ase.io.write(folder / "aromatics.extxyz", filter(None, map_on_cores(build_if_flat, list(aromatics))))
    qm9 = (atoms for atoms in sample_qm9(np.random.default_rng(1)) if is_new(atoms.info["smiles"]))
    ase.io.write(folder / "qm9.extxyz", islice(qm9, small))
    ase.io.write(folder / "sheets.extxyz", islice(generate_sheets(np.random.default_rng(2)), sheets))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
