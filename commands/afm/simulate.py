"""`unraster simulate MOLECULES --out FILE.h5`"""

import argparse
from pathlib import Path

from unraster.commands.flags import add_overwrite, non_negative_int, positive_float, positive_int
from unraster.commands.section_flags import add_section_flags, read_section_flags
from unraster.configs.afm.simulation import SimulationConfig
from unraster.errors import InputError, raise_faults
from unraster.runtime.files import require_not_inputs

_MAX_SLICES = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `simulate` to `parser`."""
    add = parser.add_argument
    add("molecules", type=Path, nargs="+", metavar="MOLECULES", help="SMILES, SDF, XYZ or other files that ASE reads")
    add("--out", type=Path, required=True, metavar="FILE.h5", help="the same command continues an unfinished file")
    add("--poses", type=positive_int, default=1, help="stacks for each molecule (default: 1)")
    add("--size", type=positive_int, default=64, help="pixels a side (default: 64)")
    add("--pixel-size", type=positive_float, default=0.25, help="in angstrom (default: 0.25)")
    add("--slices", type=positive_int, default=10, help="heights (default: 10)")
    add("--bits", type=int, choices=(8, 32), default=8, help="32 stores Hz; 8 scales each slice to bytes (default)")
    add("--seed", type=non_negative_int, default=0, help="of the poses and the tips (default: 0)")
    add("--shard", type=non_negative_int, default=0, metavar="I", help="this job's number, from 0")
    add("--shards", type=positive_int, default=1, metavar="N", help="jobs that share the work; the last joins it")
    add_overwrite(parser)
    add_section_flags(parser.add_argument_group("the tip and the sample"), SimulationConfig)


def run(arguments: argparse.Namespace) -> None:
    """Simulate this shard's stacks, and say whether the file is complete."""
    if arguments.shard >= arguments.shards:
        raise InputError(
            f"--shard is {arguments.shard}. With --shards {arguments.shards}, give 0 to {arguments.shards - 1}."
        )
    if arguments.out.suffix.lower() not in (".h5", ".hdf5"):
        raise InputError(f"--out {arguments.out}: the result is an HDF5 file, so end its name with .h5.")
    require_not_inputs([arguments.out], arguments.molecules)

    from unraster.dataloading.afm.readers.base import MAX_PIXEL_SIZE, MAX_SIDE, MIN_PIXEL_SIZE, MIN_SIDE
    from unraster.dataloading.afm.simulate.molecules import read_all
    from unraster.dataloading.afm.simulate.random_scans import Scanner
    from unraster.dataloading.afm.simulate.simulation import Simulation

    size, pixel_size, slices = arguments.size, arguments.pixel_size, arguments.slices
    if not (MIN_SIDE <= size <= MAX_SIDE and MIN_PIXEL_SIZE <= pixel_size <= MAX_PIXEL_SIZE and slices <= _MAX_SLICES):
        raise InputError(
            f"A scan of {size} pixels of {pixel_size:g} angstrom and {slices} slices cannot be simulated. Keep --size "
            f"from {MIN_SIDE} to {MAX_SIDE}, --pixel-size from {MIN_PIXEL_SIZE:g} to {MAX_PIXEL_SIZE:g}, and "
            f"--slices to {_MAX_SLICES}."
        )
    scanner = Scanner(read_section_flags(arguments, SimulationConfig), size, pixel_size, slices)
    molecules, faults = read_all(arguments.molecules)
    raise_faults(faults, len(faults))
    simulation = Simulation(
        molecules, arguments.out, scanner, arguments.poses, arguments.seed, arguments.bits, arguments.overwrite
    )
    if left := simulation.run(arguments.shard, arguments.shards):
        print(f"Shard {arguments.shard} is done. {arguments.out} appears once the others have done {left} more blocks.")
    else:
        print(f"{arguments.out} holds {simulation.samples} stack(s) of {len(molecules)} molecule(s).")
