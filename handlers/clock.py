"""Keeping a `train.max_minutes` run on its time."""

import time

import torch

from unraster.handlers.logging import RunLogger
from unraster.runtime import cpu_threads
from unraster.runtime.distributed import collectives
from unraster.trainer import TrainState

_SECONDS_BETWEEN_CORE_COUNTS = 2


class Clock:
    """Moves a timed run along its learning-rate schedule. It does nothing for a run of a set number of steps."""

    def __init__(self, state: TrainState, logger: RunLogger) -> None:
        self._state, self._logger = state, logger
        self._started_at = self._cores_counted_at = time.monotonic()

    def start(self) -> None:
        """Count from now, on top of the time that the run had spent before a resume."""
        self._started_at = time.monotonic() - self._state.schedule.seconds

    def advance_schedule(self) -> None:
        """Tell the schedule the time of the slowest rank, so that all ranks use the same learning rate."""
        state = self._state
        if not state.schedule.timed:
            return
        (microseconds,) = collectives.all_reduce_max(int(1e6 * (time.monotonic() - self._started_at)))
        state.schedule.record_time(state.step, microseconds / 1e6)
        state.refresh_rates()
        self._logger.report_warmups()
        if collectives.world_size() == 1:
            self._use_free_cores()

    def _use_free_cores(self) -> None:
        """A timed run is not repeatable anyway, so its number of threads may follow the machine's load."""
        now = time.monotonic()
        if now - self._cores_counted_at <= _SECONDS_BETWEEN_CORE_COUNTS or not cpu_threads.max_threads():
            return
        self._cores_counted_at = now
        threads = min(cpu_threads.max_threads(), cpu_threads.free_cores())
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
            self._logger.log(f"From step {self._state.step} on, {threads} core(s) are free to compute on.", show=False)
