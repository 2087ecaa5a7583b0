"""Reporting steps that were skipped for a gradient that is not finite."""

from ignite.engine import Engine

from unraster.dataloading.sampling import describe_sample
from unraster.errors import RunError
from unraster.handlers.checkpoints import CheckpointSaver
from unraster.handlers.logging import RunLogger
from unraster.trainer import TrainState, step_output


def check_skipped_step(trainer: Engine, state: TrainState, checkpoints: CheckpointSaver, logger: RunLogger) -> None:
    """Name the samples of a skipped step in the log, and fail after `train.max_skipped_steps` in a row."""
    if not (suspects := step_output(trainer).suspect_samples):
        return
    names = "; ".join(describe_sample(state.splits.train, sample) for sample in suspects)
    logger.log(f"Step {state.step} is skipped, as its gradient is not finite. The cause is among: {names}.")
    skipped = state.skipped_in_a_row
    if skipped >= state.schedule.config.max_skipped_steps or state.schedule.finished(skipped):
        logger.flush()
        raise RunError(
            f"The gradient was not finite in {skipped} steps in a row. The last checkpoint is of step "
            f"{checkpoints.saved_step}. Check the samples that train.log names. Or resume with train.precision "
            "fp32 or a greater train.max_skipped_steps, or lower train.base_lr under a new log.exp_name."
        )
