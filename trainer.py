"""The training engine, whose iteration is one optimizer step, and the state that a step changes."""

import math
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from ignite.engine import Engine
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from unraster.dataloading.sampling import LoadedStep
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.runtime.device import autocast, compute_dtype, to_device, without_tf32
from unraster.runtime.distributed import collectives
from unraster.runtime.nested import tensors_in
from unraster.runtime.optim.schedule import Schedule
from unraster.runtime.run.checkpoints import Checkpoint
from unraster.runtime.run.monitor import MonitorHistory
from unraster.runtime.seeding import Stream, seed_all
from unraster.tasks.base import Progress, Task


@dataclass
class TrainState:
    """All that a step changes, which is all that a checkpoint holds."""

    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # bare: not wrapped for several ranks
    optimizers: Mapping[str, Optimizer]
    schedulers: Mapping[str, LambdaLR]
    schedule: Schedule
    step: int = 0
    validation_due: bool = False  # at this step, and not done yet
    skipped_in_a_row: int = 0
    ended_by_task: bool = False
    calls_for_vote: bool = True  # this rank's wish, which the next step carries to the others; not saved

    def __post_init__(self) -> None:
        self.dtype = compute_dtype(self.schedule.config.precision, self.task.device)
        self.scaler = torch.amp.GradScaler(self.task.device.type, enabled=self.dtype == torch.float16)
        self.scores = MonitorHistory(self.task.ranked_by)
        self.stop_scores = MonitorHistory(self.schedule.config.stop_monitor or self.scores.monitor)
        self.optimizer_configs = {name: self.schedule.config.optimizer_config(name) for name in self.optimizers}
        self.validates = self.splits.val_samples > 0 and self.schedule.config.validation != "never"

    @property
    def computed_with(self) -> str:
        """With another of these, sums round differently."""
        ranks, threads, device = collectives.world_size(), torch.get_num_threads(), self.task.device.type
        return f"{ranks} rank(s) on {device} with {threads} thread(s) each, in {self.dtype}"

    @property
    def ending(self) -> str | None:
        """Why the run takes no more steps, if it does not."""
        patience = self.schedule.config.patience
        if self.ended_by_task:
            return "was stopped early by its task"
        if self.schedule.finished(self.step):
            return "has finished"
        if patience and not self.task.stages_left and self.stop_scores.since_improvement() >= patience:
            return f"has stopped early, as {self.stop_scores.name} did not improve in {patience} validations"
        return None

    def state_dict(self) -> Checkpoint:
        return {
            "config": self.task.config.model_dump(mode="json"),
            "data": self.splits.fingerprint,
            "computed_with": self.computed_with,
            "ranks": collectives.world_size(),
            "threads": torch.get_num_threads(),
            "step": self.step,
            "total_steps": self.schedule.total_steps,
            "clock": self.schedule.state_dict(),
            "validation_due": self.validation_due,
            "skipped_in_a_row": self.skipped_in_a_row,
            "ended_by_task": self.ended_by_task,
            "monitor": self.scores.monitor,
            "scores": self.scores.by_step,
            "stop_scores": self.stop_scores.by_step,
            "best": self.scores.best(),
            "net": self.net.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            # A schedule is a function of the step, so this is all its state.
            "schedulers": {name: {"last_epoch": each.last_epoch} for name, each in self.schedulers.items()},
            "scaler": self.scaler.state_dict(),
            "task": self.task.state_dict(),
        }

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        monitor = self.schedule.config.as_validated(checkpoint.get("monitor"))
        if monitor not in (None, self.scores.monitor):
            raise InputError(
                f"This run ranks its checkpoints by {monitor}, and would go on with {self.scores.monitor}. "
                "Keep that score among train.metrics, and first among the task's."
            )
        self.step, self.validation_due = checkpoint["step"], checkpoint["validation_due"]
        self.skipped_in_a_row, self.ended_by_task = checkpoint["skipped_in_a_row"], checkpoint["ended_by_task"]
        self.scores.by_step, self.stop_scores.by_step = dict(checkpoint["scores"]), dict(checkpoint["stop_scores"])
        self.schedule.resume(checkpoint)
        self.net.load_state_dict(checkpoint["net"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(checkpoint["optimizers"][name])
            self.schedulers[name].last_epoch = checkpoint["schedulers"][name]["last_epoch"]
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
        self.refresh_rates()

    def refresh_rates(self) -> None:
        """Put the next step on the plan's schedule, after the plan's length has changed."""
        for scheduler in self.schedulers.values():
            groups = zip(scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
            for group, base_lr, factor in groups:
                group["lr"] = base_lr * factor(scheduler.last_epoch)


@dataclass(frozen=True, eq=False)
class StepOutput:
    step: int
    rates: dict[str, float]  # by optimizer
    terms: dict[str, float]  # this rank's share: the terms of all ranks add up to the step's
    grad_norm: float
    suspects: list[int]  # the training samples that made all ranks skip this step; empty if they did not
    vote_called: bool  # by any rank
    gradients: dict[str, Tensor]  # by parameter, at the steps that `log.histogram_every` picks


def ddp_options(net: nn.Module) -> dict[str, Any]:
    """Also marks the buffers that need not be sent each step: constants, and statistics that training never reads."""
    saved, modules = net.state_dict(), dict(net.named_modules())
    unsent = [
        name
        for name, _ in net.named_buffers()
        if name not in saved or isinstance(modules[name.rpartition(".")[0]], _BatchNorm)
    ]
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, unsent)
    # Without the search, a rank whose batch leaves a head unused makes the others wait for ever. And DDP would regroup
    # its buckets after one step, so that on three ranks a resumed run adds gradients in another order.
    return {"find_unused_parameters": True, "gradient_as_bucket_view": True}


def create_trainer(run: TrainState, model: nn.Module) -> Engine:
    """An engine whose iteration is one optimizer step of `model`, which is `run.net` or its wrapper."""
    task, config, parameters = run.task, run.task.config, list(run.net.parameters())
    optimised = {each for one in run.optimizers.values() for group in one.param_groups for each in group["params"]}
    # The gradients of the others change nothing, and in fp16 they are never unscaled.
    clipped = [each for each in parameters if each in optimised]
    rank, ranks = collectives.rank(), collectives.world_size()
    buffers, zero = _BufferBackup(run.net), torch.zeros((), device=task.device)

    def backward(passes: list[Any]) -> tuple[list[str], Tensor]:
        """The terms' names; and this rank's shares of them, followed by the number of ranks that call for a vote."""
        counts = _counts(task, passes, zero)
        # One small exchange a step, beside the forward pass: each further one would cost a percent or more.
        summed = collectives.start_all_reduce_sum(torch.stack([*counts.values(), zero + run.calls_for_vote]))
        terms = zero
        for number, batch in enumerate(passes, 1):
            wait = number < len(passes) and isinstance(model, DistributedDataParallel)
            with model.no_sync() if wait else nullcontext():  # type: ignore[operator]
                with autocast(task.device, run.dtype):
                    outputs = task.forward(model, batch)
                totals = task.weighted_losses(outputs, batch)
                if uncounted := totals.keys() - counts.keys():
                    raise KeyError(f"{type(task).__name__}.counts gives no count for {sorted(uncounted)}")
                divisors = summed()[:-1]  # they may be sums of weights, and so below 1
                shares = torch.stack([totals.get(name, zero) for name in counts]) / divisors.where(divisors > 0, 1)
                # DDP averages the ranks' gradients, but shares of one mean must add up.
                run.scaler.scale(shares.sum() * ranks if shares.requires_grad else _nothing_from(outputs)).backward()
            terms = terms + shares.detach()
        return list(counts), torch.cat([terms, summed()[-1:]])

    def step(engine: Engine, loaded: LoadedStep) -> StepOutput:
        seed_all(task.device, config.data.seed, Stream.STEP, run.step, rank)
        progress = Progress(run.step, run.schedule.total_steps, run.step // run.schedule.steps_per_epoch)
        buffers.save()
        batches = to_device(loaded.received(), task.device)
        passes = [each for batch in batches for each in task.passes(batch, progress)]
        if config.train.cuda_graphs and len(passes) > 1:
            raise InputError(
                f"train.cuda_graphs takes one pass a step, as each overwrites the gradients of the one before, "
                f"but this task takes {len(passes)}. Use train.compile in its place."
            )
        with without_tf32(task.device, run.dtype):
            names, numbers = backward(passes)

        for optimizer in run.optimizers.values():
            run.scaler.unscale_(optimizer)
        total_norm = nn.utils.clip_grad_norm_(clipped, config.train.clip_grad or math.inf, foreach=True)
        *terms, callers, norm = torch.cat([numbers, total_norm[None]]).tolist()  # one copy to the host
        # The gradient is the same on all ranks, and so is the decision to skip it.
        finite = math.isfinite(norm)
        suspects = [] if finite else _suspects(run, terms, loaded.samples)
        rates = {name: optimizer.param_groups[0]["lr"] for name, optimizer in run.optimizers.items()}
        shown = config.log.histogram_every and (run.step + 1) % config.log.histogram_every == 0
        watched = run.net.named_parameters() if shown else ()
        gradients = {name: each.grad.clone() for name, each in watched if each.grad is not None}
        for name, optimizer in run.optimizers.items():
            if finite:
                optimizer.step()
            run.schedulers[name].step()
        for each in parameters:  # also those that no optimizer has, whose gradients would pile up
            each.grad = None
        if not finite:
            buffers.restore()
        # A smaller scale is no cure for a bad sample, and one in each epoch would drive it to zero.
        run.scaler.update(run.scaler.get_scale() if suspects else None)
        run.step += 1
        run.skipped_in_a_row = run.skipped_in_a_row + 1 if suspects else 0
        return StepOutput(run.step, rates, dict(zip(names, terms, strict=True)), norm, suspects, callers > 0, gradients)

    # The schedule follows the step, also where the optimizer was skipped.
    warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")
    model.train()
    trainer = Engine(step)
    # The loader has no end, and the plan stops the run: in mid-epoch, if its length says so.
    trainer.load_state_dict({"iteration": run.step, "epoch_length": run.schedule.steps_per_epoch, "max_epochs": 2**62})
    return trainer


class _BufferBackup:
    """One NaN in a forward pass would stay in the batch norms' statistics for good."""

    def __init__(self, net: nn.Module) -> None:
        self._owners = [(module, name) for module in net.modules() for name, _ in module.named_buffers(recurse=False)]
        self._copies = [buffer.clone() for buffer in self._buffers()]

    def save(self) -> None:
        if self._copies:
            torch._foreach_copy_(self._copies, self._buffers())

    def restore(self) -> None:
        if self._copies:
            torch._foreach_copy_(self._buffers(), self._copies)

    def _buffers(self) -> list[Tensor]:
        return [getattr(module, name).detach() for module, name in self._owners]


def _counts(task: Task[Any, Any], passes: list[Any], zero: Tensor) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for batch in passes:
        for name, count in task.counts(batch).items():
            totals[name] = totals.get(name, zero) + count
    return totals


def _nothing_from(outputs: Any) -> Tensor:
    """A batch with nothing to learn from still owes the other ranks a backward pass."""
    learned = [each for each in tensors_in(outputs) if each.requires_grad]
    return torch.stack([each.flatten()[:0].sum() for each in learned]).sum()


def _suspects(run: TrainState, terms: list[float], samples: list[int]) -> list[int]:
    """The samples of the ranks whose loss is not finite; if only a gradient is not, those of all ranks."""
    found = collectives.all_gather((all(map(math.isfinite, terms)), samples))
    if suspects := [sample for finite, own in found if not finite for sample in own]:
        return suspects
    if run.scaler.get_scale() > 1:  # fp16 finds its scale by overflowing
        return []
    return [sample for _, own in found for sample in own]
