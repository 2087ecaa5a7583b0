"""`unraster predict MODEL INPUT ... --out PATH`"""

import argparse
import sys
from pathlib import Path

from ..runtime import launch
from ..runtime.sentry import Sentry
from .flags import add_model, add_overrides, natural, positive_float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add(
        "inputs",
        type=Path,
        nargs="+",
        metavar="INPUT",
        help="images, volumes, folders of them, or HDF5 files of stacks",
    )
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an image's name"
    )
    add("--index", type=natural, nargs="+", metavar="I", help="only these stacks of each HDF5 file, counted from 0")
    add("--pixel-size", type=positive_float, help="in the model's unit, for inputs that record none")
    add("--nproc_per_node", type=int, metavar="N", help="spawn N ranks, which share the images")
    add_overrides(parser, "train.precision fp32")


def run(arguments: argparse.Namespace) -> None:
    if (ranks := launch.world_size(arguments.nproc_per_node)) == 1:
        from ..runtime.hardware import tune_process

        tune_process()
        predict(None, arguments)
        return
    with Sentry() as sentry:
        launch.select_devices(arguments.device)

        import ignite.distributed as idist

        with launch.parallel_options(ranks, arguments.device, sentry) as options, idist.Parallel(**options) as parallel:
            parallel.run(launch.as_rank, sentry, predict, arguments)


def predict(_: Sentry | None, arguments: argparse.Namespace) -> None:
    from ..inference.model import load_model
    from ..runtime.collectives import rank
    from ..tasks.base import Request

    model = load_model(arguments.model, arguments.device, arguments.override)
    request = Request(arguments.inputs, arguments.out, arguments.index, arguments.pixel_size)
    written = model.application.predict(model.net, model.dtype, request)
    if rank() == 0:
        print(written, file=sys.stderr)
