"""Saving checkpoints during training, and resuming from one."""

import sys
import time

import torch

from unraster.errors import RunError
from unraster.handlers.logging import RunLogger
from unraster.runtime.distributed import collectives
from unraster.runtime.run.checkpoints import Checkpoint
from unraster.runtime.run.folder import RunFolder
from unraster.trainer import TrainState


class CheckpointSaver:
    """Decides when to save. All ranks must call its methods; rank 0 writes."""

    def __init__(self, state: TrainState, folder: RunFolder, logger: RunLogger) -> None:
        self._state, self._folder, self._logger = state, folder, logger
        self.saved_step = state.step
        self._saved_at = time.monotonic()
        self._requested = False

    def is_overdue(self) -> bool:
        """Whether `train.checkpoint_minutes` have passed on this rank's clock since the last save."""
        return time.monotonic() - self._saved_at > 60 * self._state.schedule.config.checkpoint_minutes

    def request_save(self) -> None:
        """Make the next `save_if_due` a routine save."""
        self._requested = True

    def save_starting_point(self) -> None:
        """Save at once, so that there is a checkpoint to fall back to and a full disk shows now."""
        state, folder = self._state, self._folder
        if collectives.run_on_rank0(lambda: state.step == 0 or not folder.checkpoints.has_step(state.step)):
            self.save()
        if note := collectives.run_on_rank0(lambda: folder.inherit_best(state.history)):
            self._logger.log(note)

    def save_if_due(self) -> None:
        """Save at the end, at a new best score, and routinely: after validations, on schedule and on request."""
        state, config = self._state, self._state.schedule.config
        among_best = state.validated and state.step in state.history.ranked()[: config.keep_best]
        routine = state.validated or self._requested or state.step % config.checkpoint_every == 0
        self._requested = False
        # While steps are skipped the weights may be the cause, and must not push the good checkpoints out.
        if state.ending or among_best or (routine and not state.skipped_in_a_row):
            self.save()

    def save(self) -> None:
        """Write the logs and then a checkpoint of the current step."""
        state = self._state
        self._logger.flush()
        if not torch.stack([parameter.isfinite().all() for parameter in state.net.parameters()]).all():
            raise RunError(
                f"The weights are not finite after step {state.step}, and were not saved. The last checkpoint is of "
                f"step {self.saved_step}. Lower train.base_lr, under a new log.exp_name."
            )
        checkpoint = state.state_dict()

        def write() -> None:
            assert self._logger.files is not None
            with self._folder.writing():
                self._logger.files.sync()
                self._folder.checkpoints.save(checkpoint, state.history.ranked())

        collectives.run_on_rank0(write)  # the others wait here, where waiting long is no error
        self.saved_step, self._saved_at = state.step, time.monotonic()


def restore_checkpoint(state: TrainState, checkpoint: Checkpoint, folder: RunFolder) -> bool:
    """Load `checkpoint` into `state` and repair its folder. Return whether the run has anything left to do."""
    state.load_state_dict(checkpoint)
    collectives.run_on_rank0(lambda: folder.repair(state.history.ranked()))
    if state.ending and not state.validation_due:
        if collectives.rank() == 0:
            print(*folder.notes, _describe_finished_run(state), sep="\n", file=sys.stderr)
        return False
    if checkpoint["computed_with"] not in (None, state.computed_with) and not state.schedule.timed:
        folder.notes.append(
            f"So far it ran as {checkpoint['computed_with']}. It sees the same batches and rates, but will not "
            "end with the same bits as an unbroken run."
        )
    return True


def _describe_finished_run(state: TrainState) -> str:
    sentence = f"This run {state.ending}, at step {state.step}."
    if state.ended_by_task:
        return sentence
    cure = "give it a greater length" if state.schedule.finished(state.step) else "raise train.patience"
    return f"{sentence} To go on, {cure}."
