"""How long a run is, and its learning rate at each step."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from unraster.configs.schema import OptimizerConfig, TrainConfig

POWER = 0.9
_CYCLE_PEAK = 0.45  # of the run
_SHORTENED_WARMUP = 10  # a warm-up that does not fit takes one part in so many of the run


@dataclass
class Schedule:
    """A run's length in optimizer steps.

    That of a `max_minutes` run is estimated again after every step, such that the share of its steps that are done is
    the share of its time that is spent. So a schedule that is written for steps follows the clock.
    """

    config: TrainConfig
    steps_per_epoch: int

    def __post_init__(self) -> None:
        self.seconds = self._seconds_before_epoch = 0.0  # spent so far; only counted for `max_minutes`
        self._length: float | None = None
        if not self.timed:
            self._length = self.config.max_steps or (self.config.epochs or 0) * self.steps_per_epoch

    @property
    def timed(self) -> bool:
        return self.config.max_minutes is not None

    @property
    def total_steps(self) -> int | None:
        """None before the first step of a `max_minutes` run."""
        return None if self._length is None else math.ceil(self._length)

    @property
    def steps_per_validation(self) -> int:
        if self.config.validation != "regular":
            return sys.maxsize
        return self.config.val_steps or self.config.val_interval * self.steps_per_epoch

    def finished(self, step: int) -> bool:
        return self._length is not None and step >= self._length

    def spend(self, steps_done: int, seconds: float) -> None:
        """Note that a `max_minutes` run has taken `seconds` so far. If its time is up, the next step is its last."""
        self.seconds = min(seconds, self._budget)
        if steps_done % self.steps_per_epoch == 0:
            self._seconds_before_epoch = self.seconds
        if not self.finished(steps_done):
            self._length = self._estimate(steps_done, self.seconds)

    def state_dict(self) -> dict[str, float]:
        return {"seconds": self.seconds, "seconds_before_epoch": self._seconds_before_epoch}

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Go on with the time that is left. A run that had a length in steps so far has all its minutes left."""
        if not self.timed:
            return
        step, clock = checkpoint["step"], checkpoint["clock"]
        self.seconds, self._seconds_before_epoch = clock["seconds"], clock["seconds_before_epoch"]
        if checkpoint["config"]["train"]["max_minutes"] == self.config.max_minutes:
            over = step >= (checkpoint["total_steps"] or math.inf)
        else:
            over = self.seconds >= self._budget
        self._length = step if over else self._estimate(step, self.seconds)

    def rate_factor(self, steps_done: int, settings: OptimizerConfig | None = None) -> float:
        """The next step's rate over `base_lr`, for an optimizer with its own `settings` or with the run's."""
        settings, total, unit = settings or self.config, self._length, 1
        if settings.schedule_by == "epoch":
            unit = self.steps_per_epoch
            steps_done -= steps_done % unit
            total = (
                self._estimate(steps_done, self._seconds_before_epoch) or total
            )  # none in the first epoch, or if untimed
        warmup = self._warmup_steps(settings, total)
        start, floor = settings.warmup_lr / settings.base_lr, settings.min_lr / settings.base_lr
        if steps_done < warmup:
            return start + (1 - start) * steps_done / warmup
        if settings.schedule == "step":
            epochs, marks = steps_done / self.steps_per_epoch, settings.decay_epochs
            falls = epochs // marks[0] if len(marks) == 1 else sum(epochs >= mark for mark in marks)
            return max(floor, settings.decay_factor**falls)
        # By step, the last step has the lowest rate. By epoch that would waste one, so the end lies just beyond it.
        end = (
            settings.decay_epochs[0] * self.steps_per_epoch if settings.decay_epochs else total and total - (unit == 1)
        )
        if settings.schedule == "constant" or end is None:
            return 1.0
        done = min(1.0, (steps_done - warmup) / (end - warmup if end > warmup else 1))
        if settings.schedule == "one_cycle":
            turn = _CYCLE_PEAK / (1 - _CYCLE_PEAK)  # down for as long as it went up, then annealed
            return float(np.interp(done, (0, turn, 1), (1, max(start, floor), floor)))
        left = (1 - done) ** POWER if settings.schedule == "polynomial" else (1 + math.cos(math.pi * done)) / 2
        return floor + (1 - floor) * left

    def shortened_warmup(self, steps_done: int, settings: OptimizerConfig) -> str | None:
        """What to tell the user if the warm-up is not the one that the config gives, as soon as that is known."""
        wanted, taken = round(settings.warmup_epochs * self.steps_per_epoch), self._warmup_steps(settings, self._length)
        if settings.schedule == "one_cycle":
            return f"The schedule one_cycle rises for {_CYCLE_PEAK:.0%} of the run, whatever train.warmup_epochs is."
        if taken == wanted or (self.timed and not taken <= steps_done < wanted):
            return None
        return (
            f"A warm-up of {wanted} steps (train.warmup_epochs {settings.warmup_epochs:g}) is too long for this run, and is "
            f"shortened to {taken:.0f}."
        )

    @property
    def _budget(self) -> float:
        return 60 * (self.config.max_minutes or 0)

    def _estimate(self, steps_done: int, seconds: float) -> float | None:
        return max(steps_done * self._budget / seconds, steps_done + 1) if seconds else None

    def _warmup_steps(self, settings: OptimizerConfig, total: float | None) -> float:
        wanted = round(settings.warmup_epochs * self.steps_per_epoch)
        if total is None:
            return wanted
        if settings.schedule == "one_cycle":
            return _CYCLE_PEAK * total if self.timed else round(_CYCLE_PEAK * total)
        unit = self.steps_per_epoch if settings.schedule_by == "epoch" else 1
        shortened = total // _SHORTENED_WARMUP // unit * unit
        if self.timed:  # without a threshold, which a changing pace could cross back and forth
            return min(wanted, shortened)
        return wanted if 2 * wanted <= total else shortened
