"""The validation scores of centre lines as an Ignite metric, which also chooses the cutoffs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ignite.metrics import Metric

from unraster.models.centerlines.tracing import Cutoffs
from unraster.runtime.distributed.collectives import all_gather

# Returns a window's scores by name under each of several cutoffs. They are empty where both graphs are.
type ScoreWindow = Callable[[Any, Sequence[Cutoffs]], list[dict[str, float]]]

_SCORE_NAMES = ("apls", "correctness", "completeness")


class CenterlineScores(Metric):
    """Mean scores over windows, named `window_*` to tell them from the scores of whole images.

    Of the `choices`, the first with the best APLS is reported, and passed to `on_choice`.
    """

    def __init__(
        self, score_window: ScoreWindow, choices: Sequence[Cutoffs], on_choice: Callable[[Cutoffs], None]
    ) -> None:
        self._score_window, self._choices, self._on_choice = score_window, choices, on_choice
        super().__init__()

    def reset(self) -> None:
        self._windows: list[list[dict[str, float]]] = []

    def update(self, output: Any) -> None:
        self._windows.append(self._score_window(output, self._choices))

    def compute(self) -> dict[str, float]:
        windows = [window for of_rank in all_gather(self._windows) for window in of_rank]
        means = [_mean_scores(of_choice) for of_choice in zip(*windows, strict=True)]
        best = max(range(len(means)), key=lambda choice: means[choice]["apls"])
        self._on_choice(self._choices[best])
        return {f"window_{name}": value for name, value in means[best].items()}


def _mean_scores(windows: Sequence[dict[str, float]]) -> dict[str, float]:
    # Where there is nothing to find, finding nothing earns nothing; or an untrained model would do best.
    scored = [scores for scores in windows if scores]
    # fsum is exact, so the order in which ranks shared the windows does not show.
    return {name: math.fsum(scores[name] for scores in scored) / max(len(scored), 1) for name in _SCORE_NAMES}
