"""Opening a task for training: all that can refuse the input, before anything is written."""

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


class OpenedTask(NamedTuple):
    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # on the task's device, with the weights that the seed or `train.init_from` gives
    checkpoint: Checkpoint | None


def open_task(config: Config, folder: RunFolder, resume: str | None) -> OpenedTask:
    # Sent to the others, not read by them: their view of a shared folder can be a minute old.
    checkpoint = collectives.run_on_rank0(lambda: folder.starting_point(resume))
    if checkpoint and config.train.max_minutes is None:
        _keep_threads(checkpoint)
    choose_kernels(deterministic=config.train.deterministic, autotune=config.train.autotune)
    task = make_task(config, find_device())
    splits = open_data(task)
    if checkpoint:
        _require_same_data(checkpoint["data"], splits, config)
        task.load_state_dict(checkpoint["task"])
        task.restored = True
    elif collectives.rank() == 0 and is_quick_to_compare(splits) and (shared := describe_leakage(splits)):
        splits.notes.append(shared)
    net = build_for_training(task, splits.notes)
    collectives.barrier()  # one rank may read its data for longer than DDP's constructor would wait for it
    return OpenedTask(task, splits, net, checkpoint)


def open_data(task: Task[Any, Any]) -> Splits:
    config = task.config
    seed_all(task.device, config.data.seed, Stream.SPLIT)  # a task's random split is the same on every rank and start
    splits = task.datasets()
    if not len(splits.train):
        raise InputError("There is nothing to train on: the task's training data is empty. Check data.data_path.")
    if config.train.patience and not splits.val_samples:
        raise InputError("train.patience counts validations, but the task gives no validation data. Leave it out.")
    return splits


def build_for_training(task: Task[Any, Any], notes: list[str]) -> nn.Module:
    """The task's model on its device. Unless a checkpoint is about to fill it, it starts from `train.init_from`."""
    config = task.config.train
    if config.init_from and not task.restored:
        source, task.restored = WarmStart(config.init_from), True
        net = _build(task)
        if not source.covers_pretrained_parts(net):
            task.restored = False
            net = _build(task)
        notes += source.copy_into(net)
    else:
        net = _build(task)
    net = net.to(task.device)
    if config.sync_norm and task.device.type != "cuda":
        notes.append("train.sync_norm works only on GPUs, so each rank keeps its own batch statistics.")
    elif config.sync_norm and collectives.world_size() > 1:
        synchronise_batch_norms(net)
    if config.compile or config.cuda_graphs:
        task.compile(net, "reduce-overhead" if config.cuda_graphs else None)
    return net


def _build(task: Task[Any, Any]) -> nn.Module:
    seed_all(task.device, task.config.data.seed, Stream.WEIGHTS)
    return task.build_model()


def _keep_threads(checkpoint: Checkpoint) -> None:
    """The number of threads that the run chose at its start: with another, sums would round differently."""
    fits = 0 < checkpoint["threads"] <= cpu_threads.most_threads()
    if fits and checkpoint["ranks"] == collectives.world_size():
        torch.set_num_threads(checkpoint["threads"])


def _require_same_data(stored: dict[str, dict[str, Any]], splits: Splits, config: Config) -> None:
    paths = {"training": config.data.data_path, "validation": config.data.val_path or config.data.data_path}
    changes = [
        f"The {part} data in {paths[part]} {change}."
        for part, now in splits.fingerprint.items()
        if (change := describe_data_change(stored.get(part, now), now))
    ]
    if changes:
        raise InputError(" ".join([*changes, "Resume with the data that the run began with, or start a new run."]))
