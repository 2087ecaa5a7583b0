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
from unraster.runtime.torch_internals import BatchNormBase, exclude_from_ddp_sync, foreach_copy_
from unraster.tasks.base import Progress, Task


@dataclass
class TrainState:
    """Everything that a training step changes, which is everything that a checkpoint holds."""

    task: Task[Any, Any]
    splits: Splits
    net: nn.Module  # the model without its DistributedDataParallel wrapper
    optimizers: Mapping[str, Optimizer]
    schedulers: Mapping[str, LambdaLR]
    schedule: Schedule
    step: int = 0  # optimizer steps done
    validation_due: bool = False  # a validation of this step has yet to be completed
    skipped_in_a_row: int = 0
    ended_by_task: bool = False
    wants_agreement: bool = True  # this rank's request to `handlers.stopping` on all ranks; it is not saved

    def __post_init__(self) -> None:
        config = self.schedule.config
        self.dtype = compute_dtype(config.precision, self.task.device)
        self.scaler = torch.amp.GradScaler(self.task.device.type, enabled=self.dtype == torch.float16)
        self.history = MonitorHistory(self.task.effective_monitor)
        self.stop_history = MonitorHistory(config.stop_monitor or self.history.monitor)
        self.optimizer_configs = {name: config.optimizer_config(name) for name in self.optimizers}
        self.validates = self.splits.val_samples > 0 and config.validation != "never"

    @property
    def validated(self) -> bool:
        """Whether the current step has been validated."""
        return self.step in self.history.by_step

    @property
    def computed_with(self) -> str:
        """The ranks, device, threads and precision, in words. If one of them changes, sums round differently."""
        ranks, threads, device = collectives.world_size(), torch.get_num_threads(), self.task.device.type
        return f"{ranks} rank(s) on {device} with {threads} thread(s) each, in {self.dtype}"

    @property
    def ending(self) -> str | None:
        """Why the run takes no more steps, as words that follow "The run". None while it goes on."""
        patience = self.schedule.config.patience
        if self.ended_by_task:
            return "was stopped early by its task"
        if self.schedule.finished(self.step):
            return "has finished"
        if patience and not self.task.stages_left and self.stop_history.validations_since_best() >= patience:
            return f"has stopped early, as {self.stop_history.name} did not improve in {patience} validations"
        return None

    def state_dict(self) -> Checkpoint:
        """Return the contents of a checkpoint. All ranks must call it, as the task may gather its state."""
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
            "monitor": self.history.monitor,
            "scores": self.history.by_step,
            "stop_scores": self.stop_history.by_step,
            "best": self.history.best(),
            "net": self.net.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            # A schedule is a function of the step, so this is all its state.
            "schedulers": {name: {"last_epoch": scheduler.last_epoch} for name, scheduler in self.schedulers.items()},
            "scaler": self.scaler.state_dict(),
            "task": self.task.state_dict(),
        }

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        """Continue from `checkpoint`. The task's own state is not loaded here, as the model is built from it."""
        monitor = self.schedule.config.to_validation_name(checkpoint["monitor"])
        if monitor not in (None, self.history.monitor):
            raise InputError(
                f"This run ranks its checkpoints by {monitor}, and would go on with {self.history.monitor}. "
                "Keep that score among train.metrics, and first among the task's."
            )
        self.step = checkpoint["step"]
        self.validation_due = checkpoint["validation_due"]
        self.skipped_in_a_row = checkpoint["skipped_in_a_row"]
        self.ended_by_task = checkpoint["ended_by_task"]
        self.history.by_step = dict(checkpoint["scores"])
        self.stop_history.by_step = dict(checkpoint["stop_scores"])
        self.schedule.resume(checkpoint)
        self.net.load_state_dict(checkpoint["net"])
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(checkpoint["optimizers"][name])
            self.schedulers[name].last_epoch = checkpoint["schedulers"][name]["last_epoch"]
        if checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
        self.refresh_rates()

    def refresh_rates(self) -> None:
        """Recompute the next step's learning rates, after the schedule's length has changed."""
        for scheduler in self.schedulers.values():
            groups = zip(scheduler.optimizer.param_groups, scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
            for group, base_lr, factor in groups:
                group["lr"] = base_lr * factor(scheduler.last_epoch)


@dataclass(frozen=True, eq=False)
class StepOutput:
    """The trainer's `state.output` after a step."""

    step: int
    rates: dict[str, float]  # learning rates, by optimizer
    terms: dict[str, float]  # this rank's share of each loss term; the shares of all ranks add up to the term
    grad_norm: float
    suspect_samples: list[int]  # the training samples that made all ranks skip this step; empty if they did not
    agreement_requested: bool  # whether any rank had set `TrainState.wants_agreement`
    gradients: dict[str, Tensor]  # by parameter, at the steps that `log.histogram_every` picks


def step_output(trainer: Engine) -> StepOutput:
    """Return the output of the trainer's last step."""
    assert isinstance(trainer.state.output, StepOutput)
    return trainer.state.output


def ddp_options(net: nn.Module) -> dict[str, Any]:
    """Return the arguments for DistributedDataParallel, and mark the buffers of `net` that it need not broadcast.

    Those are constants, and batch statistics, which training never reads.
    """
    saved, modules = net.state_dict(), dict(net.named_modules())
    unsent = [
        name
        for name, _ in net.named_buffers()
        if name not in saved or isinstance(modules[name.rpartition(".")[0]], BatchNormBase)
    ]
    exclude_from_ddp_sync(net, unsent)
    # Without the search, a rank whose batch leaves a head unused makes the others wait for ever. And DDP would regroup
    # its buckets after one step, so that on three ranks a resumed run adds gradients in another order.
    return {"find_unused_parameters": True, "gradient_as_bucket_view": True}


def create_trainer(state: TrainState, model: nn.Module) -> Engine:
    """Create an engine whose iteration is one optimizer step of `model`, which is `state.net` or its DDP wrapper."""
    task, config = state.task, state.task.config
    parameters = list(state.net.parameters())
    groups = [group for optimizer in state.optimizers.values() for group in optimizer.param_groups]
    optimised = {parameter for group in groups for parameter in group["params"]}
    # The gradients of the others change nothing, and in fp16 they are never unscaled.
    clipped = [parameter for parameter in parameters if parameter in optimised]
    rank, ranks = collectives.rank(), collectives.world_size()
    buffers = _BufferBackup(state.net)
    zero = torch.zeros((), device=task.device)

    def forward_and_backward(passes: list[Any]) -> tuple[list[str], Tensor]:
        """Return the terms' names, and this rank's shares of them followed by the number of requests for agreement."""
        counts = _sum_counts(task, passes, zero)
        # One small all-reduce a step, which overlaps the forward pass. Each further one would cost a percent or more.
        wait_for_sums = collectives.start_all_reduce_sum(torch.stack([*counts.values(), zero + state.wants_agreement]))
        terms = zero
        for number, batch in enumerate(passes, 1):
            defer_sync = number < len(passes) and isinstance(model, DistributedDataParallel)
            with model.no_sync() if defer_sync else nullcontext():  # type: ignore[operator]
                with autocast(task.device, state.dtype):
                    outputs = task.forward(model, batch)
                totals = task.weighted_losses(outputs, batch)
                if uncounted := totals.keys() - counts.keys():
                    raise KeyError(f"{type(task).__name__}.counts gives no count for {sorted(uncounted)}")
                divisors = wait_for_sums()[:-1]  # they may be sums of weights, and so below 1
                shares = torch.stack([totals.get(name, zero) for name in counts]) / divisors.where(divisors > 0, 1)
                # DDP averages the ranks' gradients, but shares of one mean must add up.
                loss = shares.sum() * ranks if shares.requires_grad else _zero_loss(outputs)
                state.scaler.scale(loss).backward()
            terms = terms + shares.detach()
        return list(counts), torch.cat([terms, wait_for_sums()[-1:]])

    def step(engine: Engine, loaded: LoadedStep) -> StepOutput:
        seed_all(task.device, config.data.seed, Stream.STEP, state.step, rank)
        progress = Progress(state.step, state.schedule.total_steps, state.step // state.schedule.steps_per_epoch)
        buffers.save()
        batches = to_device(loaded.unwrap(), task.device)
        passes = [one_pass for batch in batches for one_pass in task.passes(batch, progress)]
        if config.train.cuda_graphs and len(passes) > 1:
            raise InputError(
                f"train.cuda_graphs takes one pass a step, as each overwrites the gradients of the one before, "
                f"but this task takes {len(passes)}. Use train.compile in its place."
            )
        with without_tf32(task.device, state.dtype):
            names, values = forward_and_backward(passes)
        for optimizer in state.optimizers.values():
            state.scaler.unscale_(optimizer)
        total_norm = nn.utils.clip_grad_norm_(clipped, config.train.clip_grad or math.inf, foreach=True)
        *terms, requests, grad_norm = torch.cat([values, total_norm[None]]).tolist()  # one copy to the host

        # The gradient is the same on all ranks, and so is the decision to skip it.
        finite = math.isfinite(grad_norm)
        suspects = [] if finite else _suspect_samples(state, terms, loaded.samples)
        rates = {name: optimizer.param_groups[0]["lr"] for name, optimizer in state.optimizers.items()}
        gradients = _gradients_to_log(state)
        for name, optimizer in state.optimizers.items():
            if finite:
                optimizer.step()
            state.schedulers[name].step()
        for parameter in parameters:  # also those that no optimizer has, whose gradients would pile up
            parameter.grad = None
        if not finite:
            buffers.restore()
        # A smaller scale is no cure for a bad sample, and one in each epoch would drive it to zero.
        state.scaler.update(state.scaler.get_scale() if suspects else None)
        state.step += 1
        state.skipped_in_a_row = state.skipped_in_a_row + 1 if suspects else 0
        named_terms = dict(zip(names, terms, strict=True))
        return StepOutput(state.step, rates, named_terms, grad_norm, suspects, requests > 0, gradients)

    # The schedule follows the step, also where the optimizer was skipped.
    warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")
    model.train()
    trainer = Engine(step)
    # The loader has no end. A handler stops the run, in mid-epoch if its length says so.
    epoch_length = state.schedule.steps_per_epoch
    trainer.load_state_dict({"iteration": state.step, "epoch_length": epoch_length, "max_epochs": 2**62})
    return trainer


class _BufferBackup:
    """A copy of the model's buffers, as one NaN in a forward pass would stay in the batch statistics for good."""

    def __init__(self, net: nn.Module) -> None:
        self._owners = [(module, name) for module in net.modules() for name, _ in module.named_buffers(recurse=False)]
        self._copies = [buffer.clone() for buffer in self._buffers()]

    def save(self) -> None:
        foreach_copy_(self._copies, self._buffers())

    def restore(self) -> None:
        foreach_copy_(self._buffers(), self._copies)

    def _buffers(self) -> list[Tensor]:
        return [getattr(module, name).detach() for module, name in self._owners]


def _sum_counts(task: Task[Any, Any], passes: list[Any], zero: Tensor) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for batch in passes:
        for name, count in task.counts(batch).items():
            totals[name] = totals.get(name, zero) + count
    return totals


def _zero_loss(outputs: Any) -> Tensor:
    """A loss of 0 that depends on the outputs: the other ranks wait for this one's backward pass."""
    return torch.stack([tensor.flatten()[:0].sum() for tensor in tensors_in(outputs) if tensor.requires_grad]).sum()


def _gradients_to_log(state: TrainState) -> dict[str, Tensor]:
    every = state.task.config.log.histogram_every
    if not every or (state.step + 1) % every:
        return {}
    return {name: weight.grad.clone() for name, weight in state.net.named_parameters() if weight.grad is not None}


def _suspect_samples(state: TrainState, terms: list[float], samples: list[int]) -> list[int]:
    """The samples of the ranks whose loss is not finite. If only a gradient is not, those of all ranks."""
    by_rank = collectives.all_gather((all(map(math.isfinite, terms)), samples))
    if suspects := [sample for finite, rank_samples in by_rank if not finite for sample in rank_samples]:
        return suspects
    if state.scaler.get_scale() > 1:  # fp16 finds its scale by overflowing
        return []
    return [sample for _, rank_samples in by_rank for sample in rank_samples]
