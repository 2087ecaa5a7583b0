"""What a run's validations say: which steps are its best, and whether it still improves."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class MonitorHistory:
    monitor: str  # such as max:miou
    by_step: dict[int, float | None] = field(default_factory=dict)  # None for a value that was not finite

    @property
    def name(self) -> str:
        return self.monitor.partition(":")[2]

    def add(self, step: int, scores: Mapping[str, float]) -> None:
        self.by_step[step] = scores[self.name] if math.isfinite(scores[self.name]) else None

    def ranked(self) -> list[int]:
        """The steps, the best first. Of equals the later wins, as it has trained longer."""
        sign = 1 if self.monitor.startswith("max:") else -1
        merits = [(sign * value, step) for step, value in self.by_step.items() if value is not None]
        return [step for _, step in sorted(merits, reverse=True)]

    def best(self) -> float | None:
        return next((self.by_step[step] for step in self.ranked()), None)

    def since_improvement(self) -> int:
        """The validations after the first that reached the best value."""
        best = self.best()
        reached = min((step for step, value in self.by_step.items() if value == best and best is not None), default=-1)
        return sum(step > reached for step in self.by_step)
