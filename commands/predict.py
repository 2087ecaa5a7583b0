"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

from .flags import add_model, add_overrides, natural, positive_float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="HDF5 files of stacks; labels are not needed")
    add("--out", type=Path, required=True, metavar="PATH", help="ends in .json, .jsonl, .xyz, .sdf or .png")
    add("--index", type=natural, nargs="+", metavar="I", help="only these samples of each input, counted from 0")
    add("--pixel-size", type=positive_float, help="in angstrom, for inputs that record no scan window")
    add_overrides(parser, "train.precision fp32")


def run(arguments: argparse.Namespace) -> None:
    from ..inference.model import load_model
    from ..runtime.hardware import tune_process
    from ..tasks.base import Request

    tune_process()
    model = load_model(arguments.model, arguments.device, arguments.override)
    request = Request(arguments.inputs, arguments.out, arguments.index, arguments.pixel_size)
    print(model.application.predict(model.net, model.dtype, request), file=sys.stderr)
