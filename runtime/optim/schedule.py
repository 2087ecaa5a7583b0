"""How long a run is, and its learning rate at each step."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from unraster.configs.schema import OptimizerConfig, TrainConfig

_POLYNOMIAL_POWER = 0.9
_ONE_CYCLE_PEAK = 0.45  # the fraction of the run at which the rate is highest
_SHORT_WARMUP_DIVISOR = 10  # a warm-up that does not fit takes a tenth of the run


@dataclass
class Schedule:
    """A run's length in optimizer steps, and its learning-rate schedule.

    The length of a timed run (`train.max_minutes`) is estimated again after every step, so that the fraction of its
    steps that are done is the fraction of its time that is spent. A schedule over steps then follows the clock.
    """

    config: TrainConfig
    steps_per_epoch: int

    def __post_init__(self) -> None:
        self.seconds = self._seconds_before_epoch = 0.0  # spent so far; only a timed run counts them
        self._length: float | None = None
        if not self.timed:
            self._length = self.config.max_steps or (self.config.epochs or 0) * self.steps_per_epoch

    @property
    def timed(self) -> bool:
        """Whether the run's length is given in minutes."""
        return self.config.max_minutes is not None

    @property
    def total_steps(self) -> int | None:
        """The run's length in steps. It is None before the first step of a timed run."""
        return None if self._length is None else math.ceil(self._length)

    @property
    def steps_per_validation(self) -> int:
        """The steps between regular validations. Without those, it is more than any run takes."""
        if self.config.validation != "regular":
            return sys.maxsize
        return self.config.val_steps or self.config.val_interval * self.steps_per_epoch

    def finished(self, step: int) -> bool:
        """Whether the run has reached its length after `step` steps."""
        return self._length is not None and step >= self._length

    def record_time(self, steps_done: int, seconds: float) -> None:
        """Record that a timed run has taken `seconds` so far. If its time is up, the next step is its last."""
        self.seconds = min(seconds, self._budget_seconds)
        if steps_done % self.steps_per_epoch == 0:
            self._seconds_before_epoch = self.seconds
        if not self.finished(steps_done):
            self._length = self._estimate_length(steps_done, self.seconds)

    def state_dict(self) -> dict[str, float]:
        """Return the time that is spent, for a checkpoint's entry `clock`."""
        return {"seconds": self.seconds, "seconds_before_epoch": self._seconds_before_epoch}

    def resume(self, checkpoint: dict[str, Any]) -> None:
        """Continue a timed run with the time that is left. If its length was in steps so far, that is all its time."""
        if not self.timed:
            return
        step, clock = checkpoint["step"], checkpoint["clock"]
        self.seconds, self._seconds_before_epoch = clock["seconds"], clock["seconds_before_epoch"]
        if checkpoint["config"]["train"]["max_minutes"] == self.config.max_minutes:
            finished = step >= (checkpoint["total_steps"] or math.inf)
        else:
            finished = self.seconds >= self._budget_seconds
        self._length = step if finished else self._estimate_length(step, self.seconds)

    def rate_factor(self, steps_done: int, settings: OptimizerConfig | None = None) -> float:
        """Return the next step's learning rate as a multiple of `base_lr`. `settings` default to the run's."""
        settings = settings or self.config
        total = self._length
        if settings.schedule_by == "epoch":
            steps_done -= steps_done % self.steps_per_epoch
            # A timed run holds its estimate for the whole epoch. It has none in its first one.
            total = self._estimate_length(steps_done, self._seconds_before_epoch) or total
        warmup = self._warmup_steps(settings, total)
        start = settings.warmup_lr / settings.base_lr
        floor = settings.min_lr / settings.base_lr
        if steps_done < warmup:
            return start + (1 - start) * steps_done / warmup
        if settings.schedule == "step":
            return max(floor, settings.decay_factor ** self._count_decays(steps_done, settings.decay_epochs))
        end = self._decay_end(settings, total)
        if settings.schedule == "constant" or end is None:
            return 1.0
        progress = min(1.0, (steps_done - warmup) / (end - warmup if end > warmup else 1))
        if settings.schedule == "one_cycle":
            annealing_from = _ONE_CYCLE_PEAK / (1 - _ONE_CYCLE_PEAK)  # it first falls for as long as it has risen
            return float(np.interp(progress, (0, annealing_from, 1), (1, max(start, floor), floor)))
        if settings.schedule == "polynomial":
            remaining = (1 - progress) ** _POLYNOMIAL_POWER
        else:
            remaining = (1 + math.cos(math.pi * progress)) / 2
        return floor + (1 - floor) * remaining

    def shortened_warmup(self, steps_done: int, settings: OptimizerConfig) -> str | None:
        """Return a note for the user if the warm-up differs from the configured one, as soon as that is known."""
        if settings.schedule == "one_cycle":
            return (
                f"The schedule one_cycle rises for {_ONE_CYCLE_PEAK:.0%} of the run, whatever train.warmup_epochs is."
            )
        configured = round(settings.warmup_epochs * self.steps_per_epoch)
        actual = self._warmup_steps(settings, self._length)
        if actual == configured or (self.timed and not actual <= steps_done < configured):
            return None
        return (
            f"A warm-up of {configured} steps (train.warmup_epochs {settings.warmup_epochs:g}) is too long for this "
            f"run, and is shortened to {actual:.0f}."
        )

    @property
    def _budget_seconds(self) -> float:
        return 60 * (self.config.max_minutes or 0)

    def _estimate_length(self, steps_done: int, seconds: float) -> float | None:
        return max(steps_done * self._budget_seconds / seconds, steps_done + 1) if seconds else None

    def _steps_per_update(self, settings: OptimizerConfig) -> int:
        return self.steps_per_epoch if settings.schedule_by == "epoch" else 1

    def _warmup_steps(self, settings: OptimizerConfig, total: float | None) -> float:
        configured = round(settings.warmup_epochs * self.steps_per_epoch)
        if total is None:
            return configured
        if settings.schedule == "one_cycle":
            return _ONE_CYCLE_PEAK * total if self.timed else round(_ONE_CYCLE_PEAK * total)
        interval = self._steps_per_update(settings)
        shortened = total // _SHORT_WARMUP_DIVISOR // interval * interval
        if self.timed:  # without a threshold, which a changing pace could cross back and forth
            return min(configured, shortened)
        return configured if 2 * configured <= total else shortened

    def _count_decays(self, steps_done: int, decay_epochs: tuple[float, ...]) -> float:
        """One number is a period, as in torch's StepLR. Several are milestones, as in MultiStepLR."""
        epochs = steps_done / self.steps_per_epoch
        if len(decay_epochs) == 1:
            return epochs // decay_epochs[0]
        return sum(epochs >= milestone for milestone in decay_epochs)

    def _decay_end(self, settings: OptimizerConfig, total: float | None) -> float | None:
        """The number of steps done at which the rate reaches `min_lr`."""
        if settings.decay_epochs:
            return settings.decay_epochs[0] * self.steps_per_epoch
        # By step, the last step has the lowest rate. By epoch that would waste one, so the end lies just beyond it.
        return total - 1 if total and self._steps_per_update(settings) == 1 else total
