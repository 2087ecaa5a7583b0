"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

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
    add("--index", type=natural, nargs="+", metavar="I", help="only these stacks of each HDF5 file, counted from 0")
    add("--pixel-size", type=positive_float, help="in the model's unit, for inputs that record none")
    add_overrides(parser, "train.precision fp32")


def run(arguments: argparse.Namespace) -> None:
    on_ranks(predict, arguments)


def predict(_: object, arguments: argparse.Namespace) -> None:
    from ..runtime.collectives import rank
    from ..tasks.application import Request

    model = open_model(arguments)
    request = Request(arguments.inputs, arguments.out, arguments.index, arguments.pixel_size)
    written = model.application.predict(model.net, model.dtype, request)
    if rank() == 0 and written:
        print(written, file=sys.stderr)
