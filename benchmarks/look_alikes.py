"""Simulated scans with unknown settings, and molecules that differ from the scanned one by a single edit."""

import numpy as np
from numpy.random import Generator
from rdkit import Chem, RDLogger
from scipy import ndimage

from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.simulate.conformers import build_conformers
from unraster.dataloading.afm.simulate.random_scans import Scanner
from unraster.scripts.afm_co_molecules import GROWTHS, SUBSTITUTIONS, canonical_smiles, draw, generate_aromatics, react

RDLogger.DisableLog("rdApp.*")
_REMOVAL = "[c:1][F,Cl,Br,I,CH3,OH,NH2]>>[cH:1]"
_HEAVY_ATOMS = range(8, 27)


def draw_molecule(random: Generator) -> str:
    """Return a flat aromatic molecule without metals."""
    for smiles in generate_aromatics(random):
        molecule = Chem.MolFromSmiles(smiles)
        if molecule.GetNumAtoms() in _HEAVY_ATOMS and not any(metal in smiles for metal in ("Cu", "Ag", "Au")):
            (shape,) = build_conformers(smiles)
            if np.ptp(shape.positions[shape.numbers > 1, 2]) < 0.5:
                return smiles
    raise AssertionError("the generator has no end")


def find_look_alikes(smiles: str, count: int, random: Generator) -> list[str]:
    """Return up to `count` with a side group added, removed, moved or replaced, a ring's CH as N, or one ring more."""
    molecule, found = Chem.MolFromSmiles(smiles), {canonical_smiles(smiles): smiles}
    for _ in range(20 * count):
        if len(found) > count:
            break
        edits = {
            (_REMOVAL,): 2,
            (_REMOVAL, draw(SUBSTITUTIONS, random)): 2,
            (f"[c:1][F,Cl,Br,I,CH3,OH,NH2]>>[c:1]{random.choice(['F', 'Cl', 'Br', 'I', 'C', 'O', 'N'])}",): 2,
            (draw(SUBSTITUTIONS, random),): 2,
            ("[nX2:1]>>[cH:1]", "[cH;r6:1]>>[nH0:1]"): 1,
            (draw(GROWTHS, random),): 1,
        }
        edited = molecule
        for smarts in draw(edits, random):
            edited = react(edited, smarts, random)
        found.setdefault(canonical_smiles(Chem.MolToSmiles(edited)), Chem.MolToSmiles(edited))
    return list(found.values())[1:]


def draw_scene(smiles: str, slices: int, random: Generator, config: SimulationConfig) -> tuple[np.ndarray, float]:
    """Return an (x, y, heights) stack with noise, drift and a slope, and a pixel size that is up to 5% wrong."""
    (shape,) = build_conformers(smiles)
    pixel_size = random.uniform(0.12, 0.25)
    size = round((np.ptp(shape.positions, axis=0).max() + 9) / pixel_size)
    stack = Scanner(config, size, pixel_size, slices).scan(shape, random).stack
    drift = np.arange(slices)[::-1, None] * random.normal(0, 0.15, 2) + random.normal(0, 0.05, (slices, 2))
    stack = np.array(
        [
            ndimage.shift(image, shift / pixel_size, order=1, mode="nearest")
            for image, shift in zip(stack, drift, strict=True)
        ]
    )
    contrast = np.median(np.ptp(stack, axis=(1, 2)))
    slope = np.tensordot(random.normal(0, 0.1, 2), np.indices((size, size)) / size, 1)
    stack += contrast * (slope + random.normal(0, random.uniform(0.005, 0.04), stack.shape))
    return np.moveaxis(stack, 0, -1), pixel_size * random.uniform(0.95, 1.05)
