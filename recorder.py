"""What happens between steps: the logs, validation, checkpoints, and the decision to stop."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, Self

import torch
from ignite.engine import Engine, Events

from unraster.configs.user_code import is_user_class
from unraster.dataloading.sampling import describe_sample
from unraster.errors import Exit, RunError, Stopped, format_error
from unraster.evaluator import Evaluator
from unraster.runtime import cpu_threads
from unraster.runtime.distributed import collectives, launch, slurm
from unraster.runtime.distributed.watchdog import STOP_REASONS, StopReason, Watchdog
from unraster.runtime.run.checkpoints import Checkpoint
from unraster.runtime.run.folder import RunFolder
from unraster.runtime.run.logs import Line, RunLog
from unraster.tasks.application import Example
from unraster.tasks.registries import make_application
from unraster.trainer import StepOutput, TrainState

LOG_EVERY = 20  # steps whose losses are gathered from the ranks and written in one go
_LONG_STEP, _DRAW_EVERY, _COUNT_CORES_EVERY = 0.3, 60, 2  # seconds


def resumed_to_its_end(run: TrainState, checkpoint: Checkpoint, folder: RunFolder) -> bool:
    """Load `checkpoint`, and repair the folder that it is from. If the run has nothing left to do, say so."""
    run.load_state_dict(checkpoint)
    collectives.run_on_rank0(lambda: folder.repair(run.scores.ranked()))
    if not run.ending or run.validation_due:
        if checkpoint["computed_with"] not in (None, run.computed_with) and not run.schedule.timed:
            folder.notes.append(
                f"So far it ran as {checkpoint['computed_with']}. It sees the same batches and rates, but will not "
                "end with the same bits as an unbroken run."
            )
        return False
    if collectives.rank() == 0:
        cure = "give it a greater length" if run.schedule.finished(run.step) else "raise train.patience"
        ending = f"This run {run.ending}, at step {run.step}." + ("" if run.ended_by_task else f" To go on, {cure}.")
        print(*folder.notes, ending, sep="\n", file=sys.stderr)
    return True


class Recorder:
    """Around `trainer.run`. All ranks take each decision together, and rank 0 writes."""

    def __init__(
        self,
        trainer: Engine,
        run: TrainState,
        folder: RunFolder,
        watchdog: Watchdog,
        evaluator: Evaluator,
        val_loader: Any,
    ) -> None:
        self._trainer, self._run, self._folder, self._watchdog = trainer, run, folder, watchdog
        self._evaluator, self._val_loader = evaluator, val_loader
        self._log: RunLog | None = None
        self._reports: list[StepOutput] = []
        self._saved_step, self._saved_at = run.step, time.monotonic()
        self._drawn_at, self._stage = -float("inf"), run.task.stage
        self._cause: StopReason | None = None
        self._vote_called, self._voted_at = True, time.monotonic()
        self._clock_zero = self._cores_counted_at = self._step_began = time.monotonic()
        self._warmups_told: set[str] = set()

    def __enter__(self) -> Self:
        run, trainer, per_epoch = self._run, self._trainer, self._run.schedule.steps_per_epoch
        if collectives.rank() == 0:
            self._folder.create()
            self._log = RunLog(self._folder, run.step, run.schedule.total_steps, validation_due=run.validation_due)
        trainer.add_event_handler(Events.STARTED, self._begin)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._note_step)
        # A checkpoint owes nothing: at an epoch's end it comes after the task's handlers for that, too.
        trainer.add_event_handler(Events.ITERATION_COMPLETED(lambda _, step: step % per_epoch > 0), self._after_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._after_step)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self._conclude()
            elif self._log:
                with suppress(Exit):
                    self._log.say(format_error(error)[1], show=False)
        finally:
            if self._log:
                self._log.close()

    def _say(self, message: str, *, show: bool = True) -> None:
        if self._log:
            self._log.say(message, show=show)

    def _begin(self) -> None:
        run, folder, splits = self._run, self._folder, self._run.splits
        self._say(f"Run folder: {folder.path}" + (f", resumed after step {run.step}" if run.step else ", from step 0"))
        for note in (*run.task.config.notes, *folder.notes, *splits.notes):
            self._say(note)
        if not splits.val_samples:
            self._say("The task gives no validation data, so nothing is scored and there will be no best.pt.")
        self._say(
            f"{len(splits.train)} training and {splits.val_samples} validation samples; "
            f"{sum(each.numel() for each in run.net.parameters()):,} parameters; {run.computed_with}."
        )
        if run.step == 0:
            self._say(f"The model:\n{run.net}", show=False)
            for name, optimizer in run.optimizers.items():
                trained = sum(each.numel() for group in optimizer.param_groups for each in group["params"])
                self._say(
                    f"The optimizer {name} ({type(optimizer).__name__}) trains {trained:,} parameters.", show=False
                )
        # So that there is one to fall back to, and that a disk with no room for it shows now.
        if collectives.run_on_rank0(lambda: run.step == 0 or not folder.checkpoints.holds(run.step)):
            self._save()
        if note := collectives.run_on_rank0(lambda: folder.keep_best(run.scores)):
            self._say(note)
        run.validation_due &= run.validates
        if run.validation_due:
            self._validate_step()
            self._save()
        self._tell_of_warmups()
        self._watchdog.arm()
        self._step_began = self._voted_at = time.monotonic()
        self._clock_zero = self._step_began - run.schedule.seconds
        if run.ending:
            self._trainer.terminate()

    def _note_step(self) -> None:
        run, report = self._run, self._trainer.state.output
        assert isinstance(report, StepOutput)
        self._reports.append(report)
        self._vote_called = report.vote_called
        if self._log:
            self._log.advance(run.schedule.total_steps)
            if report.gradients:
                weights = {f"weights/{name}": each.detach() for name, each in run.net.named_parameters()}
                gradients = {f"gradients/{name}": each for name, each in report.gradients.items()}
                self._log.histograms(run.step, weights | gradients)
        report.gradients.clear()
        if run.task.stage != self._stage:
            self._stage = run.task.stage
            self._say(f"Step {run.step} begins the stage {self._stage}.")
            run.scores.by_step, run.stop_scores.by_step = {}, {}
        if report.suspects:
            names = "; ".join(describe_sample(run.splits.train, sample) for sample in report.suspects)
            self._say(f"Step {run.step} is skipped, as its gradient is not finite. The cause is among: {names}.")
            if run.skipped_in_a_row >= run.schedule.config.max_skipped_steps or run.schedule.finished(
                run.skipped_in_a_row
            ):
                self._write_reports()
                raise RunError(
                    f"The gradient was not finite in {run.skipped_in_a_row} steps in a row. The last checkpoint is of "
                    f"step {self._saved_step}. Check the samples that train.log names. Or resume with train.precision "
                    "fp32 or a greater train.max_skipped_steps, or lower train.base_lr under a new log.exp_name."
                )

    def _after_step(self) -> None:
        run, config = self._run, self._run.schedule.config
        run.ended_by_task = bool(self._trainer.should_terminate)
        # A launcher kills its ranks some time after a signal, which may be before the next such step is over.
        slow = time.monotonic() - self._step_began > launch.seconds_until_killed() / 2
        scheduled = run.step % run.schedule.steps_per_validation == 0
        run.validation_due = run.validates and (scheduled or bool(run.ending)) and run.step not in run.scores.by_step
        validated = run.validation_due and self._validate_step()
        if run.step % LOG_EVERY == 0:
            self._write_reports()

        if run.schedule.timed:
            self._follow_clock()
        level, overdue = self._vote(slow, held=self._vote_called or run.validation_due or validated)
        if run.validation_due or not run.ending:
            self._cause = STOP_REASONS[level]
        routine = validated or overdue or run.step % config.checkpoint_every == 0
        among_best = validated and run.step in run.scores.ranked()[: config.keep_best]
        # While steps are skipped the weights may be the cause, and must not push the good checkpoints out.
        if self._cause or run.ending or among_best or (routine and not run.skipped_in_a_row):
            self._save()
        if self._cause or run.ending:
            self._trainer.terminate(skip_completed=self._cause is not None)
        self._step_began = time.monotonic()

    def _follow_clock(self) -> None:
        """Move a `max_minutes` run along its schedule, by a time that all ranks agree on."""
        run, now = self._run, time.monotonic()
        (microseconds,) = collectives.all_reduce_max(int(1e6 * (now - self._clock_zero)))
        run.schedule.spend(run.step, microseconds / 1e6)
        run.refresh_rates()
        self._tell_of_warmups()
        # Such a run is not repeatable anyway, so its number of threads may follow the machine's load.
        if (
            collectives.world_size() == 1
            and cpu_threads.most_threads()
            and now - self._cores_counted_at > _COUNT_CORES_EVERY
        ):
            self._cores_counted_at, threads = now, min(cpu_threads.most_threads(), cpu_threads.free_cores())
            if threads != torch.get_num_threads():
                torch.set_num_threads(threads)
                self._say(f"From step {run.step} on, {threads} core(s) are free to compute on.", show=False)

    def _tell_of_warmups(self) -> None:
        for name, own in self._run.optimizer_configs.items():
            if name not in self._warmups_told and (note := self._run.schedule.shortened_warmup(self._run.step, own)):
                self._warmups_told.add(name)
                self._say(note if len(self._run.optimizers) == 1 else f"For the optimizer {name}: {note}")

    def _vote(self, slow: bool, *, held: bool) -> list[int]:
        """The strongest cause to stop on any rank, and whether a save is overdue. Held only if a rank has called."""
        now, level = time.monotonic(), self._watchdog.level
        overdue = slow or now - self._saved_at > 60 * self._run.schedule.config.checkpoint_minutes
        # A call takes a step to arrive. Where steps are long that matters, and a vote at each costs nothing.
        self._run.calls_for_vote = level > 0 or overdue or now - self._voted_at > _LONG_STEP
        self._voted_at = now
        return collectives.all_reduce_max(level, overdue) if held or collectives.world_size() == 1 else [0, 0]

    def _validate_step(self) -> bool:
        run = self._run
        self._write_reports()
        with self._examples() as examples:
            scores = self._evaluator.scores_unless(self._watchdog.stop_wanted, self._val_loader)
        if scores is None:
            return False
        if self._log:
            self._log.validation(run.step, scores, run.task.scored_on(run.splits.val_samples))
            if examples:
                self._log.picture(run.step, make_application(run.task).contact_sheet(examples))
                self._drawn_at = time.monotonic()
            if run.schedule.config.save_val:
                with self._folder.writing():
                    path = self._folder.path / "val_samples" / f"step_{run.step:07d}"
                    run.task.save_validation(self._evaluator.kept, path)
        run.scores.add(run.step, scores)
        run.stop_scores.add(run.step, scores)
        run.validation_due = False
        run.ended_by_task |= any(collectives.all_gather(bool(self._trainer.should_terminate)))
        return True

    @contextmanager
    def _examples(self) -> Iterator[list[Example]]:
        """The first `log.images` of a validation. Drawing takes a second, so quick validations do not all have any."""
        run, evaluator, examples = self._run, self._evaluator, list[Example]()
        due = self._log and (run.ending or time.monotonic() - self._drawn_at > _DRAW_EVERY)
        wanted = run.task.config.log.images if due else 0

        def collect() -> None:
            assert isinstance(evaluator.state.output, list)
            for batch, predictions in evaluator.state.output if len(examples) < wanted else ():
                examples.extend(islice(make_application(run.task).examples(predictions, batch), wanted - len(examples)))

        with evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect):
            yield examples

    def _write_reports(self) -> None:
        reports, self._reports = self._reports, []
        if not reports:
            return
        own = [term for report in reports for term in report.terms.values()]
        # Added in the ranks' order. An all-reduce's order depends on how many steps have waited, and so on a resume.
        terms = map(sum, zip(*collectives.all_gather(own), strict=True))
        lines: list[Line] = []
        for report in reports:
            losses = {f"loss_{name}": next(terms) for name in report.terms}
            line = {"step": report.step, "loss": self._run.task.total(losses), **losses, "grad_norm": report.grad_norm}
            each = {f"lr_{name}": rate for name, rate in report.rates.items() if len(report.rates) > 1}
            lines.append(line | {"lr": next(iter(report.rates.values()))} | each)
        if self._log:
            self._log.training(lines)

    def _save(self) -> None:
        run = self._run
        self._write_reports()
        if not torch.stack([each.isfinite().all() for each in run.net.parameters()]).all():
            raise RunError(
                f"The weights are not finite after step {run.step}, and were not saved. The last checkpoint is of step "
                f"{self._saved_step}. Lower train.base_lr, under a new log.exp_name."
            )
        checkpoint = run.state_dict()

        def write() -> None:
            assert self._log is not None
            with self._folder.writing():
                self._log.sync()
                self._folder.checkpoints.save(checkpoint, run.scores.ranked())

        collectives.run_on_rank0(write)  # the others wait here, where waiting long is no error
        self._saved_step, self._saved_at = run.step, time.monotonic()

    def _conclude(self) -> None:
        run = self._run
        if not self._cause and (not run.ending or self._saved_step != run.step):
            self._trainer.should_terminate = True  # the task has, at an event that comes before ours
            self._after_step()
        # Asked again: a job that was cancelled while it saved must not requeue.
        if cause := self._cause and STOP_REASONS[collectives.all_reduce_max(self._watchdog.level)[0]]:
            message = f"Stopped by {cause.name}, and saved at step {run.step}."
            self._say(message, show=False)
            job = self._watchdog.job.slurm if cause.requeues else None
            resume = "auto" if run.task.config.drawn_seed is None else self._folder.path
            sequel = collectives.run_on_rank0(lambda: slurm.requeue(job) if job else f"Go on with --resume {resume}.")
            raise Stopped(f"{message} {sequel}", cause.exit_status)
        own = f" --task {run.task.config.task}" if is_user_class(run.task.config.task) else ""
        self._say(
            f"The run {run.ending}, after {run.step} steps. "
            f"Next: unraster predict {self._folder.path} INPUT --out FILE{own}"
        )
