"""How long a run is, and its learning rate at each step."""

import time
from dataclasses import dataclass

from ..configs.schema import TrainConfig

POWER = 0.9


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
    def warmup_steps(self) -> int:
        """As asked, unless that is over half of the run: then a tenth of the run."""
        asked = round(self.config.warmup_epochs * self.steps_per_epoch)
        return asked if self.total_steps is None or 2 * asked <= self.total_steps else self.total_steps // 10

    @property
    def steps_per_validation(self) -> int:
        return self.config.val_interval * self.steps_per_epoch

    def finished(self, step: int) -> bool:
        return self.total_steps is not None and step >= self.total_steps

    def rate_factor(self, steps_done: int) -> float:
        """The next step's rate over `base_lr`: linear from `warmup_lr`, then (1 - t)^0.9, and 0 at the last step."""
        warmup = self.warmup_steps
        if steps_done < warmup:
            start = self.config.warmup_lr / self.config.base_lr
            return start + (1 - start) * steps_done / warmup
        if self.total_steps is None:
            return 1.0
        return max(0.0, 1 - (steps_done - warmup) / max(self.total_steps - 1 - warmup, 1)) ** POWER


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
