"""All that is wrong with a config and its data, found without training."""

import traceback
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from ignite.engine import Events
from torch.optim.lr_scheduler import LambdaLR

from unraster.configs.schema import Config
from unraster.dataloading.leakage import describe_leakage
from unraster.dataloading.sampling import StepDataset, TrainingDraws, describe_sample, steps_per_epoch, validation_draws
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, RunError, format_list
from unraster.evaluator import score_one_batch
from unraster.runtime.device import choose_kernels, find_device, to_device
from unraster.runtime.distributed.launch import require_even_shares, silence_ignite
from unraster.runtime.optim.optimizers import build_optimizer, group_parameters
from unraster.runtime.optim.schedule import Schedule
from unraster.runtime.run.checkpoints import serialise_checkpoint
from unraster.tasks.base import Task
from unraster.tasks.build import build_for_training, open_data
from unraster.tasks.registries import make_application, make_task
from unraster.trainer import StepOutput, TrainState, create_trainer

_DRAWN = 8
_CPU = torch.device("cpu")
_UNCHECKED = "Shared samples and the model can be checked only once the data opens, so run this again."


class Checked(NamedTuple):
    problems: list[str]
    notes: list[str]
    picture: bytes | None = None


def check(config: Config, device: str = "auto") -> Checked:
    silence_ignite()
    config = config.model_copy(update={"data": config.data.model_copy(update={"seed": abs(config.data.seed)})})
    choose_kernels(deterministic=config.train.deterministic, autotune=False)
    problems, task = list[str](), make_task(config, find_device(device))
    try:
        splits = open_data(task)
    except InputError as error:
        return Checked(list(dict.fromkeys([*str(error).splitlines(), *_of_validation_alone(config)])), [_UNCHECKED])
    notes = [f"{len(splits.train)} training and {splits.val_samples} validation samples.", *splits.notes]
    if config.run_folder.exists():
        notes.append(f"{config.run_folder} exists, so training needs --resume auto or another log.exp_name.")
    if shared := describe_leakage(splits):
        problems.append(shared)
    picture = None
    try:
        picture = _picture(task, splits)
        run = _as_training_builds(task, splits, notes)
        score_one_batch(task, run.net, splits, run.dtype)
        notes.append(_take_step(run))
    except (InputError, RunError) as error:
        problems += str(error).splitlines()
    except Exception as error:  # the task may be the user's own, and this is what training would have raised
        place = [each for each in traceback.extract_tb(error.__traceback__) if "site-packages" not in each.filename][-1]
        problems.append(
            f"A step of training fails at {place.filename}, line {place.lineno}: {type(error).__name__}: {error}"
        )
    return Checked(problems, notes, picture)


def _as_training_builds(task: Task[Any, Any], splits: Splits, notes: list[str]) -> TrainState:
    config, net = task.config, build_for_training(task, notes)
    schedule = Schedule(config.train, steps_per_epoch(len(splits.train), config.data.batch_size))
    optimizers, schedulers = {}, {}
    for name, parameters in group_parameters(net, task.parameter_groups(net), config.train).items():
        settings = config.train.optimizer_config(name)
        optimizers[name] = build_optimizer(parameters, settings)
        schedulers[name] = LambdaLR(optimizers[name], partial(schedule.rate_factor, settings=settings))
        if (note := schedule.shortened_warmup(0, settings)) and note not in notes:
            notes.append(note)
    return TrainState(task, splits, net, optimizers, schedulers, schedule)


def _take_step(run: TrainState) -> str:
    """The first step of the run, and its checkpoint, of which nothing is kept."""
    config = run.task.config
    require_even_shares(config, 1)
    draws = TrainingDraws(
        len(run.splits.train), config.data.batch_size, config.data.seed, parts=config.train.accumulate
    )
    trainer = create_trainer(run, run.net)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, trainer.terminate)
    report = trainer.run(map(StepDataset(run.splits.train, run.task.collate).__getitems__, draws)).output
    assert isinstance(report, StepOutput)
    if report.suspect_samples:
        samples = format_list([describe_sample(run.splits.train, sample) for sample in report.suspect_samples])
        raise InputError(f"The first step's gradient is not finite. Check {samples}, and train.precision.")
    serialise_checkpoint(run.state_dict())
    loss = run.task.total_loss({f"loss_{name}": value for name, value in report.terms.items()})
    return f"One batch was scored, and one step of training ran on {run.task.device}, with a loss of {loss:.4g}."


def _of_validation_alone(config: Config) -> list[str]:
    """A fault in the training data hides those of the validation data."""
    if config.data.val_path is None:
        return []
    try:
        make_task(config.model_copy(update={"data": config.data.for_validation}), _CPU).datasets()
    except InputError as error:
        return str(error).splitlines()
    return []


def _picture(task: Task[Any, Any], splits: Splits) -> bytes | None:
    dataset, application = splits.val if splits.val_samples else splits.train, make_application(task)
    loaded = (
        StepDataset(dataset, task.collate).__getitems__(draws).unwrap()[0]
        for draws in validation_draws(len(dataset), 1)[:_DRAWN]
    )
    examples = list(
        islice(
            (
                each
                for whole in loaded
                for batch in task.passes(to_device(whole, task.device), None)
                for each in application.labelled(to_device(batch, _CPU))
            ),
            _DRAWN,
        )
    )
    return application.contact_sheet(examples) if examples else None
