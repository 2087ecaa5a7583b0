"""Ending a run on all ranks at the same step: when it is finished, or after a signal."""

import time
from pathlib import Path

from ignite.engine import Engine

from unraster.configs.user_code import user_class_flags
from unraster.errors import Stopped
from unraster.handlers.checkpoints import CheckpointSaver
from unraster.handlers.logging import RunLogger
from unraster.runtime.distributed import collectives, launch, slurm
from unraster.runtime.distributed.watchdog import STOP_REASONS, StopReason, Watchdog
from unraster.trainer import StepOutput, TrainState

_LONG_STEP = 0.3  # seconds; beside such a step, an all-reduce costs nothing


class Stopping:
    """Signals and timers differ between ranks, so the ranks agree on them with an all-reduce.

    Doing that after every step would slow short steps down. A rank therefore asks for it through
    `TrainState.wants_agreement`, which travels with the next step's loss counts.
    """

    def __init__(self, state: TrainState, checkpoints: CheckpointSaver, logger: RunLogger, watchdog: Watchdog) -> None:
        self._state, self._checkpoints, self._logger, self._watchdog = state, checkpoints, logger, watchdog
        self._reason: StopReason | None = None
        self._step_began_at = self._last_checked_at = time.monotonic()
        self._step_was_slow = False

    def start(self, trainer: Engine) -> None:
        """From now on a signal leads to a save. End the run if its pending validation was all that was left."""
        self._watchdog.arm()
        self._step_began_at = self._last_checked_at = time.monotonic()
        if self._state.ending:
            trainer.terminate()

    def note_step(self, trainer: Engine) -> None:
        """Note whether the task has ended the run, and whether the step took dangerously long."""
        self._state.ended_by_task = bool(trainer.should_terminate)
        # A launcher kills its ranks some time after a signal, which may be before the next such step is over.
        self._step_was_slow = time.monotonic() - self._step_began_at > launch.seconds_until_killed() / 2

    def agree_between_ranks(self, trainer: Engine) -> None:
        """Agree on the strongest reason to stop that any rank has, and on whether a save is overdue."""
        state, now, output = self._state, time.monotonic(), trainer.state.output
        priority = self._watchdog.stop_priority
        overdue = self._step_was_slow or self._checkpoints.is_overdue()
        state.wants_agreement = priority > 0 or overdue or now - self._last_checked_at > _LONG_STEP
        self._last_checked_at = now

        requested = not isinstance(output, StepOutput) or output.agreement_requested
        if not (requested or state.validation_due or state.validated or collectives.world_size() == 1):
            return
        priority, any_overdue = collectives.all_reduce_max(priority, overdue)
        if any_overdue:
            self._checkpoints.request_save()
        if state.validation_due or not state.ending:  # otherwise the run is complete, whatever the signal
            self._reason = STOP_REASONS[priority]

    def terminate_if_due(self, trainer: Engine) -> None:
        """Terminate the trainer if the run is over or has to stop, with a checkpoint of this step."""
        if self._reason and self._checkpoints.saved_step != self._state.step:
            self._checkpoints.save()
        if self._reason or self._state.ending:
            trainer.terminate(skip_completed=self._reason is not None)
        self._step_began_at = time.monotonic()

    def was_cut_short_by_task(self) -> bool:
        """Whether the task terminated the trainer so early in a step that it was neither validated nor saved."""
        state = self._state
        return not self._reason and (not state.ending or self._checkpoints.saved_step != state.step)

    def report_ending(self, run_folder: Path) -> None:
        """Log how the run ended. After a signal, requeue the SLURM job if that is wanted, and raise `Stopped`."""
        state, config = self._state, self._state.task.config
        if not self._reason:
            command = " ".join(
                [f"unraster predict {run_folder} INPUT --out FILE", *user_class_flags(config.user_classes)]
            )
            self._logger.log(f"The run {state.ending}, after {state.step} steps. Next: {command}")
            return
        # Asked again: a job that was cancelled while it saved must not requeue.
        reason = STOP_REASONS[collectives.all_reduce_max(self._watchdog.stop_priority)[0]] or self._reason
        message = f"Stopped by {reason.name}, and saved at step {state.step}."
        self._logger.log(message, show=False)

        def arrange_resume() -> str:
            if reason.requeues and (job_id := self._watchdog.job.slurm_id):
                return slurm.requeue(job_id)
            return f"Go on with --resume {'auto' if config.drawn_seed is None else run_folder}."

        # All ranks wait here in either case, so that none ends the job before rank 0 has written its log.
        raise Stopped(f"{message} {collectives.run_on_rank0(arrange_resume)}", reason.exit_status)
