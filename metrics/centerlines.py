"""The scores of traced networks as an Ignite metric, which can also choose the cutoffs."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ignite.metrics import Metric

from unraster.models.centerlines.tracing import Cutoffs
from unraster.runtime.distributed.collectives import all_gather

# From a prediction and several cutoffs, the scores by name under each: none if both graphs are empty.
type Judge = Callable[[Any, Sequence[Cutoffs]], list[dict[str, float]]]


NAMES = ("apls", "correctness", "completeness")


class NetworkScores(Metric):
    """Means over windows of images, which are named apart from the scores of whole images.

    Of `choices`, the first with the best APLS is reported, and told to `chosen`.
    """

    def __init__(self, judge: Judge, choices: Sequence[Cutoffs], chosen: Callable[[Cutoffs], None]) -> None:
        self._judge, self._choices, self._chosen = judge, choices, chosen
        super().__init__()

    def reset(self) -> None:
        self._scores: list[list[dict[str, float]]] = []

    def update(self, output: Any) -> None:
        self._scores.append(self._judge(output, self._choices))

    def compute(self) -> dict[str, float]:
        images = [scores for share in all_gather(self._scores) for scores in share]
        # Where there is nothing to find, finding nothing earns nothing; or an untrained model would do best.
        judged = [[each for each in rows if each] for rows in zip(*images, strict=True)]
        # fsum is exact, so the order in which ranks shared the images does not show.
        means = [
            {name: math.fsum(each[name] for each in rows) / max(len(rows), 1) for name in NAMES} for rows in judged
        ]
        best = max(range(len(means)), key=lambda choice: means[choice]["apls"])
        self._chosen(self._choices[best])
        return {f"window_{name}": value for name, value in means[best].items()}
