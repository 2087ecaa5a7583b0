"""The toy task with trouble at known places, run as a script. The variable TROUBLE is YAML, with these keys:

slow_step, slow_validation, slow_save: from that step on, each step, validation batch or save takes long
quick_from: from that step on, steps are quick again
slow_start: opening the data takes so many seconds
mark: a file that is made when something slow begins
nan, empty: steps at which the last rank's batch is not finite, or has no targets
bug, die, freeze: a step at which the last rank raises, is killed (the first time), or is suspended
unreadable: a training sample that cannot be read
terminate: a step after which the task ends the run
pool: the task uses a process pool while it opens its data

A job that SLURM has requeued has no trouble.
"""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch
import yaml
from ignite.engine import Events
from toy_task import Points, ToyTask

from unraster.configs.schema import SCHEMAS, Config
from unraster.dataloading.splits import Splits
from unraster.runtime.distributed import collectives, heartbeat
from unraster.tasks.registries import TASKS
from unraster.train import main

SCHEMAS.register("troubled")(Config)


class Files(Points):
    unreadable = None

    def __getitem__(self, index):
        if index == self.unreadable:
            raise OSError("truncated file")
        return super().__getitem__(index)

    def describe_sample(self, index):
        return f"point_{index}.txt"


@TASKS.register("troubled")
class TroubledTask(ToyTask):
    def datasets(self):
        self.trouble = {} if "SLURM_RESTART_COUNT" in os.environ else yaml.safe_load(os.environ.get("TROUBLE", "{}"))
        if "freeze" in self.trouble:
            heartbeat.MAX_SILENT_POLLS = 30
        if "slow_start" in self.trouble:
            self.linger(self.trouble["slow_start"])
        if "pool" in self.trouble:
            with multiprocessing.get_context("fork").Pool(2) as pool:  # which ends its processes with SIGTERM
                pool.map_async(time.sleep, [60, 60])
                time.sleep(0.3)
        train = Files(self.trouble.get("samples", 60), noise=0.05)
        train.unreadable = self.trouble.get("unreadable")
        return Splits(train, super().datasets().val)

    def linger(self, seconds):
        if "mark" in self.trouble:
            Path(self.trouble["mark"]).touch()
        time.sleep(seconds)

    def passes(self, batch, progress):
        step, trouble = self.steps_seen + bool(progress), self.trouble
        first_slow = trouble.get("slow_step" if progress else "slow_validation", step + 1)
        if first_slow <= step < trouble.get("quick_from", step + 1):
            self.linger(0.5 if progress else 2)
        if progress and collectives.rank() == collectives.world_size() - 1:
            if step in trouble.get("nan", ()):
                batch["x"][0] = torch.nan
            if step in trouble.get("empty", ()):
                batch |= {"twice": batch["twice"][:0], "square": batch["square"][:0]}
            if step == trouble.get("bug"):
                raise ZeroDivisionError("a bug in the task")
            if step == trouble.get("die") and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0":
                os.kill(os.getpid(), signal.SIGKILL)
            if step == trouble.get("freeze"):
                os.kill(os.getpid(), signal.SIGSTOP)
        return super().passes(batch, progress)

    def counts(self, batch):
        return {batch[0]: len(batch[2])}

    def losses(self, outputs, batch):
        return super().losses(outputs, batch) if len(batch[2]) else {}

    def attach(self, trainer, evaluator):
        super().attach(trainer, evaluator)
        if "terminate" in self.trouble:
            trainer.add_event_handler(Events.ITERATION_COMPLETED(once=self.trouble["terminate"]), trainer.terminate)

    def state_dict(self):
        slow = self.steps_seen >= self.trouble.get("slow_save", self.steps_seen + 1)
        return super().state_dict() | ({"stall": Stall(self)} if slow else {})


class Stall:
    """Holds a save up while its temporary file exists."""

    def __init__(self, task):
        self.task = task

    def __reduce__(self):
        self.task.linger(3)
        return set, ()


if __name__ == "__main__":
    sys.exit(main())
