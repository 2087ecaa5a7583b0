"""The `unraster` command. Only the subcommand that is asked for is imported."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from unraster.errors import run_command
from unraster.runtime.distributed.signals import raise_on_stop_signals

# Each module has `add_arguments(parser)` and `run(arguments)`.
COMMANDS = {
    "init": (".init", "measure a data set, and write a config for it"),
    "check": (".check", "list all problems of a config and its data"),
    "train": ("..train", "train a task from a config"),
    "predict": (".predict", "turn unlabelled images into graphs"),
    "evaluate": (".evaluate", "score a model on labelled data"),
    "score": (".score", "score graph files from any tool against the true ones"),
    "convert": (".convert", "turn a graph file or a mask into a graph file"),
    "simulate": (".afm.simulate", "make AFM training data from SMILES or XYZ"),
    "export": (".export", "write a model as ONNX, or as a small checkpoint"),
    "demo": (".demo", "train on embedded or generated data for two minutes, and show the result"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="unraster", description="Turn images into graphs.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            command = import_module(module, __package__)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    with raise_on_stop_signals():
        return run_command(lambda: arguments.run(arguments))
