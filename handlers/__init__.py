"""What happens between training steps, as Ignite event handlers. `attach_handlers` shows their order.

Ignite has handlers for the same jobs, but they cannot keep this trainer's promises:

- `Checkpoint` and `DiskSaver` have no checksum, lock or fallback to an earlier file, so a kill or a damaged file
  could lose the run.
- `EarlyStopping` and `TimeLimit` decide on each rank alone and know nothing of signals. Here all ranks must stop at
  the same step, after a save.
- `TerminateOnNan` ends the run where we skip the step.
- `ProgressBar` and `TensorboardLogger` show one rank's share of the loss, and cannot take back what was logged after
  the checkpoint that a run resumes from.

A task can still attach any of Ignite's handlers in `Task.attach`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ignite.engine import Engine, EventEnum, Events

from unraster.evaluator import Evaluator
from unraster.handlers.checkpoints import CheckpointSaver
from unraster.handlers.clock import Clock
from unraster.handlers.logging import RunLogger
from unraster.handlers.progress import ProgressBar
from unraster.handlers.skipped_steps import check_skipped_step
from unraster.handlers.stopping import Stopping
from unraster.handlers.validation import Validation
from unraster.runtime.distributed.watchdog import Watchdog
from unraster.runtime.run.folder import RunFolder
from unraster.trainer import TrainState

LOG_EVERY = 20  # steps whose losses are gathered from the ranks and written together


class StepEvents(EventEnum):
    """The events that unraster adds to the trainer."""

    # Fires once a step, after the task's own handlers for that step and, at the end of an epoch, for the epoch.
    # A checkpoint that is saved here therefore holds everything that those handlers did.
    STEP_FINISHED = "step_finished"


@contextmanager
def attach_handlers(
    trainer: Engine, evaluator: Evaluator, val_loader: Any, state: TrainState, folder: RunFolder, watchdog: Watchdog
) -> Iterator[None]:
    """Attach all handlers to `trainer`, which is to be run inside the block. Every rank must do so.

    Leaving the block reports how the run ended, and raises `Stopped` if a signal ended it.
    """
    with RunLogger(state, folder) as logger, ProgressBar(state, logger) as progress_bar:
        validation = Validation(state, evaluator, val_loader, folder, logger, watchdog)
        checkpoints = CheckpointSaver(state, folder, logger)
        stopping = Stopping(state, checkpoints, logger, watchdog)
        clock = Clock(state, logger)

        trainer.register_events(*StepEvents)
        on = trainer.add_event_handler

        on(Events.STARTED, logger.describe_run)
        on(Events.STARTED, checkpoints.save_starting_point)
        on(Events.STARTED, validation.finish_interrupted, checkpoints.save)
        on(Events.STARTED, logger.report_warmups)
        on(Events.STARTED, clock.start)
        on(Events.STARTED, stopping.start)

        on(Events.ITERATION_COMPLETED, logger.record_step)
        on(Events.ITERATION_COMPLETED, progress_bar.advance)
        on(Events.ITERATION_COMPLETED, validation.reset_on_new_stage)
        on(Events.ITERATION_COMPLETED, check_skipped_step, state, checkpoints, logger)

        within_epoch = Events.ITERATION_COMPLETED(lambda _, step: step % state.schedule.steps_per_epoch > 0)
        on(within_epoch | Events.EPOCH_COMPLETED, lambda: trainer.fire_event(StepEvents.STEP_FINISHED))
        on(StepEvents.STEP_FINISHED, stopping.note_step)
        on(StepEvents.STEP_FINISHED, validation.run_if_due)
        on(StepEvents.STEP_FINISHED, logger.flush_every, LOG_EVERY)
        on(StepEvents.STEP_FINISHED, clock.advance_schedule)
        on(StepEvents.STEP_FINISHED, stopping.agree_between_ranks)
        on(StepEvents.STEP_FINISHED, checkpoints.save_if_due)
        on(StepEvents.STEP_FINISHED, stopping.terminate_if_due)

        with logger.log_failure():
            yield
        if stopping.was_cut_short_by_task():
            trainer.should_terminate = True
            trainer.fire_event(StepEvents.STEP_FINISHED)
        stopping.report_ending(folder.path)
