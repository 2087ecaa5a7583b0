"""What the commands that run a trained model share: its flags, and the ranks that it runs on."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unraster.commands.flags import add_model_path, add_task, overrides_with_task
from unraster.runtime import cpu_threads
from unraster.runtime.distributed import launch
from unraster.runtime.distributed.watchdog import Watchdog

if TYPE_CHECKING:
    from unraster.tasks.load import TrainedModel


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model_path(parser)
    add_task(parser)
    add("--device", choices=("auto", "cuda", "cpu"), default="auto")
    add("--nproc_per_node", type=int, metavar="N", help="spawn N ranks, which share the work")


def open_model(arguments: argparse.Namespace) -> TrainedModel:
    from unraster.tasks.load import load_model

    return load_model(arguments.model, arguments.device, overrides_with_task(arguments))


def on_ranks(work: Callable[[Any, argparse.Namespace], None], arguments: argparse.Namespace) -> None:
    # A checkpoint cannot name a user's class by itself.
    own_task = not {"task", "model.name"}.isdisjoint(key.lower() for key in overrides_with_task(arguments)[::2])
    if (ranks := launch.world_size(arguments.nproc_per_node)) == 1:
        from unraster.runtime.device import tune_process

        tune_process(own_task=own_task)
        cpu_threads.choose_threads()
        work(None, arguments)
        return
    with Watchdog() as watchdog:
        launch.select_devices(arguments.device)

        import ignite.distributed as idist

        with (
            launch.parallel_options(ranks, arguments.device, watchdog) as options,
            idist.Parallel(**options) as parallel,
        ):
            parallel.run(launch.run_as_rank, watchdog, own_task, work, arguments)
