"""The history of a monitored score: which steps are a run's best, and whether it still improves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class MonitorHistory:
    """The values that one score has had in a run's validations."""

    monitor: str  # the direction and the score's name, such as max:miou
    by_step: dict[int, float | None] = field(default_factory=dict)  # None for a value that was not finite

    @property
    def name(self) -> str:
        """The score's name, without the direction."""
        return self.monitor.partition(":")[2]

    def add(self, step: int, scores: Mapping[str, float]) -> None:
        """Record the monitored one of a validation's `scores`."""
        self.by_step[step] = scores[self.name] if math.isfinite(scores[self.name]) else None

    def ranked(self) -> list[int]:
        """Return the steps with a finite value, the best first. Of equals the later wins, as it has trained longer."""
        sign = 1 if self.monitor.startswith("max:") else -1
        pairs = [(sign * value, step) for step, value in self.by_step.items() if value is not None]
        return [step for _, step in sorted(pairs, reverse=True)]

    def best(self) -> float | None:
        """Return the best value, or None if there has been no finite one."""
        ranked = self.ranked()
        return self.by_step[ranked[0]] if ranked else None

    def validations_since_best(self) -> int:
        """Count the validations after the first that reached the best value."""
        best = self.best()
        if best is None:
            return len(self.by_step)
        reached_at = min(step for step, value in self.by_step.items() if value == best)
        return sum(step > reached_at for step in self.by_step)
