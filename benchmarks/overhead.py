"""What the trainer costs beside a bare PyTorch loop: logs, checkpoints, validation, the lock, signals and guards.

    python benchmarks/overhead.py --config afm --override data.data_path train.h5 task paired_afm train.max_steps 2000

It takes train.py's flags, with `paired_` before any task's name, and prints the seconds of a step.

Two runs one after the other differ by more than is to be measured, so after every few of the trainer's steps, a
bare loop takes the same steps with a copy of the model, in the same process.
"""

import copy
import json
import sys
import threading
import time

import psutil
import torch
from ignite.engine import Events
from torch.nn.parallel import DistributedDataParallel

from unraster.configs.schema import SCHEMAS
from unraster.dataloading.sampling import StepDataset, TrainingBatchSampler, steps_per_epoch
from unraster.runtime.device import autocast, compute_dtype, to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.optim import optimizers
from unraster.runtime.optim.schedule import Schedule
from unraster.tasks.base import Progress
from unraster.tasks.registries import TASKS
from unraster.train import main

BLOCK = 5  # steps


class Paired:
    progress = Progress(0, None, 0)

    def passes(self, batch, progress):
        self.progress = progress or self.progress
        return super().passes(batch, progress)

    def datasets(self):
        self.splits = super().datasets()
        return self.splits

    def build_model(self):
        self.net = super().build_model()
        return self.net

    def bare_steps(self):
        config, dataset, ranks = self.config, self.splits.train, collectives.world_size()
        net = copy.deepcopy(self.net)
        model = DistributedDataParallel(net) if ranks > 1 else net
        optimizer, dtype = (
            optimizers.build_optimizer(net.parameters(), config.train),
            compute_dtype(config.train.precision, self.device),
        )
        plan = Schedule(config.train, steps_per_epoch(len(dataset), config.data.batch_size))
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, plan.rate_factor)
        draws = TrainingBatchSampler(
            len(dataset), config.data.batch_size, config.data.seed, 0, 1, collectives.rank(), ranks
        )
        batches = StepDataset(dataset, self.collate)
        for draw in draws:
            for batch in self.passes(to_device(batches.__getitems__(draw).batches[0], self.device), self.progress):
                with autocast(self.device, dtype):
                    outputs = self.forward(model, batch)
                counts = self.counts(batch)
                summed = collectives.start_all_reduce_sum(
                    torch.stack([torch.as_tensor(each) for each in counts.values()])
                )()
                counts = dict(zip(counts, summed.clamp(min=1), strict=True))  # of all ranks, for the same gradient
                sum(
                    total * ranks / counts[name] for name, total in self.weighted_losses(outputs, batch).items()
                ).backward()
            torch.nn.utils.clip_grad_norm_(net.parameters(), config.train.clip_grad, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            yield

    def attach(self, trainer, evaluator):
        super().attach(trainer, evaluator)
        steps, spent, marks = self.bare_steps(), {"bare": 0.0, "validation": 0.0}, {}

        def now():
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter()

        @trainer.on(Events.ITERATION_COMPLETED(every=BLOCK))
        def take_bare_steps():
            start = now()
            for _ in range(BLOCK):
                next(steps)
            spent["bare"] += now() - start
            if trainer.state.iteration == BLOCK:  # both have built their kernels
                marks["start"], spent["bare"] = now(), 0.0

        @trainer.on(Events.COMPLETED)
        def report():
            # The watching threads slow both loops alike, so their time is charged to the trainer once more.
            ours = {each.native_id for each in threading.enumerate() if each.name in ("watchdog", "lock")}
            watching = sum(each.user_time + each.system_time for each in psutil.Process().threads() if each.id in ours)
            bare, whole = spent["bare"], now() - marks["start"] - spent["bare"] + watching
            if collectives.rank() == 0:
                seconds = {"bare": bare, "whole": whole, "validation": spent["validation"]}
                print(json.dumps({name: each / (trainer.state.iteration - BLOCK) for name, each in seconds.items()}))

        reduce = evaluator.scores_unless

        def timed_validation(*arguments):
            start, scores = now(), reduce(*arguments)
            spent["validation"] += now() - start
            return scores

        evaluator.scores_unless = timed_validation


for name in TASKS.names():
    SCHEMAS.register(f"paired_{name}")(SCHEMAS.get(name))
    TASKS.register(f"paired_{name}")(type(name, (Paired, TASKS.get(name)), {}))

if __name__ == "__main__":
    sys.exit(main())
