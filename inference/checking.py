"""A dry run that finds the problems of a config and its data, for `unraster check`."""

import traceback
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from ignite.engine import Events
from torch.optim.lr_scheduler import LambdaLR

from unraster.configs.schema import Config
from unraster.dataloading.leakage import describe_leakage
from unraster.dataloading.sampling import (
    StepDataset,
    TrainingBatchSampler,
    describe_sample,
    steps_per_epoch,
    validation_draws,
)
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, RunError, format_list
from unraster.evaluator import score_one_batch
from unraster.runtime.device import choose_kernels, find_device, to_device
from unraster.runtime.distributed.launch import require_even_shares, silence_ignite
from unraster.runtime.optim.optimizers import build_optimizer, group_parameters
from unraster.runtime.optim.schedule import Schedule
from unraster.runtime.run.checkpoints import serialise_checkpoint
from unraster.tasks.application import Application, Example
from unraster.tasks.base import Task
from unraster.tasks.build import build_model_for_training, open_datasets
from unraster.tasks.registries import make_application, make_task
from unraster.trainer import TrainState, create_trainer, step_output

_DRAWN_SAMPLES = 8
_CPU = torch.device("cpu")


class CheckResult(NamedTuple):
    """What a dry run has found."""

    problems: list[str]  # each would make training fail, or its scores wrong
    notes: list[str]
    picture: bytes | None = None  # a PNG of some samples with their labels


def check(config: Config, device: str = "auto") -> CheckResult:
    """Open the data, look for leakage, draw some labels, score one batch and take one step. Nothing is written."""
    silence_ignite()
    fixed_seed = abs(config.data.seed)  # a negative one asks training to draw its own
    config = config.model_copy(update={"data": config.data.model_copy(update={"seed": fixed_seed})})
    choose_kernels(deterministic=config.train.deterministic, autotune=False)
    task = make_task(config, find_device(device))
    try:
        splits = open_datasets(task)
    except InputError as error:
        data_problems = dict.fromkeys([*str(error).splitlines(), *_check_validation_data(config)])
        note = "Shared samples and the model can be checked only once the data opens, so run this again."
        return CheckResult(list(data_problems), [note])

    notes = [f"{len(splits.train)} training and {splits.val_samples} validation samples.", *splits.notes]
    if config.run_folder.exists():
        notes.append(f"{config.run_folder} exists, so training needs --resume auto or another log.exp_name.")
    problems = []
    if leakage := describe_leakage(splits):
        problems.append(leakage)
    picture = None
    try:
        picture = _draw_labels(task, splits)
        state = _build_train_state(task, splits, notes)
        score_one_batch(task, state.net, splits, state.dtype)
        loss = _take_first_step(state)
        notes.append(f"One batch was scored, and one step of training ran on {task.device}, with a loss of {loss:.4g}.")
    except (InputError, RunError) as error:
        problems += str(error).splitlines()
    except Exception as error:  # the task may be the user's own, and this is what training would have raised
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}"
        problems.append(f"A step of training fails at {place}: {type(error).__name__}: {error}")
    return CheckResult(problems, notes, picture)


def _check_validation_data(config: Config) -> list[str]:
    """Open the validation data as if it were the training data, whose own problems would otherwise hide these."""
    if config.data.val_path is None:
        return []
    try:
        make_task(config.model_copy(update={"data": config.data.for_validation}), _CPU).datasets()
    except InputError as error:
        return str(error).splitlines()
    return []


def _draw_labels(task: Task[Any, Any], splits: Splits) -> bytes | None:
    application = make_application(task)
    dataset = splits.val if splits.val_samples else splits.train
    examples = list(islice(_labelled_examples(task, application, dataset), _DRAWN_SAMPLES))
    return application.draw_contact_sheet(examples) if examples else None


def _labelled_examples(task: Task[Any, Any], application: Application, dataset: Any) -> Iterator[Example]:
    steps = StepDataset(dataset, task.collate)
    for draws in validation_draws(min(len(dataset), _DRAWN_SAMPLES), batch_size=1):
        (loaded,) = steps.__getitems__(draws).unwrap()
        for batch in task.passes(to_device(loaded, task.device), None):
            yield from application.labelled(to_device(batch, _CPU))


def _build_train_state(task: Task[Any, Any], splits: Splits, notes: list[str]) -> TrainState:
    """Build the model, optimizers and schedule as `train.worker` does for one rank."""
    config = task.config
    net = build_model_for_training(task, notes)
    schedule = Schedule(config.train, steps_per_epoch(len(splits.train), config.data.batch_size))
    optimizers, schedulers = {}, {}
    for name, parameters in group_parameters(net, task.parameter_groups(net), config.train).items():
        settings = config.train.optimizer_config(name)
        optimizers[name] = build_optimizer(parameters, settings)
        schedulers[name] = LambdaLR(optimizers[name], partial(schedule.rate_factor, settings=settings))
        if (note := schedule.shortened_warmup(0, settings)) and note not in notes:
            notes.append(note)
    return TrainState(task, splits, net, optimizers, schedulers, schedule)


def _take_first_step(state: TrainState) -> float:
    """Run the first step of training, make sure that its checkpoint could be saved, and return its loss."""
    task, dataset = state.task, state.splits.train
    config = task.config
    require_even_shares(config, 1)
    draws = TrainingBatchSampler(len(dataset), config.data.batch_size, config.data.seed, parts=config.train.accumulate)
    trainer = create_trainer(state, state.net)
    trainer.add_event_handler(Events.ITERATION_COMPLETED, trainer.terminate)
    trainer.run(map(StepDataset(dataset, task.collate).__getitems__, draws))
    output = step_output(trainer)
    if output.suspect_samples:
        samples = format_list([describe_sample(dataset, sample) for sample in output.suspect_samples])
        raise InputError(f"The first step's gradient is not finite. Check {samples}, and train.precision.")
    serialise_checkpoint(state.state_dict())
    return task.total_loss({f"loss_{name}": value for name, value in output.terms.items()})
