"""`unraster identify SCAN --candidates FILE.smi`"""

import argparse
import json
import sys
from pathlib import Path

from unraster.commands.flags import add_overwrite
from unraster.commands.section_flags import add_section_flags, read_section_flags
from unraster.configs.afm.options import IdentifyOptions
from unraster.errors import flag_name
from unraster.runtime.files import require_new, require_not_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `identify` to `parser`."""
    add = parser.add_argument
    add("scan", type=Path, nargs="+", metavar="SCAN", help="one image or a series: a file, a folder or several files")
    add(
        "--candidates",
        type=Path,
        action="append",
        required=True,
        metavar="FILE",
        help="SMILES, SDF or XYZ; may be repeated",
    )
    add("--out", type=Path, metavar="DIR", help="gets a page with the fits, and the fitted geometries")
    add("--json", action="store_true", help="print only each candidate's score, as one JSON object")
    add_overwrite(parser)
    add_section_flags(parser, IdentifyOptions)


def run(arguments: argparse.Namespace) -> None:
    """Print the ranking and what it means."""
    from unraster.inference.afm.identify import OUTPUT_NAMES, identify_molecules, read_candidates

    outputs = [arguments.out / name for name in OUTPUT_NAMES] if arguments.out else []
    require_not_inputs(outputs, [*arguments.scan, *arguments.candidates])
    require_new(outputs, arguments.overwrite)
    options = read_section_flags(arguments, IdentifyOptions)
    result = identify_molecules(arguments.scan, None, *read_candidates(arguments.candidates), options, flag_name)
    for line in (*result.notes, *(f"Not ranked: {fault}" for fault in result.faults)):
        print(line, file=sys.stderr)
    if arguments.json:
        print(json.dumps(result.scores))
        print(result.conclusion, file=sys.stderr)
    else:
        print(result.table())
    if outputs:
        result.save(arguments.out, overwrite=arguments.overwrite)
        print(f"The fits are in {outputs[0]}.", file=sys.stderr)
