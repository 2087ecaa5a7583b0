"""Train a task: `python train.py --config FILE [--override KEY VALUE ...]`.

Slow imports are inside the functions, so that `--help` takes no time and signals are handled from the start.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from unraster.errors import run_command
from unraster.runtime.distributed import launch
from unraster.runtime.distributed.watchdog import Watchdog

if TYPE_CHECKING:
    from unraster.configs.schema import Config


def train(
    config: Config,
    watchdog: Watchdog,
    resume: str | None = None,
    nproc_per_node: int | None = None,
    device: str = "auto",
) -> None:
    """Run `worker` in this process, in spawned ones, or as a rank of torchrun's or srun's: on NCCL, else on gloo."""
    ranks = launch.resolve_world_size(nproc_per_node)
    launch.require_even_shares(config, ranks)
    import ignite.distributed as idist

    with launch.parallel_options(ranks, device, watchdog) as options, idist.Parallel(**options) as parallel:
        parallel.run(launch.run_as_rank, watchdog, bool(config.user_classes), worker, config, resume)


def worker(watchdog: Watchdog, config: Config, resume: str | None) -> None:
    """Build the model, optimizers, loaders and engines of one rank, and train."""
    import ignite.distributed as idist
    from torch.optim.lr_scheduler import LambdaLR

    from unraster.dataloading.loaders import explain_worker_deaths, training_loader_options, validation_loader_options
    from unraster.dataloading.sampling import steps_per_epoch
    from unraster.evaluator import Evaluator, check_score_names
    from unraster.handlers import attach_handlers
    from unraster.handlers.checkpoints import restore_checkpoint
    from unraster.runtime.device import prefetch_to_device
    from unraster.runtime.optim.optimizers import build_optimizer, group_parameters
    from unraster.runtime.optim.schedule import Schedule
    from unraster.runtime.run.drawn_seed import resolve_seed
    from unraster.runtime.run.folder import RunFolder
    from unraster.tasks.build import prepare_training
    from unraster.trainer import TrainState, create_trainer, ddp_options

    config = resolve_seed(config, watchdog.job, resume)
    with closing(RunFolder(config, watchdog.job)) as folder:
        task, splits, net, checkpoint = prepare_training(config, folder, resume)
        model = idist.auto_model(net, **ddp_options(net)) if idist.get_world_size() > 1 else net

        schedule = Schedule(config.train, steps_per_epoch(len(splits.train), config.data.batch_size))
        optimizers, schedulers = {}, {}
        for name, parameters in group_parameters(net, task.parameter_groups(net), config.train).items():
            settings = config.train.optimizer_config(name)
            optimizers[name] = idist.auto_optim(build_optimizer(parameters, settings))
            schedulers[name] = LambdaLR(optimizers[name], partial(schedule.rate_factor, settings=settings))

        state = TrainState(task, splits, net, optimizers, schedulers, schedule)
        check_score_names(task, net, splits, state.dtype)
        if checkpoint and not restore_checkpoint(state, checkpoint, folder):
            return
        if resume == "auto":  # a command that is made to be run again
            launch.requeue_near_time_limit(watchdog)

        train_loader = idist.auto_dataloader(**training_loader_options(splits.train, task.collate, config, state.step))
        val_loader = idist.auto_dataloader(**validation_loader_options(splits.val, task.collate, config))
        trainer = create_trainer(state, model)
        evaluator = Evaluator(task, net, state.dtype, calibrate=True)
        task.attach(trainer, evaluator)
        # Events of the trainer run the evaluator, save checkpoints, and on rank 0 feed the logs and the progress bar.
        with (
            closing(splits),
            attach_handlers(trainer, evaluator, val_loader, state, folder, watchdog),
            explain_worker_deaths("Go on with --resume auto"),
            closing(prefetch_to_device(train_loader, task.device)) as batches,
        ):
            trainer.run(batches)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags of training to `parser`."""
    add = parser.add_argument
    add("--config", nargs="+", action="extend", required=True, metavar="FILE", help="YAML files or recipe names")
    add("--override", nargs="+", action="extend", default=[], metavar="KEY VALUE", help="such as train.epochs 10")
    add("--resume", metavar="CHECKPOINT|auto", help="continue a run; auto starts afresh if there is none")
    add("--nproc_per_node", type=int, metavar="N", help="spawn N ranks (default: train in this process)")
    add("--device", choices=("auto", "cuda", "cpu"), default="auto")
    add("--cuda_visible_device", nargs="+", type=int, metavar="I", help="the GPUs to use")
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)  # launchers set LOCAL_RANK as well


def run(arguments: argparse.Namespace) -> None:
    """Load the config that the flags name, and train."""
    with Watchdog() as watchdog:
        from unraster.configs.loader import load_config

        config = load_config(arguments.config, arguments.override)
        launch.select_devices(arguments.device, arguments.cuda_visible_device)
        train(config, watchdog, arguments.resume, arguments.nproc_per_node, arguments.device)


def main(argv: Sequence[str] | None = None) -> int:
    """Train as the command line says, and return the exit status."""
    parser = argparse.ArgumentParser(description="Train a task.")
    add_arguments(parser)
    arguments = parser.parse_args(argv)
    return run_command(lambda: run(arguments))


if __name__ == "__main__":
    sys.exit(main())
