"""The `unraster` command. Only the subcommand that is asked for is imported."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from unraster.errors import run_command
from unraster.jobs import JOBS
from unraster.runtime.distributed.signals import raise_on_stop_signals

# The module and the help line of each subcommand. A module has `add_arguments(parser)` and `run(arguments)`, and
# imports torch only inside its functions, so that `--help` and mistakes in the flags take no time.
COMMANDS = {
    "init": ("unraster.commands.init", "measure a data set, and write a config for it"),
    "check": ("unraster.commands.check", "list all problems of a config and its data"),
    "train": ("unraster.train", "train a task from a config"),
    "predict": ("unraster.commands.predict", "turn unlabelled images into graphs"),
    "evaluate": ("unraster.commands.evaluate", "score a model on labelled data"),
    "score": ("unraster.commands.score", "score graph files from any tool against the true ones"),
    "convert": ("unraster.commands.convert", "turn a graph file or a mask into a graph file"),
    "export": ("unraster.commands.export", "write a model as ONNX, or as a small checkpoint"),
    "demo": ("unraster.commands.demo", "train on embedded or generated data for two minutes, and show the result"),
    **{
        command: (f"unraster.commands.{name}.{command}", summary)
        for name, job in JOBS.items()
        for command, summary in job.commands
    },
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand that `argv` or else the command line names, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="unraster", description="Turn images into graphs.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            command = import_module(module)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    arguments = parser.parse_args(argv)
    with raise_on_stop_signals():
        return run_command(lambda: arguments.run(arguments))
