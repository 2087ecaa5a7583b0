"""How long a run is, and its learning rate at each step."""

import math
import sys
import time
from dataclasses import dataclass

import numpy as np

from ..configs.schema import Optimisation, TrainConfig

POWER = 0.9
_CYCLE_PEAK = 0.45  # of the run


@dataclass
class Plan:
    """A run's length in optimizer steps. `total_steps` is None until `max_minutes` has been measured."""

    config: TrainConfig
    steps_per_epoch: int
    total_steps: int | None = None

    def __post_init__(self) -> None:
        if self.config.max_minutes is None:
            self.total_steps = self.config.max_steps or (self.config.epochs or 0) * self.steps_per_epoch

    def resume(self, total_steps: int | None, max_minutes: float | None) -> None:
        """Keep the pace that a stored run measured, also if its minutes have been raised since."""
        if total_steps and max_minutes and self.config.max_minutes:
            self.total_steps = round(total_steps * self.config.max_minutes / max_minutes)

    @property
    def steps_per_validation(self) -> int:
        if self.config.validation != "regular":
            return sys.maxsize
        return self.config.val_steps or self.config.val_interval * self.steps_per_epoch

    def finished(self, step: int) -> bool:
        return self.total_steps is not None and step >= self.total_steps

    def rate_factor(self, steps_done: int, own: Optimisation | None = None) -> float:
        """The next step's rate over `base_lr`, for an optimizer with its `own` settings or with the run's."""
        own, total, unit = own or self.config, self.total_steps, 1
        warmup = round(own.warmup_epochs * self.steps_per_epoch)
        if own.schedule == "one_cycle" and total is not None:
            warmup = round(_CYCLE_PEAK * total)
        elif total is not None and 2 * warmup > total:
            warmup = (
                total // 10 if own.schedule_by == "step" else total // 10 // self.steps_per_epoch * self.steps_per_epoch
            )
        if own.schedule_by == "epoch":
            unit = self.steps_per_epoch
            steps_done -= steps_done % unit
        start, floor = own.warmup_lr / own.base_lr, own.min_lr / own.base_lr
        if steps_done < warmup:
            return start + (1 - start) * steps_done / warmup
        if own.schedule == "step":
            epochs, marks = steps_done / self.steps_per_epoch, own.decay_epochs
            falls = epochs // marks[0] if len(marks) == 1 else sum(epochs >= mark for mark in marks)
            return max(floor, own.decay_factor**falls)
        # By step, the last step has the lowest rate. By epoch that would waste one, so the end lies just beyond it.
        end = own.decay_epochs[0] * self.steps_per_epoch if own.decay_epochs else total and total - (unit == 1)
        if own.schedule == "constant" or end is None:
            return 1.0
        done = min(1.0, (steps_done - warmup) / max(end - warmup, 1))
        if own.schedule == "one_cycle":
            turn = _CYCLE_PEAK / (1 - _CYCLE_PEAK)  # down for as long as it went up, then annealed
            return float(np.interp(done, (0, turn, 1), (1, max(start, floor), floor)))
        left = (1 - done) ** POWER if own.schedule == "polynomial" else (1 + math.cos(math.pi * done)) / 2
        return floor + (1 - floor) * left


class Stopwatch:
    """Turns a time budget into a step count, from the pace of the run's first tenth (at most two minutes)."""

    def __init__(self, seconds: float) -> None:
        self._budget = seconds
        self._start = time.monotonic()
        self._marks: list[float] = []

    def lap(self) -> None:
        self._marks.append(time.monotonic() - self._start)

    def steps_left(self, steps_per_validation: int, validation_cost: float) -> int | None:
        """How many more steps fit, or None while that is too early to say. `validation_cost` is in steps."""
        marks = self._marks
        if marks[-1] >= self._budget:
            return 0
        # The first step is not timed, and nor is the first third: kernels are still being built then.
        if len(marks) < 4 or marks[-1] - marks[0] < min((self._budget - marks[0]) / 10, 120):
            return None
        settled = marks[len(marks) // 3 :]
        step_seconds = (settled[-1] - settled[0]) / (len(settled) - 1)
        room = (self._budget - marks[-1]) / step_seconds - validation_cost
        unseen_validations = validation_cost / steps_per_validation if len(settled) <= steps_per_validation else 0
        return max(0, int(room / (1 + unseen_validations)))
