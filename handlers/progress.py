"""The progress bar on rank 0."""

import threading
from contextlib import suppress
from typing import Self

from tqdm import tqdm

from unraster.handlers.logging import RunLogger
from unraster.runtime.distributed import collectives
from unraster.trainer import TrainState


class ProgressBar:
    """Shows the steps of the whole run and the last logged loss, if standard error is a terminal."""

    def __init__(self, state: TrainState, logger: RunLogger) -> None:
        self._schedule, self._logger = state.schedule, logger
        tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a spawned rank that is stopped would leak
        self._bar = tqdm(
            total=state.schedule.total_steps,
            initial=state.step,
            unit="step",
            disable=True if collectives.rank() > 0 else None,
            dynamic_ncols=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._show_loss()  # the last steps' losses are logged after their `advance`
        with suppress(OSError):  # the terminal may have been closed
            self._bar.close()

    def advance(self) -> None:
        """Count one step."""
        self._bar.total = self._schedule.total_steps  # a timed run estimates it anew after each step
        self._show_loss()
        self._bar.update()

    def _show_loss(self) -> None:
        if self._logger.last_loss is not None:
            self._bar.set_postfix_str(f"loss {self._logger.last_loss:.3f}", refresh=False)
