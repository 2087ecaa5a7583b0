"""Validating during training."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ignite.engine import Engine, Events

from unraster.evaluator import Evaluator
from unraster.handlers.logging import RunLogger
from unraster.runtime.distributed import collectives
from unraster.runtime.distributed.watchdog import Watchdog
from unraster.runtime.run.folder import RunFolder
from unraster.tasks.application import Example
from unraster.tasks.registries import make_application
from unraster.trainer import TrainState

_SECONDS_BETWEEN_PICTURES = 60  # drawing takes about a second


class Validation:
    """Runs the evaluator on schedule, logs its scores, and adds them to the run's history."""

    def __init__(
        self,
        state: TrainState,
        evaluator: Evaluator,
        loader: Any,
        folder: RunFolder,
        logger: RunLogger,
        watchdog: Watchdog,
    ) -> None:
        self._state, self._evaluator, self._loader = state, evaluator, loader
        self._folder, self._logger, self._watchdog = folder, logger, watchdog
        self._stage = state.task.stage
        self._drawn_at = -math.inf

    def finish_interrupted(self, trainer: Engine, save_checkpoint: Callable[[], None]) -> None:
        """On a resume, run the validation that a signal had interrupted, and save its result."""
        self._state.validation_due &= self._state.validates
        if self._state.validation_due:
            self._run(trainer)
            save_checkpoint()

    def reset_on_new_stage(self) -> None:
        """Forget earlier scores when the task enters another stage, as each stage ranks its own checkpoints."""
        state = self._state
        if state.task.stage != self._stage:
            self._stage = state.task.stage
            self._logger.log(f"Step {state.step} begins the stage {self._stage}.")
            state.history.by_step, state.stop_history.by_step = {}, {}

    def run_if_due(self, trainer: Engine) -> None:
        """Validate at the scheduled steps and at the last one."""
        state = self._state
        scheduled = state.step % state.schedule.steps_per_validation == 0
        state.validation_due = state.validates and (scheduled or bool(state.ending)) and not state.validated
        if state.validation_due:
            self._run(trainer)

    def _run(self, trainer: Engine) -> None:
        """If a signal interrupts it, the validation stays due."""
        state = self._state
        self._logger.flush()
        with self._collect_examples() as examples:
            scores = self._evaluator.score_unless_stopped(self._loader, self._watchdog.stop_wanted)
        if scores is None:
            return
        if files := self._logger.files:
            files.write_validation(state.step, scores, state.task.describe_scored_data(state.splits.val_samples))
            if examples:
                files.write_picture(state.step, make_application(state.task).draw_contact_sheet(examples))
                self._drawn_at = time.monotonic()
            if state.schedule.config.save_val:
                with self._folder.writing():
                    stem = self._folder.path / "val_samples" / f"step_{state.step:07d}"
                    state.task.save_validation(self._evaluator.kept_predictions, stem)
        state.history.add(state.step, scores)
        state.stop_history.add(state.step, scores)
        state.validation_due = False
        # The task's handlers on the evaluator may have ended the run.
        state.ended_by_task |= any(collectives.all_gather(bool(trainer.should_terminate)))

    @contextmanager
    def _collect_examples(self) -> Iterator[list[Example]]:
        """Yield a list that gets the first `log.images` samples of the validation, if pictures are due."""
        state = self._state
        due = self._logger.files and (state.ending or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PICTURES)
        wanted = state.task.config.log.images if due else 0
        examples: list[Example] = []

        def collect() -> None:
            for batch, predictions in self._evaluator.last_passes:
                if missing := wanted - len(examples):
                    examples.extend(islice(make_application(state.task).examples(predictions, batch), missing))

        with self._evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect):
            yield examples
