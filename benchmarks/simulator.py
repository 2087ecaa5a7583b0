"""The simulator beside ppafm, on the same molecules: agreement, CPU time, file to file, and the cost of area.

python benchmarks/simulator.py MOLECULES.extxyz     # its frames have a key `smiles`; ppafm needs OpenCL
"""

import argparse
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from timing import python

from unraster.configs.afm.simulation import SimulationConfig
from unraster.dataloading.afm.simulate.microscope import lower_tip
from unraster.dataloading.afm.simulate.molecules import Molecule, read_molecules
from unraster.dataloading.afm.simulate.random_scans import Scanner
from unraster.dataloading.afm.simulate.sites import TIPS, SiteModel, build_sites
from unraster.dataloading.afm.simulate.structures import complete_geometry
from unraster.tests.support.ppafm_reference import Ppafm

CO = TIPS["CO"]


def compare(molecules: list[Molecule], folder: Path) -> float:
    """Print the agreement and the CPU times. Return ppafm's seconds on the clock for a stack, with writing it."""
    scanner, reference = Scanner(SimulationConfig()), Ppafm(CO)
    correlations, errors, ours, theirs, on_clock = [], [], [], [], []
    with h5py.File(folder / "ppafm.h5", "w") as file:
        for number, molecule in enumerate([molecules[0], *molecules]):  # the first is to warm both up
            start = time.process_time()
            _, atoms, window = scanner.scan(molecule.geometry(), np.random.default_rng(number))
            ours.append(time.process_time() - start)
            positions, charges, numbers = atoms[:, :3].astype(float), atoms[:, 3].astype(float), atoms[:, 4].astype(int)

            start, clock = time.process_time(), time.perf_counter()
            expected = reference.scan(positions, numbers, charges, window[0, 2])
            theirs.append(time.process_time() - start)
            file.create_dataset(str(number), data=expected.astype(np.uint8), compression="gzip")
            on_clock.append(time.perf_counter() - clock)

            heights = window[0, 2] - 0.1 * np.arange(10)
            sites = build_sites(complete_geometry(positions, numbers, charges), CO, SiteModel())
            for image, other in zip(
                lower_tip(sites, CO, (64, 64), 0.25, heights).images(heights, CO), expected, strict=True
            ):
                correlations.append(np.corrcoef(image.ravel(), other.ravel())[0, 1])
                errors.append(np.linalg.norm(image - other) / np.linalg.norm(other))
    print(f"correlation of a slice: least {min(correlations):.4f}, median {np.median(correlations):.5f}")
    print(f"error in Hz: median {np.median(errors):.1%}, most {max(errors):.1%}")
    our_ms, their_ms = 1000 * np.mean(ours[1:]), 1000 * np.mean(theirs[1:])
    print(f"CPU time: {our_ms:.2f} ms against {their_ms:.0f} ms, {their_ms / our_ms:.0f} times less")
    return float(np.mean(on_clock[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("molecules", type=Path)
    parser.add_argument("--compared", type=int, default=30, help="molecules that ppafm simulates")
    arguments = parser.parse_args()
    molecules = read_molecules(arguments.molecules)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        baseline = compare(molecules[:: len(molecules) // arguments.compared], folder)
        (folder / "molecules.smi").write_text("".join(f"{molecule.smiles}\n" for molecule in molecules))
        jobs = {"XYZ": (arguments.molecules, 1), "SMILES": (folder / "molecules.smi", 1)}
        for label, (path, poses) in (jobs | {"SMILES, 4 poses": (folder / "molecules.smi", 4)}).items():
            words = ("simulate", path, "--poses", poses, "--out", folder / "out.h5", "--overwrite")
            seconds = python("-m", "unraster", *words, threads=None).seconds / (poses * len(molecules))
            times = f"{1000 * seconds:.2f} ms a stack against {1000 * baseline:.0f}"
            print(f"simulate, {label}: {times}, {baseline / seconds:.0f} times less")

    cell = np.array([[2.46, 0, 0], [1.23, 2.13, 0]])
    graphene = complete_geometry(np.array([[0, 0, 0], [1.23, 0.71, 0.0]]), np.array([6, 6]), periods=cell)
    for size in (64, 128, 256, 512):
        start = time.process_time()
        Scanner(SimulationConfig(), size).scan(graphene, np.random.default_rng(0))
        print(f"graphene, {size} pixels: {(time.process_time() - start) / size**2 * 1e6:.1f} microseconds a pixel")


if __name__ == "__main__":
    main()
