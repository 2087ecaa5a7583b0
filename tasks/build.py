"""Building a task, its data and its model for training. Bad input is refused here, before anything is written."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn

from unraster.configs.schema import Config
from unraster.dataloading.leakage import describe_leakage, is_quick_to_compare
from unraster.dataloading.splits import Splits, describe_data_change
from unraster.errors import InputError
from unraster.runtime import cpu_threads
from unraster.runtime.device import choose_kernels, find_device
from unraster.runtime.distributed import collectives
from unraster.runtime.run.checkpoints import Checkpoint
from unraster.runtime.run.folder import RunFolder
from unraster.runtime.run.warm_start import WarmStart
from unraster.runtime.seeding import Stream, seed_all
from unraster.runtime.sync_norm import synchronise_batch_norms
from unraster.tasks.base import Task
from unraster.tasks.registries import make_task


class TrainingSetup(NamedTuple):
    """What one rank needs to start or resume training."""

    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # on the task's device, with the weights that the seed or `train.init_from` gives
    checkpoint: Checkpoint | None  # to resume from; only the task's own state has been loaded from it


def prepare_training(config: Config, folder: RunFolder, resume: str | None) -> TrainingSetup:
    """Create the task, its datasets and its model, and find the checkpoint that `resume` names. All ranks call it."""
    # Rank 0 sends it to the others, as their view of a shared folder can be a minute old.
    checkpoint = collectives.run_on_rank0(lambda: folder.find_starting_checkpoint(resume))
    if checkpoint and config.train.max_minutes is None:
        _restore_thread_count(checkpoint)
    choose_kernels(deterministic=config.train.deterministic, autotune=config.train.autotune)
    task = make_task(config, find_device())
    splits = open_datasets(task)
    if checkpoint:
        _require_same_data(checkpoint["data"], splits, config)
        task.load_state_dict(checkpoint["task"])
        task.restored = True
    elif collectives.rank() == 0 and is_quick_to_compare(splits) and (leakage := describe_leakage(splits)):
        splits.notes.append(leakage)
    net = build_model_for_training(task, splits.notes)
    collectives.barrier()  # one rank may read its data for longer than DDP's constructor would wait for it
    return TrainingSetup(task, splits, net, checkpoint)


def open_datasets(task: Task[Any, Any]) -> Splits:
    """Call `task.datasets` with seeded generators, and check that its result can be trained on."""
    config = task.config
    seed_all(task.device, config.data.seed, Stream.SPLIT)  # a task's random split is the same on every rank and start
    splits = task.datasets()
    if not len(splits.train):
        raise InputError("There is nothing to train on: the task's training data is empty. Check data.data_path.")
    if config.train.patience and not splits.val_samples:
        raise InputError("train.patience counts validations, but the task gives no validation data. Leave it out.")
    return splits


def build_model_for_training(task: Task[Any, Any], notes: list[str]) -> nn.Module:
    """Build the task's model on its device, compiled if the config says so, and add remarks for the log to `notes`.

    Unless the run is being resumed, the weights of `train.init_from` are copied into it.
    """
    config = task.config.train
    if config.init_from and not task.restored:
        warm_start = WarmStart(config.init_from)
        task.restored = True  # download no pretrained weights, unless it turns out that the file lacks them
        net = _build_seeded(task)
        if not warm_start.covers_pretrained_parts(net):
            task.restored = False
            net = _build_seeded(task)
        warm_start.adapt(partial(task.adapt_weights, net))
        notes += warm_start.copy_into(net)
    else:
        net = _build_seeded(task)
    net = net.to(task.device)
    if config.sync_norm and task.device.type != "cuda":
        notes.append("train.sync_norm works only on GPUs, so each rank keeps its own batch statistics.")
    elif config.sync_norm and collectives.world_size() > 1:
        synchronise_batch_norms(net)
    if config.compile or config.cuda_graphs:
        task.compile(net, "reduce-overhead" if config.cuda_graphs else None)
    return net


def _build_seeded(task: Task[Any, Any]) -> nn.Module:
    seed_all(task.device, task.config.data.seed, Stream.WEIGHTS)
    return task.build_model()


def _restore_thread_count(checkpoint: Checkpoint) -> None:
    """Use as many CPU threads as the run did before, if possible: with another number, sums would round differently."""
    available = 0 < checkpoint["threads"] <= cpu_threads.max_threads()
    if available and checkpoint["ranks"] == collectives.world_size():
        torch.set_num_threads(checkpoint["threads"])


def _require_same_data(stored: dict[str, dict[str, Any]], splits: Splits, config: Config) -> None:
    paths = {"training": config.data.data_path, "validation": config.data.val_path or config.data.data_path}
    changes = [
        f"The {side} data in {paths[side]} {change}."
        for side, current in splits.fingerprint.items()
        if (change := describe_data_change(stored.get(side, current), current))
    ]
    if changes:
        raise InputError(" ".join([*changes, "Resume with the data that the run began with, or start a new run."]))
