"""The training engine: one optimizer step, and the events that time, log, validate and save it."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from .dataloading.sampling import received
from .errors import RunError
from .runtime import collectives
from .runtime.checkpoints import Checkpoint, save_checkpoint
from .runtime.hardware import autocast, compute_dtype, to_device
from .runtime.logs import RunLog, logger, open_log
from .runtime.run_folder import RunFolder
from .runtime.schedule import Plan, Stopwatch
from .runtime.seeding import Stream, seed_all
from .tasks.base import Progress, Splits, Task

LOG_EVERY = 20  # steps whose losses wait on the device, to be reduced and copied in one go


@dataclass
class Run:
    """All that a step changes, which is all that a checkpoint holds."""

    task: Task[Any, Any]
    net: nn.Module  # bare: not wrapped for several ranks
    optimizers: Mapping[str, Optimizer]
    schedulers: Mapping[str, LambdaLR]
    plan: Plan
    step: int = 0
    best: float | None = None

    def __post_init__(self) -> None:
        self.dtype = compute_dtype(self.plan.config.precision, self.task.device)
        self.scaler = torch.amp.GradScaler(self.task.device.type, enabled=self.dtype == torch.float16)

    def state_dict(self) -> Checkpoint:
        return {
            "config": self.task.config.model_dump(mode="json"),
            "step": self.step,
            "total_steps": self.plan.total_steps,
            "best": self.best,
            "net": self.net.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()},
            # A schedule is a function of the step, so this is all its state.
            "schedulers": {name: {"last_epoch": each.last_epoch} for name, each in self.schedulers.items()},
            "scaler": self.scaler.state_dict(),
            "task": self.task.state_dict(),
        }

    def load_state_dict(self, checkpoint: Checkpoint) -> None:
        self.step, self.best = checkpoint["step"], checkpoint["best"]
        self.plan.resume(checkpoint["total_steps"], checkpoint["config"]["train"]["max_minutes"])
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
            for group, base_lr in zip(scheduler.optimizer.param_groups, scheduler.base_lrs, strict=True):
                group["lr"] = base_lr * self.plan.rate_factor(scheduler.last_epoch)


@dataclass(frozen=True, eq=False)
class StepReport:
    step: int
    lr: float
    terms: dict[str, Tensor]  # this rank's share: the terms of all ranks add up to the step's
    grad_norm: Tensor


def ddp_options(task: Task[Any, Any]) -> dict[str, Any]:
    # Without this search DDP regroups its buckets after one step, so that on 3 ranks a resume sums in another order.
    return {"find_unused_parameters": task.has_unused_parameters or collectives.world_size() > 2}


def create_trainer(run: Run, model: nn.Module) -> Engine:
    """An engine whose iteration is one optimizer step of `model`, which is `run.net` or its wrapper."""
    task, config, parameters = run.task, run.task.config, list(run.net.parameters())
    rank, ranks = collectives.rank(), collectives.world_size()

    def step(engine: Engine, batches: list[Any]) -> StepReport:
        seed_all(task.device, config.data.seed, Stream.STEP, run.step, rank)
        progress = Progress(run.step, run.plan.total_steps, run.step // run.plan.steps_per_epoch)
        passes = [each for batch in received(batches) for each in task.passes(to_device(batch, task.device), progress)]
        counts = _global_counts(task, passes)
        terms: dict[str, Tensor] = {}
        for number, batch in enumerate(passes, 1):
            wait = number < len(passes) and isinstance(model, DistributedDataParallel)
            with model.no_sync() if wait else nullcontext():  # type: ignore[operator]
                with autocast(task.device, run.dtype):
                    outputs = task.forward(model, batch)
                shares = {name: total / counts[name] for name, total in task.losses(outputs, batch).items()}
                # DDP averages the ranks' gradients, but shares of one mean must add up.
                run.scaler.scale(torch.stack(list(shares.values())).sum() * ranks).backward()
            terms |= {name: share.detach() + terms.get(name, 0) for name, share in shares.items()}

        for optimizer in run.optimizers.values():
            run.scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(parameters, config.train.clip_grad or math.inf, foreach=True)
        lr = next(iter(run.optimizers.values())).param_groups[0]["lr"]
        for name, optimizer in run.optimizers.items():
            run.scaler.step(optimizer)
            optimizer.zero_grad()
            run.schedulers[name].step()
        run.scaler.update()
        run.step += 1
        return StepReport(run.step, lr, terms, norm)

    # The schedule follows the step, also where the fp16 scaler has skipped the optimizer.
    warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler.step\(\)` before")
    model.train()
    trainer = Engine(step)
    # The loader has no end, and the plan stops the run: in mid-epoch, if its length says so.
    trainer.load_state_dict({"iteration": run.step, "epoch_length": run.plan.steps_per_epoch, "max_epochs": 2**62})
    return trainer


def _global_counts(task: Task[Any, Any], passes: list[Any]) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for batch in passes:
        for name, count in task.counts(batch).items():
            totals[name] = torch.as_tensor(count, dtype=torch.float32, device=task.device) + totals.get(name, 0)
    summed = collectives.sum_over_ranks(torch.stack(list(totals.values()))).clamp(min=1)
    return dict(zip(totals, summed, strict=True))


@contextmanager
def recording(
    trainer: Engine, run: Run, splits: Splits, validate: Callable[[], dict[str, float]], *, must_be_new: bool
) -> Iterator[None]:
    """Make the run folder, and attach all that happens between steps."""
    config, ranks = run.task.config, collectives.world_size()
    folder = RunFolder(config.run_folder)
    collectives.from_first_rank(lambda: folder.create(config, must_be_new=must_be_new))
    with open_log(folder, run.step, run.plan.total_steps) as log:
        logger.info(
            f"Run folder: {folder.path}" + (f", resumed after step {run.step}" if run.step else ", from step 0")
        )
        for note in splits.notes:
            logger.info(note)
        logger.info(
            f"{len(splits.train)} training and {len(splits.val)} validation samples; "
            f"{sum(each.numel() for each in run.net.parameters()):,} parameters; {ranks} rank(s) on "
            f"{run.task.device.type} with {torch.get_num_threads()} thread(s) each, in {run.dtype}."
        )
        _attach_time_budget(trainer, run, len(splits.val))
        _attach_records(trainer, run, folder, log, validate)
        yield
        logger.info(f"Finished after {run.step} steps. Next: unraster predict {folder.path} INPUT --out FILE")


def _attach_time_budget(trainer: Engine, run: Run, validation_samples: int) -> None:
    """Fix the length of a `max_minutes` run from its early pace."""
    plan = run.plan
    if plan.total_steps is not None or plan.config.max_minutes is None:
        return
    stopwatch = Stopwatch(60 * plan.config.max_minutes)
    # In steps: scoring a sample takes about half as long as training on it.
    validation_cost = validation_samples / run.task.config.data.batch_size / 2

    @trainer.on(Events.ITERATION_COMPLETED(lambda *_: plan.total_steps is None))
    def measure() -> None:
        stopwatch.lap()
        left = collectives.gather(stopwatch.steps_left(plan.steps_per_validation, validation_cost))[0]
        if left is not None:
            plan.total_steps = run.step + left
            run.refresh_rates()
            logger.info(f"At this pace, {plan.config.max_minutes:g} minutes are {plan.total_steps} steps.")


def _attach_records(
    trainer: Engine, run: Run, folder: RunFolder, log: RunLog | None, validate: Callable[[], dict[str, float]]
) -> None:
    """After a step: log, validate, save and stop, in that order, so that a checkpoint owes nothing.

    Only rank 0 has a `log`, and only it writes.
    """
    plan, task = run.plan, run.task
    saving = (plan.config.checkpoint_every, plan.steps_per_validation)
    waiting: list[StepReport] = []

    def every(*periods: int) -> Any:
        """The steps that end one of these periods, and the last step."""
        return Events.ITERATION_COMPLETED(lambda _, step: plan.finished(step) or any(step % n == 0 for n in periods))

    def save(*, best: bool) -> None:
        checkpoint = run.state_dict()
        if log:
            log.flush()
            save_checkpoint(checkpoint, folder.best if best else folder.last)

    @trainer.on(Events.ITERATION_COMPLETED)
    def keep_report() -> None:
        assert isinstance(trainer.state.output, StepReport)
        waiting.append(trainer.state.output)
        if log:
            log.advance(plan.total_steps)

    @trainer.on(every(LOG_EVERY, *saving))
    def write_reports() -> None:
        for report, values in zip(waiting, _reduce(waiting), strict=True):
            # Under fp16 a gradient may overflow: the scaler skips that step, and its norm means nothing.
            if not math.isfinite(values["grad_norm"]) and run.scaler.is_enabled():
                del values["grad_norm"]
            if not all(map(math.isfinite, values.values())):
                raise RunError(
                    f"The loss or its gradient is not finite at step {report.step}; nothing later was saved. "
                    "Resume with train.precision fp32, or lower train.base_lr under a new log.exp_name."
                )
            if log:
                log.training(report.step, values | {"lr": report.lr})
        waiting.clear()

    @trainer.on(every(plan.steps_per_validation))
    def validate_and_keep_best() -> None:
        scores = validate()
        if log:
            log.validation(run.step, scores)
        score = scores[task.monitor]
        if math.isfinite(score) and (
            run.best is None or (score >= run.best if task.higher_is_better else score <= run.best)
        ):
            run.best = score
            save(best=True)

    trainer.add_event_handler(every(*saving), lambda: save(best=False))
    trainer.add_event_handler(every(), trainer.terminate)


def _reduce(reports: list[StepReport]) -> list[dict[str, float]]:
    """The steps' losses over all ranks, by one collective and one copy to the host."""
    if not reports:
        return []
    shares = collectives.sum_over_ranks(torch.stack([term for report in reports for term in report.terms.values()]))
    numbers = torch.cat([shares, torch.stack([report.grad_norm for report in reports])]).tolist()
    terms, rows = iter(numbers), []
    for report, norm in zip(reports, numbers[len(shares) :], strict=True):
        row = {f"loss_{name}": next(terms) for name in report.terms}
        rows.append({"loss": sum(row.values()), **row, "grad_norm": norm})
    return rows
