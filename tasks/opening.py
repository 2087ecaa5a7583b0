"""Opening a task for training: all that can refuse the input, before anything is written."""

from typing import Any, NamedTuple

from torch import nn

from ..configs.schema import Config
from ..runtime import collectives
from ..runtime.checkpoints import Checkpoint, load_checkpoint
from ..runtime.hardware import find_device
from ..runtime.run_folder import RunFolder
from ..runtime.seeding import Stream, seed_all
from .base import TASKS, Splits, Task


class OpenedTask(NamedTuple):
    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # on the task's device, with the weights that the seed gives
    checkpoint: Checkpoint | None


def open_task(config: Config, resume: str | None) -> OpenedTask:
    folder = RunFolder(config.run_folder)
    start = collectives.from_first_rank(lambda: folder.starting_point(config, resume))
    with collectives.shared_input_errors():
        task = TASKS.get(config.task)(config, find_device())
        splits = task.datasets()
        checkpoint = load_checkpoint(start) if start else None
        if checkpoint:
            task.load_state_dict(checkpoint["task"])
            if not folder.best.exists():  # a branch in a new folder has to find a best of its own
                checkpoint["best"] = None
        seed_all(task.device, config.data.seed, Stream.WEIGHTS)
        net = task.build_model().to(task.device)
    return OpenedTask(task, splits, net, checkpoint)
