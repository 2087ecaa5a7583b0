"""`unraster simulate MOLECULES --out FILE.h5`"""

import argparse
from pathlib import Path

from unraster.commands.flags import add_overwrite, non_negative_int, positive_float, positive_int
from unraster.errors import InputError, require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `simulate` to `parser`."""
    add = parser.add_argument
    add(
        "molecules",
        type=Path,
        nargs="+",
        metavar="MOLECULES",
        help="SMILES (.smi, .txt, .csv) or XYZ (.xyz, .extxyz) files",
    )
    add("--out", type=Path, required=True, metavar="FILE.h5", help="the same command continues an unfinished file")
    add("--poses", type=positive_int, default=1, help="stacks for each molecule (default: 1)")
    add("--size", type=positive_int, default=64, help="pixels a side (default: 64)")
    add("--pixel-size", type=positive_float, default=0.25, help="in angstrom (default: 0.25)")
    add("--slices", type=positive_int, default=10, help="heights, 0.1 angstrom apart (default: 10)")
    add("--bits", type=int, choices=(8, 32), default=8, help="32 stores Hz; 8 scales each slice to bytes (default)")
    add("--keep-orientation", action="store_true", help="turn only about z, as for a molecule on a substrate")
    add("--varied", action="store_true", help="vary tip, heights and amplitude, and add neighbours; use --poses 4")
    add("--seed", type=non_negative_int, default=0, help="of the poses and the tips (default: 0)")
    add("--shard", type=non_negative_int, default=0, metavar="I", help="this job's number, from 0")
    add("--shards", type=positive_int, default=1, metavar="N", help="jobs that share the work; the last joins it")
    add_overwrite(parser)


def run(arguments: argparse.Namespace) -> None:
    """Simulate this shard's stacks, and say whether the file is complete."""
    if arguments.shard >= arguments.shards:
        raise InputError(
            f"--shard is {arguments.shard}. With --shards {arguments.shards}, give 0 to {arguments.shards - 1}."
        )
    if arguments.out.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"--out {arguments.out}: the result is an HDF5 file, so end its name with .h5.")
    require_extra("simulate", "ppafm", "pyopencl", "rdkit", "ase")

    from unraster.dataloading.afm.simulate.microscope import ScanSettings
    from unraster.dataloading.afm.simulate.molecules import read_molecules
    from unraster.dataloading.afm.simulate.simulation import Simulation

    settings = ScanSettings(
        arguments.size, arguments.pixel_size, arguments.slices, arguments.keep_orientation, arguments.varied
    )
    molecules = [molecule for path in arguments.molecules for molecule in read_molecules(path)]
    simulation = Simulation(
        molecules, arguments.out, settings, arguments.poses, arguments.seed, arguments.bits, arguments.overwrite
    )
    if left := simulation.run(arguments.shard, arguments.shards):
        print(f"Shard {arguments.shard} is done. {arguments.out} appears once the others have done {left} more blocks.")
    else:
        print(f"{arguments.out} holds {simulation.samples} stacks of {len(molecules)} molecules.")
