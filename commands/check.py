"""`unraster check --config FILE`"""

import argparse
import sys
from pathlib import Path

from unraster.commands.flags import add_device, add_overrides, add_overwrite
from unraster.errors import InputError
from unraster.runtime.files import require_new, write_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `unraster check` to `parser`."""
    add = parser.add_argument
    add("--config", nargs="+", action="extend", required=True, metavar="FILE", help="YAML files or recipe names")
    add("--out", type=Path, default=Path("check.png"), metavar="FILE.png", help="labelled samples (default: check.png)")
    add_device(parser)
    add_overwrite(parser)
    add_overrides(parser, "data.data_path train.h5")


def run(arguments: argparse.Namespace) -> None:
    """Print what a dry run finds, and raise an InputError that lists all problems if there are any."""
    if arguments.out.suffix.lower() != ".png":
        raise InputError(f"--out {arguments.out} is a picture, so end its name with .png.")
    require_new([arguments.out], arguments.overwrite)

    from unraster.configs.loader import load_config

    problems: list[str] = []
    config = load_config(arguments.config, arguments.override, problems=problems)

    from unraster.inference.checking import check

    result = check(config, arguments.device)
    print(*config.notes, *result.notes, sep="\n", file=sys.stderr)
    if result.picture:
        write_bytes(arguments.out, result.picture)
        print(f"See in {arguments.out} whether the labels lie where they should.", file=sys.stderr)
    problems += result.problems
    if problems:
        raise InputError("\n".join([f"{len(problems)} problem(s):", *problems]))
    print("No problem found.", file=sys.stderr)
