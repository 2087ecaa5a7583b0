"""What the commands that run a trained model share: its flags, and the ranks that it runs on."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..runtime import launch
from ..runtime.sentry import Sentry

if TYPE_CHECKING:
    from ..tasks.trained import TrainedModel


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a checkpoint, a run folder for its best one, or afm-co")
    add("--task", metavar="FILE.py:CLASS", help="the task of a model that was trained with one of your own")
    add("--device", choices=("auto", "cuda", "cpu"), default="auto")
    add("--nproc_per_node", type=int, metavar="N", help="spawn N ranks, which share the work")


def open_model(arguments: argparse.Namespace) -> "TrainedModel":
    from ..tasks.trained import load_model

    task = ["task", arguments.task] if arguments.task else []
    return load_model(arguments.model, arguments.device, [*arguments.override, *task])


def on_ranks(work: Callable[[Any, argparse.Namespace], None], arguments: argparse.Namespace) -> None:
    if (ranks := launch.world_size(arguments.nproc_per_node)) == 1:
        from ..runtime.hardware import tune_process

        tune_process()
        work(None, arguments)
        return
    with Sentry() as sentry:
        launch.select_devices(arguments.device)

        import ignite.distributed as idist

        with launch.parallel_options(ranks, arguments.device, sentry) as options, idist.Parallel(**options) as parallel:
            parallel.run(launch.as_rank, sentry, work, arguments)
