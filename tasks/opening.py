"""Opening a task for training: all that can refuse the input, before anything is written."""

from typing import Any, NamedTuple

from torch import nn

from ..configs.schema import Config
from ..errors import InputError
from ..runtime import collectives
from ..runtime.checkpoints import Checkpoint
from ..runtime.hardware import choose_kernels, find_device
from ..runtime.run_folder import RunFolder
from ..runtime.seeding import Stream, seed_all
from ..runtime.warm_start import warm_start
from .base import Splits, Task, make_task


class OpenedTask(NamedTuple):
    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # on the task's device, with the weights that the seed or `train.init_from` gives
    checkpoint: Checkpoint | None


def open_task(config: Config, folder: RunFolder, resume: str | None) -> OpenedTask:
    # Sent to the others, not read by them: their view of a shared folder can be a minute old.
    checkpoint = collectives.from_first_rank(lambda: folder.starting_point(resume))
    choose_kernels(deterministic=config.train.deterministic, autotune=config.train.autotune)
    task = make_task(config, find_device())
    seed_all(task.device, config.data.seed, Stream.SPLIT)  # a task's random split is the same on every rank and start
    splits = task.datasets()
    if not len(splits.train):
        raise InputError("There is nothing to train on: the task's training data is empty. Check data.data_path.")
    if config.train.patience and not splits.val_samples:
        raise InputError("train.patience counts validations, but the task gives no validation data. Leave it out.")
    if checkpoint:
        _require_same_data(checkpoint["data"], splits, config)
        task.load_state_dict(checkpoint["task"])
        task.restored = True
    seed_all(task.device, config.data.seed, Stream.WEIGHTS)
    net = task.build_model()
    if config.train.compile or config.train.cuda_graphs:
        task.compile(net, "reduce-overhead" if config.train.cuda_graphs else None)
    if config.train.init_from and not checkpoint:
        splits.notes.extend(warm_start(net, config.train.init_from))
    return OpenedTask(task, splits, net.to(task.device), checkpoint)


def _require_same_data(stored: dict[str, dict[str, Any]], splits: Splits, config: Config) -> None:
    paths = {"training": config.data.data_path, "validation": config.data.val_path or config.data.data_path}
    changes = []
    for part, now in splits.fingerprint.items():
        was = stored.get(part, now)
        if was["samples"] != now["samples"]:
            changes.append(
                f"The {part} data in {paths[part]} had {was['samples']} samples, and now has {now['samples']}."
            )
        elif differing := [name for name, value in was["checksums"].items() if now["checksums"].get(name) != value]:
            changes.append(f"The {part} data in {paths[part]} has other {' and '.join(differing)} than it had.")
    if changes:
        raise InputError(" ".join([*changes, "Resume with the data that the run began with, or start a new run."]))
