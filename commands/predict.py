"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

from ..errors import InputError
from .flags import add_overrides, natural, positive_float
from .with_model import add_model, on_ranks, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="the files to predict on, or folders of them",
    )
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an image's name"
    )
    add("--index", type=natural, nargs="+", metavar="I", help="only these stacks of each file, counted from 0")
    add("--pixel-size", type=positive_float, help="in the model's unit, for inputs that record none")
    add("--pixel-size-y", type=positive_float, help="along y, for AFM stacks whose pixels are not square")
    add("--z-step", type=positive_float, help="angstrom between the slices of AFM stacks, in place of what is recorded")
    add("--order", choices=("far-first", "near-first"), help="of those slices, likewise")
    add("--simulate", action="store_true", help="in a .png, show the molecule simulated again beside the scan")
    add_overrides(parser, "train.precision fp32")


def run(arguments: argparse.Namespace) -> None:
    on_ranks(predict, arguments)


def predict(_: object, arguments: argparse.Namespace) -> None:
    from ..runtime.collectives import rank
    from ..tasks.application import Request

    model = open_model(arguments)
    of_stacks = arguments.z_step, arguments.order, arguments.simulate, arguments.pixel_size_y
    if any(of_stacks) and not hasattr(model.task.config.data, "z_step"):
        raise InputError("--pixel-size-y, --z-step, --order and --simulate are for AFM stacks. Leave them out.")
    request = Request(arguments.inputs, arguments.out, arguments.index, arguments.pixel_size, *of_stacks)
    written = model.application.predict(model.net, model.dtype, request)
    if rank() == 0 and written:
        print(written, file=sys.stderr)
