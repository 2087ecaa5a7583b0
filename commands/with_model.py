"""What the commands that run a trained model share: its flags, and the ranks that it runs on."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from unraster.commands.flags import add_device, add_model_path, add_task, overrides_with_task
from unraster.runtime import cpu_threads
from unraster.runtime.distributed import launch
from unraster.runtime.distributed.watchdog import Watchdog

if TYPE_CHECKING:
    from unraster.tasks.load import TrainedModel


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL, and the flags that say where it runs."""
    add_model_path(parser)
    add_task(parser)
    add_device(parser)
    parser.add_argument("--nproc_per_node", type=int, metavar="N", help="spawn N ranks, which share the work")


def open_model(arguments: argparse.Namespace) -> TrainedModel:
    """Load the model that the arguments name, with their overrides."""
    from unraster.tasks.load import load_model

    return load_model(arguments.model, arguments.device, overrides_with_task(arguments))


def run_on_ranks(work: Callable[[Any, argparse.Namespace], None], arguments: argparse.Namespace) -> None:
    """Call `work(watchdog, arguments)` on each rank. With one rank it runs in this process, and gets no watchdog."""
    # A checkpoint cannot name a user's class by itself, so the overrides tell whether their code will run.
    overridden_keys = {key.lower() for key in overrides_with_task(arguments)[::2]}
    has_user_code = "task" in overridden_keys or "model.name" in overridden_keys
    ranks = launch.resolve_world_size(arguments.nproc_per_node)
    if ranks == 1:
        from unraster.runtime.device import tune_process

        tune_process(own_task=has_user_code)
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
            parallel.run(launch.run_as_rank, watchdog, has_user_code, work, arguments)
